/* The root of the core's state. Each part below it has a header of its own. */
#pragma once

#include "base/table.h"
#include "server/core/budget.h"
#include "server/core/call.h"
#include "server/core/core.h"
#include "server/core/records/writeback.h"
#include "server/core/timer.h"

struct core {
    struct core_config config;
    uint64_t id; /* Welcome.store */
    uint64_t now_ms;
    uint64_t backlog_until_ms;
    bool is_closing;
    uint64_t ids_drawn, events_noted;
    struct timers timers;
    struct record record;
    struct writeback writeback;
    struct text frozen_for;

    struct memory_counter *memory;
    uint64_t journal_bytes, journal_capacity; /* What all keys take there, and what fits or 0. */
    struct budget jobless_budget, handshake_budget;
    struct table observers_by_job;
    uint64_t connections; /* Counts only those that have a session. */

    struct table jobs_by_name;
    struct list jobs;
    struct list damaged_jobs;
    struct list unswept; /* Generations that need a sweep. */
    struct table sessions_by_id;
    struct list sessions;
    struct table calls_by_id;

    struct list outboxes;  /* Outboxes with replies, in the order of their turns. */
    struct list held;      /* Outboxes whose next reply waits for a commit. */
    struct outbox jobless; /* For sessions that named no job. */
    struct list dismissed;

    /* Made at the start, so that giving these answers needs no memory. */
    struct outcome *empty, *no_memory;
};

/* Sets the timer to fire `delay_ms` from now. */
static inline void core_set_timer(struct core *core, struct timer *timer, uint64_t delay_ms)
{
    timer_set(&core->timers, timer, core->now_ms + delay_ms);
}

/* Returns a new id, which is never 0 and cannot be guessed without the seed. */
uint64_t core_draw_id(struct core *core);

/* Writes a line to the operator's log. */
void core_report(struct core *core, bool bad_news, const char *format, ...) PRINTF_LIKE(3, 4);
