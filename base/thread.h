/* Helpers for starting threads and for timed waits. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* pthread_create() for a thread that leaves every signal to the host program. */
static inline int thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_setname_np(*thread, name);
    }
    return error;
}

/* The kernel's number for the calling thread. glibc has gettid() only from 2.30. */
static inline pid_t thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

/* pthread_cond_init() for a condition whose waits are timed by the monotonic clock. */
static inline void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* Waits on a condition from condition_init(). Returns false if the deadline has passed. */
static inline bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                        uint64_t deadline_ms)
{
    struct timespec deadline = clock_timespec(deadline_ms);
    return pthread_cond_timedwait(condition, mutex, &deadline) == 0;
}
