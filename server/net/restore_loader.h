/* Checks a backup and loads it into a core, on a thread of its own, while the store serves on. */
#pragma once

#include <event2/event_struct.h>
#include <pthread.h>

#include "server/net/server.h"

struct restore_loader {
    struct server *server;
    uint64_t id; /* Of the new state. */
    bool force;
    /* Runs on the loop. The new state is there unless `core` is NULL, and then `why` says why. */
    void (*loaded)(struct restore_loader *loader);

    /* The thread's own until then. */
    struct batch archive;
    struct core *core;
    struct batch changes; /* That make a journal hold the new state, and nothing else. */
    struct text why;

    bool journaled, running;
    pthread_t thread;
    struct event wakeup;
};

/* Takes `archive`, and leaves it empty. An `id` of 0 draws one. NULL with errno set. */
struct restore_loader *restore_loader_new(struct server *server, struct batch *archive, uint64_t id,
                                          void (*loaded)(struct restore_loader *loader));

/* Waits for its thread. Accepts NULL. */
void restore_loader_free(struct restore_loader *loader);
