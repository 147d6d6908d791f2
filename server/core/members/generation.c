/* Starts a generation, applies its members' departures, and retires it. */
#include "server/core/members/generation.h"

#include <assert.h>
#include <inttypes.h>

#include "server/core/groups/channel.h"
#include "server/core/job.h"
#include "server/core/keys/key_wait.h"
#include "server/core/keys/keys.h"
#include "server/core/members/identity.h"
#include "server/core/members/master.h"
#include "server/core/members/placement.h"
#include "server/core/members/survivors.h"
#include "server/core/members/verdict.h"
#include "server/core/members/witnesses.h"

static void check_counts(const struct generation *generation)
{
    assert(generation->lost <= generation->gone && generation->gone <= generation->size);
    assert(generation->finished <= generation->present &&
           generation->present <= generation->participant_count);
}

static void sweep(struct generation *generation)
{
    check_counts(generation);
    list_remove(&generation->in_unswept);
    if (generation->notice_due) {
        generation->notice_due = false;
        verdict_announce(generation);
    }
    channels_sweep(generation);
    if (generation->members_changed) {
        generation->members_changed = false;
        groups_sweep(generation);
    }
}

void core_end_turn(struct core *core)
{
    while (!list_empty(&core->unswept)) {
        sweep(LIST_FRONT(&core->unswept, struct generation, in_unswept));
    }
}

void generation_schedule_sweep(struct generation *generation)
{
    if (list_empty(&generation->in_unswept)) {
        list_append(&generation->job->core->unswept, &generation->in_unswept);
    }
}

void generation_touch(struct generation *generation)
{
    record_touch(&generation->job->core->writeback, &generation->record);
}

void generation_touch_participant(struct generation *generation, struct participant *participant)
{
    record_touch(&generation->job->core->writeback, &participant->record);
}

bool generation_has_repeats(struct generation *generation, const uint32_t *ranks, uint32_t count)
{
    bool repeats = false;
    for (uint32_t i = 0; i < count; i++) {
        repeats = repeats || generation->members[ranks[i]].scratch != 0;
        generation->members[ranks[i]].scratch = 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        generation->members[ranks[i]].scratch = 0;
    }
    return repeats;
}

struct ranks ranks_of_array(const uint32_t *array, size_t count)
{
    struct ranks ranks = {0};
    for (size_t i = 0; i < count; i++) {
        ranks_add(&ranks, array[i]);
    }
    return ranks;
}

bool ranks_read_subset(const Wire__Ranks *wire, uint32_t size, struct ranks *ranks)
{
    return ranks_from_wire(wire, size, ranks) && ranks->count <= size;
}

struct generation *generation_blank(struct job *job)
{
    struct generation *generation = malloc(sizeof *generation);
    if (generation == NULL) {
        return NULL;
    }
    *generation = (struct generation){
        .job = job,
        .record = RECORD(GENERATION, &job->record),
        .threads = 1,
        .idle_ms = UINT64_MAX,
    };
    const struct hash_key *seed = &job->core->config.seed;
    keyspace_init(&generation->keys, job, &generation->record);
    table_init(&generation->groups_by_id, seed);
    table_init(&generation->groups_by_name, seed);
    table_init(&generation->channels_by_key, seed);
    list_init(&generation->in_unswept);
    list_init(&generation->groups);
    list_init(&generation->channels);
    list_init(&generation->meshes);
    return generation;
}

uint64_t generation_memory(uint64_t size)
{
    return sizeof(struct generation) + size * (sizeof(struct member) + sizeof(uint64_t));
}

void generation_charge(struct generation *generation)
{
    size_t bytes = generation_memory(generation->size);
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        bytes += sizeof *participant + strlen(participant->host) + strlen(participant->topology) +
                 strlen(participant->topology_source) + strlen(participant->role) + OVERHEAD_BYTES;
        bytes += participant->identity != NULL ? identity_size(participant->identity) : 0;
    }
    charge_set(&generation->charge, generation->job->budget.memory, bytes);
}

