/* Watches PyTorch's "exception_dump" key at the store, and answers checks of it locally. */
#include "run/gateway/dump_key.h"

#include "run/store/requests.h"

static const char KEY[] = "/exception_dump";

/* No key has this revision, so a watch from it answers at once. */
static const uint64_t UNKNOWN_REVISION = UINT64_MAX;

static ProtobufCBinaryData key_name(void)
{
    return wire_bytes(KEY, sizeof KEY - 1);
}

static void watch_from(struct dump_key *dump_key, uint64_t revision);

static void on_change(void *context, const Wire__Reply *reply)
{
    struct dump_key *dump_key = context;
    dump_key->watch = NULL;
    dump_key->raised = reply->n_values > 0;
    if (reply->error == NULL) {
        watch_from(dump_key, reply->revision);
    }
    dump_key->known = dump_key->watch != NULL;
}

static void watch_from(struct dump_key *dump_key, uint64_t revision)
{
    Wire__Watch watch = WIRE__WATCH__INIT;
    watch.key = key_name();
    watch.revision = revision;
    Wire__Request *request = REQUEST(WATCH, watch, &watch);
    request->timeout_ms = WAIT_FOREVER;
    request->generation = dump_key->generation;
    dump_key->watch = link_send(dump_key->link, request, on_change, dump_key);
}

static bool is_among(const ProtobufCBinaryData *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (wire_bytes_equal(keys[i], key_name())) {
            return true;
        }
    }
    return false;
}

static bool is_named_by(const Wire__Request *request)
{
    switch (request->op_case) {
    case WIRE__REQUEST__OP_SET:
        return is_among(request->set->keys, request->set->n_keys);
    case WIRE__REQUEST__OP_GET:
        return is_among(request->get->keys, request->get->n_keys);
    case WIRE__REQUEST__OP_WAIT:
        return is_among(request->wait->keys, request->wait->n_keys);
    case WIRE__REQUEST__OP_CHECK:
        return is_among(request->check->keys, request->check->n_keys);
    case WIRE__REQUEST__OP_ADD:
        return is_among(&request->add->key, 1);
    case WIRE__REQUEST__OP_COMPARE_SET:
        return is_among(&request->compare_set->key, 1);
    case WIRE__REQUEST__OP_APPEND:
        return is_among(&request->append->key, 1);
    case WIRE__REQUEST__OP_REMOVE:
        return is_among(&request->remove->key, 1);
    case WIRE__REQUEST__OP_WATCH:
        return is_among(&request->watch->key, 1);
    case WIRE__REQUEST__OP_MEET:
        return is_among(&request->meet->key, 1);
    case WIRE__REQUEST__OP_PUSH:
        return is_among(&request->push->key, 1);
    default:
        return false;
    }
}

bool dump_key_intercept(struct dump_key *dump_key, const Wire__Request *request, Wire__Reply *reply)
{
    if (request->generation != dump_key->generation || !is_named_by(request)) {
        return false;
    }
    if (request->op_case != WIRE__REQUEST__OP_CHECK || request->check->n_keys > 1) {
        /* The request may make or see a change, which this node's next check must see at once. */
        dump_key_stop(dump_key);
        return false;
    }
    if (dump_key->watch == NULL) {
        watch_from(dump_key, UNKNOWN_REVISION);
    }
    *reply = (Wire__Reply)WIRE__REPLY__INIT;
    reply->id = request->id;
    reply->flag = dump_key->raised;
    return dump_key->known;
}

void dump_key_stop(struct dump_key *dump_key)
{
    call_cancel(&dump_key->watch);
    dump_key->known = false;
}
