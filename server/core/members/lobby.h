/* The claims that wait for a job's next generation, and the decision to form it. */
#pragma once

#include "server/core/members/checks.h"

struct job;

/* Those who gave up are remembered, so that errors go on naming the ones who never came. */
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
    struct list claims; /* In order of arrival. All agree on their terms. */
    uint32_t claim_count, arrivals;
    uint64_t rank_count;
    uint64_t since_ms;
    /* They came while the last run had ended or was not heard, so they are no spares of it. */
    bool is_next_run;

    /* A seat is what a claim can pin: a rank for workers, a node rank for launchers. */
    uint8_t *seats;
    uint32_t seat_count, seats_taken;

    struct timer last_call;
    bool last_call_over;
    struct outcome *timeout; /* Good until another claim arrives. */

    struct timer restart_deadline; /* The whole run's, so that its launchers all end alike. */
    uint64_t restart_since_ms;
    struct timer spare_gone; /* A spare that only reconnects must stay a witness. */
    struct checks checks;
};

void lobby_init(struct lobby *lobby);
void lobby_free(struct job *job);

/* Whether the claims that wait are for the next generation of a run that has had one. */
bool lobby_is_restart(const struct job *job);

/* Takes over `claim`, and parks its call or refuses it. lobby_review() must follow. */
void lobby_enter(struct call *call, struct claim *claim, uint32_t timeout_ms);

/* A member of the running generation has been heard. Claims that took it for dead must fit it. */
void lobby_on_member_heard(struct job *job);

/* Forms the next generation, or ends the current one to grow it, if the time has come. */
void lobby_review(struct job *job);

/* Takes note of a waiting launcher's Ping.released. */
void lobby_on_released(struct job *job, struct claim *claim, uint32_t number);

/* Answers and removes one claim. Gives up the caller's share of `outcome`. */
void lobby_refuse(struct job *job, struct claim *claim, struct outcome *outcome);

/* Answers and removes every claim. */
void lobby_turn_away(struct job *job, struct outcome *outcome);

/* Adds what the claims are waiting for. `missing` gets the ranks that are known to be absent. */
void lobby_describe(const struct job *job, struct ranks *missing, struct text *text);
