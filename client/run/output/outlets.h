/* Where the output of one generation's workers goes, as --redirects, --tee and the filters say. */
#pragma once

#include "run/output/output.h"
#include "run/workers/worker.h"

struct outlets;

/* NULL without memory. */
struct outlets *outlets_new(struct event_base *base, const struct launch *launch);

/* Passes on what is left. Accepts NULL. */
void outlets_free(struct outlets *outlets);

/* Makes one worker's streams, which the caller closes. */
bool outlets_open(struct outlets *outlets, const struct assignment *assignment,
                  struct streams *streams, struct text *why);

/* Passes on all that the worker has written. Returns the last lines of its standard error. */
struct span outlets_catch_up(struct outlets *outlets, uint32_t local_rank);

/* Adds text to a worker's standard error. */
void outlets_insert(struct outlets *outlets, uint32_t local_rank, struct span text);

void outlets_resume(struct outlets *outlets);
