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
 * Works like core_load(), but sets aside a job with a damaged record and loads the others. The core
 * reports nothing until core_start_reporting(), so any thread may call this.
 */
bool core_recover(struct core *core, const struct batch *records, struct text *why);

/* Makes a recovered core report as `config` says, starting with the jobs that it has set aside. */
void core_start_reporting(struct core *core, const struct core_config *config);

/* The id is what Welcome.store carries. It can be set only before the first client connects. */
uint64_t core_id(const struct core *core);
void core_set_id(struct core *core, uint64_t id);

/* Returns whether there is anything for core_seal(), and no batch is being committed. */
bool core_wants_commit(const struct core *core);

/*
 * Encodes the records that have changed, if any. Returns false if out of memory, which counts as a
 * failed commit.
 */
bool core_seal(struct core *core, struct batch *changes);

/*
 * Tells the core that the sealed batch is durable, which releases the replies that waited for it.
 */
void core_committed(struct core *core);

/* Tells the core how many bytes the journal can hold, or 0 for no limit. Each job gets a share. */
void core_note_capacity(struct core *core, uint64_t bytes);

/*
 * Returns whether a journal may apply the change in several transactions. That holds for the
 * deletion of all keys or items, because the records load after any part of it.
 */
bool core_may_divide(struct change change);

/*
 * Makes a core that was just loaded from a full journal read-only, until this is called again with
 * NULL. Reads are served and no lease runs out. Members' arrivals and reports on their ranks go
 * unanswered. Anything else that would change a record is refused with `reason`, except removing a
 * job.
 */
void core_freeze(struct core *core, const char *reason);

/*
 * Encodes every record, committed or not, in the form that core_load() takes. A core loaded from
 * them is another store, which tells this one's clients that their state was lost. Returns false if
 * out of memory.
 */
bool core_snapshot(struct core *core, struct batch *records);

/* Streams the records of a snapshot in no order, with never more than one in memory. */
bool core_stream(struct core *core, struct batch_sink *sink);

/* Returns whether a snapshot could have a record under that key. */
bool core_is_snapshot_key(struct slice key);

/* Returns the number of jobs, including damaged ones. */
size_t core_job_count(const struct core *core);
