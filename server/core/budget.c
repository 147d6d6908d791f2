/* Works out each job's share of the store's limits, and words the refusals. */
#include "server/core/budget.h"

#include <assert.h>
#include <inttypes.h>

#include "server/core/job.h"

enum {
    WHOLE = 16,
    SHARE_OF_CONNECTIONS = 15,
    SHARE_OF_OBSERVERS = 4, /* Sixteenths of what a job would get. */
    /* An operator must be able to ask a full store who has filled it. */
    SPARE_CONNECTIONS = 16,
    SPARE_BYTES = 1 << 20,
    RECORD_BYTES = 64 /* What a key takes in a journal beside its own bytes. */
};

struct observers {
    struct budget budget;
    struct table_link by_job;
    char job[];
};

bool budget_init(struct budget *budget, struct core *core, const char *job)
{
    *budget = (struct budget){.core = core, .job = job, .memory = memory_counter_new(core->memory)};
    budget->key_memory = budget->memory != NULL ? memory_counter_new(budget->memory) : NULL;
    if (budget->key_memory == NULL) {
        memory_counter_drop(budget->memory);
        budget->memory = NULL;
    }
    return budget->memory != NULL;
}

void budget_free(struct budget *budget)
{
    assert(budget->keys == 0 && budget->stored_bytes == 0 && budget->sessions == 0 &&
           budget->connections == 0 && budget->groups == 0 && budget->waits == 0);
    memory_counter_drop(budget->key_memory);
    memory_counter_drop(budget->memory);
}

static struct observers *find_observers(const struct core *core, const char *job)
{
    return TABLE_FIND(&core->observers_by_job, job, strlen(job), struct observers, by_job);
}

struct budget *budget_of_observers(struct core *core, const char *job)
{
    size_t length = strlen(job);
    struct observers *observers = find_observers(core, job);
    if (observers != NULL) {
        return &observers->budget;
    }
    observers = calloc(1, sizeof *observers + length + 1);
    if (observers == NULL || !budget_init(&observers->budget, core, observers->job)) {
        free(observers);
        return NULL;
    }
    observers->budget.of_observers = true;
    memcpy(observers->job, job, length + 1);
    table_add(&core->observers_by_job, &observers->by_job, observers->job, length);
    return &observers->budget;
}

void budget_review(struct budget *budget)
{
    if (budget->of_observers && budget->sessions == 0) {
        struct observers *observers = OWNER(budget, struct observers, budget);
        table_remove(&budget->core->observers_by_job, &observers->by_job);
        budget_free(budget);
        free(observers);
    }
}

static const struct core_limits *limits_of(const struct budget *budget)
{
    return &budget->core->config.limits;
}

static struct phrase phrase_owner(const struct budget *budget)
{
    if (budget->job == NULL) {
        return phrase_of("clients without a job");
    }
    return phrase_of("%sjob %s", budget->of_observers ? "the onlookers of " : "",
                     QUOTED(budget->job));
}

/* Returns `share` sixteenths, rounded up, of what `others` leave of `limit`. */
static uint64_t share_of(uint64_t limit, uint64_t others, unsigned share)
{
    return ((limit - MIN(others, limit)) * share + WHOLE - 1) / WHOLE;
}

/*
 * Returns this budget's allowance, given that a job would get `share`. Observers and clients
 * without a job get at least `spare`.
 */
static uint64_t allotment(const struct budget *budget, uint64_t share, uint64_t spare)
{
    if (budget->of_observers) {
        return MAX(share_of(share, 0, SHARE_OF_OBSERVERS), spare);
    }
    return budget->job == NULL ? MAX(share, spare) : share;
}

/*
 * Other jobs can shrink a job's share to less than it has `stored`. This leaves it room to work
 * even then.
 */
static uint64_t working_share(uint64_t limit, uint64_t others, uint64_t stored, enum share share)
{
    uint64_t bytes = share_of(limit, others, share);
    if (share > SHARE_STORING && others + stored < limit) {
        bytes = MAX(bytes, stored + share_of(limit, others + stored, 2 * (share - SHARE_STORING)));
    }
    return bytes;
}

static uint64_t memory_share(const struct budget *budget, enum share share)
{
    uint64_t limit = limits_of(budget)->memory_bytes;
    uint64_t others = budget->core->memory->bytes - budget->memory->bytes;
    return allotment(budget, working_share(limit, others, budget->key_memory->bytes, share),
                     SPARE_BYTES);
}

bool budget_has_room(const struct budget *budget, uint64_t bytes, enum share share)
{
    return budget->memory->bytes + bytes <= memory_share(budget, share);
}

/* Logs the refusal, because the operator may not see the client's own log. Returns false. */
static bool refused(const struct budget *budget, const struct text *why)
{
    core_report(budget->core, true, "at a limit: %s", why->chars);
    return false;
}

bool budget_check_memory(const struct budget *budget, uint64_t bytes, enum share share,
                         struct text *why)
{
    if (budget_has_room(budget, bytes, share)) {
        return true;
    }
    text_fail(why,
              "%s would take %" PRIu64 " bytes of the store's memory, but the fair share for this "
              "is %" PRIu64 " of %" PRIu64 "; delete keys, ask for less at once, or raise the "
              "store's --max-memory",
              phrase_owner(budget).chars, budget->memory->bytes + bytes,
              memory_share(budget, share), limits_of(budget)->memory_bytes);
    return refused(budget, why);
}

void budget_count_key(struct budget *budget, uint64_t bytes, int64_t sign)
{
    budget->keys += (uint64_t)sign;
    budget->stored_bytes += (uint64_t)sign * bytes;
    budget->core->journal_bytes += (uint64_t)sign * (bytes + RECORD_BYTES);
}

