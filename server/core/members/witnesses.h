/*
 * Chooses the witnesses: launchers that a node asks when it cannot reach the store. Such a node
 * runs only while all of them confirm that the job has not gone on without it. So its ranks are
 * free once one witness has learnt that the job has gone on, and that witness's promises have
 * expired. docs/guarantees.md has the rule.
 */
#pragma once

#include "server/core/members/generation.h"

/* Initialise it with a `count` of 0. It borrows from the participants' offers. */
struct witness_list {
    size_t count;
    Wire__Witness *pointers[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    Wire__Witness items[MOST_MEMBER_WITNESSES + MOST_SPARE_WITNESSES];
    Wire__Index nodes[MOST_MEMBER_WITNESSES];
};

/* Makes some of a new generation's participants witnesses, and adds them to the list. */
void witnesses_appoint(struct generation *generation, struct witness_list *list);

/* Adds the first spares, if there are enough to take the whole job over. */
void witnesses_among_spares(const struct job *job, struct witness_list *list);

/* Returns whether the latest spare to come has changed that list. */
bool witnesses_include_latest_spare(const struct job *job);

/*
 * Returns whether the ranks of the job's last generation are free for the participants that wait.
 */
bool witnesses_have_released(const struct job *job);
