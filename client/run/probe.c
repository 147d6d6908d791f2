#include "run/probe.h"

#include "base/clock.h"
#include "link/link.h"

struct finding {
    struct event_base *base;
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

static void on_broken(void *owner, const muster_error *error)
{
    struct finding *finding = owner;
    text_fail(finding->why, "%s", error->message);
    if (error->status == MUSTER_DENIED) {
        conclude(finding, STANDING_STORE); /* It may yet admit a client that names a job. */
    } else {
        conclude(finding, error->status == MUSTER_PROTOCOL ? STRANGER : NOBODY);
    }
}

enum listener_kind probe(const char *addr, const char *token, uint32_t timeout_ms, struct text *why)
{
    static const struct link_handlers HANDLERS = {.welcomed = on_welcomed, .broken = on_broken};
    struct finding finding = {.base = loop_new(), .kind = NOBODY, .why = why};
    text_fail(why, "out of memory or file descriptors");
    if (finding.base == NULL) {
        return NOBODY;
    }
    struct link *link = NULL;
    struct link_config config = {.addr = addr, .token = token, .impatient = true};
    struct timeval timeout = clock_timeval(timeout_ms);
    if (link_new(finding.base, &config, &HANDLERS, &finding, &link, NULL) == MUSTER_OK &&
        event_base_loopexit(finding.base, &timeout) == 0 &&
        event_base_dispatch(finding.base) == 0 && !finding.made) {
        text_fail(why, "%s; check the address", link_trouble(link));
    }
    link_free(link);
    event_base_free(finding.base);
    return finding.kind;
}
