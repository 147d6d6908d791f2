#include "server/core/status.h"

#include "server/core/collective.h"
#include "server/core/diagnosis.h"
#include "server/core/job.h"

enum {
    MOST_RUNS = 1024,
    MOST_NODES = 64,
    MOST_GROUPS = 64,
    MOST_WAITS = 16
};

/*
 * Messages are built in an arena that remembers a failure. A part that could not be made is
 * left out, and the whole is refused at the end.
 */
#define NEW(arena, type) message_new(&wire__##type##__descriptor, arena)
#define NEW_LIST(arena, count) arena_alloc(arena, (count) * sizeof(void *))

/* Frees `ranks`, having copied the start of the list. */
static Wire__Ranks *take_ranks(struct arena *arena, struct ranks *ranks, size_t most_runs)
{
    struct ranks start = {.run_count = MIN(ranks->run_count, most_runs)};
    start.runs = arena_copy(arena, ranks->runs, start.run_count * sizeof *start.runs);
    Wire__Ranks wire = wire_ranks(&start);
    arena->exhausted = arena->exhausted || ranks->incomplete;
    ranks_free(ranks);
    return arena_copy(arena, &wire, sizeof wire);
}

static Wire__Ranks *copy_ranks(struct arena *arena, const struct ranks *ranks)
{
    return take_ranks(arena, &(struct ranks){.runs = ranks->runs, .run_count = ranks->run_count},
                      MOST_RUNS);
}

static Wire__Members *describe_members(struct arena *arena, const struct generation *generation)
{
    struct ranks by_state[MEMBER_LOST + 1] = {0};
    struct ranks disconnected = {0};
    struct ranks stopped = {0};
    struct ranks never_connected = {0};
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        const struct member *member = &generation->members[rank];
        const struct session *session = generation_claim(generation, rank)->session;
        /* Those of a fenced generation never got to leave. */
        ranks_add(&by_state[member->state == MEMBER_ALIVE && session == NULL ? MEMBER_LOST
                                                                             : member->state],
                  rank);
        if (member->state != MEMBER_ALIVE || session == NULL) {
            continue;
        }
        if (session->peer == NULL) {
            ranks_add(&disconnected, rank);
        }
        if (member->stopped) {
            ranks_add(&stopped, rank);
        }
        if (!member->connected) {
            ranks_add(&never_connected, rank);
        }
    }
    Wire__Members members = WIRE__MEMBERS__INIT;
    members.alive = take_ranks(arena, &by_state[MEMBER_ALIVE], MOST_RUNS);
    members.left = take_ranks(arena, &by_state[MEMBER_LEFT], MOST_RUNS);
    members.lost = take_ranks(arena, &by_state[MEMBER_LOST], MOST_RUNS);
    members.disconnected = take_ranks(arena, &disconnected, MOST_RUNS);
    members.stopped = take_ranks(arena, &stopped, MOST_RUNS);
    members.never_connected = take_ranks(arena, &never_connected, MOST_RUNS);
    return arena_copy(arena, &members, sizeof members);
}

static Wire__Node *describe_claim(struct arena *arena, const struct claim *claim, const char *state)
{
    Wire__Node node = WIRE__NODE__INIT;
    node.host = wire_string(claim->host);
    node.topology = wire_string(claim->topology);
    node.state = wire_string(state);
    node.silent_ms =
        claim->session != NULL ? claim->session->core->now_ms - claim->session->heard_ms : 0;
    return arena_copy(arena, &node, sizeof node);
}

/* A node of several claims shows the most worrying. */
static size_t worry_of(const struct claim *claim)
{
    if (claim->session == NULL) {
        return claim->cause != NULL || claim->alive > 0 ? 3 : 0;
    }
    return claim->session->peer == NULL ? 2 : 1;
}

