/*
 * The core's side of a journal. Unless the core is volatile, its caller repeats: core_seal(),
 * commit the batch, core_committed(). After a failed or uncertain commit it disconnects every
 * peer, frees the core, and loads a new one.
 */
#pragma once

#include "server/core/core.h"

/*
 * Fills a new core from a journal's records, of which there may be none. Every session starts
 * out disconnected, with a whole lease and time to find the store. On failure, free the core.
 */
bool core_load(struct core *core, const struct batch *records, struct text *why);

/*
 * The same, but a job with a damaged record is set aside, and the others are loaded. The core
 * reports nothing until core_take_office(), so any thread may do this.
 */
bool core_recover(struct core *core, const struct batch *records, struct text *why);

/* Makes a recovered core report as `config` says, starting with the jobs that it has set aside. */
void core_take_office(struct core *core, const struct core_config *config);

/* Welcome.store. It can be set only before the first client comes. */
uint64_t core_id(const struct core *core);
void core_set_id(struct core *core, uint64_t id);

/* Whether there is anything for core_seal(), and no batch is on its way. */
bool core_wants_commit(const struct core *core);

/* Takes the records that have changed, if any. False without memory, which is a failed commit. */
bool core_seal(struct core *core, struct batch *changes);

/* The sealed batch is durable, so the replies that waited for it can be taken. */
void core_committed(struct core *core);

/* How many bytes of records the journal can hold, of which each job gets a share. 0 is no limit. */
void core_note_capacity(struct core *core, uint64_t bytes);

/* Whether the change deletes keys or items, so that the records load after any part of it. */
bool core_may_divide(struct change change);

/*
 * For a core just loaded from a journal that is full. Until it is called again with NULL, reads
 * are served and no lease runs out. Members' arrivals and news of their ranks go unanswered, and
 * whatever else would change a record is refused with `reason`, except for removing a job.
 */
void core_freeze(struct core *core, const char *reason);

/*
 * Every record, committed or not, in the form that core_load() takes. A core loaded from them is
 * another store, which tells this one's clients that their state was lost. False without memory.
 */
bool core_snapshot(struct core *core, struct batch *records);

/* The same records, in no order, and never more than one in memory. */
bool core_stream(struct core *core, struct drain *drain);

/* Whether a snapshot could have a record under that key. */
bool core_is_snapshot_key(struct slice key);

/* Damaged ones count too. */
size_t core_job_count(const struct core *core);
