/* Routes the output of one generation's workers, as --redirects, --tee and the filters say. */
#pragma once

#include "run/output/output.h"
#include "run/spawn/worker.h"

struct redirects;

/* NULL without memory. */
struct redirects *redirects_new(struct event_base *base, const struct launch *launch);

/* Passes on what is left. Accepts NULL. */
void redirects_free(struct redirects *redirects);

/* Makes one worker's streams, which the caller closes. */
bool redirects_open(struct redirects *redirects, const struct assignment *assignment,
                    struct streams *streams, struct text *why);

/* Passes on all that the worker has written. Returns the last lines of its standard error. */
struct span redirects_catch_up(struct redirects *redirects, uint32_t local_rank);

/* Returns whether its standard error has told of a GPU's error, however much has followed. */
bool redirects_saw_gpu_error(const struct redirects *redirects, uint32_t local_rank);

/* Adds text to a worker's standard error. */
void redirects_insert(struct redirects *redirects, uint32_t local_rank, struct span text);

void redirects_resume(struct redirects *redirects);