static Wire__Node **describe_nodes(struct arena *arena, const struct generation *generation,
                                   size_t count)
{
    static const char *const STATES[] = {"left", "connected", "disconnected", "lost"};
    struct summary {
        const struct claim *worst;
        struct ranks ranks;
    } *summaries = calloc(count, sizeof *summaries);
    Wire__Node **nodes = NEW_LIST(arena, count);
    if (summaries == NULL || nodes == NULL) {
        arena->exhausted = true;
        free(summaries);
        return NULL;
    }
    for (uint32_t i = 0; i < generation->claim_count; i++) {
        const struct claim *claim = generation->claims[i];
        if (claim->node < count) {
            struct summary *node = &summaries[claim->node];
            node->worst = node->worst == NULL || worry_of(claim) > worry_of(node->worst)
                              ? claim
                              : node->worst;
            ranks_add_range(&node->ranks, claim->first, claim->count);
        }
    }
    for (size_t i = 0; i < count; i++) {
        const struct claim *worst = summaries[i].worst;
        Wire__Ranks *ranks = take_ranks(arena, &summaries[i].ranks, SIZE_MAX);
        nodes[i] = worst != NULL ? describe_claim(arena, worst, STATES[worry_of(worst)]) : NULL;
        if (nodes[i] != NULL) {
            nodes[i]->ranks = ranks;
        }
    }
    free(summaries);
    return nodes;
}

static void add_groups(struct arena *arena, const struct generation *generation,
                       Wire__JobStatus *status)
{
    status->group_count = (uint32_t)generation->groups_by_id.count;
    status->groups = NEW_LIST(arena, MOST_GROUPS);
    status->meshes = NEW_LIST(arena, MOST_GROUPS);
    LIST_EACH (struct group, group, &generation->groups, in_generation) {
        Wire__GroupStatus *row = NEW(arena, group_status);
        if (arena->exhausted || status->n_groups == MOST_GROUPS) {
            break;
        }
        struct ranks members = {0};
        for (uint32_t i = 0; i < group->size && members.run_count <= MOST_RUNS; i++) {
            ranks_add(&members, group->members[i]);
        }
        row->name = group->name;
        row->size = group->size;
        row->ranks = take_ranks(arena, &members, MOST_RUNS);
        status->groups[status->n_groups++] = row;
    }
    LIST_EACH (struct mesh, mesh, &generation->meshes, in_generation) {
        Wire__MeshStatus *row = NEW(arena, mesh_status);
        if (arena->exhausted || status->n_meshes == MOST_GROUPS) {
            break;
        }
        row->shape = wire_string(mesh->shape);
        row->group = wire_string(mesh->group);
        row->ranks = copy_ranks(arena, &mesh->ranks);
        status->meshes[status->n_meshes++] = row;
    }
}

static int compare_progress(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static Wire__Progress *describe_progress(struct arena *arena, const struct generation *generation)
{
    enum {
        SAMPLES = 1024
    }; /* Enough for a median. */
    uint64_t samples[SAMPLES];
    size_t count = 0;
    uint32_t alive = generation->size - generation->gone;
    Wire__Progress progress = WIRE__PROGRESS__INIT;
    progress.lowest = UINT64_MAX;
    for (uint32_t rank = 0, seen = 0; rank < generation->size; rank++) {
        if (!generation_is_alive(generation, rank)) {
            continue;
        }
        progress.lowest = MIN(progress.lowest, generation->progress[rank]);
        progress.highest = MAX(progress.highest, generation->progress[rank]);
        if (seen++ % (alive / SAMPLES + 1) == 0) {
            samples[count++] = generation->progress[rank];
        }
    }
    if (count == 0) {
        return NULL;
    }
    qsort(samples, count, sizeof *samples, compare_progress);
    struct ranks lagging = {0};
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        if (generation_is_alive(generation, rank) &&
            generation->progress[rank] < samples[count / 2]) {
            ranks_add(&lagging, rank);
        }
    }
    progress.lagging = take_ranks(arena, &lagging, MOST_RUNS);
    return arena_copy(arena, &progress, sizeof progress);
}

/* The oldest waits are the ones that explain the others. One of the pointers is set, or none for a
 * join. */
struct wait {
    uint64_t since_ms;
    const struct instance *instance;
    const struct waiter *waiter;
};

struct waits {
    struct wait oldest[MOST_WAITS];
    size_t count;
};

static void note_wait(struct waits *waits, struct wait wait)
{
    size_t at = MIN(waits->count, MOST_WAITS);
    waits->count++;
    for (; at > 0 && waits->oldest[at - 1].since_ms > wait.since_ms; at--) {
        if (at < MOST_WAITS) {
            waits->oldest[at] = waits->oldest[at - 1];
        }
    }
    if (at < MOST_WAITS) {
        waits->oldest[at] = wait;
    }
}

/* All who wait for one key are one wait. */
static void note_key_waits(struct waits *waits, const struct keyspace *space)
{
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->kind != KEY_WATCH && !waiter_entry(waiter)->reported) {
            waiter_entry(waiter)->reported = true;
            note_wait(waits, (struct wait){.since_ms = waiter->call->since_ms, .waiter = waiter});
        }
    }
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        waiter_entry(waiter)->reported = false;
    }
}

