/* Tells the user whom a collective is waiting for, and enforces --hang-timeout. */
#pragma once

#include "link/link.h"
#include "run/spawn/worker.h"

/* The owner fills in the fields up to `owner`, and forgets `call` when it is done. */
struct hangs {
    struct link *link;
    const struct launch *launch;
    uint32_t attempt;
    void (*timed_out)(void *owner, uint32_t local_rank, const Wire__Inspection *inspection);
    void *owner;

    struct link_call *call;
    uint32_t local_rank;
    /* These times count from the start of the wait. */
    uint64_t waited_ms, held_until_ms, told_ms, asked_ms;
};

/* Notes the longest current wait of any worker here. A wait of 0 means that none waits. */
void hangs_note_wait(struct hangs *hangs, uint32_t local_rank, uint64_t waited_ms);

/* Sends an Inspect for the link's job. NULL without memory. */
struct link_call *inspect_job(struct link *link, Wire__Inspect__Purpose purpose,
                              link_reply_handler *handler, void *context);
