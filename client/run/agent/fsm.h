/*
 * The agent's state machine decides when to join, stand by, restart and give up, and with which
 * exit code. Like the store's core it does no I/O and reads no clock, so the simulator can run it.
 * The caller feeds it the store's messages and a `struct fsm_input`, and performs the actions that
 * it returns.
 */
#pragma once

#include "run/witness/fencing.h"

enum {
    UNDECIDED = -1,
    NO_NODE = -1
};

struct fsm_config {
    uint32_t lease_ms, join_timeout_ms, grace_ms;
    int node_rank;        /* The --node-rank, or NO_NODE. */
    bool pin_is_optional; /* torchrun ignores --node-rank here, so nodes may repeat one. */
    bool keep_survivors, replaces_ranks;
};

enum store_state {
    STORE_NOT_REACHED_YET,
    STORE_SERVES,
    STORE_IS_FULL,
    STORE_UNREACHABLE,
    STORE_HAS_ENDED,       /* The store is a private one, and its port is closed. */
    STORE_SESSION_EXPIRED, /* The store ended this node's session when its lease ran out. */
};

struct fsm_input {
    uint64_t now_ms;
    enum store_state store;
    uint64_t renewed_ms; /* The result of link_renewed_ms(). */
    uint32_t hold_ms;
    bool workers_run;      /* Some process of this generation is left. */
    uint32_t failure_code; /* The exit code of the first worker here that failed, or 0. */
    bool survivors_wait;   /* Every running worker has asked to rejoin. */
    bool gateway_is_needed;
    /* ACTION_REPORT_PREEMPTED has not been answered yet, or storectl, which may have ended us. */
    bool is_reporting_end;
};

enum action {
    ACTION_WAIT, /* Wait for a message, a change of the input, or `wake_ms`. */
    ACTION_JOIN,
    ACTION_RELEASE, /* Send a heartbeat, as `released` has grown. */
    ACTION_RENEW_SESSION,
    ACTION_ASK_WITNESSES,
    ACTION_AWAIT_REJOINS,  /* Tell the workers that their world is over. */
    ACTION_HOLD_SURVIVORS, /* End the generation, but keep the surviving workers. */
    ACTION_RESTART_WHOLE,  /* Restart every worker, as some have not rejoined in time. */
    ACTION_STOP_WORKERS,
    ACTION_KILL_WORKERS,
    ACTION_REPORT_DONE,      /* Tell the store that this node's work is done. */
    ACTION_REPORT_PREEMPTED, /* Tell it of a preemption, and wait briefly for the reply. */
    ACTION_END_GENERATION,
    ACTION_GIVE_UP, /* Report that the store has been missing for `outage_ms`. */
    ACTION_LEAVE,
};

/* What a message from the store means for the agent. */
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
    int exit_code; /* UNDECIDED until the launcher has a reason to exit. */
    bool signalled;
    uint64_t wake_ms;

    /* While joining. */
    int pin, last_node; /* The node rank to ask for, and the last one held; or NO_NODE. */
    uint64_t join_at_ms;
    uint64_t conflict_until_ms; /* When to stop retrying a pinned rank that is taken, or 0. */
    uint32_t released; /* The latest generation that the store may go on from (Ping.released). */

    /* While a member of a generation. */
    uint64_t generation; /* The generation's id, or 0 between generations. */
    Wire__Notice__Verdict verdict;
    bool aborted, evicted;
    bool stopped, killed, reported_end;
    uint64_t asked_ms;
    uint64_t linger_until_ms; /* When the gateway closes. 0 until the node starts to linger. */

    uint64_t rejoin_until_ms;
    enum restart_phase restart_phase;
    uint32_t number; /* The number of the latest generation that this node had ranks in. */

    /* During an outage of the store. */
    uint64_t outage_since_ms; /* 0 while the store serves. */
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
    FATAL_STATE_LOST, /* The job cannot go on at all. */
};

/* Notes that the node cannot go on. Returns whether that has decided the exit code. */
bool fsm_on_fatal_error(struct agent_fsm *fsm, enum fatal_error cause, uint32_t failure_code);

/*
 * Returns the next action. Call it after any of the functions above and whenever the input changes,
 * until it returns ACTION_WAIT.
 */
enum action fsm_step(struct agent_fsm *fsm, const struct fsm_input *input);
