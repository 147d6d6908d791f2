/* Checks a backup and loads it into a core, on a thread of its own, while the store serves on. */
#pragma once

#include <event2/event_struct.h>
#include <pthread.h>

#include "server/net/server.h"

struct restore_loader {
    struct server *server;
    uint64_t id; /* The id of the new state. */
    bool force;
    /*
     * Runs on the loop when the thread has finished. On failure `core` is NULL, and `why` is set.
     */
    void (*loaded)(struct restore_loader *loader);

    /* Until then, only the thread uses these. */
    struct batch archive;
    struct core *core;
    struct batch changes; /* Makes a journal hold the new state, and nothing else. */
    struct text why;

    bool journaled, running;
    pthread_t thread;
    struct event wakeup;
};

/*
 * Takes over `archive`, and leaves it empty. With an `id` of 0 it draws one. Returns NULL with
 * errno set on failure.
 */
struct restore_loader *restore_loader_new(struct server *server, struct batch *archive, uint64_t id,
                                          void (*loaded)(struct restore_loader *loader));

/* Waits for its thread. Accepts NULL. */
void restore_loader_free(struct restore_loader *loader);
