/*
 * The launcher's decisions: when to join, stand by, restart and give up, and with which exit code.
 * Like the store's core it does no I/O and reads no clock, so the simulator can run it. The caller
 * feeds it the store's messages and the facts, and carries out the actions that it returns.
 */
#pragma once

#include "run/witness/permits.h"

enum {
    UNDECIDED = -1,
    NO_NODE = -1
};

struct decisions_config {
    uint32_t lease_ms, join_timeout_ms, grace_ms;
    int node_rank;        /* Or NO_NODE. */
    bool pin_is_optional; /* torchrun would ignore it, so lines that work may repeat one. */
    bool keep_survivors, replaces_ranks;
};

enum store_state {
    STORE_NOT_REACHED_YET,
    STORE_SERVES,
    STORE_IS_FULL,
    STORE_IS_AWAY,
    STORE_HAS_ENDED,  /* It is a private one, and its port is closed. */
    STORE_GAVE_US_UP, /* The session has expired. */
};

struct facts {
    uint64_t now_ms;
    enum store_state store;
    uint64_t renewed_ms; /* As from link_renewed_ms(). */
    uint32_t hold_ms;
    bool workers_run;      /* Some process of this generation is left. */
    uint32_t failure_code; /* Of the first worker here that failed, or 0. */
    bool survivors_wait;   /* All that run have asked to rejoin. */
    bool gateway_is_needed;
    bool is_signing_off; /* ACTION_SAY_FAREWELL has not been answered yet. */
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
    ACTION_SIGN_OFF,     /* Tell the store that this node's work is done. */
    ACTION_SAY_FAREWELL, /* The same after a signal, and wait a moment for the answer. */
    ACTION_END_GENERATION,
    ACTION_GIVE_UP, /* The store has been missed for `outage_ms`. */
    ACTION_LEAVE,
};

/* What a message of the store means. */
enum news {
    NEWS_NONE,
    NEWS_PLACED, /* Start the workers. */
    NEWS_RUNNING,
    NEWS_RESTART,
    NEWS_SUCCEEDED,
    NEWS_FAILED,
    NEWS_REFUSED,
    NEWS_PIN_DROPPED,
    NEWS_PIN_IS_HELD,
    NEWS_STORE_IS_FULL,
};

/* With --restart-scope=rank, from a loss until the next generation. */
enum round {
    ROUND_NONE,
    ROUND_DUE,
    ROUND_AWAITS_REJOINS,
    ROUND_HOLDS_SURVIVORS,
};

struct decisions {
    struct decisions_config config;
    struct permits permits;
    int exit_code; /* Once it is decided, the launcher is on its way out. */
    bool signalled, has_left;
    uint64_t wake_ms;

    /* Joining */
    int pin, last_node; /* Or NO_NODE. */
    bool is_joining;
    uint64_t join_at_ms;
    uint64_t rival_until_ms; /* When the holder of our pin has proved to be alive, or 0. */
    uint32_t released;       /* For Ping.released. */

    /* As a member */
    uint64_t generation; /* 0 between two. */
    Wire__Notice__Verdict verdict;
    bool aborted, ousted;
    bool stopped, killed, signed_off;
    uint64_t asked_ms;
    uint64_t linger_until_ms; /* 0 until that has begun. */

    uint64_t rejoin_until_ms;
    enum round round;
    uint32_t number; /* Of the latest generation that this node was placed in. */

    /* Without a store */
    uint64_t missed_since_ms; /* 0 while it serves. */
    uint64_t full_until_ms;
    uint64_t outage_ms;
};

void decisions_init(struct decisions *decisions, const struct decisions_config *config);
void decisions_free(struct decisions *decisions);

/* `store_host` is the numeric address at which this node reaches the store. */
enum news decisions_on_answer(struct decisions *decisions, const Wire__Reply *to_join,
                              const char *store_host, uint64_t now_ms);

/* `unrenewed_ms` have passed since link_renewed_ms(). */
enum news decisions_on_notice(struct decisions *decisions, const Wire__Notice *notice,
                              const char *store_host, uint64_t unrenewed_ms);

void decisions_on_signal(struct decisions *decisions, int signal);

enum setback {
    SETBACK_LOCAL,
    SETBACK_EVICTED,    /* The job goes on without this node, for good. */
    SETBACK_STATE_LOST, /* It cannot go on at all. */
};

/* The node cannot go on. Returns whether that has decided the exit code. */
bool decisions_on_setback(struct decisions *decisions, enum setback setback, uint32_t failure_code);

/* Call it after each of those and whenever the facts change, until it returns ACTION_WAIT. */
enum action decisions_step(struct decisions *decisions, const struct facts *facts);
