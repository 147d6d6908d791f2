/* Finds sockets to try: each address in turn, resolved afresh, with jittered pauses between rounds.
 */
#pragma once

#include <event2/event_struct.h>

#include "link/lookup.h"

struct dialer_handlers {
    /* Takes ownership of `fd`, which may still be connecting. Answer with one of the calls below.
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
    unsigned rounds; /* That have failed in a row. */

    /* A round goes from the first, which served last, to the end. */
    struct address *addresses;
    size_t address_count, address;
    size_t learned; /* The one that the user did not give, or SIZE_MAX. */
    size_t endpoint, endpoint_count;
    bool is_local; /* The endpoint is on this host. */
    struct name_lookup *lookup;
    char *trouble; /* Why the last attempt failed, or NULL. */
    /* What stores that do not serve just now have said, in this round or the last. */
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

/* The socket led to a store. */
void dialer_succeeded(struct dialer *dialer);

/* The socket failed, then or later, so another is needed. `how` follows the address in a sentence.
 */
void dialer_failed(struct dialer *dialer, const char *how);

/* The socket led to a standby. Its `leader`, if any, is next, unless it has failed in this round.
 */
void dialer_redirected(struct dialer *dialer, const char *leader);

/* The socket led to a standing store, which asked for another try because of `reason`. */
void dialer_deferred(struct dialer *dialer, const char *reason);

/* Dials no more, until it is restarted at the same address. */
void dialer_stop(struct dialer *dialer);
void dialer_restart(struct dialer *dialer);

/* The address that is being tried, or was last. */
const struct address *dialer_address(const struct dialer *dialer);

/* What a connection's errno means, in the form that dialer_failed() takes. */
struct phrase dialer_explain(int error);
