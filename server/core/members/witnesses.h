/*
 * Chooses the launchers that stand in for the store towards a node that cannot reach it. Such a
 * node runs only while all of them confirm that the job has not gone on. So once one has heard that
 * it has, and has outwaited its promises, that node's ranks are free. docs/guarantees.md has the
 * rule.
 */
#pragma once

#include "server/core/members/generation.h"

/* Start one with a `count` of 0. It borrows from the claims' offers. */
struct witness_list {
    size_t count;
    Wire__Witness *pointers[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    Wire__Witness items[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    Wire__Index nodes[MOST_MEMBER_WITNESSES];
};

/* Marks and adds some of a new generation's claims. */
void witnesses_appoint(struct generation *generation, struct witness_list *list);

/* Adds the first spares, if there are enough to take the whole job over. */
void witnesses_among_spares(const struct job *job, struct witness_list *list);

/* Whether the latest spare to come has changed that list. */
bool witnesses_include_latest_spare(const struct job *job);

/* Whether the ranks of the job's last generation are free for the claims that wait. */
bool witnesses_have_released(const struct job *job);