bool generation_check_size(const struct core *core, uint64_t size, struct text *why)
{
    return size <= core->config.limits.world_size ||
           text_fail(why,
                     "a world of %" PRIu64 " is over the limit of %" PRIu64
                     " ranks; raise the store's --max-world-size",
                     size, core->config.limits.world_size);
}

struct generation *generation_new(struct job *job, struct participant **participants, size_t count,
                                  uint64_t size, struct outcome **failure)
{
    struct core *core = job->core;
    struct text why;
    if (!generation_check_size(core, size, &why) ||
        !budget_check_memory(&job->budget, generation_memory(size), SHARE_WORKING, &why)) {
        *failure = outcome_failure(WIRE__CODE__TOO_LARGE, NULL, "%s", why.chars);
        free(participants);
        return NULL;
    }
    uint32_t node_count = 0;
    enum placement_result placed =
        placement_assign(participants, count, (uint32_t)size, &node_count);
    struct generation *generation = generation_blank(job);
    struct member *members = calloc(size, sizeof *members);
    if (placed != PLACED || generation == NULL || members == NULL) {
        if (placed == PLACEMENT_NO_ROOM) {
            *failure = outcome_failure(WIRE__CODE__INVALID, NULL,
                                       "the pinned ranks leave no room for a claim of several "
                                       "ranks in a row; pin all or none");
        }
        free(members);
        free(generation);
        free(participants);
        return NULL;
    }
    generation->id = core_draw_id(core);
    generation->number = job->generation != NULL ? job->generation->number + 1 : 1;
    generation->settings = participants[0]->settings;
    generation->participants = participants;
    generation->participant_count = generation->present = (uint32_t)count;
    generation->node_count = node_count;
    generation->members = members;
    generation->size = (uint32_t)size;
    generation->threads_settled = !participants[0]->settings.launcher;
    return generation;
}

static Wire__Joined describe_place(const struct generation *generation,
                                   const struct participant *participant, uint32_t rank)
{
    Wire__Joined joined = WIRE__JOINED__INIT;
    joined.generation = generation->id;
    joined.number = generation->number;
    joined.world_size = generation->size;
    joined.rank = rank;
    joined.node_count = generation->node_count;
    joined.node_rank = participant->node;
    joined.local_size = participant->local_size;
    joined.local_rank = participant->local_rank + rank - participant->first;
    joined.restarts = generation->job->restarts;
    joined.master_host = wire_string(generation->participants[0]->host);
    return joined;
}

struct outcome *generation_joined(const struct generation *generation,
                                  const struct participant *participant, uint32_t rank)
{
    Wire__Joined joined = describe_place(generation, participant, rank);
    return OUTCOME(.joined = &joined);
}

static void answer_joins(struct generation *generation)
{
    Wire__Master master;
    bool has_master =
        master_choose(generation->participants, generation->participant_count, &master);
    struct witness_list witnesses = {0};
    witnesses_appoint(generation, &witnesses);
    witnesses_among_spares(generation->job, &witnesses);
    struct survivor_plan replacement;
    replacement_plan(generation, &replacement);
    Wire__Ranks replaced = wire_ranks(&replacement.replaced);
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        struct participant *participant = generation->participants[i];
        Wire__Joined joined = describe_place(generation, participant, participant->first);
        joined.master = has_master ? &master : NULL;
        joined.role_rank = participant->role_rank;
        joined.role_size = participant->role_size;
        joined.run = generation->run;
        joined.n_witnesses = witnesses.count;
        joined.witnesses = witnesses.pointers;
        joined.keeps_survivors = replacement_keeps(&replacement, generation, participant);
        joined.whole_restart = replacement.whole_restart.chars;
        joined.replaced = replacement.has_survivors ? &replaced : NULL;
        call_settle(participant->call, OUTCOME(.joined = &joined));
        participant_set_state(participant, PARTICIPANT_MEMBER, participant->session, NULL);
    }
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        free(generation->participants[i]->offer);
        generation->participants[i]->offer = NULL;
        survivors_free(generation->participants[i]->survivors);
        generation->participants[i]->survivors = NULL;
    }
    ranks_free(&replacement.replaced);
}

