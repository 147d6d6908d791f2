/*
 * Jobs that could not be loaded. Their records stay in the journal and in backups as they are, and
 * their clients are turned away, until an operator salvages them.
 */
#pragma once

#include "server/core/job.h"

struct damaged_job {
    struct list in_core;
    uint64_t serial;      /* The serial number of the job's own record, which may be missing. */
    struct batch records; /* In the order of their keys. */
    struct phrase cause;
    struct charge charge;
    char name[LONGEST_NAME + 1];
};

struct damaged_job *damaged_job_find(const struct core *core, const char *name);
void damaged_job_free(struct damaged_job *job);

/* Returns the cause and the remedy, for the log and for clients. */
struct text damage_notice(const struct damaged_job *job);

/* Refuses the peer, and returns false, if the job of that name is damaged. */
bool damage_check(struct core *core, struct peer *peer, const char *name);
