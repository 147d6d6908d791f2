/*
 * Connects to a store: tries each address in order, resolved afresh, with backoff between rounds.
 */
#pragma once

#include <event2/event_struct.h>

#include "link/lookup.h"

struct dialer_handlers {
    /*
     * Takes ownership of `fd`, which may still be connecting. The owner then reports the outcome
     * with dialer_succeeded(), dialer_failed(), dialer_redirected() or dialer_deferred().
     */
    void (*dialed)(void *owner, int fd);
    /* Every address has failed once more. Returns whether to go on. */
    bool (*round_failed)(void *owner);
};

struct dialer {
    const struct dialer_handlers *handlers;
    void *owner;
    struct event pause;
    uint32_t longest_pause_ms;
    unsigned rounds; /* How many rounds have failed in a row. */

    /* A round tries these in order. The address that worked last is moved to the front. */
    struct address *addresses;
    size_t address_count, address;
    size_t learned; /* The index of the address that a standby named, or SIZE_MAX. */
    size_t endpoint, endpoint_count;
    bool is_local; /* The endpoint is on this host. */
    struct name_lookup *lookup;
    char *trouble; /* Why the last attempt failed, or NULL. */
    /* The latest answers of a standby and of a store that refused, from this round or the last. */
    struct store_message {
        char *words; /* For people, or NULL. */
        unsigned round;
    } standby, refusal;
};

/* Starts dialling from the loop. On failure there is nothing to free. */
bool dialer_init(struct dialer *dialer, struct event_base *base, const char *addresses,
                 uint32_t longest_pause_ms, const struct dialer_handlers *handlers, void *owner,
                 struct text *why);
void dialer_free(struct dialer *dialer);

/* Reports that the socket led to a store. */
void dialer_succeeded(struct dialer *dialer);

/*
 * Reports that the socket failed, and dials on. `how` completes a sentence that starts with the
 * address.
 */
void dialer_failed(struct dialer *dialer, const char *how);

/* Reports a standby. Its `leader`, if any, is tried next, unless it has failed in this round. */
void dialer_redirected(struct dialer *dialer, const char *leader);

/* Reports a standing store that asked for another try because of `reason`. */
void dialer_deferred(struct dialer *dialer, const char *reason);

/* Stops dialling. dialer_restart() goes on at the same address. */
void dialer_stop(struct dialer *dialer);
void dialer_restart(struct dialer *dialer);

/* The address that is being tried, or was last. */
const struct address *dialer_address(const struct dialer *dialer);

/* What a connection's errno means, in the form that dialer_failed() takes. */
struct phrase dialer_explain(int error);