void generation_start(struct generation *generation)
{
    struct job *job = generation->job;
    assert(job_running(job) == NULL); /* No rank ever has two holders. */
    run_continue(job, generation);
    if (!job->restarting) {
        job_start_afresh(job);
        if (job->generation != NULL && !identity_keeps_keys(job->generation, generation)) {
            keys_erase_all(&job->keys);
        }
    }
    timings_on_forming(generation);
    recovery_on_forming(generation);
    job->restarting = job->wait_list_was_lost = false;
    memset(job->liveness.known_spares, 0, sizeof job->liveness.known_spares);
    generation_free(job->generation);
    job->generation = generation;
    generation_charge(generation);
    job_touch(job);
    generation_touch(generation);
    bool direct = !generation->settings.launcher;
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        struct participant *participant = generation->participants[i];
        for (uint32_t rank = participant->first; rank < participant->first + participant->count;
             rank++) {
            generation->members[rank] =
                (struct member){.participant = i, .attached = direct, .connected = direct};
        }
        participant->alive = participant->count;
        participant->record = RECORD(PARTICIPANT, &generation->record);
        generation_touch_participant(generation, participant);
    }
    answer_joins(generation);
    if (generation->run != 0 && job->rendezvous.wait_count > 0) {
        verdict_schedule_notice(generation); /* The participants that still wait are its spares. */
    }
    struct phrase formed =
        phrase_of("generation %u: %u rank%s on %u node%s", generation->number, generation->size,
                  PLURAL(generation->size), generation->node_count, PLURAL(generation->node_count));
    core_report(job->core, false, "job %s formed %s", QUOTED(job->name), formed.chars);
    history_note(job, EVENT_FORMED, NULL, "%s", formed.chars);
}

void generation_free(struct generation *generation)
{
    if (generation == NULL) {
        return;
    }
    assert(generation->retired);
    list_remove(&generation->in_unswept);
    struct writeback *writeback = &generation->job->core->writeback;
    records_drop_all(writeback, STORED__KIND__PARTICIPANT, &generation->record);
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        record_disown(&generation->participants[i]->record);
        participant_free(generation->participants[i]);
    }
    record_drop(writeback, &generation->record);
    charge_clear(&generation->charge);
    root_cause_free(&generation->cause);
    outcome_drop(generation->aborted);
    outcome_drop(generation->node_ranks);
    ranks_free(&generation->expired_ranks);
    ranks_free(&generation->idle);
    timings_free(&generation->timings);
    recovery_free(generation);
    free(generation->progress);
    free(generation->members);
    free(generation->participants);
    free(generation);
}

static struct outcome *stale(const struct job *job, uint64_t id)
{
    const struct generation *latest = job->generation;
    if (latest != NULL && latest->id == id) {
        const char *cause = latest->cause.text;
        return outcome_failure(
            WIRE__CODE__STALE, NULL,
            "generation %u of job %s is over%s%s; stop this process or join again", latest->number,
            QUOTED(job->name), cause != NULL ? ": " : "", cause != NULL ? cause : "");
    }
    return outcome_failure(WIRE__CODE__STALE, NULL,
                           "this process belongs to an old generation of job %s, which has moved "
                           "on; stop it or join again",
                           QUOTED(job->name));
}

struct generation *generation_of(struct call *call, const Wire__Request *request)
{
    struct job *job = call_session(call)->job;
    struct generation *generation = job_running(job);
    if (generation == NULL || generation->id != request->generation) {
        call_settle(call, stale(job, request->generation));
        return NULL;
    }
    return generation;
}

