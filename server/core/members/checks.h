/*
 * The node check, which runs during the rendezvous and so costs no generation. Launchers that ask
 * for it measure their links in pairs, round by round, until each has passed, or has failed again
 * with a partner that passed.
 */
#pragma once

#include "server/core/members/participant.h"

struct job;

enum check_result {
    CHECK_PASSED,
    CHECK_SLOW,
    CHECK_BROKEN
};

/* Only rates that were measured over the same transport can be compared. */
enum transport {
    OVER_TCP,
    OVER_NCCL,
    TRANSPORTS
};

/* One waiting launcher's state in the node check. */
struct node_check {
    struct check_record {
        uint32_t tests;
        uint64_t best[TRANSPORTS]; /* Bytes a second; 0 while no test has worked. */
        uint32_t last_partner;     /* The partner's `arrival`. */
        bool passes;               /* As of the start of the round. */
        bool is_confirmed;         /* It has had enough tests, the last beside one that passed. */
        struct phrase failure;     /* Why its latest failed test failed. */
        uint64_t failed_ms;
        enum check_result result;
        struct phrase reason; /* Explains the result, as in "is slow: ...". */
    } record;

    /* The test under way */
    struct participant *partner; /* NULL if there is none. */
    uint64_t id;
    uint64_t received; /* Bytes a second, once it has reported. */

    uint32_t port;
    char host[];
};

struct checks {
    uint32_t running; /* The number of tests under way. */
    struct timer round_over;
    uint64_t last_round_ms; /* When the last round ended. */
};

/* Returns NULL if out of memory. */
struct node_check *check_new(const Wire__CheckPort *port);

static inline enum check_result check_result_of(const struct participant *participant)
{
    return participant->check != NULL ? participant->check->record.result : CHECK_PASSED;
}

void checks_init(struct checks *checks);

/*
 * Returns whether every node has its result and has been told. If not, a round is under way, and
 * rendezvous_review() runs after it. The caller must have set `is_chosen`.
 */
bool checks_conclude(struct job *job);

void checks_on_result(struct job *job, struct participant *participant,
                      const Wire__CheckResult *result);

/* Cancels the participant's test, because it is leaving the wait list. */
void checks_on_departure(struct job *job, struct participant *participant);

/* Forgets all results. No round may be under way. */
void checks_forget(struct job *job);

/* Adds to `text` the nodes whose result is `least` or worse. */
void checks_describe(const struct job *job, enum check_result least, bool chosen_only,
                     struct text *text);
