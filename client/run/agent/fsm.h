/*
 * The launcher's decisions: when to join, stand by, restart and give up, and with which exit code.
 * Like the store's core it does no I/O and reads no clock, so the simulator can run it. The caller
 * feeds it the store's messages and the facts, and carries out the actions that it returns.
 */
#pragma once

#include "run/witness/fencing.h"

enum {
    UNDECIDED = -1,
    NO_NODE = -1
};

struct fsm_config {
    uint32_t lease_ms, join_timeout_ms, grace_ms;
    int node_rank;        /* Or NO_NODE. */
    bool pin_is_optional; /* torchrun would ignore it, so lines that work may repeat one. */
    bool keep_survivors, replaces_ranks;
};

enum store_state {
    STORE_NOT_REACHED_YET,
    STORE_SERVES,
    STORE_IS_FULL,
    STORE_UNREACHABLE,
    STORE_HAS_ENDED,       /* It is a private one, and its port is closed. */
    STORE_SESSION_EXPIRED, /* The session has expired. */
};

struct fsm_input {
    uint64_t now_ms;
    enum store_state store;
    uint64_t renewed_ms; /* As from link_renewed_ms(). */
    uint32_t hold_ms;
    bool workers_run;      /* Some process of this generation is left. */
    uint32_t failure_code; /* Of the first worker here that failed, or 0. */
    bool survivors_wait;   /* All that run have asked to rejoin. */
    bool gateway_is_needed;
    bool is_reporting_end; /* ACTION_REPORT_PREEMPTED has not been answered yet. */
};

enum action {
    ACTION_WAIT, /* For news, for other facts, or for `wake_ms`. */
    ACTION_JOIN,
    ACTION_RELEASE, /* Send a heartbeat, as `released` has grown. */
    ACTION_RENEW_SESSION,
    ACTION_ASK_WITNESSES,
    ACTION_AWAIT_REJOINS,  /* Tell the workers that their world is over. */
    ACTION_HOLD_SURVIVORS, /* End the generation, but not them. */
    ACTION_RESTART_WHOLE,  /* Some have not rejoined in time. */
    ACTION_STOP_WORKERS,
    ACTION_KILL_WORKERS,
    ACTION_REPORT_DONE,      /* Tell the store that this node's work is done. */
    ACTION_REPORT_PREEMPTED, /* The same after a signal, and wait a moment for the answer. */
    ACTION_END_GENERATION,
    ACTION_GIVE_UP, /* The store has been missed for `outage_ms`. */
    ACTION_LEAVE,
};

/* What a message of the store means. */
enum fsm_outcome {
    OUTCOME_NONE,
    OUTCOME_JOINED, /* Start the workers. */
    OUTCOME_RUNNING,
    OUTCOME_RESTART,
    OUTCOME_SUCCEEDED,
    OUTCOME_FAILED,
    OUTCOME_REFUSED,
    OUTCOME_PIN_DROPPED,
    OUTCOME_PIN_IS_HELD,
    OUTCOME_STORE_IS_FULL,
};

enum agent_state {
    AGENT_IDLE,    /* It is between generations, and has no join at the store. */
    AGENT_JOINING, /* Its join is at the store. A spare stays in this state. */
    AGENT_MEMBER,  /* It has ranks in `generation`. */
    AGENT_LEFT,
    AGENT_STATES
};

/* The steps of --restart-scope=rank, from the loss of a rank until the next generation. */
enum restart_phase {
    RANK_RESTART_NONE,
    RANK_RESTART_DUE,
    RANK_RESTART_AWAITS_REJOINS,
    RANK_RESTART_HOLDS_SURVIVORS,
    RANK_RESTART_PHASES
};

struct agent_fsm {
    struct fsm_config config;
    struct fencing fencing;
    enum agent_state state;
    int exit_code; /* Once it is decided, the launcher is on its way out. */
    bool signalled;
    uint64_t wake_ms;

    /* Joining */
    int pin, last_node; /* Or NO_NODE. */
    uint64_t join_at_ms;
    uint64_t conflict_until_ms; /* When the holder of our pin has proved to be alive, or 0. */
    uint32_t released;          /* For Ping.released. */

    /* As a member */
    uint64_t generation; /* 0 between two. */
    Wire__Notice__Verdict verdict;
    bool aborted, evicted;
    bool stopped, killed, reported_end;
    uint64_t asked_ms;
    uint64_t linger_until_ms; /* 0 until that has begun. */

    uint64_t rejoin_until_ms;
    enum restart_phase restart_phase;
    uint32_t number; /* Of the latest generation that this node was placed in. */

    /* Without a store */
    uint64_t outage_since_ms; /* 0 while it serves. */
    uint64_t full_until_ms;
    uint64_t outage_ms;
};

void fsm_init(struct agent_fsm *fsm, const struct fsm_config *config);
void fsm_free(struct agent_fsm *fsm);

/* `store_host` is the numeric address at which this node reaches the store. */
enum fsm_outcome fsm_on_join_reply(struct agent_fsm *fsm, const Wire__Reply *to_join,
                                   const char *store_host, uint64_t now_ms);

/* `unrenewed_ms` have passed since link_renewed_ms(). */
enum fsm_outcome fsm_on_notice(struct agent_fsm *fsm, const Wire__Notice *notice,
                               const char *store_host, uint64_t unrenewed_ms);

void fsm_on_signal(struct agent_fsm *fsm, int signal);

enum fatal_error {
    FATAL_LOCAL,
    FATAL_EVICTED,    /* The job goes on without this node, for good. */
    FATAL_STATE_LOST, /* It cannot go on at all. */
};

/* The node cannot go on. Returns whether that has decided the exit code. */
bool fsm_on_fatal_error(struct agent_fsm *fsm, enum fatal_error cause, uint32_t failure_code);

/* Call it after each of those and whenever the facts change, until it returns ACTION_WAIT. */
enum action fsm_step(struct agent_fsm *fsm, const struct fsm_input *input);
