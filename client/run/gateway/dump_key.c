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

static bool is_named_by(const struct tcpstore_request *request)
{
    for (size_t i = 0; i < request->key_count; i++) {
        if (wire_bytes_equal(request->keys[i], key_name())) {
            return true;
        }
    }
    return false;
}

bool dump_key_intercept(struct dump_key *dump_key, const struct tcpstore_request *request,
                        Wire__Reply *reply)
{
    if (!is_named_by(request)) {
        return false;
    }
    if (request->op != TCPSTORE_CHECK || request->key_count > 1) {
        /* The request may be a write, which this node's next check must see at once. */
        dump_key_stop(dump_key);
        return false;
    }
    if (dump_key->watch == NULL) {
        watch_from(dump_key, UNKNOWN_REVISION);
    }
    *reply = (Wire__Reply)WIRE__REPLY__INIT;
    reply->flag = dump_key->raised;
    return dump_key->known;
}

void dump_key_stop(struct dump_key *dump_key)
{
    call_cancel(&dump_key->watch);
    dump_key->known = false;
}