int32_t generation_asker(const struct call *call, const Wire__Request *request)
{
    const struct participant *participant = call_session(call)->participant;
    if (request->asker == NULL || !session_is_member(call_session(call))) {
        return -1;
    }
    const struct generation *generation = call_session(call)->job->generation;
    uint64_t rank = request->asker->value;
    rank *= request->asker_is_process ? generation->threads : 1;
    /* The launcher at MASTER_ADDR forwards the requests of other nodes' workers too. */
    bool allowed = participant->settings.launcher ? rank < generation->size
                                                  : rank - participant->first < participant->count;
    return allowed ? (int32_t)rank : -1;
}

bool generation_settle_threads(struct generation *generation, uint32_t threads)
{
    if (threads > 1) {
        struct member *members = calloc((size_t)generation->size * threads, sizeof *members);
        if (members == NULL) {
            return false;
        }
        for (size_t rank = 0; rank < (size_t)generation->size * threads; rank++) {
            members[rank] = generation->members[rank / threads];
        }
        free(generation->members);
        free(generation->progress);
        generation->members = members;
        generation->progress = NULL;
        outcome_drop(generation->node_ranks);
        generation->node_ranks = NULL;
        generation->size *= threads;
        generation->gone *= threads;
        generation->lost *= threads;
        for (uint32_t i = 0; i < generation->participant_count; i++) {
            struct participant *participant = generation->participants[i];
            participant->first *= threads;
            participant->count *= threads;
            participant->alive *= threads;
            participant->local_size *= threads;
            generation_touch_participant(generation, participant);
        }
        key_waits_renumber(&generation->keys, threads);
        key_waits_renumber(&generation->job->keys, threads);
        generation_charge(generation);
    }
    generation->threads = threads;
    generation->threads_settled = true;
    generation_touch(generation);
    return true;
}

static void retire(struct generation *generation)
{
    assert(!generation->retired && generation->present == 0);
    sweep(generation);
    struct outcome *over = stale(generation->job, generation->id);
    channels_clear(generation, over);
    groups_clear(generation);
    key_waits_fail(&generation->keys, over, false);
    keyspace_clear(&generation->keys);
    outcome_drop(over);
    inspection_end(generation);
    stragglers_clear(&generation->stragglers);
    generation->retired = true;
    generation_touch(generation);
}

static void release_participant(struct generation *generation, struct participant *participant)
{
    key_waits_disown(participant->session);
    participant_set_state(participant, PARTICIPANT_DEPARTED, NULL, NULL);
    generation_touch_participant(generation, participant);
    if (--generation->present == 0) {
        recovery_on_stopped(generation, participant);
    }
    generation->finished -= participant->finished ? 1 : 0;
    if (generation->run != 0 && generation->settings.keep_survivors &&
        generation_is_running(generation)) {
        verdict_schedule_notice(generation); /* Nobody must count on it as a witness. */
    }
}

/* Also keeps the counts of living, gone and lost ranks. */
static void set_member_state(struct generation *generation, uint32_t rank, enum member_state next)
{
    /* A worker can leave in good order and then exit with an error. Nobody comes back. */
    static const bool ALLOWED[MEMBER_STATES][MEMBER_STATES] = {
        [MEMBER_ALIVE] = {[MEMBER_LEFT] = true, [MEMBER_LOST] = true},
        [MEMBER_LEFT] = {[MEMBER_LOST] = true},
    };
    struct member *member = &generation->members[rank];
    assert(ALLOWED[member->state][next]);
    if (member->state == MEMBER_ALIVE) {
        assert(generation_participant(generation, rank)->alive > 0);
        generation_participant(generation, rank)->alive--;
        generation->gone++;
    }
    generation->lost += next == MEMBER_LOST ? 1 : 0;
    member->state = (uint8_t)next;
}

static void remove_ranks(struct generation *generation, struct participant *participant,
                         const struct ranks *ranks, enum member_state state)
{
    RANKS_EACH (each, ranks) {
        assert(generation_participant(generation, each.rank) == participant);
        if (generation->members[each.rank].state < state) {
            set_member_state(generation, each.rank, state);
        }
    }
    generation_touch_participant(generation, participant);
    generation->members_changed = true;
    generation_schedule_sweep(generation);
}

