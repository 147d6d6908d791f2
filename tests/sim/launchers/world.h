/*
 * Real launchers against the real core, in virtual time. Each runs the agent, its state machine and
 * fencing, and the link, as muster-run does. Stand-ins take the place of what is below them: the
 * event loop, the clock, the sockets, the workers and the journal. Everything follows from the
 * seed.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/clock.h"
#include "run/agent/agent.h"
#include "run/agent/fsm.h"
#include "server/core/timer.h"
#include "tests/standins/journal.h"

enum {
    MOST_HOSTS = 16,
    STORE_HOST = 0, /* The others have a launcher each. */
    STORE_PORT = 29600,
    WITNESS_PORT = 30000,
    MOST_GENERATIONS = 64,
    GRACE_MS = 30 * 1000,
    CRASH_CODE = 7,
};

#define JOB "job"

enum check {
    CHECK_HOLDERS,
    CHECK_WAY,
    CHECK_RERUN,
    CHECK_ALIKE,
    CHECK_UNHARMED,
    CHECK_ENDS,
    CHECK_JOURNAL,
    CHECK_SURVIVORS,
};

/* A machine. To the launcher's code it is the event loop. */
struct event_base {
    uint32_t index;
    uint64_t frozen_until_ms;    /* Of its launcher or store. */
    uint64_t suspended_until_ms; /* Of its workers too. */
    uint64_t cut_until_ms[MOST_HOSTS];
    bool is_off;
    void (*accepted)(void *owner, int fd); /* NULL while nothing listens. */
    void *listener;

    struct options options;
    struct launch launch;
    struct store store;
    struct event start, left;
    struct agent *agent; /* NULL before it starts and after it has gone. */
    const struct agent_fsm *fsm;

    struct worker_group *worker_group;
    uint64_t run_until_ms;
    uint64_t cut_short_ms; /* When that was last moved into the past. */
    uint64_t run;          /* The first that it knew itself to be of. */
    uint32_t number;       /* Of the latest generation that it has heard of, and when. */
    uint64_t heard_of_generation_ms;
    bool has_worked, has_crashed;
    uint32_t bad_starts; /* So many more of its workers crash early. */
    bool is_set_aside;
    bool was_ended; /* By a fault: killed, or preempted. */
    int exit_code;  /* UNDECIDED unless it has exited by itself. */
};

typedef struct event_base host;

struct generation_record {
    uint64_t id, run;
    uint32_t hosts, spares; /* A bit for each. */
    uint32_t known_to;      /* The hosts that knew of one of those when it formed. */
};

struct run_record {
    uint64_t id;
    int exit_code; /* UNDECIDED while it lasts. */
};

struct tallies {
    uint64_t generations, successes, failures, takeovers;
    uint64_t cuts, suspensions, deaths, preemptions, crashes, holds, aborts;
    uint64_t store_restarts, store_stalls, full_journals, pauses, kills;
    uint64_t rejoins, laggards;
    uint64_t swaps, clearings;
};

struct world {
    uint64_t seed, random, now_ms;
    struct timers timers;
    host hosts[MOST_HOSTS];
    uint32_t host_count;
    host *current; /* Whose code runs. */
    bool verbose;

    struct options terms;
    bool only_store_faults, was_aborted;
    uint32_t bad_starts; /* The same for rank 0, wherever it runs. */
    struct generation_record generations[MOST_GENERATIONS];
    struct run_record runs[MOST_GENERATIONS];
    uint32_t generation_count, run_count;
};

extern struct world world;
extern struct tallies tallies;

#define EACH_LAUNCHER(each)                                                                        \
    for (host *each = world.hosts + 1; each < world.hosts + world.host_count; each++)

/* main.c */
#define CHECK(check, condition)                                                                    \
    ((condition) ? (void)0 : world_fail(CHECK_##check, #condition, __FILE__, __LINE__))
void world_fail(enum check check, const char *what, const char *file, int line);

/* loop.c */
uint32_t pick(uint32_t bound);
bool chance(uint32_t percent);
void loop_after(struct event *event, host *owner, uint64_t ms, void (*fire)(void *),
                void *argument);
void trace(const char *format, ...) PRINTF_LIKE(1, 2);

/* sockets.c */
void sockets_close_all(const host *owner); /* Its process has no say any more. */
void sockets_reset(void);

/* store.c */
void store_boot(void);
void store_restart(uint32_t down_ms, uint32_t full_ms);
void store_stall(uint32_t ms);
void store_intervene(Wire__Intervene intervene);
void store_shut_down(void);

/* workers.c */
bool workers_run(const host *node);
uint64_t workers_generation(const host *node);
void workers_crash(host *node);

/* scenario.c */
void scenario_run(uint64_t seed);

/* checks.c */
void check_holders(void);
void check_start(host *node, const Wire__Joined *joined);
void check_rejoin(const Wire__Survivors *last, const Wire__Joined *joined);
void check_pause(const host *node);
void check_sealed(struct core *core);
void check_committed(void);
void check_exits(void);
