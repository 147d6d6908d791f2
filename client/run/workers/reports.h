/*
 * Tells the store how a generation's workers have left, in that order. A report needs no memory to
 * be filed, is cut to what the store takes, and is repeated until the store has it.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/list.h"
#include "link/link.h"

struct reports {
    struct link *link;
    uint64_t generation;
    struct list open; /* The reports that the store has yet to accept. */
    struct event retry_timer;
    bool complained;
};

/* The owner keeps it until reports_stop(), and fills in the fields up to `unfinished`. */
struct report {
    /* Its pointers are unset. It is about `rank`, unless `impending` or `all` is set. */
    Wire__Leave leave;
    uint32_t rank;
    uint64_t failed_ms;    /* When the first sign of a failure was, or 0. */
    struct ranks culprits; /* Whom `cause` is about, if not `rank`. */
    struct phrase cause;
    struct blob *detail; /* May be NULL. */
    bool unfinished;     /* Neither this report nor a later one is sent while this is set. */

    struct reports *reports; /* NULL until it is filed. */
    struct list link;
    struct link_call *call;
    uint32_t retries;
};

void reports_init(struct reports *reports, struct event_base *base, struct link *link,
                  uint64_t generation);

/* Stops retrying. Reports that were sent stand, but nothing refers to them any more. */
void reports_stop(struct reports *reports);

void reports_file(struct reports *reports, struct report *report);

/* Sends what can be sent. Call it when a report is no longer unfinished. */
void reports_flush(struct reports *reports);
