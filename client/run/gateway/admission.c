#include "run/gateway/admission.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/handover.h"
#include "proto/socket.h"
#include "proto/socket_owner.h"
#include "run/gateway/client.h"
#include "run/gateway/vouchers.h"
#include "run/output/say.h"

enum {
    /* For a first byte, and for a greeting from the caller's launcher. PyTorch then dials again. */
    PATIENCE_MS = 10 * 1000,
    STRANGERS_WAITING = 256, /* On top of room for the job's own connections. */
    FIRST_REFUSALS_SHOWN = 3,
    QUIET_MS = 30 * 1000
};

struct admission {
    struct gateway *gateway;
    struct listener *listeners[1 + MOST_ENDPOINTS];
    size_t listener_count;
    struct event handovers;
    struct list callers; /* Oldest first. */
    size_t caller_count;
    unsigned refusals;
    uint64_t quiet_until_ms;
};

/* A connection that has yet to be admitted. Nothing has been read from it. */
struct caller {
    struct admission *admission;
    struct list in_admission;
    int fd;
    struct ip source;
    struct event event; /* Its first byte, and then the end of our patience. */
    bool awaits_greeting;
    struct caller_query *query;
};

/* Returns its socket. */
static int caller_release(struct caller *caller)
{
    int fd = caller->fd;
    caller_query_free(caller->query);
    event_del(&caller->event);
    list_remove(&caller->in_admission);
    caller->admission->caller_count--;
    free(caller);
    return fd;
}

static void admit(struct caller *caller)
{
    struct gateway *gateway = caller->admission->gateway;
    client_new(gateway, &TCPSTORE_CODEC, caller_release(caller));
}

static void refuse(struct caller *caller, const char *reason)
{
    struct admission *admission = caller->admission;
    uint64_t now_ms = clock_now_ms();
    if (admission->refusals++ < FIRST_REFUSALS_SHOWN || now_ms >= admission->quiet_until_ms) {
        admission->quiet_until_ms = now_ms + QUIET_MS;
        say("refused a TCPStore connection: it %s", reason);
    }
    close(caller_release(caller));
}

static void refuse_stranger(struct caller *caller)
{
    refuse(caller,
           PHRASE("comes from %s, which is not one of this job's nodes; to admit that host, "
                  "give --master-allow=%s",
                  IP(caller->source), IP(caller->source)));
}

/* `user` is NULL if the caller's host has no such socket open. */
static void judge_owner(struct caller *caller, const uint32_t *user, bool is_the_jobs)
{
    if (is_the_jobs) {
        admit(caller);
    } else if (user == NULL) {
        refuse(caller, "closed before its user could be checked");
    } else {
        refuse(caller,
               PHRASE("comes from user %u at %s, who did not launch the job; to admit every "
                      "user there, give --master-allow=%s",
                      *user, IP(caller->source), IP(caller->source)));
    }
}

static void on_vouched(void *owner, const Wire__CallerInfo *info)
{
    struct caller *caller = owner;
    caller->query = NULL;
    if (info != NULL) {
        judge_owner(caller, info->user != NULL ? &info->user->value : NULL, info->own_user);
    } else {
        refuse(caller, PHRASE("comes from %s, whose launcher does not answer", IP(caller->source)));
    }
}

static void judge(struct caller *caller)
{
    const struct gateway *gateway = caller->admission->gateway;
    struct vouchers *vouchers = gateway->vouchers;
    if (networks_contain(&gateway->config.master->options->master_allow, caller->source) ||
        (vouchers != NULL && vouchers_are_behind_nat(vouchers, caller->source))) {
        admit(caller);
        return;
    }
    if (gateway_is_local(gateway, caller->source)) {
        uid_t user = 0;
        bool open = socket_peer_owner(caller->fd, &user, &(pid_t){0});
        judge_owner(caller, open ? &user : NULL, open && user == geteuid());
        return;
    }
    caller->query =
        vouchers != NULL ? vouchers_ask(vouchers, caller->fd, 0, on_vouched, caller) : NULL;
    caller->awaits_greeting = caller->query == NULL;
    if (caller->query != NULL) {
        event_del(&caller->event);
    } else if (vouchers == NULL || vouchers_are_complete(vouchers)) {
        refuse_stranger(caller);
    }
}

void admission_review(struct admission *admission)
{
    LIST_EACH (struct caller, caller, &admission->callers, in_admission) {
        if (caller->awaits_greeting) {
            judge(caller);
        }
    }
}

static void on_caller_event(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct caller *caller = argument;
    struct gateway *gateway = caller->admission->gateway;
    uint8_t first = 0;
    if (caller->awaits_greeting) {
        refuse_stranger(caller);
    } else if (recv(fd, &first, 1, MSG_PEEK) != 1 ||
               (first == GREETING_FIRST_BYTE && gateway->vouchers == NULL)) {
        close(caller_release(caller));
    } else if (first == GREETING_FIRST_BYTE) {
        vouchers_accept(gateway->vouchers, caller_release(caller));
    } else {
        evtimer_assign(&caller->event, gateway->config.base, on_caller_event, caller);
        timer_start(&caller->event, PATIENCE_MS);
        judge(caller);
    }
}

static void on_accepted(void *owner, int fd)
{
    struct admission *admission = owner;
    const struct gateway_config *config = &admission->gateway->config;
    if (admission->caller_count >= STRANGERS_WAITING + 2 * (size_t)config->joined->world_size) {
        close(caller_release(LIST_FRONT(&admission->callers, struct caller, in_admission)));
    }
    struct caller *caller = malloc(sizeof *caller);
    if (caller == NULL) {
        close(fd);
        return;
    }
    struct endpoint peer = socket_peer_endpoint(fd);
    *caller = (struct caller){.admission = admission, .fd = fd, .source = ip_port_of(&peer).ip};
    list_append(&admission->callers, &caller->in_admission);
    admission->caller_count++;
    event_assign(&caller->event, config->base, fd, EV_READ, on_caller_event, caller);
    timer_start(&caller->event, PATIENCE_MS);
}

static void on_handed_over(evutil_socket_t channel, short what, void *argument)
{
    (void)what;
    struct admission *admission = argument;
    int fd = handover_receive(channel);
    if (fd >= 0) {
        on_accepted(admission, fd);
    } else if (errno == EPIPE) {
        event_del(&admission->handovers);
    }
}

struct admission *admission_new(struct gateway *gateway)
{
    struct admission *admission = calloc(1, sizeof *admission);
    if (admission != NULL) {
        admission->gateway = gateway;
        list_init(&admission->callers);
    }
    return admission;
}

void admission_free(struct admission *admission)
{
    if (admission == NULL) {
        return;
    }
    for (size_t i = 0; i < admission->listener_count; i++) {
        listener_free(admission->listeners[i]);
    }
    if (event_initialized(&admission->handovers)) {
        event_del(&admission->handovers);
    }
    LIST_EACH (struct caller, caller, &admission->callers, in_admission) {
        close(caller_release(caller));
    }
    free(admission);
}

bool admission_listen(struct admission *admission, int fd)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted};
    assert(admission->listener_count < LENGTH(admission->listeners));
    struct listener *listener =
        listener_new(admission->gateway->config.base, fd, &HANDLERS, admission);
    admission->listeners[admission->listener_count++] = listener;
    return listener != NULL;
}

bool admission_take_handovers(struct admission *admission, int channel)
{
    event_assign(&admission->handovers, admission->gateway->config.base, channel,
                 EV_READ | EV_PERSIST, on_handed_over, admission);
    return event_add(&admission->handovers, NULL) == 0;
}
