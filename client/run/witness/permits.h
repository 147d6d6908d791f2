/*
 * Permits to run: this node's own, and those that it grants as a witness. No I/O happens here.
 *
 * Workers may run until the lease that the store last renewed is nearly over. Beyond that, they may
 * while every witness has promised not to let the job go on without them.
 */
#pragma once

#include "proto/address.h"
#include "proto/message.h"

#define NEVER UINT64_MAX

struct witness {
    struct address address;
    int32_t node; /* -1 for a spare. */
    uint64_t promised_until_ms;
};

/* Start one with its lease. */
struct permits {
    uint32_t lease_ms;

    /* What this launcher has heard of its run. */
    uint64_t run;
    uint32_t number;         /* Of the latest generation. */
    uint32_t over;           /* The latest generation that is over, or 0. */
    struct ranks gone_nodes; /* That the latest goes on without. */

    /* As a member. */
    uint32_t node;
    size_t witness_count;
    struct witness witnesses[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    bool revoked; /* A witness has said that the job went on. */

    /* As a witness. */
    uint64_t promised_until_ms;
    bool resigned;
};

void permits_free(struct permits *permits);

/* `store_host` is the numeric address at which this node reaches the store. */
void permits_on_joined(struct permits *permits, const Wire__Joined *joined, const char *store_host);

/* `unrenewed_ms` have passed since link_renewed_ms(). */
void permits_on_notice(struct permits *permits, const Wire__Notice *notice, const char *store_host,
                       uint64_t unrenewed_ms);

/* ---- As a member. `renewed_ms` is as from link_renewed_ms(). ---- */

/* Until when the workers may run. NEVER if the job could not go on without them. */
uint64_t permits_expiry(const struct permits *permits, uint64_t renewed_ms);

/* When to start asking the witnesses, and how often. */
uint64_t permits_doubt_ms(const struct permits *permits, uint64_t renewed_ms);
uint32_t permits_interval_ms(const struct permits *permits);

/* Whether this one's word is needed. */
bool permits_depend_on(const struct permits *permits, const struct witness *witness);

Wire__WitnessQuery permits_query(const struct permits *permits);

/* `query` left for `witness` at `asked_ms`. */
void permits_on_testimony(struct permits *permits, const struct address *witness,
                          const Wire__WitnessQuery *query, uint64_t asked_ms,
                          Wire__Testimony__Kind kind);

/* Nobody can take this node's ranks any more. */
void permits_lift(struct permits *permits);

/* ---- As a witness ---- */

Wire__Testimony__Kind permits_testify(struct permits *permits, const Wire__WitnessQuery *query,
                                      uint64_t now_ms);
