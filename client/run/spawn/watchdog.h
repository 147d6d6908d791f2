/*
 * Implements torchrun's two ways to end a stuck worker: the timers that it sets for itself, with
 * TORCHELASTIC_ENABLE_FILE_TIMER, and TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT.
 */
#pragma once

#include <event2/event.h>

#include "run/config/options.h"
#include "run/spawn/timer_file.h"

struct watchdog_config {
    int timer_file; /* The pipe's descriptor, or -1. The launcher removes it at the end. */
    uint32_t uninterruptible_ms; /* The longest uninterruptible sleep, or 0 for no limit. */
    uint32_t grace_ms;           /* The time from a timer's signal to SIGKILL. */
};

/* Reads the variables, and sets TORCHELASTIC_TIMER_FILE, so call it before the keeper starts. */
bool watchdog_configure(struct watchdog_config *config, const struct options *options,
                        const char *scratch, struct text *why);

/* Watches one generation's workers. It costs nothing unless a variable has switched it on. */
struct worker_watchdog;

/* A worker has failed by getting stuck, and has ended or been killed. `cause` follows its rank. */
typedef void watchdog_handler(void *owner, uint32_t local_rank, const char *cause,
                              uint32_t exit_code);

/* NULL without memory. */
struct worker_watchdog *watchdog_new(struct event_base *base, const struct watchdog_config *config,
                                     uint32_t workers, watchdog_handler *stuck, void *owner);

/* Accepts NULL. */
void watchdog_free(struct worker_watchdog *watchdog);

void watchdog_started(struct worker_watchdog *watchdog, uint32_t local_rank, uint32_t rank,
                      pid_t pid);

/* Calls the handler if a timer of this worker had expired. */
void watchdog_exited(struct worker_watchdog *watchdog, uint32_t local_rank);
