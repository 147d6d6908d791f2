/* Connects to an address once, and classifies the answer. */
#include "run/store/probe.h"

#include "base/clock.h"
#include "link/link.h"

struct probe_result {
    struct event_base *base;
    struct link *link;
    enum listener_kind kind;
    struct text *why;
    bool is_known;
};

static void conclude(struct probe_result *result, enum listener_kind kind)
{
    result->kind = kind;
    result->is_known = true;
    event_base_loopbreak(result->base);
}

static void on_welcomed(void *result, const Wire__Welcome *welcome)
{
    conclude(result, welcome->is_private ? PRIVATE_STORE : STANDING_STORE);
}

static void on_deferred(void *result)
{
    conclude(result, STANDING_STORE);
}

static void on_broken(void *owner, const muster_error *error)
{
    struct probe_result *result = owner;
    text_fail(result->why, "%s", error->message);
    if (error->status == MUSTER_DENIED) {
        conclude(result, link_refused_by_private(result->link) ? PRIVATE_STORE : STANDING_STORE);
    } else {
        conclude(result, error->status == MUSTER_PROTOCOL ? NOT_A_STORE : NOBODY);
    }
}

enum listener_kind probe(const char *addr, const struct credentials *credentials,
                         uint32_t timeout_ms, struct text *why)
{
    static const struct link_handlers HANDLERS = {
        .welcomed = on_welcomed, .deferred = on_deferred, .broken = on_broken};
    struct probe_result result = {.base = loop_new(), .kind = NOBODY, .why = why};
    text_fail(why, "out of memory or file descriptors");
    if (result.base == NULL) {
        return NOBODY;
    }
    struct link_config config = {.addr = addr, .credentials = *credentials, .fail_fast = true};
    muster_error error;
    struct timeval timeout = clock_timeval(timeout_ms);
    if (link_new(result.base, &config, &HANDLERS, &result, &result.link, &error) != MUSTER_OK) {
        text_fail(why, "%s", error.message);
        result.kind = NOT_A_STORE;
    } else if (event_base_loopexit(result.base, &timeout) == 0 &&
               event_base_dispatch(result.base) == 0 && !result.is_known) {
        text_fail(why, "%s; check the address", link_connect_error(result.link));
    }
    link_free(result.link);
    event_base_free(result.base);
    return result.kind;
}
