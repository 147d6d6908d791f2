/* Records a world's lost ranks and abort, and raises its alarm. */
#include "sdk/health.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"

bool health_init(struct health *health)
{
    *health = (struct health){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    pthread_mutex_init(&health->lock, NULL);
    pthread_mutex_init(&health->callback_lock, NULL);
    pthread_cond_init(&health->changed, NULL);
    return health->fd >= 0;
}

void health_destroy(struct health *health)
{
    if (health->fd >= 0) {
        close(health->fd);
    }
    ranks_free(&health->lost);
    ranks_free(&health->culprits);
    pthread_cond_destroy(&health->changed);
    pthread_mutex_destroy(&health->callback_lock);
    pthread_mutex_destroy(&health->lock);
}

/* Wakes the eventfd and the callback's thread. The caller holds the lock. */
static void notify(struct health *health)
{
    health->count++;
    eventfd_write(health->fd, 1);
    pthread_cond_broadcast(&health->changed);
}

static void replace_ranks(struct ranks *ranks, const Wire__Ranks *wire)
{
    struct ranks read;
    ranks_from_wire(wire, INT32_MAX, &read);
    ranks_free(ranks);
    *ranks = ranks_copy(&read);
}

void health_on_notice(struct health *health, const Wire__Notice *notice)
{
    pthread_mutex_lock(&health->lock);
    uint32_t lost_before = health->lost.count;
    muster_status fatal_before = health->fatal.status;
    replace_ranks(&health->lost, notice->lost);
    replace_ranks(&health->culprits, notice->culprits);
    text_fail(&health->cause, "%s", notice->cause);
    if (fatal_before == MUSTER_OK && notice->aborted) {
        error_set(&health->fatal, MUSTER_ABORTED, "%s", notice->cause);
        error_blame(&health->fatal, &health->culprits);
    } else if (fatal_before == MUSTER_OK && notice->verdict == WIRE__NOTICE__VERDICT__FENCED) {
        error_set(&health->fatal, MUSTER_STALE, "%s; stop this one", notice->cause);
    }
    /* The same notice comes again after a reconnect. */
    if (health->lost.count != lost_before || health->fatal.status != fatal_before) {
        notify(health);
    }
    pthread_mutex_unlock(&health->lock);
}

void health_on_broken(struct health *health, const muster_error *error)
{
    pthread_mutex_lock(&health->lock);
    if (health->fatal.status == MUSTER_OK) {
        health->fatal = *error;
        notify(health);
    }
    pthread_mutex_unlock(&health->lock);
}

uint64_t health_alarm_count(struct health *health)
{
    pthread_mutex_lock(&health->lock);
    uint64_t count = health->count;
    pthread_mutex_unlock(&health->lock);
    return count;
}

static muster_status report_losses(const struct health *health, const struct ranks *lost,
                                   muster_error *error)
{
    if (lost->count == 0) {
        return MUSTER_OK;
    }
    if (lost->count == health->lost.count && lost->count == health->culprits.count) {
        error_set(error, MUSTER_PEER_LOST, "%s; shrink the group or restart the job",
                  health->cause.chars);
    } else {
        error_set(
            error, MUSTER_PEER_LOST,
            "%s %s lost; the job's first failure was that %s; shrink the group or restart the job",
            RANKS(lost), lost->count == 1 ? "is" : "are", health->cause.chars);
    }
    error_blame(error, lost);
    return MUSTER_PEER_LOST;
}

/* Walks the shorter list: a group of eight need not look at every rank of a lost rack. */
static struct ranks intersect(const struct ranks *left, const struct ranks *right)
{
    const struct ranks *shorter = left->count < right->count ? left : right;
    struct ranks both = {0};
    RANKS_EACH (each, shorter) {
        if (ranks_index(shorter == left ? right : left, each.rank) >= 0) {
            ranks_add(&both, each.rank);
        }
    }
    ranks_sort(&both);
    return both;
}

muster_status health_check(struct health *health, const struct ranks *members, muster_error *error)
{
    pthread_mutex_lock(&health->lock);
    struct ranks among = {0};
    if (members != NULL) {
        among = intersect(members, &health->lost);
    }
    muster_status status =
        health->fatal.status != MUSTER_OK
            ? error_copy(error, &health->fatal)
            : report_losses(health, members != NULL ? &among : &health->lost, error);
    pthread_mutex_unlock(&health->lock);
    ranks_free(&among);
    return status;
}

static void *callback_main(void *argument)
{
    struct health *health = argument;
    uint64_t told = 0;
    pthread_mutex_lock(&health->lock);
    while (health->callback != NULL) {
        if (told == health->count) {
            pthread_cond_wait(&health->changed, &health->lock);
            continue;
        }
        told = health->count;
        muster_alarm_callback *callback = health->callback;
        void *context = health->context;
        pthread_mutex_unlock(&health->lock);
        muster_error news;
        if (health_check(health, NULL, &news) != MUSTER_OK) {
            callback(context, &news);
        }
        pthread_mutex_lock(&health->lock);
    }
    pthread_mutex_unlock(&health->lock);
    return NULL;
}

/* Replaces the callback, and returns whether there was one before. */
static bool swap_callback(struct health *health, muster_alarm_callback *callback, void *context)
{
    pthread_mutex_lock(&health->lock);
    bool had_one = health->callback != NULL;
    health->callback = callback;
    health->context = context;
    pthread_cond_broadcast(&health->changed);
    pthread_mutex_unlock(&health->lock);
    return had_one;
}

muster_status health_set_callback(struct health *health, muster_alarm_callback *callback,
                                  void *context, muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&health->callback_lock);
    if (swap_callback(health, NULL, NULL)) {
        pthread_join(health->thread, NULL);
    }
    if (callback != NULL) {
        swap_callback(health, callback, context);
        int number = thread_start(&health->thread, "muster-alarm", callback_main, health);
        if (number != 0) {
            swap_callback(health, NULL, NULL);
            status = error_set(error, MUSTER_NO_MEMORY, "cannot start the alarm's thread: %s",
                               strerror(number));
        }
    }
    pthread_mutex_unlock(&health->callback_lock);
    return status;
}
