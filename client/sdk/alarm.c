#include "sdk/alarm.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"

bool alarm_init(struct alarm *alarm)
{
    *alarm = (struct alarm){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    pthread_mutex_init(&alarm->lock, NULL);
    pthread_mutex_init(&alarm->callback_lock, NULL);
    pthread_cond_init(&alarm->changed, NULL);
    return alarm->fd >= 0;
}

void alarm_destroy(struct alarm *alarm)
{
    if (alarm->fd >= 0) {
        close(alarm->fd);
    }
    ranks_free(&alarm->lost);
    ranks_free(&alarm->culprits);
    pthread_cond_destroy(&alarm->changed);
    pthread_mutex_destroy(&alarm->callback_lock);
    pthread_mutex_destroy(&alarm->lock);
}

/* With the lock held. */
static void sound(struct alarm *alarm)
{
    alarm->count++;
    eventfd_write(alarm->fd, 1);
    pthread_cond_broadcast(&alarm->changed);
}

static void replace_ranks(struct ranks *ranks, const Wire__Ranks *wire)
{
    struct ranks read;
    ranks_from_wire(wire, INT32_MAX, &read);
    ranks_free(ranks);
    *ranks = ranks_copy(&read);
}

void alarm_on_notice(struct alarm *alarm, const Wire__Notice *notice)
{
    pthread_mutex_lock(&alarm->lock);
    uint32_t lost_before = alarm->lost.count;
    muster_status fatal_before = alarm->fatal.status;
    replace_ranks(&alarm->lost, notice->lost);
    replace_ranks(&alarm->culprits, notice->culprits);
    text_fail(&alarm->cause, "%s", notice->cause);
    if (fatal_before == MUSTER_OK && notice->aborted) {
        error_set(&alarm->fatal, MUSTER_ABORTED, "%s", notice->cause);
        error_blame(&alarm->fatal, &alarm->culprits);
    } else if (fatal_before == MUSTER_OK && notice->verdict == WIRE__NOTICE__VERDICT__FENCED) {
        error_set(&alarm->fatal, MUSTER_STALE, "%s; stop this one", notice->cause);
    }
    /* The same notice comes again after a reconnect. */
    if (alarm->lost.count != lost_before || alarm->fatal.status != fatal_before) {
        sound(alarm);
    }
    pthread_mutex_unlock(&alarm->lock);
}

void alarm_on_broken(struct alarm *alarm, const muster_error *error)
{
    pthread_mutex_lock(&alarm->lock);
    if (alarm->fatal.status == MUSTER_OK) {
        alarm->fatal = *error;
        sound(alarm);
    }
    pthread_mutex_unlock(&alarm->lock);
}

static muster_status report_losses(const struct alarm *alarm, const struct ranks *lost,
                                   muster_error *error)
{
    if (lost->count == 0) {
        return MUSTER_OK;
    }
    if (lost->count == alarm->lost.count && lost->count == alarm->culprits.count) {
        error_set(error, MUSTER_PEER_LOST, "%s; shrink the group or restart the job",
                  alarm->cause.chars);
    } else {
        error_set(
            error, MUSTER_PEER_LOST,
            "%s %s lost; the job's first failure was that %s; shrink the group or restart the job",
            RANKS(lost), lost->count == 1 ? "is" : "are", alarm->cause.chars);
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

muster_status alarm_check(struct alarm *alarm, const struct ranks *members, muster_error *error)
{
    pthread_mutex_lock(&alarm->lock);
    struct ranks among = {0};
    if (members != NULL) {
        among = intersect(members, &alarm->lost);
    }
    muster_status status =
        alarm->fatal.status != MUSTER_OK
            ? error_copy(error, &alarm->fatal)
            : report_losses(alarm, members != NULL ? &among : &alarm->lost, error);
    pthread_mutex_unlock(&alarm->lock);
    ranks_free(&among);
    return status;
}

static void *call_back(void *argument)
{
    struct alarm *alarm = argument;
    uint64_t told = 0;
    pthread_mutex_lock(&alarm->lock);
    while (alarm->callback != NULL) {
        if (told == alarm->count) {
            pthread_cond_wait(&alarm->changed, &alarm->lock);
            continue;
        }
        told = alarm->count;
        muster_alarm_callback *callback = alarm->callback;
        void *context = alarm->context;
        pthread_mutex_unlock(&alarm->lock);
        muster_error news;
        if (alarm_check(alarm, NULL, &news) != MUSTER_OK) {
            callback(context, &news);
        }
        pthread_mutex_lock(&alarm->lock);
    }
    pthread_mutex_unlock(&alarm->lock);
    return NULL;
}

/* Returns whether there was one before. */
static bool swap_callback(struct alarm *alarm, muster_alarm_callback *callback, void *context)
{
    pthread_mutex_lock(&alarm->lock);
    bool had_one = alarm->callback != NULL;
    alarm->callback = callback;
    alarm->context = context;
    pthread_cond_broadcast(&alarm->changed);
    pthread_mutex_unlock(&alarm->lock);
    return had_one;
}

muster_status alarm_set_callback(struct alarm *alarm, muster_alarm_callback *callback,
                                 void *context, muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&alarm->callback_lock);
    if (swap_callback(alarm, NULL, NULL)) {
        pthread_join(alarm->thread, NULL);
    }
    if (callback != NULL) {
        swap_callback(alarm, callback, context);
        int number = thread_start(&alarm->thread, "muster-alarm", call_back, alarm);
        if (number != 0) {
            swap_callback(alarm, NULL, NULL);
            status = error_set(error, MUSTER_NO_MEMORY, "cannot start the alarm's thread: %s",
                               strerror(number));
        }
    }
    pthread_mutex_unlock(&alarm->callback_lock);
    return status;
}
