/* Makes jobs on demand, and frees them when they are empty or have expired. */
#include "server/core/job.h"

#include <assert.h>

enum {
    LEFTOVERS_TTL_MS = 60 * 60 * 1000
};

struct job *job_find(struct core *core, const char *name)
{
    return TABLE_FIND(&core->jobs_by_name, name, strlen(name), struct job, by_name);
}

struct outcome *job_unknown(const char *name)
{
    return outcome_failure(WIRE__CODE__NOT_FOUND, NULL,
                           "the store has no job named %s; `storectl jobs` lists those it has",
                           QUOTED(name));
}

/* Returns how long the job is kept without clients, or 0 to keep it for ever. */
static uint32_t ttl_of(const struct job *job)
{
    const struct core_config *config = &job->core->config;
    uint32_t limited_ms = config->job_ttl_ms != 0 ? config->job_ttl_ms : LEFTOVERS_TTL_MS;
    if (list_empty(&job->keys.entries)) {
        return MIN(limited_ms, LEFTOVERS_TTL_MS);
    }
    /* PyTorch's clients never clean up, and expect their keys to end with their store. */
    bool is_torch = config->torch_job != NULL && strcmp(job->name, config->torch_job) == 0;
    return is_torch ? limited_ms : config->job_ttl_ms;
}

static void on_ttl(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, ttl);
    core_report(job->core, false, "job %s is removed after %s without clients", QUOTED(job->name),
                DURATION(ttl_of(job)));
    job_free(job);
}

static struct job *job_new(struct core *core, const char *name)
{
    size_t length = strlen(name);
    struct job *job = calloc(1, sizeof *job + length + 1);
    if (job == NULL || !budget_init(&job->budget, core, job->name)) {
        free(job);
        return NULL;
    }
    charge_set(&job->charge, job->budget.memory, sizeof *job + length + OVERHEAD_BYTES);
    job->core = core;
    job->ttl.fire = on_ttl;
    job->record = RECORD(JOB, NULL);
    job_touch(job);
    memcpy(job->name, name, length + 1);
    outbox_init(&job->outbox);
    keyspace_init(&job->keys, job, &job->record);
    read_leases_init(&job->read_leases);
    rendezvous_init(&job->rendezvous);
    liveness_init(&job->liveness, core->now_ms);
    history_init(&job->history);
    links_init(&job->links, &core->config.seed);
    table_add(&core->jobs_by_name, &job->by_name, job->name, length);
    list_append(&core->jobs, &job->in_core);
    return job;
}

struct job *job_acquire(struct core *core, const char *name)
{
    struct job *job = job_find(core, name);
    if (job == NULL) {
        job = job_new(core, name);
    }
    if (job != NULL) {
        job->sessions++;
        timer_cancel(&core->timers, &job->ttl);
    }
    return job;
}

bool job_is_empty(const struct job *job)
{
    return job->generation == NULL && list_empty(&job->keys.entries);
}

void job_empty(struct job *job)
{
    generation_free(job->generation);
    job->generation = NULL;
    outcome_drop(job->brief_status);
    job->brief_status = NULL;
    keyspace_clear(&job->keys);
    history_clear(&job->history);
    links_clear(&job->links);
    suspects_clear(&job->suspects);
}

void job_release(struct job *job)
{
    struct core *core = job->core;
    if (--job->sessions > 0) {
        return;
    }
    job->idle_since_ms = core->now_ms;
    if (job_is_empty(job)) {
        job_free(job); /* A mistyped name should not linger in status. */
    } else if (ttl_of(job) != 0) {
        timer_set(&core->timers, &job->ttl, core->now_ms + ttl_of(job));
    }
}

void job_free(struct job *job)
{
    assert(job->sessions == 0 && list_empty(&job->rendezvous.wait_list));
    job_empty(job);
    record_drop(&job->core->writeback, &job->record);
    timer_cancel(&job->core->timers, &job->ttl);
    timer_cancel(&job->core->timers, &job->hold.end);
    timer_cancel(&job->core->timers, &job->read_leases.expiry);
    rendezvous_free(job);
    liveness_free(job);
    list_remove(&job->outbox.in_core);
    list_remove(&job->in_core);
    table_remove(&job->core->jobs_by_name, &job->by_name);
    charge_clear(&job->charge);
    budget_free(&job->budget);
    free(job);
}

struct generation *job_running(const struct job *job)
{
    return job->generation != NULL && !job->generation->retired ? job->generation : NULL;
}

void job_start_afresh(struct job *job)
{
    job->restarts = 0;
    job->restarting = false;
    suspects_clear(&job->suspects);
    job_touch(job);
}
