/*
 * Helpers for the files that build a status. Messages are built in an arena that remembers a
 * failure. A part that could not be made is left out, and the whole is refused at the end.
 */
#pragma once

#include "server/core/job.h"
#include "server/core/status/rank_states.h"

enum {
    MOST_RUNS = 1024,
    MOST_NODES = 64
};

#define NEW(arena, type) message_new(&wire__##type##__descriptor, arena)
#define NEW_LIST(arena, count) arena_alloc(arena, (count) * sizeof(void *))

/* Both copy the first runs of the list into the arena. The first also frees `ranks`. */
Wire__Ranks *status_take_ranks(struct arena *arena, struct ranks *ranks, size_t most_runs);
Wire__Ranks *status_copy_ranks(struct arena *arena, const struct ranks *ranks);

/* Returns the entry's key as a string, escaped if it contains a NUL. */
char *status_name_of_key(struct arena *arena, const struct entry *entry);

/* Splits text into escaped lines, and returns their number. */
size_t status_lines(struct arena *arena, ProtobufCBinaryData text, char ***lines);

/* Returns whether the participants on the wait list are spares of a full, running job. */
bool status_has_spares(const struct job *job);

/* ranks.c */
Wire__Node *status_of_participant(struct arena *arena, const struct participant *participant,
                                  const char *state);
Wire__Node **status_of_nodes(struct arena *arena, const struct generation *generation,
                             size_t count);
void status_add_ranks(struct arena *arena, const struct rank_states *states,
                      Wire__JobStatus *status);
Wire__RankMap *status_map(struct arena *arena, const struct rank_states *states, uint32_t known_id);

/* waits.c. `states` may be NULL. */
void status_add_waits(struct arena *arena, const struct job *job, const struct rank_states *states,
                      Wire__JobStatus *status);

/*
 * wait_report.c. Call it after status_add_waits(). It marks the culprits in `states`, which may be
 * NULL.
 */
void status_add_diagnosis(struct arena *arena, const struct job *job, struct rank_states *states,
                          Wire__JobStatus *status);
