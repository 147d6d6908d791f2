/*
 * A participant is one join: a launcher or a worker that asks for consecutive ranks, and holds them
 * once its generation forms.
 */
#pragma once

#include "server/core/call.h"

enum {
    UNPINNED = -1
};

/* The settings that all participants of one world must agree on. */
struct rendezvous_settings {
    bool launcher;
    /* Only for workers that join by themselves. The other fields are for launchers. */
    uint32_t world_size;
    uint32_t min_nodes, max_nodes;
    uint32_t last_call_ms, max_restarts;
    bool keep_survivors;
    uint32_t join_timeout_ms; /* 0 if a node is lost as soon as its lease runs out. */
};

enum participant_state {
    PARTICIPANT_NEW,
    PARTICIPANT_WAITING,  /* It is on the wait list, and its join is parked. */
    PARTICIPANT_MEMBER,   /* It holds ranks in the running generation. */
    PARTICIPANT_DEPARTED, /* It has no session any more. Its generation keeps it for status. */
    PARTICIPANT_STATES
};

struct participant {
    enum participant_state state;
    struct session *session; /* NULL once it has departed. */
    struct call *call;       /* The parked join, while it is waiting. */
    struct list in_wait_list;
    struct record record; /* Stored only once it is in a generation. */

    struct rendezvous_settings settings;
    const char *host, *topology, *topology_source, *role;
    const char *nvlink_domain; /* The last label of its topology, or empty. */
    /* A launcher's offer of MASTER_ADDR, until its generation starts. May be NULL. */
    struct master_offer *offer;
    /* The workers that it kept running, until its generation starts. May be NULL. */
    struct survivors *survivors;
    struct node_check *check; /* Its state in the node check, while it is waiting. May be NULL. */
    Wire__Identity *identity; /* NULL if its join had none. */
    uint64_t attempt, machine;
    uint64_t run;          /* The run that the launcher says it belongs to, or 0. */
    uint32_t released;     /* Its latest Ping.released. */
    bool has_run;          /* The launcher has been a member. */
    bool is_chosen;        /* Scratch: the rendezvous has chosen it for the next generation. */
    const char *node_name; /* Scratch for placement: the host name that its node sorts by. */
    const char *sorts_at;  /* Scratch for placement: the topology that it sorts by. */
    unsigned nearness;     /* Scratch for placement: how near it is to the first node. */
    uint32_t count;
    int32_t rank_pin, node_pin, local_pin, last_node;
    uint32_t arrival; /* Breaks ties in placement. */

    uint32_t first, node, local_rank, local_size, role_rank, role_size;
    uint32_t alive;
    bool finished; /* The launcher's workers are done, and it only waits for the verdict. */
    char *cause;   /* Why it last lost ranks, or NULL. */
    bool is_witness;
    /* It was given up for its silence, so its launcher may not know that it is out. */
    bool given_up;
    uint64_t overdue_ms; /* When its lease ran out, if it has not been heard since. Else 0. */

    struct kept_sample *sample; /* The launcher's latest sample, or NULL. */
    uint64_t awaited_sample;    /* The id of a request that it has yet to answer, or 0. */
    /* Add this to the times in its samples to get the store's. 0 until it is known. */
    int64_t clock_offset_us;

    char names[];
};

/* Returns the participant's Identity.process, or 0. */
static inline uint64_t participant_process(const struct participant *participant)
{
    return participant->identity != NULL ? participant->identity->process : 0;
}

/* Returns whether the participant has a session that is connected and has missed no heartbeat. */
bool participant_is_heard(const struct participant *participant);

struct rendezvous_settings settings_of(const Wire__Join *join);

/* Makes a participant from a join that has been checked. Returns NULL if out of memory. */
struct participant *participant_new(const Wire__Join *join);
void participant_free(struct participant *participant); /* Accepts NULL. */

/*
 * Checks the transition, and links the participant with `session` and its parked `join`. Both are
 * NULL for PARTICIPANT_DEPARTED, and `join` is NULL for PARTICIPANT_MEMBER.
 */
void participant_set_state(struct participant *participant, enum participant_state next,
                           struct session *session, struct call *join);

/* Returns whether the session holds ranks in the running generation. */
bool session_is_member(const struct session *session);

/* The participant's ranks, as a list that lasts until the end of the block. */
#define PARTICIPANT_RANKS(participant) RANK_RANGE((participant)->first, (participant)->count)

/* Returns whether the two have compatible settings. If not, `why` shows both sides. */
bool participants_agree(const struct participant *earlier, const struct participant *later,
                        struct text *why);

/* Returns a phrase such as "rank 3 on node7" or "the launcher on node7". */
struct phrase phrase_participant(const struct participant *participant);
#define PARTICIPANT(participant) (phrase_participant(participant).chars)
