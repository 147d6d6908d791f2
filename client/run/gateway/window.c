/*
 * Limits what a native client has at the store. The link takes every reply at once, so one that
 * asks for much and reads nothing would otherwise fill the launcher's memory.
 */
#include "run/gateway/native.h"

enum {
    WINDOW_BYTES = 4 * 1024 * 1024,
    /* A reply's size is not known beforehand, so it is estimated as one of these. */
    SMALL_REPLY_BYTES = WINDOW_BYTES / 1024,
    LARGE_REPLY_BYTES = WINDOW_BYTES / 8
};

static bool has_small_reply(const Wire__Request *request)
{
    switch (request->op_case) {
    case WIRE__REQUEST__OP_SET:
    case WIRE__REQUEST__OP_ADD:
    case WIRE__REQUEST__OP_APPEND:
    case WIRE__REQUEST__OP_PUSH:
    case WIRE__REQUEST__OP_REMOVE:
    case WIRE__REQUEST__OP_CHECK:
    case WIRE__REQUEST__OP_WAIT:
    case WIRE__REQUEST__OP_MEET:
        return true;
    default:
        return false;
    }
}

void window_charge(struct forwarded_request *forwarded, const Wire__Request *request)
{
    forwarded->cost = wire__request__get_packed_size(request) +
                      (has_small_reply(request) ? SMALL_REPLY_BYTES : LARGE_REPLY_BYTES);
    native_of(forwarded->client)->window_used += forwarded->cost;
}

void window_release(struct forwarded_request *forwarded)
{
    struct native_client *native = native_of(forwarded->client);
    native->window_used -= forwarded->cost;
    forwarded->cost = 0;
    if (backlog_size(&native->backlog) > 0) {
        event_active(&native->resume, EV_TIMEOUT, 0);
    }
}

/*
 * The store works in order, so what it has not answered ahead of the fence is a wait. Waits must
 * not keep the window shut: the request that would end them may be the next in line.
 */
static void on_fence_passed(void *context, const Wire__Reply *reply)
{
    (void)reply;
    struct native_client *native = context;
    native->fence = NULL;
    LIST_EACH (struct forwarded_request, forwarded, &native->client.requests, in_client) {
        if (forwarded->id <= native->fenced_id) {
            window_release(forwarded);
        }
    }
    event_active(&native->resume, EV_TIMEOUT, 0);
}

bool window_is_open(struct native_client *native)
{
    if (stream_is_congested(native->client.stream, &native->resume)) {
        return false;
    }
    if (native->window_used >= WINDOW_BYTES && native->fence == NULL) {
        Wire__Ping ping = WIRE__PING__INIT;
        Wire__Request *request = REQUEST(PING, ping, &ping);
        request->timeout_ms = WAIT_FOREVER;
        native->fenced_id = native->highest_id;
        native->fence =
            link_send(native->client.gateway->config.link, request, on_fence_passed, native);
    }
    return native->window_used < WINDOW_BYTES || native->fence == NULL;
}
