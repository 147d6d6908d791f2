/*
 * Reads a journal's records by kind and owner, trusting none of them. load.c and load_generation.c
 * build the core's state from what it finds.
 */
#pragma once

#include "server/core/state.h"

struct damaged_job;
struct job;
struct keyspace;

struct loader {
    struct core *core;
    struct text *why;
    struct arena arena;
    struct change *records; /* In the order of their keys. */
    bool *placed;           /* For each record, whether it has been loaded or set aside. */
    size_t count;
    bool exhausted;              /* Memory ran out, which says nothing against a record. */
    const struct change *latest; /* The record last decoded, to name in an error. */
    /* The outcomes that have records of their own, in the same order. A damaged one is NULL. */
    struct outcome **outcomes;
    size_t outcome_count;
};

/* Every function here that fails has set `why`. Call loader_close() in any case. */
bool loader_open(struct loader *loader, struct core *core, const struct batch *records,
                 struct text *why);
void loader_close(struct loader *loader);

/* Returns whether the change is a put with a well-formed key. */
bool loader_takes(const struct change *record);

uint64_t loader_serial_of(const struct change *record);
uint64_t loader_owner_of(const struct change *record);

/* Decodes a record, or returns NULL. The message lasts until the next one is decoded. */
void *loader_decode(struct loader *loader, const struct change *record,
                    const ProtobufCMessageDescriptor *type);

/* Decodes a record even if it is damaged. Returns NULL, and leaves `why` alone, if that fails. */
void *loader_guess(struct loader *loader, const struct change *record,
                   const ProtobufCMessageDescriptor *type);

/*
 * Makes a damaged job, still without a name, of `record` and everything else that its job owns. If
 * `record` is an orphan, that job is its missing owner. The cause is taken from `why`.
 */
struct damaged_job *loader_set_aside(struct loader *loader, const struct change *record);

/* Calls `load` with each record's message and `context`, until one fails. `owner` may be NULL. */
bool loader_each(struct loader *loader, Stored__Kind kind, const struct record *owner,
                 const ProtobufCMessageDescriptor *type,
                 bool (*load)(struct loader *loader, const void *message, void *context),
                 void *context);

/* Gives `record` the serial number of the record last decoded, and marks it as unchanged. */
void loader_adopt(struct loader *loader, struct record *record);

/*
 * Sets `outcome` to a new reference, or to NULL if `stored` is NULL. Only a call's outcome may have
 * slots or places.
 */
bool loader_outcome(struct loader *loader, const Stored__Outcome *stored, bool may_have_parts,
                    struct outcome **outcome);

/* Both set `why` and return false. */
bool loader_damaged(struct loader *loader, const char *what);
bool loader_no_memory(struct loader *loader);

/*
 * Loads the job's generation, if it has one, without its keys. The job's sessions must be loaded.
 */
bool load_generation(struct loader *loader, struct job *job);

bool load_key_or_item(struct loader *loader, const struct change *record, struct keyspace *space);

/* Frees a job that is partly loaded and still acquired, without telling the journal. */
void load_undo(struct job *job);
