/*
 * Fencing keeps two nodes from running the same ranks at once. No I/O happens here.
 *
 * Workers may run until the lease that the store last renewed is nearly over. Beyond that, they may
 * run while every witness has promised not to let the job go on without them. This node makes the
 * same promises to others.
 */
#pragma once

#include "proto/address.h"
#include "proto/message.h"

#define NEVER UINT64_MAX

struct witness {
    struct address address;
    int32_t node; /* Its node rank, or -1 for a spare. */
    uint64_t promised_until_ms;
};

/* Start one with its lease. */
struct fencing {
    uint32_t lease_ms;

    /* What this launcher has heard of its run. */
    uint64_t run;
    uint32_t number;         /* The number of the latest generation. */
    uint32_t over;           /* The latest generation that is over, or 0. */
    struct ranks gone_nodes; /* The nodes that the latest generation goes on without. */

    /* This node's state as a member of that generation. */
    uint32_t node;
    size_t witness_count;
    struct witness witnesses[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    bool revoked; /* A witness has said that the job went on. */

    /* This node's state as a witness for others. */
    uint64_t promised_until_ms;
    bool is_leaving;
};

void fencing_free(struct fencing *fencing);

/* `store_host` is the numeric address at which this node reaches the store. */
void fencing_on_joined(struct fencing *fencing, const Wire__Joined *joined, const char *store_host);

/* `unrenewed_ms` have passed since link_renewed_ms(). */
void fencing_on_notice(struct fencing *fencing, const Wire__Notice *notice, const char *store_host,
                       uint64_t unrenewed_ms);

/* Notes that the latest generation is over. As a witness, this node then promises it nothing. */
void fencing_end_generation(struct fencing *fencing);

/* ---- As a member. `renewed_ms` is as from link_renewed_ms(). ---- */

/* Returns until when the workers may run. It is NEVER if the job could not go on without them. */
uint64_t fencing_deadline_ms(const struct fencing *fencing, uint64_t renewed_ms);

/* These return when to start asking the witnesses, and how often. */
uint64_t fencing_first_query_ms(const struct fencing *fencing, uint64_t renewed_ms);
uint32_t fencing_interval_ms(const struct fencing *fencing);

/* Returns whether this node's deadline depends on that witness's promise. */
bool fencing_depends_on(const struct fencing *fencing, const struct witness *witness);

Wire__WitnessQuery fencing_query(const struct fencing *fencing);

/* Takes a witness's answer to `query`, which was sent at `asked_ms`. */
void fencing_on_answer(struct fencing *fencing, const struct address *witness,
                       const Wire__WitnessQuery *query, uint64_t asked_ms,
                       Wire__Testimony__Kind kind);

/* Lifts the deadline, for when nobody can take this node's ranks any more. */
void fencing_disable(struct fencing *fencing);

/* ---- As a witness ---- */

Wire__Testimony__Kind fencing_answer_query(struct fencing *fencing, const Wire__WitnessQuery *query,
                                           uint64_t now_ms);
