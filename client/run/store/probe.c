#include "run/store/probe.h"

#include "base/clock.h"
#include "link/link.h"

struct finding {
    struct event_base *base;
    struct link *link;
    enum listener_kind kind;
    struct text *why;
    bool made;
};

static void conclude(struct finding *finding, enum listener_kind kind)
{
    finding->kind = kind;
    finding->made = true;
    event_base_loopbreak(finding->base);
}

static void on_welcomed(void *finding, const Wire__Welcome *welcome)
{
    conclude(finding, welcome->is_private ? PRIVATE_STORE : STANDING_STORE);
}

static void on_put_off(void *finding)
{
    conclude(finding, STANDING_STORE);
}

static void on_broken(void *owner, const muster_error *error)
{
    struct finding *finding = owner;
    text_fail(finding->why, "%s", error->message);
    if (error->status == MUSTER_DENIED) {
        conclude(finding, link_refused_by_private(finding->link) ? PRIVATE_STORE : STANDING_STORE);
    } else {
        conclude(finding, error->status == MUSTER_PROTOCOL ? STRANGER : NOBODY);
    }
}

enum listener_kind probe(const char *addr, const struct credentials *credentials,
                         uint32_t timeout_ms, struct text *why)
{
    static const struct link_handlers HANDLERS = {
        .welcomed = on_welcomed, .put_off = on_put_off, .broken = on_broken};
    struct finding finding = {.base = loop_new(), .kind = NOBODY, .why = why};
    text_fail(why, "out of memory or file descriptors");
    if (finding.base == NULL) {
        return NOBODY;
    }
    struct link_config config = {.addr = addr, .credentials = *credentials, .impatient = true};
    muster_error error;
    struct timeval timeout = clock_timeval(timeout_ms);
    if (link_new(finding.base, &config, &HANDLERS, &finding, &finding.link, &error) != MUSTER_OK) {
        text_fail(why, "%s", error.message);
        finding.kind = STRANGER;
    } else if (event_base_loopexit(finding.base, &timeout) == 0 &&
               event_base_dispatch(finding.base) == 0 && !finding.made) {
        text_fail(why, "%s; check the address", link_trouble(finding.link));
    }
    link_free(finding.link);
    event_base_free(finding.base);
    return finding.kind;
}
