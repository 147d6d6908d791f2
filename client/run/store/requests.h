/* Small helpers for the requests that the launcher sends to the store, and for their replies. */
#pragma once

#include "link/link.h"

/* Makes sure that the call's handler will not run, and clears the pointer. It may be NULL. */
static inline void call_forget(struct link_call **call)
{
    if (*call != NULL) {
        link_forget(*call);
        *call = NULL;
    }
}

/* The same, but first asks the store to end the call's wait. */
static inline void call_cancel(struct link_call **call)
{
    if (*call != NULL) {
        link_cancel(*call);
    }
    call_forget(call);
}

/* Sends a Mark about one worker, or about the node if `process` is NULL. False without memory. */
static inline bool mark_send(struct link *link, uint64_t generation, Wire__Mark__Kind kind,
                             const uint32_t *process)
{
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = kind;
    mark.n_processes = process != NULL ? 1 : 0;
    mark.processes = (uint32_t *)process;
    Wire__Request *request = REQUEST(MARK, mark, &mark);
    request->generation = generation;
    request->timeout_ms = WAIT_FOREVER;
    return link_send(link, request, NULL, NULL) != NULL;
}

/* Returns a list that borrows from `wire`. It is empty if `wire` is NULL or malformed. */
static inline struct ranks ranks_view(const Wire__Ranks *wire)
{
    struct ranks ranks;
    ranks_from_wire(wire, INT32_MAX, &ranks);
    return ranks;
}
