/* Tries each address of a store until one connects, with backoff between rounds. */
#include "link/dialer.h"

#include <errno.h>
#include <stdlib.h>

#include "base/random.h"
#include "link/timer.h"
#include "proto/socket.h"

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

static void set_text(char **field, const char *text)
{
    free(*field);
    *field = text != NULL ? strdup(text) : NULL;
}

static void note_message(const struct dialer *dialer, struct store_message *message,
                         const char *words)
{
    set_text(&message->words, words);
    message->round = dialer->rounds;
}

static void forget_if_old(const struct dialer *dialer, struct store_message *message)
{
    if (message->round != dialer->rounds) {
        set_text(&message->words, NULL);
    }
}

static void pause_for(struct dialer *dialer, uint32_t ms)
{
    if (ms > 0) {
        timer_start(&dialer->pause, ms);
    } else {
        event_active(&dialer->pause, EV_TIMEOUT, 0);
    }
}

/* Returns half to all of an exponential backoff, so that a job's workers do not retry in step. */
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
    if (++dialer->address < dialer->address_count) {
        pause_for(dialer, 0);
        return;
    }
    dialer->address = 0;
    forget_if_old(dialer, &dialer->standby);
    forget_if_old(dialer, &dialer->refusal);
    if (dialer->handlers->round_failed(dialer->owner)) {
        pause_for(dialer, jittered_pause(dialer));
        dialer->rounds++;
    }
}

void dialer_failed(struct dialer *dialer, const char *how)
{
    /*
     * A name's first endpoint gives the better error: the later ones often fail only for lack of
     * IPv6.
     */
    if (dialer->endpoint == 0 || dialer->trouble == NULL) {
        struct text trouble = {0};
        text_add(&trouble, "%s %s", ADDRESS(dialer_address(dialer)), how);
        set_text(&dialer->trouble, trouble.chars);
    }
    move_on(dialer);
}

void dialer_deferred(struct dialer *dialer, const char *reason)
{
    struct text words = {0};
    text_add(&words, "%s turned the connection away (%s)", ADDRESS(dialer_address(dialer)), reason);
    note_message(dialer, &dialer->refusal, words.chars);
    set_text(&dialer->trouble, words.chars);
    move_on(dialer);
}

static void swap(struct dialer *dialer, size_t left, size_t right)
{
    struct address address = dialer->addresses[left];
    dialer->addresses[left] = dialer->addresses[right];
    dialer->addresses[right] = address;
    if (dialer->learned == left || dialer->learned == right) {
        dialer->learned = left + right - dialer->learned;
    }
}

void dialer_succeeded(struct dialer *dialer)
{
    dialer->rounds = 0;
    swap(dialer, 0, dialer->address);
    dialer->address = 0;
    set_text(&dialer->trouble, NULL);
    set_text(&dialer->standby.words, NULL);
    set_text(&dialer->refusal.words, NULL);
}

/* Parses the leader that a standby names. It may not drop TLS, or be another host's loopback. */
static bool read_leader(const struct dialer *dialer, const char *chars, struct address *leader)
{
    struct text ignored;
    if (chars[0] == '\0' || !address_parse(chars, strlen(chars), DEFAULT_PORT, leader, &ignored)) {
        return false;
    }
    leader->is_tls = leader->is_tls || (dialer_address(dialer)->is_tls && !leader->is_unix);
    return dialer->is_local || !address_is_loopback(leader);
}

/*
 * Adds a leader's address in place of the one learned before, so that the list stays short. If this
 * round has passed that index, the address waits for the next round. Returns the index, or SIZE_MAX
 * without memory.
 */
static size_t learn(struct dialer *dialer, const struct address *address)
{
    if (dialer->learned == SIZE_MAX) {
        struct address *longer =
            reallocarray(dialer->addresses, dialer->address_count + 1, sizeof *longer);
        if (longer == NULL) {
            return SIZE_MAX;
        }
        dialer->addresses = longer;
        dialer->learned = dialer->address_count++;
    }
    dialer->addresses[dialer->learned] = *address;
    return dialer->learned;
}

static void prefer(struct dialer *dialer, const char *leader)
{
    struct address address;
    if (!read_leader(dialer, leader, &address)) {
        return;
    }
    size_t at = 0;
    while (at < dialer->address_count &&
           strcmp(ADDRESS(&dialer->addresses[at]), ADDRESS(&address)) != 0) {
        at++;
    }
    if (at == dialer->address_count) {
        at = learn(dialer, &address);
    }
    if (at > dialer->address && at < dialer->address_count) {
        swap(dialer, dialer->address + 1, at);
    }
}

void dialer_redirected(struct dialer *dialer, const char *leader)
{
    struct phrase own = phrase_address(dialer_address(dialer));
    struct phrase words =
        leader[0] != '\0'
            ? phrase_of("%s is a standby and names %s as the leader", own.chars, ESCAPED(leader))
            : phrase_of("%s is a standby, and no store leads just now", own.chars);
    note_message(dialer, &dialer->standby, words.chars);
    if (leader[0] == '\0') {
        set_text(&dialer->trouble, NULL);
    }
    prefer(dialer, leader);
    move_on(dialer);
}

static void on_resolved(void *owner, const struct endpoints *endpoints, const char *why)
{
    struct dialer *dialer = owner;
    dialer->lookup = NULL;
    if (endpoints == NULL) {
        dialer->endpoint_count = 0;
        set_text(&dialer->trouble, why);
        move_on(dialer);
        return;
    }
    dialer->endpoint_count = endpoints->count;
    const struct endpoint *endpoint = &endpoints->items[dialer->endpoint % endpoints->count];
    dialer->is_local = endpoint_is_loopback(endpoint);
    int fd = socket_connect(endpoint);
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
    *dialer = (struct dialer){.handlers = handlers,
                              .owner = owner,
                              .longest_pause_ms = longest_pause_ms,
                              .learned = SIZE_MAX};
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

void dialer_restart(struct dialer *dialer)
{
    pause_for(dialer, 0);
}

void dialer_free(struct dialer *dialer)
{
    dialer_stop(dialer);
    free(dialer->addresses);
    free(dialer->trouble);
    free(dialer->standby.words);
    free(dialer->refusal.words);
}
