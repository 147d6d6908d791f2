/* Copies a reply's values into muster_bytes and muster_list, and frees those. */
#include "sdk/bytes.h"

muster_status error_bad_reply(muster_error *error)
{
    return error_set(
        error, MUSTER_PROTOCOL,
        "the store's reply does not fit the request; check that musterd and libmuster are sound");
}

muster_status bytes_copy(ProtobufCBinaryData from, muster_bytes *bytes, muster_error *error)
{
    char *data = malloc(from.len + 1);
    if (data == NULL) {
        return error_no_memory(error);
    }
    if (from.len > 0) {
        memcpy(data, from.data, from.len);
    }
    data[from.len] = '\0';
    *bytes = (muster_bytes){data, from.len};
    return MUSTER_OK;
}

uint8_t *list_allocate(muster_list *list, size_t count, size_t size)
{
    muster_view *items = malloc(count * sizeof *items + size + 1);
    if (items == NULL) {
        return NULL;
    }
    *list = (muster_list){items, count};
    return (uint8_t *)(items + count);
}

muster_status list_copy(const ProtobufCBinaryData *from, size_t count, muster_list *list,
                        muster_error *error)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += from[i].len;
    }
    uint8_t *data = list_allocate(list, count, size);
    if (data == NULL) {
        return error_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        list->items[i] = muster_data(
            from[i].len > 0 ? memcpy(data, from[i].data, from[i].len) : data, from[i].len);
        data += from[i].len;
    }
    return MUSTER_OK;
}

muster_status read_value(const Wire__Reply *reply, void *bytes, muster_error *error)
{
    return reply->n_values == 1 ? bytes_copy(reply->values[0], bytes, error)
                                : error_bad_reply(error);
}

muster_status read_values(const Wire__Reply *reply, void *list, muster_error *error)
{
    return list_copy(reply->values, reply->n_values, list, error);
}

ProtobufCBinaryData *wire_views(const muster_view *views, size_t count)
{
    ProtobufCBinaryData *wire = calloc(count + 1, sizeof *wire);
    for (size_t i = 0; i < count && wire != NULL; i++) {
        wire[i] = wire_view(views[i]);
    }
    return wire;
}

void muster_bytes_free(muster_bytes *bytes)
{
    if (bytes != NULL) {
        free(bytes->data);
        *bytes = (muster_bytes){0};
    }
}

void muster_list_free(muster_list *list)
{
    if (list != NULL) {
        free(list->items);
        *list = (muster_list){0};
    }
}
