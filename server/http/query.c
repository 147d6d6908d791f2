/* Sets a message's fields from a URL's parameters, through its descriptor. */
#include "server/http/query.h"

#include <event2/http.h>

#include "base/parse.h"

/* A switch is on without a value. */
static bool read_switch(const char *value, protobuf_c_boolean *on, struct text *why)
{
    *on = strcmp(value, "") == 0 || strcmp(value, "1") == 0 || strcmp(value, "true") == 0;
    return *on || strcmp(value, "0") == 0 || strcmp(value, "false") == 0 ||
           text_fail(why, "%s is neither true nor false", QUOTED(value));
}

/* `value` has `size` bytes and then a zero. */
static bool set_field(ProtobufCType type, void *field, char *value, size_t size, struct text *why)
{
    if (type == PROTOBUF_C_TYPE_BYTES) {
        *(ProtobufCBinaryData *)field = wire_bytes(value, size);
        return true;
    }
    if (strlen(value) != size) {
        return text_fail(why, "it holds a zero byte");
    }
    int64_t number = 0;
    bool read = true;
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
        *(char **)field = value;
        return true;
    case PROTOBUF_C_TYPE_BOOL:
        return read_switch(value, field, why);
    case PROTOBUF_C_TYPE_UINT32:
        read = parse_integer(value, 0, UINT32_MAX, &number, why);
        *(uint32_t *)field = (uint32_t)number;
        return read;
    case PROTOBUF_C_TYPE_UINT64:
        read = parse_integer(value, 0, INT64_MAX, &number, why);
        *(uint64_t *)field = (uint64_t)number;
        return read;
    default:
        return text_fail(why, "a URL cannot give it");
    }
}

static bool read_parameter(const char *name, const char *encoded, ProtobufCMessage *message,
                           struct arena *arena, struct text *why)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(type, name);
    if (field == NULL || field->label == PROTOBUF_C_LABEL_REPEATED) {
        text_fail(why, "there is no parameter %s; use", QUOTED(name));
        for (unsigned i = 0; i < type->n_fields; i++) {
            text_add(why, "%s %s", i > 0 ? "," : "", type->fields[i].name);
        }
        return false;
    }
    size_t size = 0;
    char *decoded = evhttp_uridecode(encoded, true, &size);
    char *value = decoded != NULL ? arena_copy(arena, decoded, size + 1) : NULL;
    free(decoded);
    if (value == NULL) {
        return text_fail(why, "the store is out of memory");
    }
    return set_field(field->type, (char *)message + field->offset, value, size, why) ||
           text_fail(why, "%s: %s", name, why->chars);
}

bool query_read(const char *query, ProtobufCMessage *message, struct arena *arena, struct text *why)
{
    char *rest = arena_string(arena, query != NULL ? query : "");
    if (rest == NULL) {
        return text_fail(why, "the store is out of memory");
    }
    while (rest != NULL) {
        char *value = strsep(&rest, "&");
        const char *name = strsep(&value, "=");
        if (name[0] != '\0' &&
            !read_parameter(name, value != NULL ? value : "", message, arena, why)) {
            return false;
        }
    }
    return true;
}
