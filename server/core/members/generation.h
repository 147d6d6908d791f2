/* A generation is one forming of a job's world. It tracks its members until all have left. */
#pragma once

#include "server/core/keys/keyspace.h"
#include "server/core/members/participant.h"
#include "server/core/status/inspection.h"
#include "server/core/status/recovery.h"
#include "server/core/status/stragglers.h"
#include "server/core/status/timings.h"

enum member_state {
    MEMBER_ALIVE,
    MEMBER_LEFT,
    MEMBER_LOST,
    MEMBER_STATES
};

struct member {
    uint32_t participant; /* Index in `participants`. */
    uint8_t state;
    uint8_t scratch; /* For marking a set of members in passing; 0 between uses. */
    bool attached : 1, connected : 1, stopped : 1;
};

/* The first thing that went wrong, or the reason for a restart. */
struct root_cause {
    char *text;
    struct ranks ranks;
    uint32_t exit_code;
    struct blob *detail;
    bool preempted, no_restart; /* As in the Leave that gave it. */
    bool blames_peer;           /* As in that Leave too, but not stored. */
};

struct generation {
    struct job *job;
    uint64_t id;
    /*
     * The id of its run's first generation. 0 if `join_timeout_ms` is 0, as for workers without a
     * launcher.
     */
    uint64_t run;
    uint32_t number;
    struct rendezvous_settings settings;
    struct charge charge;
    struct record record;

    struct participant **participants; /* By rank. */
    uint32_t participant_count, node_count;
    /* How many participants still have a session, and how many of those are done. */
    uint32_t present, finished;
    uint32_t given_up; /* How many participants were given up. */
    struct member *members;
    uint64_t *progress; /* NULL until some is reported. */
    uint32_t size, gone, lost;
    uint32_t threads;
    bool threads_settled;

    Wire__Notice__Verdict verdict;
    struct root_cause cause;
    struct outcome *aborted; /* The answer to every wait, once the job is aborted. */
    bool retired;            /* All its members are gone, and only status still reads it. */

    /* Departures come in floods, so their effect on groups and waits is worked out once a turn. */
    struct list in_unswept;
    bool members_changed, notice_due;

    struct keyspace keys;
    struct table groups_by_id, groups_by_name, channels_by_key;
    struct list groups, channels, meshes;
    uint64_t last_group_id;
    struct timings timings;
    struct recovery recovery;
    struct phrase swap_news; /* As in Notice.swap. */
    struct stragglers stragglers;
    struct inspection inspection;
    struct outcome *node_ranks; /* The answer to Request.node_ranks, once it has been asked. */

    /*
     * The latest collective to time out. If two collectives block each other, this lets the second
     * timeout name both.
     */
    struct phrase expired;
    struct ranks expired_ranks;
    uint64_t expired_ms;

    /*
     * Caches the living ranks that wait for nothing, as of `idle_ms`, because many waits time out
     * together.
     */
    struct ranks idle;
    uint64_t idle_ms;
};

static inline struct participant *generation_participant(const struct generation *generation,
                                                         uint32_t rank)
{
    return generation->participants[generation->members[rank].participant];
}

static inline bool generation_is_alive(const struct generation *generation, uint32_t rank)
{
    return generation->members[rank].state == MEMBER_ALIVE;
}

/* Returns whether the generation has no verdict yet. */
static inline bool generation_is_running(const struct generation *generation)
{
    return generation->verdict == WIRE__NOTICE__VERDICT__RUNNING;
}

void generation_touch(struct generation *generation);

/* Marks the participant's record as changed. That record also holds the states of its ranks. */
void generation_touch_participant(struct generation *generation, struct participant *participant);

/* Returns whether a list of world ranks has one twice. */
bool generation_has_repeats(struct generation *generation, const uint32_t *ranks, uint32_t count);

/* Builds a list, which the caller frees, from an array of ranks. */
struct ranks ranks_of_array(const uint32_t *array, size_t count);

/* Borrows a list of at most `size` ranks, each below `size`. Returns false for any other. */
bool ranks_read_subset(const Wire__Ranks *wire, uint32_t size, struct ranks *ranks);

/* Makes a generation without members, for the caller to fill. Returns NULL if out of memory. */
struct generation *generation_blank(struct job *job);

/* Returns whether the store allows a world of `size` ranks. */
bool generation_check_size(const struct core *core, uint64_t size, struct text *why);

/*
 * Assigns ranks to the participants, and takes over their array but not yet them. On failure it
 * frees the array, sets `failure` to their answer, and returns NULL.
 */
struct generation *generation_new(struct job *job, struct participant **participants, size_t count,
                                  uint64_t size, struct outcome **failure);

/*
 * The first returns the memory for a world of `size`. The second charges the job for that and for
 * the participants.
 */
uint64_t generation_memory(uint64_t size);
void generation_charge(struct generation *generation);

/* Takes over the participants, replaces the job's last generation, and answers the joins. */
void generation_start(struct generation *generation);

/* Frees a retired generation. Accepts NULL. */
void generation_free(struct generation *generation);

/*
 * Returns the running generation that the request names. On failure, answers the call and returns
 * NULL.
 */
struct generation *generation_of(struct call *call, const Wire__Request *request);

/*
 * Returns the world rank that a request comes from, or -1 if it names none that its sender may
 * speak for.
 */
int32_t generation_asker(const struct call *call, const Wire__Request *request);

struct outcome *generation_joined(const struct generation *generation,
                                  const struct participant *participant, uint32_t rank);

/* Gives each process `threads` ranks. Returns false if out of memory. */
bool generation_settle_threads(struct generation *generation, uint32_t threads);

/* Makes some of the participant's own ranks leave or be lost, as `leave` says. */
void generation_leave(struct participant *participant, const struct ranks *ranks,
                      const Wire__Leave *leave);

/*
 * Takes the participant out of its generation. Its living ranks are lost to `cause`.
 * rendezvous_review() must follow.
 */
void generation_abandon(struct participant *participant, const char *cause);

/* Fails the generation and all its waits. `rank` is the rank that asked, or -1. */
void generation_abort(struct generation *generation, int32_t rank, const char *message);
/* Ends the generation at once, because a newer attempt or run takes over. */
void generation_fence(struct generation *generation, const char *cause);

/*
 * Schedules a sweep for the end of the turn. It tells the members of losses, and applies departures
 * and releases to waits and groups.
 */
void generation_schedule_sweep(struct generation *generation);
