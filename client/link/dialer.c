#include "link/dialer.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"

enum {
    FIRST_PAUSE_MS = 10
};

const struct address *dialer_address(const struct dialer *dialer)
{
    return &dialer->addresses[dialer->address];
}

struct phrase dialer_explain(int error)
{
    switch (error) {
    case 0:
    case ECONNRESET:
        return phrase_of("closed the connection");
    case ECONNREFUSED:
    case ENOENT:
        return phrase_of("refused the connection, so no store listens there");
    default:
        return phrase_of("cannot be reached (%s)", strerror(error));
    }
}

static void set_trouble(struct dialer *dialer, const char *trouble)
{
    free(dialer->trouble);
    dialer->trouble = trouble != NULL ? strdup(trouble) : NULL;
}

static void pause_for(struct dialer *dialer, uint32_t ms)
{
    struct timeval pause = clock_timeval(ms);
    if (ms == 0 || event_add(&dialer->pause, &pause) != 0) {
        event_active(&dialer->pause, EV_TIMEOUT, 0);
    }
}

/* Between half and all of a doubling pause, so that a job's workers do not return in step. */
static uint32_t jittered_pause(const struct dialer *dialer)
{
    uint32_t most =
        MIN((uint32_t)FIRST_PAUSE_MS << MIN(dialer->rounds, 16), dialer->longest_pause_ms);
    uint32_t random = 0;
    random_fill(&random, sizeof random);
    return 1 + most / 2 + random % (most / 2 + 1);
}

static void move_on(struct dialer *dialer)
{
    if (++dialer->endpoint < dialer->endpoint_count) {
        pause_for(dialer, 0);
        return;
    }
    dialer->endpoint = dialer->endpoint_count = 0;
    dialer->address = (dialer->address + 1) % dialer->address_count;
    if (++dialer->addresses_failed < dialer->address_count) {
        pause_for(dialer, 0);
        return;
    }
    dialer->addresses_failed = 0;
    if (dialer->handlers->round_failed(dialer->owner)) {
        pause_for(dialer, jittered_pause(dialer));
        dialer->rounds++;
    }
}

void dialer_failed(struct dialer *dialer, const char *how)
{
    /* That a name's other family is absent says less than what the first one did. */
    if (dialer->endpoint == 0 || dialer->trouble == NULL) {
        struct text trouble = {0};
        text_add(&trouble, "%s %s", ADDRESS(dialer_address(dialer)), how);
        set_trouble(dialer, trouble.chars);
    }
    move_on(dialer);
}

void dialer_succeeded(struct dialer *dialer)
{
    dialer->rounds = 0;
    dialer->addresses_failed = 0;
    set_trouble(dialer, NULL);
}

static void on_resolved(void *owner, const struct endpoints *endpoints, const char *why)
{
    struct dialer *dialer = owner;
    dialer->lookup = NULL;
    if (endpoints == NULL) {
        dialer->endpoint_count = 0;
        set_trouble(dialer, why);
        move_on(dialer);
        return;
    }
    dialer->endpoint_count = endpoints->count;
    int fd = socket_connect(&endpoints->items[dialer->endpoint % endpoints->count]);
    if (fd >= 0) {
        dialer->handlers->dialed(dialer->owner, fd);
    } else {
        dialer_failed(dialer, dialer_explain(errno).chars);
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct dialer *dialer = argument;
    struct endpoints endpoints;
    if (address_resolve_now(dialer_address(dialer), &endpoints)) {
        on_resolved(dialer, &endpoints, NULL);
        return;
    }
    dialer->lookup =
        lookup_start(event_get_base(&dialer->pause), dialer_address(dialer), on_resolved, dialer);
    if (dialer->lookup == NULL) {
        on_resolved(dialer, NULL, "a name lookup could not start");
    }
}

bool dialer_init(struct dialer *dialer, struct event_base *base, const char *addresses,
                 uint32_t longest_pause_ms, const struct dialer_handlers *handlers, void *owner,
                 struct text *why)
{
    *dialer =
        (struct dialer){.handlers = handlers, .owner = owner, .longest_pause_ms = longest_pause_ms};
    if (!address_parse_list(addresses, &dialer->addresses, &dialer->address_count, why)) {
        return false;
    }
    evtimer_assign(&dialer->pause, base, on_pause_over, dialer);
    pause_for(dialer, 0);
    return true;
}

void dialer_stop(struct dialer *dialer)
{
    event_del(&dialer->pause);
    lookup_abandon(dialer->lookup);
    dialer->lookup = NULL;
}

void dialer_free(struct dialer *dialer)
{
    dialer_stop(dialer);
    free(dialer->addresses);
    free(dialer->trouble);
}