bool budget_check_journal(const struct budget *budget, uint64_t bytes, enum share share,
                          struct text *why)
{
    const struct core *core = budget->core;
    uint64_t given = limits_of(budget)->journal_bytes;
    uint64_t limit = given != 0 ? given : core->journal_capacity;
    uint64_t stored = budget->stored_bytes + budget->keys * RECORD_BYTES;
    uint64_t most = working_share(limit, core->journal_bytes - stored, stored, share);
    /* Whoever has filled the journal, a small job can still start, and any job can still meet. */
    most = MAX(most, SPARE_BYTES + (share > SHARE_STORING ? stored : 0));
    if (limit == 0 || stored + bytes <= most) {
        return true;
    }
    text_fail(why,
              "%s would take %" PRIu64 " bytes of the store's journal, but the fair share for this "
              "is %" PRIu64 " of %" PRIu64 "; delete keys, `storectl rm` other jobs, or %s",
              phrase_owner(budget).chars, stored + bytes, most, limit,
              given != 0 ? "raise the store's --max-journal"
                         : "give the store's disk or etcd more room (see --max-journal)");
    return refused(budget, why);
}

static bool check_count(const struct budget *budget, uint64_t count, uint64_t limit,
                        const char *what, const char *remedy, struct text *why)
{
    if (count <= limit) {
        return true;
    }
    text_fail(why, "%s would have %" PRIu64 " %s but the limit is %" PRIu64 "; %s",
              phrase_owner(budget).chars, count, what, limit, remedy);
    return refused(budget, why);
}

bool budget_check_keys(const struct budget *budget, uint64_t keys, int64_t bytes, struct text *why)
{
    const struct core_limits *limits = limits_of(budget);
    int64_t growth = bytes + (int64_t)keys * RECORD_BYTES;
    /* A job can be over a limit that was lowered. It may still do whatever adds nothing. */
    return (keys == 0 ||
            check_count(budget, budget->keys + keys, limits->job_keys, "keys and queue items",
                        "delete some or raise the store's --max-job-keys", why)) &&
           (bytes <= 0 || check_count(budget, budget->stored_bytes + (uint64_t)bytes,
                                      limits->job_bytes, "bytes of keys and values",
                                      "delete some or raise the store's --max-job-bytes", why)) &&
           (growth <= 0 || budget_check_journal(budget, (uint64_t)growth, SHARE_STORING, why));
}

bool budget_check_groups(const struct budget *budget, uint64_t groups, struct text *why)
{
    return groups == 0 ||
           check_count(budget, budget->groups + groups, limits_of(budget)->groups, "groups",
                       "free some or raise the store's --max-job-groups", why);
}

bool budget_check_waits(const struct budget *budget, uint64_t waits, struct text *why)
{
    return check_count(budget, budget->waits + waits, limits_of(budget)->waits, "waiting requests",
                       "wait for less at once or raise the store's --max-job-waits", why);
}

static bool check_session(const struct budget *budget, struct text *why)
{
    return (budget->job == NULL ||
            check_count(budget, budget->sessions + 1, limits_of(budget)->sessions, "clients",
                        "disconnect some or raise the store's --max-job-clients", why)) &&
           budget_check_memory(budget, 0, SHARE_HARD_LIMIT, why);
}

bool budget_check_connection(const struct budget *budget, bool resuming, struct text *why)
{
    const struct core *core = budget->core;
    uint64_t limit = limits_of(budget)->connections;
    uint64_t others = core->connections - budget->connections;
    unsigned share = core->config.only_job != NULL ? WHOLE : SHARE_OF_CONNECTIONS;
    uint64_t most = share_of(limit, others, share);
    /* A job's share shrinks when others come, which must not cost it the clients that it has. */
    most += resuming ? share_of(limit, others + most, share) : 0;
    most = allotment(budget, most, SPARE_CONNECTIONS);
    if (budget->connections < most) {
        return true;
    }
    text_fail(why,
              "%s would have %" PRIu64 " connections, but the fair share is %" PRIu64 " of %" PRIu64
              "; use muster-run, which needs one a node, or raise the store's --max-connections "
              "and its limit on open files",
              phrase_owner(budget).chars, budget->connections + 1, most, limit);
    return refused(budget, why);
}

static bool check_job(const struct budget *budget, struct text *why)
{
    uint64_t limit = limits_of(budget)->jobs;
    if (budget->core->jobs_by_name.count < limit) {
        return true;
    }
    text_fail(why,
              "the store has no room for %s: it holds its limit of %" PRIu64
              " job%s; find idle ones with `storectl jobs` and `storectl rm` them, or raise its "
              "--max-jobs, or have them expire with --job-ttl",
              phrase_owner(budget).chars, limit, PLURAL(limit));
    return refused(budget, why);
}

bool budget_check_newcomer(struct core *core, const char *name, const char *watched_job,
                           struct text *why)
{
    /* `unused` stands in for a budget that does not exist until the newcomer is admitted. */
    struct memory_counter nothing = {0};
    struct budget unused = {.core = core, .job = name, .memory = &nothing, .key_memory = &nothing};
    const struct job *job = job_find(core, name);
    const struct budget *payer = job != NULL ? &job->budget : &unused;
    if (name[0] == '\0') {
        payer = &core->jobless_budget;
    } else if (job == NULL && !check_job(&unused, why)) {
        return false;
    }
    if (watched_job != NULL) {
        const struct observers *observers = find_observers(core, watched_job);
        unused.job = watched_job;
        unused.of_observers = true;
        payer = observers != NULL ? &observers->budget : &unused;
    }
    return check_session(payer, why) && budget_check_connection(payer, false, why);
}
