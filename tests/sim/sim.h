/*
 * The real core, its journal and many clients on a bad network, in virtual time. Everything
 * follows from the seed. The checks see only what clients send and hear.
 */
#pragma once

#include "server/core/timer.h"
#include "tests/standins/journal.h"
#include "tests/support/messages.h"

enum {
    MOST_JOBS = 2,
    MOST_CLIENTS = 6, /* To a job. */
    LANES = 2,        /* Requests that a client has going at once, as its threads would. */
    NAMES = 2,        /* Of collectives. */
    ROUNDS = 12,      /* Collectives that each client takes part in. */
    MEETINGS = 2,
    MOST_STEPS = 30, /* To a lane, besides those. */
    LEASE_MS = 10 * 1000,
    LONGEST_STALL_MS = 4 * LEASE_MS,
};

enum check {
    CHECK_RANKS,
    CHECK_EARLY,
    CHECK_AGREE,
    CHECK_SURVIVE,
    CHECK_ONCE,
    CHECK_ENDS,
    CHECK_FRESH,
    CHECK_LEASE,
    CHECK_JOURNAL,
    CHECK_SANE,
};

/* One direction of a connection. */
struct pipe {
    struct connection *connection;
    struct list packets;
    struct timer timer;
    uint64_t blocked_until_ms;
};

struct connection {
    struct sim *sim;
    struct list in_sim;
    struct client *client; /* NULL once it has hung up. */
    struct client *origin;
    struct store *store; /* NULL once that end is closed. */
    struct peer peer;
    struct pipe up, down;
    bool cut;
};

struct store {
    struct sim *sim;
    struct core *core; /* NULL while it is down. */
    bool deposed;
    uint64_t behind_ms; /* Its clock starts anew, and skips pauses. */
    uint64_t paused_until_ms;
    bool committing;
    struct batch batch;
    struct timer boot, commit, wake;
};

struct lane {
    struct client *client;
    struct timer think;
    Wire__Request *request; /* NULL unless it waits. */
    uint64_t sent_ms;
    bool reached; /* A connection has carried it. */
    void (*answered)(struct lane *lane, const Wire__Reply *reply);
    bool finished;

    /* The workload's own. */
    uint32_t steps, counter, swaps, appends, pushes, pops;
    int64_t expected;
    struct instance *instance;
};

struct client {
    struct sim *sim;
    struct job *job;
    uint32_t index;
    bool member;
    bool onlooker; /* Slow, and only reads keys, so it may stay on with a deposed leader. */

    struct connection *connection;
    bool welcomed;     /* On that connection. */
    uint32_t sessions; /* That it has ended. */
    uint64_t last_id, hello_id, store_id, incarnation, heard_ms;
    uint64_t acks[2 * LANES];
    size_t ack_count;
    struct timer dial, beat;
    struct lane lanes[LANES];

    /* As the leading store sees it. */
    uint64_t reached_ms, longest_silence_ms;

    uint32_t rank, count, rounds, meetings, arrivals[NAMES];
};

/* The n-th collective under a name. */
struct instance {
    Wire__Arrive__Kind kind;
    uint32_t arrived; /* A bit for each rank. */
    const Wire__Reply *outcome;
    uint64_t groups[2]; /* That a split made, by colour. */
};

struct job {
    char name[8];
    struct client clients[MOST_CLIENTS + 1]; /* After the members, a visitor that never joins. */
    uint32_t client_count, size;
    uint64_t generation;
    uint32_t seated; /* A bit for each rank. */

    uint32_t order[ROUNDS]; /* Of names. */
    struct instance instances[NAMES][ROUNDS];
    uint32_t met[MEETINGS];
    int64_t adds, seen; /* To the shared counter: how many were sent, and the most it showed. */
    bool sums[MOST_CLIENTS * LANES * MOST_STEPS + 1];
    uint32_t tokens;
    bool popped[MOST_CLIENTS * LANES * MOST_STEPS];
};

struct tallies {
    uint64_t requests, completed, failed, cuts, stalls, resends, deaths, evictions;
    uint64_t crashes_before_commit, crashes_after_commit, failovers;
};

struct sim {
    uint64_t seed, random;
    uint64_t now_ms;
    uint64_t calm_ms; /* When the faults so far are over. */
    struct timers timers;
    struct arena arena; /* Holds every message and connection of the run. */
    struct tallies *tallies;

    enum core_durability durability;
    struct standin_journal journal;
    struct store stores[2];
    struct list connections;
    struct job jobs[MOST_JOBS];
    uint32_t job_count;
    struct timer fault;
    uint32_t faults_left;
};

/* main.c */
#define CHECK(sim, check, condition)                                                               \
    ((condition) ? (void)0 : sim_fail(sim, CHECK_##check, #condition, __FILE__, __LINE__))
void sim_fail(const struct sim *sim, enum check check, const char *what, const char *file,
              int line);

/* sim.c */
void sim_run(uint64_t seed, struct tallies *tallies);
uint32_t sim_pick(struct sim *sim, uint32_t bound);
bool sim_chance(struct sim *sim, uint32_t percent);
void *sim_alloc(struct sim *sim, size_t size);
void sim_after(struct sim *sim, struct timer *timer, uint64_t ms);
void sim_troubled_for(struct sim *sim, uint64_t ms);

/* network.c. A NULL message closes the connection, after what was sent before it. */
struct connection *network_connect(struct client *client, struct store *store);
void network_send(struct pipe *pipe, const void *message);
void network_cut(struct connection *connection);
void network_stall(struct connection *connection, uint32_t ms);

/* store.c */
void stores_start(struct sim *sim);
struct store *store_leading(struct sim *sim); /* NULL if none is up. */
void store_receive(struct connection *connection, const Wire__Request *request);
void store_crash(struct store *store);
void store_fail_over(struct store *store);
void store_stop(struct store *store);

/* client.c */
void client_start(struct client *client);
void client_receive(struct client *client, const Wire__Reply *reply);
void client_send(struct lane *lane, const Wire__Request *request, uint32_t timeout_ms,
                 void (*answered)(struct lane *lane, const Wire__Reply *reply));
void client_resend(struct lane *lane, bool cancel);
void client_stop(struct client *client, bool politely);

/* workload.c */
void workload_start(struct sim *sim, struct job *job);

/* keys.c and collectives.c. Each sends one request, and checks its reply. */
void use_keys(struct lane *lane);
void add_own(struct lane *lane);
void join(struct lane *lane);
void arrive(struct lane *lane);
void meet(struct lane *lane);
