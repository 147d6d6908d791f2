/*
 * Keeps a run from restarting into the same fault. A node that causes two failures in a row is set
 * aside for a spare, until the same failure on another node clears it. So is one that fails the
 * node check. Nodes are known by their launchers' Identity.process.
 */
#pragma once

#include "server/core/members/generation.h"

enum {
    MOST_SET_ASIDE = 16
};

/* Two failures that have these in common count as the same. */
struct symptom {
    uint32_t rank, exit_code;
};

struct suspects {
    /* The latest failure, and how many in a row its node has caused. */
    uint64_t process;
    uint32_t failures;
    struct symptom symptom;
    bool follows_rank; /* The symptom has appeared on two nodes, so it counts against neither. */

    /* The nodes that lost their places and have had none since, latest first. */
    struct set_aside {
        uint64_t process;
        struct symptom symptom;
        char *cause; /* NULL once it is cleared. */
    } set_aside[MOST_SET_ASIDE];
    uint32_t set_aside_count;
};

void suspects_clear(struct suspects *suspects);

/* Counts the failure that the generation is about to restart for. */
void suspects_on_failure(struct generation *generation);

/* Returns the node's entry if it has been set aside, even if it was cleared since. Else NULL. */
const struct set_aside *suspects_find(const struct job *job, const struct participant *participant);

/* Returns whether the participant's node is set aside and has not been cleared. */
bool suspects_excludes(const struct job *job, const struct participant *participant);

struct swap {
    struct participant *suspect, *spare; /* Both NULL if there is none. */
};

/*
 * Among the participants that are `chosen` from the wait list, puts a spare in the place of a
 * suspect.
 */
struct swap suspects_swap(struct job *job, struct participant **chosen, size_t count);

/* Puts a spare in the place of `*chosen`. Returns false if no spare can stand in. */
bool suspects_replace(struct job *job, struct participant **chosen);

/*
 * Returns whether a restart calls for a node check: its failure named no one node, or a swap is
 * due.
 */
bool suspects_need_check(const struct job *job);

/* Sets aside a participant that was left out of the generation because it failed the node check. */
void suspects_on_failed_check(struct generation *generation, const struct participant *participant);

/*
 * Records the swap with which the participants of `next` were chosen. Call it before `next` starts.
 */
void suspects_on_forming(struct generation *next, struct swap swap);

/* Says why a node that has not been cleared is set aside. */
struct phrase phrase_set_aside(const struct set_aside *entry);
