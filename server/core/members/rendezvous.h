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
enum pin_state {
    PIN_FREE,
    PIN_TAKEN,
    PIN_ABANDONED
};

static inline int32_t first_pin(const struct participant *participant)
{
    return participant->settings.launcher ? participant->node_pin : participant->rank_pin;
}

static inline uint32_t pin_length(const struct participant *participant)
{
    if (first_pin(participant) == UNPINNED) {
        return 0;
    }
    return participant->settings.launcher ? 1 : participant->count;
}

struct rendezvous {
    struct list wait_list; /* The wait list, in order of arrival. All agree on their settings. */
    uint32_t wait_count, arrivals;
    uint64_t rank_count;
    uint64_t since_ms;
    /*
     * The participants came when the last run had ended, was ending or was not heard, so they are
     * not its spares.
     */
    bool is_next_run;

    /* An `enum pin_state` for each rank if workers join, or for each node rank if launchers do. */
    uint8_t *pins;
    uint32_t pin_count, pins_taken;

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

/* Returns the participant that has waited longest, or NULL. */
static inline struct participant *rendezvous_first(const struct rendezvous *rendezvous)
{
    return LIST_FRONT(&rendezvous->wait_list, struct participant, in_wait_list);
}

void rendezvous_init(struct rendezvous *rendezvous);
void rendezvous_free(struct job *job);

/*
 * Returns whether the participants that wait are for the next generation of a run that has had one.
 */
bool rendezvous_is_restart(const struct job *job);

/* Takes over `participant`, and parks its call or refuses it. rendezvous_review() must follow. */
void rendezvous_enter(struct call *call, struct participant *participant, uint32_t timeout_ms);

/*
 * Checks the wait list against the running generation, one of whose members has just been heard.
 * The participants may have taken that run for dead.
 */
void rendezvous_on_member_heard(struct job *job);

/* Forms the next generation, or ends the current one to grow it, if the time has come. */
void rendezvous_review(struct job *job);

/* Takes note of a waiting launcher's Ping.released. */
void rendezvous_on_released(struct job *job, struct participant *participant, uint32_t number);

/* Answers and removes one participant. Takes over the caller's reference to `outcome`. */
void rendezvous_refuse(struct job *job, struct participant *participant, struct outcome *outcome);

/* Answers and removes every participant. Takes over the caller's reference to `outcome`. */
void rendezvous_refuse_all(struct job *job, struct outcome *outcome);

/*
 * Adds to `text` what the rendezvous waits for. `missing` gets the ranks that are known to be
 * absent.
 */
void rendezvous_describe(const struct job *job, struct ranks *missing, struct text *text);
