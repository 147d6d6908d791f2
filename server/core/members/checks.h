/*
 * The node check, which runs in the lobby and so costs no generation. Launchers that ask for it
 * measure their links in pairs, round by round, until each has passed or has failed again beside
 * one that has.
 */
#pragma once

#include "server/core/members/claim.h"

struct job;

enum finding {
    FOUND_NOTHING,
    FOUND_SLOW,
    FOUND_BROKEN
};

/* Only figures from the same carrier can be compared. */
enum carrier {
    OVER_TCP,
    OVER_NCCL,
    CARRIERS
};

/* A waiting launcher's part in it. */
struct node_check {
    struct check_record {
        uint32_t tests;
        uint64_t best[CARRIERS]; /* Bytes a second; 0 while no test has worked. */
        uint32_t last_partner;   /* Its claim.arrival. */
        bool passes;             /* As of the start of the round. */
        bool is_confirmed;       /* It has had enough tests, the last beside one that passed. */
        struct phrase failure;   /* Of its latest test that failed. */
        uint64_t failed_ms;
        enum finding finding;
        struct phrase reason; /* For the finding: "is slow: ...". */
    } record;

    /* The test under way */
    struct claim *partner; /* NULL if there is none. */
    uint64_t id;
    uint64_t received; /* Bytes a second, once it has reported. */

    uint32_t port;
    char host[];
};

struct checks {
    uint32_t running; /* Tests. */
    struct timer round_over;
    uint64_t last_round_ms; /* When it ended. */
};

/* NULL without memory. */
struct node_check *check_new(const Wire__CheckPort *port);

static inline enum finding check_finding(const struct claim *claim)
{
    return claim->check != NULL ? claim->check->record.finding : FOUND_NOTHING;
}

void checks_init(struct checks *checks);

/*
 * Whether the nodes have their findings, and have been told. If not, a round is under way, and
 * lobby_review() will follow it. The lobby must have marked the claims that it has chosen.
 */
bool checks_conclude(struct job *job);

void checks_on_result(struct job *job, struct claim *claim, const Wire__CheckResult *result);

/* The claim leaves the lobby, so its test counts for nothing. */
void checks_on_departure(struct job *job, struct claim *claim);

/* The next check starts from nothing. No round may be under way. */
void checks_forget(struct job *job);

/* Adds to `text` the nodes whose result is `least` or worse. */
void checks_describe(const struct job *job, enum finding least, bool chosen_only,
                     struct text *text);
