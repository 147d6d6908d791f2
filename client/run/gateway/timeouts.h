/*
 * Explains a PyTorch worker's timeout. The worker can name only a key, and by failing first it
 * takes the blame. So the launcher asks the store who held it up, while its wait still stands.
 */
#pragma once

#include "link/link.h"

/* Start one with its link and job, which must outlive it. The owner forgets `query` at the end. */
struct timeouts {
    struct link *link;
    const char *job;
    struct link_call *query;
    struct phrase worker; /* Whose timeout the query is for. */
    uint64_t quiet_until_ms;
};

/* Call this before the wait is cancelled. It explains at most one timeout in 30 seconds. */
void timeouts_explain(struct timeouts *timeouts, struct phrase worker);
