/*
 * A job's rendezvous: the wait list of participants for its next generation, and the decision to
 * form that.
 */
#pragma once

#include "server/core/members/checks.h"

struct job;

/*
 * The state of a rank or node rank that a participant can pin. Abandoned pins are remembered, so
 * that errors go on naming the ones who never came.
 */
enum seat {
    SEAT_EMPTY,
    SEAT_TAKEN,
    SEAT_GIVEN_UP
};

static inline int32_t seat_of(const struct claim *claim)
{
    return claim->terms.launcher ? claim->node_pin : claim->rank_pin;
}

static inline uint32_t seats_needed(const struct claim *claim)
{
    if (seat_of(claim) == UNPINNED) {
        return 0;
    }
    return claim->terms.launcher ? 1 : claim->count;
}

struct lobby {
    struct list claims; /* The wait list, in order of arrival. All agree on their settings. */
    uint32_t claim_count, arrivals;
    uint64_t rank_count;
    uint64_t since_ms;
    /*
     * The participants came when the last run had ended or was not heard, so they are not its
     * spares.
     */
    bool is_next_run;

    /* An `enum pin_state` for each rank if workers join, or for each node rank if launchers do. */
    uint8_t *seats;
    uint32_t seat_count, seats_taken;

    struct timer last_call;
    bool last_call_over;
    /* The cached answer to a join that times out, until another participant arrives. */
    struct outcome *timeout;

    /* One deadline for the whole run, so that its launchers all end alike. */
    struct timer restart_deadline;
    uint64_t restart_since_ms;
    /* Delays the notice that a spare has gone, so that one that only reconnects stays a witness. */
    struct timer spare_gone;
    struct checks checks;
};

void lobby_init(struct lobby *lobby);
void lobby_free(struct job *job);

/* Returns whether the claims that wait are for the next generation of a run that has had one. */
bool lobby_is_restart(const struct job *job);

/* Takes over `claim`, and parks its call or refuses it. lobby_review() must follow. */
void lobby_enter(struct call *call, struct claim *claim, uint32_t timeout_ms);

/*
 * Checks the wait list against the running generation, one of whose members has just been heard.
 * The participants may have taken that run for dead.
 */
void lobby_on_member_heard(struct job *job);

/* Forms the next generation, or ends the current one to grow it, if the time has come. */
void lobby_review(struct job *job);

/* Takes note of a waiting launcher's Ping.released. */
void lobby_on_released(struct job *job, struct claim *claim, uint32_t number);

/* Answers and removes one participant. Takes over the caller's reference to `outcome`. */
void lobby_refuse(struct job *job, struct claim *claim, struct outcome *outcome);

/* Answers and removes every participant. Takes over the caller's reference to `outcome`. */
void lobby_turn_away(struct job *job, struct outcome *outcome);

/*
 * Adds to `text` what the rendezvous waits for. `missing` gets the ranks that are known to be
 * absent.
 */
void lobby_describe(const struct job *job, struct ranks *missing, struct text *text);
