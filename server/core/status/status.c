/* Assembles the replies to the Status and Nodes requests. */
#include "server/core/status/status.h"

#include "server/core/groups/group.h"
#include "server/core/journal.h"
#include "server/core/keys/key_wait.h"
#include "server/core/records/damage.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"

enum {
    MOST_GROUPS = 64,
    MOST_KEYS = 10000,
    /* A brief status is reused for longer the more it costs, so a small job's is always fresh. */
    RANKS_PER_REUSED_MS = 32,
    LONGEST_REUSE_MS = 500
};

static void add_groups(struct arena *arena, const struct generation *generation, bool all,
                       Wire__JobStatus *status)
{
    status->group_count = (uint32_t)generation->groups_by_id.count;
    size_t most = all ? status->group_count : MIN(status->group_count, MOST_GROUPS);
    status->groups = NEW_LIST(arena, most);
    status->meshes = NEW_LIST(arena, MOST_GROUPS);
    LIST_EACH (struct group, group, &generation->groups, in_generation) {
        Wire__GroupStatus *row = NEW(arena, group_status);
        if (arena->exhausted || status->n_groups == most) {
            break;
        }
        struct ranks members = {0};
        for (uint32_t i = 0; i < group->size && members.run_count <= MOST_RUNS; i++) {
            ranks_add(&members, group->members[i]);
        }
        row->name = group->name;
        row->size = group->size;
        row->ranks = status_take_ranks(arena, &members, MOST_RUNS);
        status->groups[status->n_groups++] = row;
    }
    LIST_EACH (struct mesh, mesh, &generation->meshes, in_generation) {
        Wire__MeshStatus *row = NEW(arena, mesh_status);
        if (arena->exhausted || status->n_meshes == MOST_GROUPS) {
            break;
        }
        row->shape = wire_string(mesh->shape);
        row->group = wire_string(mesh->group);
        row->ranks = status_copy_ranks(arena, &mesh->ranks);
        status->meshes[status->n_meshes++] = row;
    }
}

static Wire__KeyStatus *describe_key(struct arena *arena, const struct entry *entry)
{
    Wire__KeyStatus key = WIRE__KEY_STATUS__INIT;
    key.key = status_name_of_key(arena, entry);
    key.scope = wire_string(entry->space == &entry->space->job->keys ? "job" : "generation");
    key.exists = entry_exists(entry);
    key.size = entry_value(entry).len;
    key.queued = entry->item_count;
    key.waiters = entry->meeting_count;
    LIST_EACH (struct wait_link, link, &entry->links, in_entry) {
        key.waiters += link->satisfied ? 0 : 1;
    }
    return arena_copy(arena, &key, sizeof key);
}

static void add_keys(struct arena *arena, const struct keyspace *space, ProtobufCBinaryData prefix,
                     Wire__JobStatus *status)
{
    status->keys = status->keys != NULL ? status->keys : NEW_LIST(arena, MOST_KEYS);
    LIST_EACH (struct entry, entry, &space->entries, in_space) {
        if (!arena->exhausted && entry_has_prefix(entry, prefix) &&
            status->key_count++ < MOST_KEYS) {
            status->keys[status->n_keys++] = describe_key(arena, entry);
        }
    }
}

static void add_wait_list(struct arena *arena, const struct job *job, Wire__JobStatus *status)
{
    bool spare = status_has_spares(job);
    status->waiting_count = job->rendezvous.wait_count;
    status->waiting = NEW_LIST(arena, MOST_NODES);
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        Wire__Node *node = status_of_participant(arena, participant, spare ? "spare" : "joining");
        if (arena->exhausted || status->n_waiting == MOST_NODES) {
            return;
        }
        const struct set_aside *entry = suspects_find(job, participant);
        if (entry != NULL && entry->cause != NULL) {
            node->state = wire_string("set aside");
            node->reason = arena_string(arena, phrase_set_aside(entry).chars);
        }
        struct ranks pinned = {0};
        ranks_add_range(&pinned, (uint32_t)participant->rank_pin,
                        participant->rank_pin != UNPINNED ? participant->count : 0);
        node->ranks = status_take_ranks(arena, &pinned, MOST_RUNS);
        status->waiting[status->n_waiting++] = node;
    }
}

