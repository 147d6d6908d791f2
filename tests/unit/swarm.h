/*
 * Clients of the real core in virtual time, on a bad network: they miss replies, lose their
 * connections and resend. The swarm checks what holds for every request: that it is answered by
 * its deadline, and that resending a change gives the first answer again.
 */
#pragma once

#include "tests/standins/journal.h"
#include "tests/support/testing.h"

enum {
    ACTORS = 5,
    MOST_PENDING = 24,
    LARGEST_WORLD = 15,
    SWARM_LEASE_MS = 1000
};

/* A request whose reply its sender has not heard. */
struct pending {
    Wire__Request *request; /* NULL while the slot is free. */
    uint64_t deadline_ms;
    struct blob *first_answer;
    void *note; /* The test's own. */
};

struct actor {
    struct peer peer;
    bool connected;
    uint32_t session; /* 0 until it has one. */
    uint64_t last_id, ack;
    struct pending pending[MOST_PENDING];
};

struct swarm {
    struct core *core;
    unsigned seed, random;
    uint64_t now_ms;
    uint32_t sessions;
    bool durable; /* Set before the start. */
    struct standin_journal journal;
    bool starved;       /* Some of the core's allocations fail. */
    struct arena arena; /* Holds every request and reply of the run. */
    struct actor actors[ACTORS];

    /* Sees the first reply to each request, even one that the actor misses. */
    void (*answered)(struct swarm *swarm, struct actor *actor, const struct pending *pending,
                     const Wire__Reply *reply);
};

/* Fails the test with the seed that repeats the run. */
#define CHECK(swarm, condition)                                                                    \
    ((condition) ? (void)0 : swarm_fail(swarm, #condition, __FILE__, __LINE__))
_Noreturn void swarm_fail(const struct swarm *swarm, const char *what, const char *file, int line);

uint32_t swarm_pick(struct swarm *swarm, size_t bound);
bool swarm_chance(struct swarm *swarm, uint32_t percent);

/* Zeroed, and valid until the run ends. */
void *swarm_alloc(struct swarm *swarm, size_t size);

void swarm_start(struct swarm *swarm, unsigned seed);

/* Lets every wait run out, then every lease, and checks that the core has nothing left. */
void swarm_finish(struct swarm *swarm);

/* Replaces a durable core with one loaded from the journal. What was not committed is lost. */
void swarm_crash(struct swarm *swarm);

/* Hands out the replies that are ready. Timers, and so the effects of losses, do not run. */
void swarm_deliver(struct swarm *swarm);

/* Actors that are connected keep their leases meanwhile. */
void swarm_wait(struct swarm *swarm, uint32_t ms);

/* Resumes the actor's session and resends, or else starts a new one. */
void actor_connect(struct swarm *swarm, struct actor *actor);
void actor_drop(struct swarm *swarm, struct actor *actor);

/* Adds an id and a timeout. `request` is in the arena. NULL if the actor is away or too busy. */
struct pending *actor_send(struct swarm *swarm, struct actor *actor, Wire__Request *request);

/* Sends one of its pending requests again. */
void actor_repeat(struct swarm *swarm, struct actor *actor, bool cancel);
