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
    bool *placed;           /* For each: whether it has been loaded, or set aside. */
    size_t count;
    bool exhausted;              /* Memory ran out, which says nothing against a record. */
    const struct change *latest; /* The one last decoded, to name in an error. */
    struct outcome **outcomes;   /* Those with records of their own, in the same order. */
    size_t outcome_count;        /* A damaged one is NULL. */
};

/* Every function here that fails has set `why`. Call loader_close() in any case. */
bool loader_open(struct loader *loader, struct core *core, const struct batch *records,
                 struct text *why);
void loader_close(struct loader *loader);

/* Whether it is a put with a well-formed key. */
bool loader_takes(const struct change *record);

uint64_t loader_serial_of(const struct change *record);
uint64_t loader_owner_of(const struct change *record);

/* The message lasts until the next is decoded. */
void *loader_decode(struct loader *loader, const struct change *record,
                    const ProtobufCMessageDescriptor *type);

/* What a record seems to say, even if it is damaged. NULL, with `why` as it was, if nothing. */
void *loader_guess(struct loader *loader, const struct change *record,
                   const ProtobufCMessageDescriptor *type);

/*
 * Makes a damaged job, as yet without a name, of `record` and all else that its job owns. For a
 * record that is no job's own, that job is its missing owner. The cause is taken from `why`.
 */
struct damaged_job *loader_set_aside(struct loader *loader, const struct change *record);

/* Calls `load` with each record's message and `context`, until one fails. `owner` may be NULL. */
bool loader_each(struct loader *loader, Stored__Kind kind, const struct record *owner,
                 const ProtobufCMessageDescriptor *type,
                 bool (*load)(struct loader *loader, const void *message, void *context),
                 void *context);

/* Makes `record` stand for the one last decoded, unchanged. */
void loader_adopt(struct loader *loader, struct record *record);

/* Gives the caller a share in the outcome, or NULL if `stored` is. Only a call may have parts. */
bool loader_outcome(struct loader *loader, const Stored__Outcome *stored, bool may_have_parts,
                    struct outcome **outcome);

/* Both return false. */
bool loader_damaged(struct loader *loader, const char *what);
bool loader_no_memory(struct loader *loader);

/* Loads the job's generation, if it has one, but for its keys. Its sessions must be there. */
bool load_generation(struct loader *loader, struct job *job);

bool load_key_or_item(struct loader *loader, const struct change *record, struct keyspace *space);

/* Frees a job that is partly loaded, and still acquired, without a word to the journal. */
void load_undo(struct job *job);