static const char *state_of(const struct job *job)
{
    static const char *const VERDICTS[] = {"running", "restarting", "failed", "succeeded",
                                           "fenced"};
    if (job_running(job) == NULL && job->rendezvous.wait_count > 0) {
        return rendezvous_is_restart(job) ? "restarting" : "forming";
    }
    if (job->generation == NULL) {
        return "idle";
    }
    if (job->liveness.paused && generation_is_running(job->generation)) {
        return "paused";
    }
    return job->generation->aborted != NULL ? "aborted" : VERDICTS[job->generation->verdict];
}

static void add_worker_news(struct arena *arena, const struct generation *generation,
                            bool shows_stacks, Wire__JobStatus *status)
{
    struct text unavailable = {0};
    samples_add_unavailable(generation, &unavailable);
    status->unavailable = arena_string(arena, unavailable.chars);
    const struct blob *detail = generation->cause.detail;
    if (shows_stacks && detail != NULL) {
        status->n_traceback =
            status_lines(arena, wire_bytes(detail->data, detail->size), &status->traceback);
    }
}

static Wire__JobStatus *describe_job(struct arena *arena, struct job *job,
                                     const Wire__StatusQuery *query)
{
    struct generation *generation = job->generation;
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    status.name = job->name;
    status.state = wire_string(state_of(job));
    status.restarts = job->restarts;
    status.clients = (uint32_t)job->sessions;
    status.hold_ms = hold_left_ms(job);
    Wire__Totals totals = WIRE__TOTALS__INIT;
    totals.collectives_completed = job->history.collectives_completed;
    totals.collectives_failed = job->history.collectives_failed;
    totals.ranks_lost = job->history.ranks_lost;
    status.totals = arena_copy(arena, &totals, sizeof totals);
    status.job_keys = job->keys.value_count;
    status.stored_keys = job->budget.keys;
    status.stored_bytes = job->budget.stored_bytes;
    status.idle_ms = job->sessions == 0 ? job->core->now_ms - job->idle_since_ms : 0;
    if (generation != NULL) {
        /* Drops the cache, which may be stale within one millisecond. */
        generation->idle_ms = UINT64_MAX;
        status.generation = generation->number;
        status.cause = wire_string(generation->cause.text);
        status.world_size = generation->size;
        status.generation_keys = generation->keys.value_count;
        add_groups(arena, generation, query->all_groups, &status);
        timings_describe(arena, generation, &status);
        recovery_describe(arena, generation, &status);
        add_worker_news(arena, generation, query->stacks, &status);
    }
    add_wait_list(arena, job, &status);
    struct rank_states states;
    bool has_states =
        generation != NULL && rank_states_take(&states, generation, query->stacks, arena);
    status_add_waits(arena, job, has_states ? &states : NULL, &status);
    if (!arena->exhausted) {
        status_add_diagnosis(arena, job, has_states ? &states : NULL, &status);
    }
    if (has_states) {
        status_add_ranks(arena, &states, &status);
        status.map = query->map ? status_map(arena, &states, query->known_map) : NULL;
    }
    if (query->keys) {
        add_keys(arena, &job->keys, query->key_prefix, &status);
    }
    if (query->keys && generation != NULL) {
        add_keys(arena, &generation->keys, query->key_prefix, &status);
    }
    return arena_copy(arena, &status, sizeof status);
}

static Wire__JobStatus *describe_damaged(struct arena *arena, struct damaged_job *job)
{
    struct text notice = damage_notice(job);
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    status.name = job->name;
    status.state = wire_string("damaged");
    status.cause = arena_copy(arena, notice.chars, notice.length + 1);
    status.totals = NEW(arena, totals);
    status.stored_bytes = job->records.size;
    return arena_copy(arena, &status, sizeof status);
}