static void lose(struct generation *generation, struct participant *participant,
                 const struct ranks *ranks, const Wire__Leave *leave)
{
    struct text cause = {0};
    text_add_printable(&cause, leave->cause);
    free(participant->cause);
    participant->cause = strdup(cause.length > 0 ? cause.chars : "failed");
    uint32_t lost_before = generation->lost;
    remove_ranks(generation, participant, ranks, MEMBER_LOST);
    generation->job->history.ranks_lost += generation->lost - lost_before;
    history_note_ranks(generation->job, EVENT_LOST, participant, ranks,
                       cause.length > 0 ? cause.chars : "failed");
    verdict_on_loss(generation, ranks, leave);
}

static void depart(struct generation *generation, struct participant *participant,
                   const struct ranks *ranks, const Wire__Leave *leave)
{
    if (leave->kind == WIRE__LEAVE__KIND__DONE) {
        remove_ranks(generation, participant, ranks, MEMBER_LEFT);
    } else if (ranks->count > 0) {
        lose(generation, participant, ranks, leave);
    }
}

static void depart_all(struct generation *generation, struct participant *participant,
                       const Wire__Leave *leave)
{
    /* A launcher that goes before its work is over takes its whole node with it. */
    const struct ranks *whole = PARTICIPANT_RANKS(participant);
    struct ranks alive = {0};
    RANKS_EACH (each, whole) {
        if (generation_is_alive(generation, each.rank)) {
            ranks_add(&alive, each.rank);
        }
    }
    bool node_fails = participant->settings.launcher && !participant->finished &&
                      participant->cause == NULL && alive.count == 0;
    depart(generation, participant, alive.incomplete || node_fails ? whole : &alive, leave);
    ranks_free(&alive);
}

static void review(struct generation *generation)
{
    if (generation->finished == generation->present) {
        verdict_on_finish(generation);
    }
    if (generation->present == 0) {
        retire(generation);
    }
}

void generation_leave(struct participant *participant, const struct ranks *ranks,
                      const Wire__Leave *leave)
{
    assert(participant->state == PARTICIPANT_MEMBER);
    struct job *job = participant->session->job;
    struct generation *generation = job->generation;
    if (leave->impending) {
        verdict_on_preemption(generation, participant, leave);
        return;
    }
    depart(generation, participant, ranks, leave);
    if (leave->all) {
        depart_all(generation, participant, leave);
    }
    if (!participant->settings.launcher && participant->alive == 0) {
        release_participant(generation, participant);
    } else if (leave->all && !participant->finished) {
        participant->finished = true;
        generation->finished++;
        generation_touch_participant(generation, participant);
    }
    review(generation);
    rendezvous_review(job);
}

void generation_abandon(struct participant *participant, const char *cause)
{
    assert(participant->state == PARTICIPANT_MEMBER);
    struct generation *generation = participant->session->job->generation;
    /* After a verdict, launchers stop their workers as they were told to. */
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind =
        generation_is_running(generation) ? WIRE__LEAVE__KIND__FAILED : WIRE__LEAVE__KIND__DONE;
    leave.cause = wire_string(cause);
    depart_all(generation, participant, &leave);
    release_participant(generation, participant);
    review(generation);
}

void generation_abort(struct generation *generation, int32_t rank, const char *message)
{
    if (generation->aborted == NULL) {
        verdict_on_abort(generation, rank, message);
        channels_clear(generation, generation->aborted);
        key_waits_fail(&generation->keys, generation->aborted, false);
        key_waits_fail(&generation->job->keys, generation->aborted, true);
    }
}

void generation_fence(struct generation *generation, const char *cause)
{
    verdict_on_fence(generation, cause);
    sweep(generation);
    struct outcome *fenced = stale(generation->job, generation->id);
    key_waits_fail(&generation->job->keys, fenced, true);
    outcome_drop(fenced);
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        if (generation->participants[i]->session != NULL) {
            generation->participants[i]->session->fenced = true;
            session_touch(generation->participants[i]->session);
            release_participant(generation, generation->participants[i]);
        }
    }
    retire(generation);
}