static void describe_instance(struct arena *arena, const struct instance *instance,
                              Wire__WaitStatus *row, struct text *text)
{
    struct ranks waiting = {0};
    struct ranks missing = {0};
    diagnose_attendance(instance, true, &waiting);
    diagnose_attendance(instance, false, &missing);
    text_add(text, "%s has waited %s for ", INSTANCE(instance), DURATION(row->waited_ms));
    diagnose_missing(instance->channel->generation, &missing, text);
    row->name = wire_string(instance->channel->name);
    row->kind = wire_string(collective_name(instance->kind));
    row->group = wire_string(instance->channel->label);
    row->missing_count = missing.count;
    row->waiting = take_ranks(arena, &waiting, MOST_RUNS);
    row->missing = take_ranks(arena, &missing, MOST_RUNS);
}

static void describe_key_wait(struct arena *arena, const struct waiter *first,
                              Wire__WaitStatus *row, struct text *text)
{
    const struct entry *entry = waiter_entry(first);
    struct ranks waiting = {0};
    size_t clients = 0;
    LIST_EACH (struct waiter, waiter, &first->space->waiters, in_space) {
        bool same = waiter->kind != KEY_WATCH && waiter_entry(waiter) == entry;
        clients += same ? 1 : 0;
        if (same && waiter->asker >= 0) {
            ranks_add(&waiting, (uint32_t)waiter->asker);
        }
    }
    ranks_sort(&waiting);
    text_add(text, "%s %s waited %s for ",
             waiting.count > 0 ? RANKS(&waiting) : PHRASE("%zu client%s", clients, PLURAL(clients)),
             (waiting.count > 0 ? waiting.count : clients) == 1 ? "has" : "have",
             DURATION(row->waited_ms));
    const struct ranks *missing = diagnose_waiter(first, text);
    /* A key is any bytes, and a name is a string. */
    ProtobufCBinaryData key = entry_key(entry);
    struct phrase name = memchr(key.data, '\0', key.len) != NULL
                             ? phrase_escaped(key.data, key.len, "")
                             : phrase_of("%.*s", (int)key.len, key.data);
    row->name = arena_string(arena, name.chars);
    row->kind = wire_string("key");
    row->missing_count = missing->count;
    row->waiting = take_ranks(arena, &waiting, MOST_RUNS);
    row->missing = copy_ranks(arena, missing);
}

static void describe_join(struct arena *arena, const struct job *job, Wire__WaitStatus *row,
                          struct text *text)
{
    struct ranks missing = {0};
    text_add(text, "the join has waited %s for ", DURATION(row->waited_ms));
    lobby_describe(job, &missing, text);
    row->name = row->kind = wire_string("join");
    row->missing_count = missing.count;
    row->missing = take_ranks(arena, &missing, MOST_RUNS);
}

static void add_waits(struct arena *arena, const struct job *job, Wire__JobStatus *status)
{
    const struct generation *generation = job_running(job);
    struct waits waits = {0};
    if (job->lobby.claim_count > 0) {
        note_wait(&waits, (struct wait){.since_ms = job->lobby.since_ms});
    }
    note_key_waits(&waits, &job->keys);
    if (generation != NULL) {
        note_key_waits(&waits, &generation->keys);
        LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
            LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
                if (instance->failure == NULL) {
                    note_wait(&waits,
                              (struct wait){.since_ms = instance->since_ms, .instance = instance});
                }
            }
        }
    }
    status->wait_count = (uint32_t)waits.count;
    status->waits = NEW_LIST(arena, MOST_WAITS);
    for (const struct wait *wait = waits.oldest; wait < waits.oldest + MIN(waits.count, MOST_WAITS);
         wait++) {
        Wire__WaitStatus *row = NEW(arena, wait_status);
        if (arena->exhausted) {
            return;
        }
        struct text text = {0};
        row->waited_ms = job->core->now_ms - wait->since_ms;
        if (wait->instance != NULL) {
            describe_instance(arena, wait->instance, row, &text);
        } else if (wait->waiter != NULL) {
            describe_key_wait(arena, wait->waiter, row, &text);
        } else {
            describe_join(arena, job, row, &text);
        }
        row->message = arena_string(arena, text.chars);
        status->waits[status->n_waits++] = row;
    }
}

