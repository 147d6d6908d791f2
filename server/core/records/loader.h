/*
 * Reads a journal's records by kind and owner, trusting none of them. load.c and load_generation.c
 * build the core's state from what it finds.
 */
#pragma once

#include "server/core/state.h"

struct job;

struct loader {
    struct core *core;
    struct text *why;
    struct arena arena;
    struct change *records; /* In the order of their keys. */
    size_t count, decoded;
    const struct change *latest; /* The one last decoded, to name in an error. */
    struct outcome **outcomes;   /* Those with records of their own, in the same order. */
};

/* Every function here that fails has set `why`. Call loader_close() in any case. */
bool loader_open(struct loader *loader, struct core *core, const struct batch *records,
                 struct text *why);
void loader_close(struct loader *loader);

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
