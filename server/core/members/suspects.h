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
    bool follows_rank; /* It has been seen on two nodes, so it counts against none. */

    /* Those that have lost their places and not had one since, latest first. */
    struct set_aside {
        uint64_t process;
        struct symptom symptom;
        char *cause; /* NULL once it is cleared. */
    } set_aside[MOST_SET_ASIDE];
    uint32_t set_aside_count;
};

void suspects_clear(struct suspects *suspects);

/* The generation is about to restart for a failure. */
void suspects_on_failure(struct generation *generation);

/* NULL unless the claim's node has been set aside, whether or not it was cleared since. */
const struct set_aside *suspects_find(const struct job *job, const struct claim *claim);

/* Returns whether the claim's node is set aside and has not been cleared. */
bool suspects_excludes(const struct job *job, const struct claim *claim);

struct swap {
    struct claim *suspect, *spare; /* Both NULL if there is none. */
};

/* Among the claims that are `chosen` from the lobby, puts a spare in the place of a suspect. */
struct swap suspects_swap(struct job *job, struct claim **chosen, size_t count);

/* The same for one that is chosen, whatever it is suspected of. False if no spare can stand in. */
bool suspects_replace(struct job *job, struct claim **chosen);

/* Whether a restart calls for a node check: its failure named no one node, or a swap is due. */
bool suspects_need_check(const struct job *job);

/* The claim has been left out of the generation, and has a finding. */
void suspects_on_failed_check(struct generation *generation, const struct claim *claim);

/* Before `next` starts, whose claims were chosen with that swap. */
void suspects_on_forming(struct generation *next, struct swap swap);

/* Why a node that is not cleared is set aside. */
struct phrase phrase_set_aside(const struct set_aside *entry);
