/* Reads the monotonic clocks, and converts milliseconds to the system's types. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

/* The monotonic clock. Nothing in Muster is timed by the wall clock. */
static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now_us(void)
{
    return clock_now_ns() / 1000;
}

static inline uint64_t clock_now_ms(void)
{
    return clock_now_us() / 1000;
}

/*
 * Like clock_now_ms(), but includes the time in which the machine was suspended, as a lease must.
 */
static inline uint64_t clock_boot_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* The time left until `deadline_ms`, clamped to the range of a request's timeout. */
static inline uint32_t clock_left_ms(uint64_t deadline_ms)
{
    uint64_t now = clock_now_ms();
    uint64_t left = deadline_ms > now ? deadline_ms - now : 0;
    return left < UINT32_MAX ? (uint32_t)left : UINT32_MAX;
}

static inline struct timeval clock_timeval(uint64_t ms)
{
    return (struct timeval){.tv_sec = (time_t)(ms / 1000),
                            .tv_usec = (suseconds_t)(ms % 1000 * 1000)};
}

static inline struct timespec clock_timespec(uint64_t ms)
{
    return (struct timespec){.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000 * 1000000)};
}
