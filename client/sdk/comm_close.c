/* Aborts a communicator, and frees it without waiting for a lost member. */
#include <stdlib.h>

#include "base/clock.h"
#include "sdk/comm.h"
#include "sdk/world.h"

enum {
    CLOSE_TIMEOUT_MS = 25 * 1000,
    LEAVE_TIMEOUT_MS = 5 * 1000,
    /*
     * NCCL releases nothing while a CUDA graph holds the communicator, so the wait for it is short.
     */
    RELEASE_TIMEOUT_MS = 2 * 1000,
    CHECK_EVERY_MS = 100
};

void muster_comm_abort(muster_comm *comm)
{
    if (comm_usable(comm, NULL) == MUSTER_OK) {
        engine_abort(comm->engine);
        engine_await_idle(comm->engine, clock_now_ms() + ABORT_TIMEOUT_MS);
    }
}

static struct group_watchdog closing_watchdog(const muster_comm *comm, int64_t timeout_ms)
{
    return group_watchdog_new(comm->group, "closing", group_deadline(comm->group, timeout_ms), 0);
}

/* Work that is stopped ends with a wrong result and no error, so every rank's health must fail. */
static void abort_job(muster_group *group)
{
    struct world *world = group->world;
    muster_error cause;
    error_set(&cause, MUSTER_ABORTED,
              "work on the GPU was still pending %s after the communicator of group %s was freed, "
              "with no member lost; check that all make the same calls, or raise the timeout",
              DURATION(world->timeout_ms), QUOTED(group->name));
    if (muster_abort(group, cause.message, NULL) != MUSTER_OK) {
        health_on_broken(&world->health, &cause);
    }
}

/*
 * Stops the work that waits for lost members, since a drain waits for the whole GPU. A library that
 * cannot revoke would free the handle, which the program may use until it leaves.
 */
static void stop_broken_comms(struct world *world)
{
    pthread_mutex_lock(&world->comms_lock);
    LIST_EACH (muster_comm, comm, &world->comms, in_world) {
        if (muster_health(comm->group, NULL) != MUSTER_PEER_LOST) {
            continue;
        }
        if (world->leaving) {
            engine_close(comm->engine, false);
        } else if (engine_driver(comm->engine)->can_revoke) {
            engine_abort(comm->engine);
        }
    }
    pthread_mutex_unlock(&world->comms_lock);
}

struct drain_watchdog {
    struct watchdog base;
    struct group_watchdog inner;
    const muster_comm *comm;
    uint64_t alarms; /* How many of the world's alarms it has acted on. */
};

static muster_status check_drain(struct watchdog *base, uint64_t now_ms, muster_error *error)
{
    (void)now_ms;
    struct drain_watchdog *watchdog = OWNER(base, struct drain_watchdog, base);
    muster_group *group = watchdog->comm->group;
    struct watchdog *inner = &watchdog->inner.base;
    uint64_t alarms = health_alarm_count(&group->world->health);
    if (alarms > watchdog->alarms) {
        watchdog->alarms = alarms;
        stop_broken_comms(group->world);
        /* A member that has heard of a new loss may never do its part. */
        if (alarms > watchdog->comm->alarms_before) {
            inner->deadline_ms = MIN(inner->deadline_ms, group_deadline(group, CLOSE_TIMEOUT_MS));
        }
    }
    return watchdog_check(inner, error);
}

/* Pending work may wait for a member that is only late, so it gets as long as any other wait. */
static muster_status drain(muster_comm *comm, muster_error *error)
{
    struct drain_watchdog watchdog = {.base.check = check_drain,
                                      .inner = closing_watchdog(comm, MUSTER_DEFAULT_TIMEOUT),
                                      .comm = comm};
    muster_status status = engine_drain(comm->engine, &watchdog.base, error);
    /* A new loss has failed the world's health already, and the job may recover from it. */
    if (status == MUSTER_TIMEOUT && watchdog.alarms <= comm->alarms_before) {
        abort_job(comm->group);
    }
    return status;
}

/* Returns whether the library's own close is safe to enter: no member that it needs is gone. */
static bool drain_with_members(muster_comm *comm)
{
    muster_error cause;
    if (engine_is_stopped(comm->engine)) {
        error_set(&cause, MUSTER_ABORTED, "it has aborted the communicator");
    } else if (drain(comm, &cause) == MUSTER_OK) {
        const struct oob *oob = &comm->channel.oob;
        atomic_bool *skip_barrier = &comm->group->world->skip_closing_barrier;
        struct group_watchdog watchdog =
            closing_watchdog(comm, *skip_barrier ? 0 : CLOSE_TIMEOUT_MS);
        muster_status status = oob->closing_barrier(oob, &watchdog.base, NULL);
        if (status == MUSTER_TIMEOUT) {
            *skip_barrier = true;
        }
        /* A member that is only late, or cannot be heard, may still need what we have sent. */
        return status == MUSTER_OK || status == MUSTER_TIMEOUT || status == MUSTER_UNAVAILABLE ||
               status == MUSTER_OUTCOME_UNKNOWN;
    }
    store_oob_fail_closing_barrier(&comm->channel, &cause);
    return false;
}

/* Closes a library that waits for the members itself. If one is lost, its thread is left behind. */
static void close_with_members(muster_comm *comm)
{
    const struct backend *backend = engine_backend(comm->engine);
    struct group_watchdog watchdog = closing_watchdog(comm, CLOSE_TIMEOUT_MS);
    engine_close(comm->engine, true);
    if (backend->close_barrier != NULL) {
        struct group_watchdog leave = closing_watchdog(comm, LEAVE_TIMEOUT_MS);
        backend->close_barrier(engine_driver(comm->engine), &leave.base);
    }
    while (!engine_await_idle(comm->engine, clock_now_ms() + CHECK_EVERY_MS) &&
           watchdog_check(&watchdog.base, NULL) == MUSTER_OK) {
    }
}

static void close_engine(muster_comm *comm)
{
    bool orderly = comm->channel.group != NULL && muster_health(comm->group, NULL) == MUSTER_OK;
    if (orderly && engine_backend(comm->engine)->drain != NULL) {
        orderly = drain_with_members(comm);
    } else if (orderly && !engine_is_stopped(comm->engine)) {
        close_with_members(comm);
        return;
    }
    engine_close(comm->engine, orderly);
    /* A call that was given up has had its time to return. */
    if (!engine_has_call(comm->engine)) {
        engine_await_idle(comm->engine, clock_now_ms() + RELEASE_TIMEOUT_MS);
    }
}

void muster_comm_free(muster_comm *comm)
{
    if (comm_usable(comm, NULL) != MUSTER_OK) {
        return;
    }
    struct world *world = comm->group->world;
    group_remove_resource(comm->owner, &comm->resource);
    pthread_mutex_lock(&world->comms_lock);
    list_remove(&comm->in_world);
    pthread_mutex_unlock(&world->comms_lock);
    close_engine(comm);
    engine_release(comm->engine);
    if (comm->peer != NO_PEER) {
        group_destroy(comm->group);
    }
    free(comm);
}
