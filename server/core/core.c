/* Makes and frees the core, and advances its time. */
#include "server/core/core.h"

#include "server/core/job.h"
#include "server/core/records/damage.h"

const struct core_limits CORE_DEFAULT_LIMITS = {
    .key_bytes = 16 << 10,
    .value_bytes = 16 << 20,
    .reply_bytes = 512 << 20,
    .calls = 1 << 20,
    .world_size = 4 << 20,
    .job_keys = 256 << 20,
    .job_bytes = UINT64_C(64) << 30,
    .groups = 16 << 20,
    .waits = 16 << 20,
    .sessions = 8 << 20,
    .jobs = 64 << 10,
    .memory_bytes = UINT64_C(1) << 50, /* musterd asks the system for these two. */
    .connections = 1 << 30,
    .frame_bytes = 64 << 20,
    .handshake_ms = 60 * 1000,
    .frame_ms = 5 * 60 * 1000,
    .stall_ms = 5 * 60 * 1000,
};

enum {
    BACKLOG_MS = 1500 /* Longer than a client pauses between two tries. */
};

uint64_t core_draw_id(struct core *core)
{
    core->ids_drawn++;
    record_touch(&core->writeback, &core->record);
    return hash_bytes(&core->config.seed, &core->ids_drawn, sizeof core->ids_drawn) | 1;
}

void core_report(struct core *core, bool bad_news, const char *format, ...)
{
    if (core->config.report != NULL) {
        struct text text = {0};
        va_list arguments;
        va_start(arguments, format);
        text_add_list(&text, format, arguments);
        va_end(arguments);
        core->config.report(core->config.context, bad_news, text.chars);
    }
}

void core_note_loopback_only(struct core *core)
{
    core->config.loopback_only = true;
}

struct core *core_new(const struct core_config *config, uint64_t now_ms)
{
    struct core *core = malloc(sizeof *core);
    if (core == NULL) {
        return NULL;
    }
    *core = (struct core){
        .config = *config,
        .now_ms = now_ms,
        .record = RECORD(STORE, NULL),
        .writeback = {.durability = config->durability},
    };
    list_init(&core->writeback.changed);
    core->id = core_draw_id(core);
    table_init(&core->jobs_by_name, &config->seed);
    table_init(&core->sessions_by_id, &config->seed);
    table_init(&core->observers_by_job, &config->seed);
    table_init(&core->calls_by_id, &config->seed);
    list_init(&core->jobs);
    list_init(&core->damaged_jobs);
    list_init(&core->unswept);
    list_init(&core->sessions);
    list_init(&core->outboxes);
    list_init(&core->held);
    list_init(&core->dismissed);
    outbox_init(&core->jobless);
    core->empty = outcome_of(&(Wire__Reply)WIRE__REPLY__INIT);
    core->no_memory = outcome_failure(WIRE__CODE__NO_MEMORY, NULL, "the store is out of memory");
    core->memory = memory_counter_new(NULL);
    if (core->empty == NULL || core->no_memory == NULL || core->memory == NULL ||
        !budget_init(&core->jobless_budget, core, NULL) ||
        !budget_init(&core->handshake_budget, core, NULL)) {
        core_free(core);
        return NULL;
    }
    outcome_charge(core->empty, core->memory);
    outcome_charge(core->no_memory, core->memory);
    return core;
}

void core_free(struct core *core)
{
    if (core == NULL) {
        return;
    }
    core->config.report = NULL;
    /* Freeing must not delete the records from the journal. */
    core->writeback.durability = CORE_VOLATILE;
    LIST_EACH (struct session, session, &core->sessions, in_core) {
        session_end(session, "lost their store");
    }
    LIST_EACH (struct job, job, &core->jobs, in_core) {
        job_free(job);
    }
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        damaged_job_free(job);
    }
    table_clear(&core->jobs_by_name);
    table_clear(&core->sessions_by_id);
    table_clear(&core->calls_by_id);
    outcome_drop(core->empty);
    outcome_drop(core->no_memory);
    table_clear(&core->observers_by_job);
    budget_free(&core->jobless_budget);
    budget_free(&core->handshake_budget);
    memory_counter_drop(core->memory);
    batch_free(&core->writeback.removals);
    free(core);
}

void core_advance(struct core *core, uint64_t now_ms)
{
    core->now_ms = now_ms;
    timers_fire(&core->timers, now_ms);
}

uint64_t core_next_deadline(const struct core *core)
{
    if (!list_empty(&core->unswept)) {
        return core->now_ms;
    }
    return core->timers.first != NULL ? core->timers.first->due_ms : UINT64_MAX;
}

void core_note_backlog(struct core *core)
{
    core->backlog_until_ms = core->now_ms + BACKLOG_MS;
}

void core_note_activity(struct core *core, struct peer *peer)
{
    if (peer->session != NULL) {
        peer->session->heard_ms = core->now_ms;
    }
}

void core_note_delay(struct core *core, struct peer *peer, bool delayed)
{
    peer->delayed = delayed;
    core_note_activity(core, peer);
}

uint64_t core_memory(const struct core *core)
{
    return core->memory->bytes;
}
