/* Serves the connections of the workers' Python hooks, and keeps the latest sample of each. */
#pragma once

#include <event2/buffer.h>

#include "run/gateway/gateway.h"

struct hooks;

/* What is known of one Python process. */
struct hook_state {
    pid_t pid;
    Wire__WorkerSample sample; /* If its `thread` is 0, the process has no process group yet. */
    uint64_t heard_ms;         /* When `sample.state_ms` was measured. */
    uint64_t packets, samples; /* How many of each have arrived. */
    struct evbuffer *dump;     /* What faulthandler has written. */
    uint64_t ending_ms;        /* When its script ended, or 0. */
    uint64_t closed_ms;
    bool is_closed;
};

struct hooks_handlers {
    void (*sampled)(void *owner, uint32_t local_rank); /* It also runs when a hook closes. */
    void (*arrived)(void *owner, uint32_t local_rank, ProtobufCBinaryData arrivals);
    void (*connected)(void *owner, uint32_t local_rank, struct hook_state *hook);
    void (*completed)(void *owner); /* Answers hook_await_collective(). */
};

/* `first_rank` is the RANK of the node's first worker. NULL, with errno set, on failure. */
struct hooks *hooks_new(struct event_base *base, const struct gateway *gateway, uint32_t first_rank,
                        const struct hooks_handlers *handlers, void *owner);
void hooks_free(struct hooks *hooks); /* Accepts NULL. */

/* Drops the last samples of a worker's earlier processes. */
void hooks_forget_closed(struct hooks *hooks, uint32_t local_rank);

/* Switches to the gateway of a new generation of the same workers. */
void hooks_set_gateway(struct hooks *hooks, const struct gateway *gateway);

struct phrase hooks_address(const struct hooks *hooks);

/*
 * Returns a worker's hook, or NULL. A wrapper script may run several Python processes: this is the
 * latest that has a process group, or else the latest of all.
 */
struct hook_state *hooks_of_worker(struct hooks *hooks, uint32_t local_rank);

/* Reads the packets that a worker sent before it exited. */
void hooks_catch_up(struct hooks *hooks, uint32_t local_rank);

/* Asks the hook's thread for a sample. */
void hook_ask(struct hook_state *hook, bool positions);

/* Asks the hook's thread to report a completed collective: its first ever, or else its next. */
void hook_await_collective(struct hook_state *hook, bool first_ever);

/*
 * faulthandler answers into `dump`, even while the GIL is held. It reads frames that may be
 * changing, and may interrupt a system call, so this is only for when somebody has asked.
 */
void hook_signal(const struct hook_state *hook);
