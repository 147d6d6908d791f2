/*
 * A world's failures so far, which muster_health(), muster_on_alarm() and muster_alarm_fd() report.
 */
#pragma once

#include <pthread.h>

#include "common/error.h"
#include "muster/muster.h"
#include "proto/message.h"

struct health {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int fd;
    uint64_t count;     /* How many alarms there have been. */
    muster_error fatal; /* MUSTER_OK unless the job is aborted or the caller is out of it. */
    struct ranks lost;
    struct ranks culprits; /* The ranks that `cause` names. */
    struct text cause;

    pthread_mutex_t callback_lock; /* Held while the thread is replaced. */
    pthread_t thread;
    muster_alarm_callback *callback; /* Set exactly while the thread should run. */
    void *context;
};

/* Even after a failure, health_destroy() must follow. */
bool health_init(struct health *health);
void health_destroy(struct health *health);

void health_on_notice(struct health *health, const Wire__Notice *notice);
void health_on_broken(struct health *health, const muster_error *error);

uint64_t health_alarm_count(struct health *health);

muster_status health_set_callback(struct health *health, muster_alarm_callback *callback,
                                  void *context, muster_error *error);

/* Returns the health of a group of these world ranks, or of the world if `members` is NULL. */
muster_status health_check(struct health *health, const struct ranks *members, muster_error *error);