/* Returns the answer to StatusQuery.brief, which stays the job's. */
static struct outcome *brief_status(struct job *job)
{
    if (job->brief_status != NULL && job->core->now_ms < job->brief_until_ms) {
        return job->brief_status;
    }
    struct arena arena = {0};
    Wire__JobStatus *row = describe_job(&arena, job, &(Wire__StatusQuery)WIRE__STATUS_QUERY__INIT);
    outcome_drop(job->brief_status);
    job->brief_status = NULL;
    if (!arena.exhausted) {
        row->n_nodes = row->n_waiting = row->n_groups = row->n_meshes = 0;
        Wire__Status status = WIRE__STATUS__INIT;
        status.n_jobs = 1;
        status.jobs = &row;
        job->brief_status = OUTCOME(.status = &status);
        outcome_charge(job->brief_status, job->budget.memory);
        uint64_t ranks = row->world_size + job->rendezvous.rank_count;
        job->brief_until_ms =
            job->core->now_ms + MIN(ranks / RANKS_PER_REUSED_MS, LONGEST_REUSE_MS);
    }
    arena_free(&arena);
    return job->brief_status;
}

void status_query(struct call *call, const Wire__Request *request)
{
    struct core *core = call_session(call)->core;
    const char *name = request->status->no_jobs ? "" : request->status->job;
    struct job *only = name[0] != '\0' ? job_find(core, name) : NULL;
    struct damaged_job *damaged = damaged_job_find(core, name);
    if (name[0] != '\0' && only == NULL && damaged == NULL && !request->status->or_none) {
        call_settle(call, job_unknown(name));
        return;
    }
    if (only != NULL && request->status->brief) {
        call_answer(call, brief_status(only));
        return;
    }
    struct arena arena = {0};
    Wire__Status status = WIRE__STATUS__INIT;
    status.version = wire_string(MUSTER_VERSION);
    status.uptime_ms = core->now_ms;
    status.max_connections = MIN(core->config.limits.connections, core->config.sockets);
    status.backlog = (uint32_t)core->config.backlog;
    status.cannot_write = core->frozen_for.chars;
    status.jobs = NEW_LIST(&arena, name[0] != '\0' ? 1 : core_job_count(core));
    if (only != NULL && status.jobs != NULL) {
        status.jobs[status.n_jobs++] = describe_job(&arena, only, request->status);
    } else if (damaged != NULL && status.jobs != NULL) {
        status.jobs[status.n_jobs++] = describe_damaged(&arena, damaged);
    } else if (name[0] == '\0' && !request->status->no_jobs && status.jobs != NULL) {
        LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
            status.jobs[status.n_jobs++] = describe_damaged(&arena, job);
        }
        Wire__StatusQuery brief = WIRE__STATUS_QUERY__INIT;
        brief.stacks = request->status->stacks;
        LIST_EACH (struct job, job, &core->jobs, in_core) {
            status.jobs[status.n_jobs++] = describe_job(&arena, job, &brief);
        }
    }
    call_settle(call, arena.exhausted ? NULL : OUTCOME(.status = &status));
    arena_free(&arena);
}

static struct outcome *list_nodes(const struct generation *generation, bool brief)
{
    struct arena arena = {0};
    size_t count = generation->node_count;
    Wire__Node **nodes = status_of_nodes(&arena, generation, count);
    for (size_t i = 0; i < count && brief && !arena.exhausted; i++) {
        Wire__Node node = WIRE__NODE__INIT;
        node.host = nodes[i]->host;
        node.ranks = nodes[i]->ranks;
        *nodes[i] = node;
    }
    struct outcome *outcome = arena.exhausted ? NULL : OUTCOME(.n_nodes = count, .nodes = nodes);
    arena_free(&arena);
    return outcome;
}

void status_nodes(struct call *call, const Wire__Request *request)
{
    const struct job *job = call_session(call)->job;
    if (request->generation == 0 && job->generation == NULL) {
        CALL_FAIL(call, NOT_FOUND, "job %s has not formed a world yet", QUOTED(job->name));
        return;
    }
    struct generation *generation =
        request->generation == 0 ? job->generation : generation_of(call, request);
    if (generation != NULL) {
        call_settle(call, list_nodes(generation, false));
    }
}

void status_node_ranks(struct call *call, const Wire__Request *request)
{
    struct generation *generation = generation_of(call, request);
    if (generation == NULL) {
        return;
    }
    if (generation->node_ranks == NULL) {
        generation->node_ranks = list_nodes(generation, true);
    }
    call_answer(call, generation->node_ranks);
}
