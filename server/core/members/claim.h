/* One join: a run of ranks that a session asks for and, once its generation forms, holds. */
#pragma once

#include "server/core/call.h"

enum {
    UNPINNED = -1
};

/* What all the claims of one world must agree on. */
struct terms {
    bool launcher;
    uint32_t world_size; /* Of workers that join by themselves; the rest is for launchers. */
    uint32_t min_nodes, max_nodes;
    uint32_t last_call_ms, max_restarts;
    bool keep_survivors;
    uint32_t join_timeout_ms; /* 0 where a lease is final. */
};

enum claim_state {
    CLAIM_NEW,
    CLAIM_WAITING,  /* It is on the wait list, and its join is parked. */
    CLAIM_MEMBER,   /* It holds ranks in the running generation. */
    CLAIM_DEPARTED, /* It has no session any more. Its generation keeps it for status. */
    CLAIM_STATES
};

struct claim {
    enum claim_state state;
    struct session *session; /* NULL once it is out of its generation. */
    struct call *call;       /* The join, while it is in the lobby. */
    struct list in_lobby;
    struct record record; /* Once it is in a generation. */

    struct terms terms;
    const char *host, *topology, *topology_source, *role;
    const char *nvlink_domain;   /* The last label of its topology, or empty. */
    struct master_offer *offer;  /* A launcher's, until its generation starts. Else NULL. */
    struct survivors *survivors; /* The same, if its join told of any. */
    struct node_check *check;    /* The same, if it takes part in node checks. */
    Wire__Identity *identity;    /* NULL if its join had none. */
    uint64_t attempt, machine;
    uint64_t run;          /* That a launcher knows itself to be of, or 0. */
    uint32_t released;     /* As in its latest Ping. */
    bool has_run;          /* The launcher has been a member. */
    bool is_chosen;        /* Scratch for the lobby. */
    const char *node_name; /* Scratch for placement, */
    const char *sorts_at;  /* as are this topology */
    unsigned nearness;     /* and how near it is to the first node. */
    uint32_t count;
    int32_t rank_pin, node_pin, local_pin, last_node;
    uint32_t arrival; /* Breaks ties in placement. */

    uint32_t first, node, local_rank, local_size, role_rank, role_size;
    uint32_t alive;
    bool finished; /* A launcher that only waits for the verdict. */
    char *cause;   /* Of its latest loss. */
    bool is_witness;
    bool given_up;       /* For its silence, so its launcher may not know that it is out. */
    uint64_t overdue_ms; /* When its lease ran out, if it has not been heard since. Else 0. */

    struct sample *sample;   /* The latest from a launcher, or NULL. */
    uint64_t awaited_sample; /* The id of a request that it has yet to answer, or 0. */
    int64_t clock_offset_us; /* From the clock of its arrivals to ours; 0 until it is known. */

    char names[];
};

/* Its Identity.process, or 0. */
static inline uint64_t claim_process(const struct claim *claim)
{
    return claim->identity != NULL ? claim->identity->process : 0;
}

/* Returns whether the claim has a session that is connected and has missed no heartbeat. */
bool claim_is_heard(const struct claim *claim);

struct terms terms_of(const Wire__Join *join);

/* NULL without memory. The join must have been checked. */
struct claim *claim_new(const Wire__Join *join);
void claim_free(struct claim *claim); /* Accepts NULL. */

/*
 * Checks the transition, and links the claim with `session` and its parked `join`. Both are
 * NULL for CLAIM_DEPARTED, and `join` is NULL for CLAIM_MEMBER.
 */
void claim_set_state(struct claim *claim, enum claim_state next, struct session *session,
                     struct call *join);

/* Returns whether the session holds ranks in the running generation. */
bool session_is_member(const struct session *session);

/* All its ranks, as a list that lasts until the end of the block. */
#define CLAIM_RANKS(claim) RANK_RANGE((claim)->first, (claim)->count)

/* Whether the terms fit in one world. If not, `why` shows both sides. */
bool claims_agree(const struct claim *earlier, const struct claim *later, struct text *why);

/* Such as "rank 3 on node7" or "the launcher on node7". */
struct phrase phrase_claim(const struct claim *claim);
#define CLAIM(claim) (phrase_claim(claim).chars)
