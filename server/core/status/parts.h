/*
 * Shared by the files that build a status. Messages are built in an arena that remembers a
 * failure. A part that could not be made is left out, and the whole is refused at the end.
 */
#pragma once

#include "server/core/job.h"
#include "server/core/status/survey.h"

enum {
    MOST_RUNS = 1024,
    MOST_NODES = 64
};

#define NEW(arena, type) message_new(&wire__##type##__descriptor, arena)
#define NEW_LIST(arena, count) arena_alloc(arena, (count) * sizeof(void *))

/* Frees `ranks`, having copied the start of the list. */
Wire__Ranks *status_take_ranks(struct arena *arena, struct ranks *ranks, size_t most_runs);
Wire__Ranks *status_copy_ranks(struct arena *arena, const struct ranks *ranks);

/* A key is any bytes, and a name is a string. */
char *status_name_of_key(struct arena *arena, const struct entry *entry);

/* Splits text into escaped lines, and returns their number. */
size_t status_lines(struct arena *arena, ProtobufCBinaryData text, char ***lines);

/* Whether the claims in the lobby only stand by. */
bool status_has_spares(const struct job *job);

/* ranks.c */
Wire__Node *status_of_claim(struct arena *arena, const struct claim *claim, const char *state);
Wire__Node **status_of_nodes(struct arena *arena, const struct generation *generation,
                             size_t count);
void status_add_ranks(struct arena *arena, const struct survey *survey, Wire__JobStatus *status);
Wire__RankMap *status_map(struct arena *arena, const struct survey *survey, uint32_t known_id);

/* waits.c. `survey` may be NULL. */
void status_add_waits(struct arena *arena, const struct job *job, const struct survey *survey,
                      Wire__JobStatus *status);

/* findings.c. It comes after the waits, and completes `survey`, which may be NULL. */
void status_add_diagnosis(struct arena *arena, const struct job *job, struct survey *survey,
                          Wire__JobStatus *status);
