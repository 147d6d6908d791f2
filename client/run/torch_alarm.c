#include "run/torch_alarm.h"

static const char KEY[] = "/exception_dump";

/* No key has this revision, so a watch from it answers at once. */
static const uint64_t UNKNOWN_REVISION = UINT64_MAX;

static ProtobufCBinaryData alarm_key(void)
{
    return wire_bytes(KEY, sizeof KEY - 1);
}

static void watch_from(struct torch_alarm *alarm, uint64_t revision);

static void on_change(void *context, const Wire__Reply *reply)
{
    struct torch_alarm *alarm = context;
    alarm->watch = NULL;
    alarm->raised = reply->n_values > 0;
    if (reply->error == NULL) {
        watch_from(alarm, reply->revision);
    }
    alarm->known = alarm->watch != NULL;
}

static void watch_from(struct torch_alarm *alarm, uint64_t revision)
{
    Wire__Watch watch = WIRE__WATCH__INIT;
    watch.key = alarm_key();
    watch.revision = revision;
    Wire__Request *request = REQUEST(WATCH, watch, &watch);
    request->timeout_ms = WAIT_FOREVER;
    request->generation = alarm->generation;
    alarm->watch = link_send(alarm->link, request, on_change, alarm);
}

static bool names_alarm(const struct tcpstore_request *request)
{
    for (size_t i = 0; i < request->key_count; i++) {
        if (wire_bytes_equal(request->keys[i], alarm_key())) {
            return true;
        }
    }
    return false;
}

bool torch_alarm_intercept(struct torch_alarm *alarm, const struct tcpstore_request *request,
                           Wire__Reply *reply)
{
    if (!names_alarm(request)) {
        return false;
    }
    if (request->op != TCPSTORE_CHECK || request->key_count > 1) {
        /* It may be a write, which this node's next check must see before the watch would. */
        torch_alarm_stop(alarm);
        return false;
    }
    if (alarm->watch == NULL) {
        watch_from(alarm, UNKNOWN_REVISION);
    }
    *reply = (Wire__Reply)WIRE__REPLY__INIT;
    reply->flag = alarm->raised;
    return alarm->known;
}

void torch_alarm_stop(struct torch_alarm *alarm)
{
    if (alarm->watch != NULL) {
        link_cancel(alarm->watch);
        link_forget(alarm->watch);
    }
    alarm->watch = NULL;
    alarm->known = false;
}
