/*
 * Sends a rank's arrival at a collective, and implements barrier, broadcast, allgather and
 * exchange.
 */
#include "sdk/collective.h"

#include "link/arrival.h"
#include "sdk/bytes.h"

Wire__Arrive collective_start(Wire__Arrive__Kind kind, const char *name, const char *default_name)
{
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.kind = kind;
    arrive.name = wire_string(name != NULL ? name : default_name);
    return arrive;
}

static muster_status send_arrival(muster_group *group, Wire__Arrive arrive, uint32_t timeout_ms,
                                  const atomic_bool *cancel, reply_reader *reader, void *out,
                                  muster_error *error)
{
    Wire__Ranks selection = wire_ranks(&group->selection);
    Wire__Group named = WIRE__GROUP__INIT;
    named.id = group->id;
    if (group->origin == GROUP_SELECTED) {
        named.selection = &selection;
        named.label = group->name;
    }
    arrive.group = group->origin != GROUP_WORLD ? &named : NULL;
    arrive.n_ranks = 1;
    arrive.ranks = &group->rank;
    Wire__Request request = world_request(group->world, WIRE__REQUEST__OP_ARRIVE, timeout_ms);
    request.arrive = &arrive;
    return io_call(group->world->io, cancel, &request, reader, out, error);
}

static void send_failure(muster_group *group, Wire__Arrive__Kind kind, const char *name,
                         const char *reason)
{
    Wire__Arrive arrive = collective_start(kind, name, "");
    arrive.failure = wire_string(reason[0] != '\0' ? reason : "it gave no reason");
    send_arrival(group, arrive, MIN(FAILURE_TIMEOUT_MS, group->world->timeout_ms), NULL, NULL, NULL,
                 NULL);
}

static void blame_self(const muster_group *group, muster_error *error)
{
    if (error != NULL && error->rank_count == 0) {
        error_blame(error, RANK_RANGE(group->world->group.rank, 1));
    }
}

muster_status group_fail_collective(muster_group *group, const char *name,
                                    const muster_error *cause, muster_error *error)
{
    send_failure(group, WIRE__ARRIVE__KIND__EXCHANGE, name, cause->message);
    muster_status status = error_copy(error, cause);
    blame_self(group, error);
    return status;
}

muster_status collective_refuse(muster_group *group, const Wire__Arrive *arrive,
                                muster_status status, muster_error *error, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    send_failure(group, arrive->kind, arrive->name, text.chars);
    error_set(error, status, "rank %u: %s", group->world->group.rank, text.chars);
    blame_self(group, error);
    return status;
}

static muster_status run_cancellable(muster_group *group, const Wire__Arrive *arrive,
                                     uint32_t timeout_ms, const atomic_bool *cancel,
                                     reply_reader *reader, void *out, muster_error *error)
{
    size_t limit = io_value_limit(group->world->io);
    for (size_t i = 0; i < arrive->n_payloads; i++) {
        if (arrive->payloads[i].len > limit) {
            return collective_refuse(group, arrive, MUSTER_TOO_LARGE, error,
                                     "the data is %zu bytes but the limit is %zu; send less or "
                                     "raise the store's --max-value-bytes",
                                     arrive->payloads[i].len, limit);
        }
    }
    return send_arrival(group, *arrive, timeout_ms, cancel, reader, out, error);
}

muster_status collective_run(muster_group *group, const Wire__Arrive *arrive, uint32_t timeout_ms,
                             reply_reader *reader, void *out, muster_error *error)
{
    return run_cancellable(group, arrive, timeout_ms, NULL, reader, out, error);
}

muster_status muster_barrier(muster_group *group, const char *name, int64_t timeout_ms,
                             muster_error *error)
{
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__BARRIER, name, "barrier");
    return collective_run(group, &arrive, collective_timeout(group, timeout_ms), NULL, NULL, error);
}

muster_status muster_broadcast(muster_group *group, const char *name, muster_view data, int root,
                               int64_t timeout_ms, muster_bytes *received, muster_error *error)
{
    *received = (muster_bytes){0};
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__BROADCAST, name, "broadcast");
    if (root < 0 || root >= muster_size(group)) {
        return collective_refuse(group, &arrive, MUSTER_INVALID, error,
                                 "root %d is out of range; give 0 to %d", root,
                                 muster_size(group) - 1);
    }
    struct phrase terms = phrase_of("root %d", root);
    ProtobufCBinaryData payload = wire_view(data);
    uint32_t slot = 0;
    arrive.terms = terms.chars;
    arrive.n_offers = arrive.n_payloads = root == muster_rank(group) ? 1 : 0;
    arrive.offers = &slot;
    arrive.payloads = &payload;
    return collective_run(group, &arrive, collective_timeout(group, timeout_ms), read_value,
                          received, error);
}