static void add_lobby(struct arena *arena, const struct job *job, Wire__JobStatus *status)
{
    const struct generation *running = job_running(job);
    bool spare = running != NULL && running->terms.launcher &&
                 running->node_count == running->terms.max_nodes &&
                 running->verdict == WIRE__NOTICE__VERDICT__RUNNING;
    status->waiting_count = job->lobby.claim_count;
    status->waiting = NEW_LIST(arena, MOST_NODES);
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        Wire__Node *node = describe_claim(arena, claim, spare ? "spare" : "joining");
        if (arena->exhausted || status->n_waiting == MOST_NODES) {
            return;
        }
        struct ranks pinned = {0};
        ranks_add_range(&pinned, (uint32_t)claim->rank_pin,
                        claim->rank_pin != UNPINNED ? claim->count : 0);
        node->ranks = take_ranks(arena, &pinned, MOST_RUNS);
        status->waiting[status->n_waiting++] = node;
    }
}

static const char *state_of(const struct job *job)
{
    static const char *const VERDICTS[] = {"running", "restarting", "failed", "succeeded",
                                           "fenced"};
    if (job_running(job) == NULL && job->lobby.claim_count > 0) {
        return job->restarting ? "restarting" : "forming";
    }
    if (job->generation == NULL) {
        return "idle";
    }
    return job->generation->aborted != NULL ? "aborted" : VERDICTS[job->generation->verdict];
}

static Wire__JobStatus *describe_job(struct arena *arena, struct job *job)
{
    struct generation *generation = job->generation;
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    status.name = job->name;
    status.state = wire_string(state_of(job));
    status.restarts = job->restarts;
    status.clients = (uint32_t)job->sessions;
    status.job_keys = job->keys.value_count;
    if (generation != NULL) {
        generation->idle_ms = UINT64_MAX; /* Status shows this moment, not this millisecond. */
        status.generation = generation->number;
        status.cause = wire_string(generation->cause.text);
        status.world_size = generation->size;
        status.generation_keys = generation->keys.value_count;
        status.members = describe_members(arena, generation);
        status.node_count = generation->node_count;
        status.n_nodes = MIN(generation->node_count, MOST_NODES);
        status.nodes = describe_nodes(arena, generation, status.n_nodes);
        status.progress =
            generation->progress != NULL ? describe_progress(arena, generation) : NULL;
        add_groups(arena, generation, &status);
    }
    add_lobby(arena, job, &status);
    add_waits(arena, job, &status);
    return arena_copy(arena, &status, sizeof status);
}

static void reply_from(struct call *call, const Wire__Reply *reply, struct arena *arena)
{
    call_settle(call, arena->exhausted ? NULL : outcome_of(reply));
    arena_free(arena);
}

void status_query(struct call *call, const Wire__Request *request)
{
    struct core *core = call_session(call)->core;
    const char *name = request->status->job;
    struct job *only = name[0] != '\0' ? job_find(core, name) : NULL;
    if (name[0] != '\0' && only == NULL) {
        CALL_FAIL(call, NOT_FOUND,
                  "the store has no job named %s; `storectl status` lists those it has",
                  QUOTED(name));
        return;
    }
    struct arena arena = {0};
    Wire__Status status = WIRE__STATUS__INIT;
    status.version = wire_string(MUSTER_VERSION);
    status.uptime_ms = core->now_ms - core->started_ms;
    status.jobs = NEW_LIST(&arena, only != NULL ? 1 : core->jobs_by_name.count);
    if (only != NULL && status.jobs != NULL) {
        status.jobs[status.n_jobs++] = describe_job(&arena, only);
    } else if (status.jobs != NULL) {
        LIST_EACH (struct job, job, &core->jobs, in_core) {
            status.jobs[status.n_jobs++] = describe_job(&arena, job);
        }
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.status = &status;
    reply_from(call, &reply, &arena);
}

void status_nodes(struct call *call, const Wire__Request *request)
{
    const struct job *job = call_session(call)->job;
    if (request->generation == 0 && job->generation == NULL) {
        CALL_FAIL(call, NOT_FOUND, "job %s has not formed a world yet", QUOTED(job->name));
        return;
    }
    const struct generation *generation =
        request->generation == 0 ? job->generation : generation_of(call, request);
    if (generation != NULL) {
        struct arena arena = {0};
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.n_nodes = generation->node_count;
        reply.nodes = describe_nodes(&arena, generation, reply.n_nodes);
        reply_from(call, &reply, &arena);
    }
}