struct allgather_result {
    size_t count;
    muster_list *list;
};

static muster_status read_gathered(const Wire__Reply *reply, void *out, muster_error *error)
{
    const struct allgather_result *result = out;
    size_t each = reply->data.len / result->count;
    uint64_t total = reply->n_sizes == 0 ? each * result->count : 0;
    for (size_t i = 0; i < reply->n_sizes; i++) {
        total += reply->sizes[i];
    }
    if ((reply->n_sizes != 0 && reply->n_sizes != result->count) || total != reply->data.len) {
        return error_bad_reply(error);
    }
    uint8_t *data = list_allocate(result->list, result->count, reply->data.len);
    if (data == NULL) {
        return error_no_memory(error);
    }
    if (reply->data.len > 0) {
        memcpy(data, reply->data.data, reply->data.len);
    }
    for (size_t i = 0; i < result->count; i++) {
        result->list->items[i] = muster_data(data, reply->n_sizes == 0 ? each : reply->sizes[i]);
        data += result->list->items[i].size;
    }
    return MUSTER_OK;
}

muster_status muster_allgather(muster_group *group, const char *name, muster_view data,
                               int64_t timeout_ms, muster_list *received, muster_error *error)
{
    return group_allgather(group, name, data, timeout_ms, NULL, received, error);
}

muster_status group_allgather(muster_group *group, const char *name, muster_view data,
                              int64_t timeout_ms, const atomic_bool *cancel, muster_list *received,
                              muster_error *error)
{
    *received = (muster_list){0};
    ProtobufCBinaryData payload = wire_view(data);
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__ALLGATHER, name, "allgather");
    arrive.n_payloads = 1;
    arrive.payloads = &payload;
    return run_cancellable(group, &arrive, collective_timeout(group, timeout_ms), cancel,
                           read_gathered, &(struct allgather_result){group->size, received}, error);
}

struct exchange_result {
    const struct exchange *exchange;
    muster_list *list;
};

static muster_status read_slots(const Wire__Reply *reply, void *out, muster_error *error)
{
    const struct exchange_result *result = out;
    const struct exchange *exchange = result->exchange;
    ProtobufCBinaryData *wanted = calloc(exchange->want_count + 1, sizeof *wanted);
    if (wanted == NULL) {
        return error_no_memory(error);
    }
    for (size_t i = 0; i < exchange->want_count; i++) {
        const ProtobufCBinaryData *value = reply_slot(reply, exchange->wants[i]);
        wanted[i] = value != NULL ? *value : wire_bytes(NULL, 0);
    }
    muster_status status = list_copy(wanted, exchange->want_count, result->list, error);
    for (size_t i = 0; i < exchange->want_count && status == MUSTER_OK; i++) {
        if (reply_slot(reply, exchange->wants[i]) == NULL) {
            result->list->items[i].data = NULL;
        }
    }
    free(wanted);
    return status;
}

muster_status group_exchange(muster_group *group, const struct exchange *exchange,
                             uint64_t deadline_ms, muster_list *received, muster_error *error)
{
    *received = (muster_list){0};
    Wire__Arrive arrive = collective_start(exchange->is_mesh ? WIRE__ARRIVE__KIND__MESH
                                                             : WIRE__ARRIVE__KIND__EXCHANGE,
                                           exchange->name, "exchange");
    arrive.terms = wire_string(exchange->terms);
    arrive.n_offers = arrive.n_payloads = exchange->offer_count;
    arrive.offers = (uint32_t *)exchange->offers;
    arrive.payloads = wire_views(exchange->values, exchange->offer_count);
    arrive.n_wants = exchange->want_count;
    arrive.wants = (uint32_t *)exchange->wants;
    if (arrive.payloads == NULL) {
        return collective_refuse(group, &arrive, MUSTER_NO_MEMORY, error, "out of memory");
    }
    muster_status status =
        collective_run(group, &arrive, group_left_ms(group, deadline_ms), read_slots,
                       &(struct exchange_result){exchange, received}, error);
    free(arrive.payloads);
    return status;
}
