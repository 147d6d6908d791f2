/* Handles the requests that join, attach, mark and leave ranks. */
#include "server/core/members/membership.h"

#include "server/core/job.h"
#include "server/core/members/admission.h"
#include "server/core/members/identity.h"
#include "server/core/members/master.h"
#include "server/core/status/samples.h"

enum {
    MOST_SURVIVOR_WORDS = 3 * 1024
};

static bool check_launcher(const Wire__Launcher *launcher, struct text *why)
{
    const Wire__Master *master = launcher->master;
    if (launcher->min_nodes < 1 || launcher->min_nodes > launcher->max_nodes) {
        return text_fail(why, "%u to %u is no number of nodes; give MIN:MAX with 1 <= MIN <= MAX",
                         launcher->min_nodes, launcher->max_nodes);
    }
    if (strlen(launcher->role) > LONGEST_NAME) {
        return text_fail(why, "the role %s is too long; the most is %d bytes",
                         QUOTED(launcher->role), LONGEST_NAME);
    }
    if (master != NULL && (MAX(strlen(master->host), strlen(launcher->store_host)) > LONGEST_NAME ||
                           master->secret.len > LONGEST_MASTER_SECRET)) {
        return text_fail(why, "a master's host has at most %d bytes, and its secret %d",
                         LONGEST_NAME, LONGEST_MASTER_SECRET);
    }
    const Wire__Ranks *survivors = launcher->survivors != NULL ? launcher->survivors->ranks : NULL;
    if (survivors != NULL && survivors->n_runs > MOST_SURVIVOR_WORDS) {
        return text_fail(why, "a node's survivors are at most %d runs", MOST_SURVIVOR_WORDS / 3);
    }
    return launcher->witness == NULL || strlen(launcher->witness->host) <= LONGEST_NAME ||
           text_fail(why, "a witness's host has at most %d bytes", LONGEST_NAME);
}

static bool check_sizes(const Wire__Join *join, struct text *why)
{
    const Wire__Launcher *launcher = join->launcher;
    if (launcher != NULL && !check_launcher(launcher, why)) {
        return false;
    }
    if (launcher != NULL && join->node_rank != NULL &&
        join->node_rank->value >= launcher->max_nodes) {
        return text_fail(why, "node rank %u is out of range for %u node%s; give 0 to %u",
                         join->node_rank->value, launcher->max_nodes, PLURAL(launcher->max_nodes),
                         launcher->max_nodes - 1);
    }
    if (join->count < 1 || (launcher == NULL && join->count > join->world_size)) {
        return text_fail(why, "a claim of %u ranks does not fit a world of %u; set the world size",
                         join->count, join->world_size);
    }
    if (launcher == NULL && join->rank != NULL &&
        join->rank->value > join->world_size - join->count) {
        return text_fail(why, "rank %u is out of range for a world of %u; give 0 to %u",
                         join->rank->value, join->world_size, join->world_size - join->count);
    }
    if (MAX(strlen(join->host), strlen(join->topology)) > LONGEST_NAME ||
        strlen(join->topology_source) > LONGEST_NAME ||
        (join->identity != NULL && !identity_fits(join->identity)) ||
        join->n_attempt > ATTEMPT_PARTS) {
        return text_fail(why,
                         "a host name, a topology and each part of an identity have at most %d "
                         "bytes, and an attempt %d parts",
                         LONGEST_NAME, ATTEMPT_PARTS);
    }
    return true;
}

void membership_join(struct call *call, const Wire__Request *request)
{
    struct session *session = call_session(call);
    struct job *job = session->job;
    struct text why;
    if (!check_sizes(request->join, &why)) {
        call_refuse(call, WIRE__CODE__INVALID, &why);
        return;
    }
    const Wire__Join *join = request->join;
    uint32_t least =
        join->launcher != NULL ? MAX(join->launcher->max_nodes, join->count) : join->world_size;
    if (!generation_check_size(job->core, least, &why)) {
        call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
        return;
    }
    if (session->participant != NULL && session->participant->state == PARTICIPANT_WAITING) {
        CALL_FAIL(call, INVALID, "this session is already joining; wait for that answer");
        return;
    }
    uint64_t attempt[ATTEMPT_PARTS] = {0};
    for (size_t i = 0; i < join->n_attempt; i++) {
        attempt[i] = join->attempt[i];
    }
    struct outcome *refusal = NULL;
    struct participant *participant = participant_new(join);
    if (participant == NULL || run_has_ended(job, participant, &refusal) ||
        !admission_settle_attempt(job, participant, attempt, &refusal)) {
        participant_free(participant);
        call_settle(call, refusal);
        return;
    }
    if (session->participant != NULL) {
        participant->has_run = participant->settings.launcher;
        generation_abandon(session->participant, "went on to the next generation");
    }
    session_notify(session, NULL);
    session->fenced = false;
    session_touch(session);
    /* Leaving may have ended the run. */
    if (run_has_ended(job, participant, &refusal)) {
        participant_free(participant);
        call_settle(call, refusal);
    } else {
        rendezvous_enter(call, participant, request->timeout_ms);
    }
    rendezvous_review(job);
}

/*
 * Returns the caller's participant in the generation that the request names. On failure, answers
 * the call and returns NULL.
 */
static struct participant *participant_of(struct call *call, const Wire__Request *request)
{
    struct participant *participant = call_session(call)->participant;
    if (generation_of(call, request) == NULL) {
        return NULL;
    }
    if (!session_is_member(call_session(call))) {
        CALL_FAIL(call, STALE, "this client is not a member of the generation; join again");
        return NULL;
    }
    return participant;
}

/*
 * Returns whether each number, times `width`, is one of the participant's ranks. If not, fails the
 * call.
 */
static bool check_own(struct call *call, const struct participant *participant,
                      const uint32_t *numbers, size_t count, uint32_t width)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t rank = (uint64_t)numbers[i] * width;
        if (rank < participant->first || rank >= participant->first + participant->count) {
            CALL_FAIL(call, INVALID,
                      "rank %u is not one of this node's, which are %u to %u; leave RANK as the "
                      "launcher set it",
                      numbers[i], participant->first / width,
                      (participant->first + participant->count) / width - 1);
            return false;
        }
    }
    return true;
}

/* The first worker to attach decides how many ranks each process holds. */
static bool settle_threads(struct generation *generation, struct call *call,
                           const Wire__Attach *attach)
{
    uint32_t threads = MAX(attach->threads, 1);
    uint64_t size = (uint64_t)generation->size * threads;
    if (generation->threads_settled) {
        if (threads != generation->threads) {
            CALL_FAIL(call, MISMATCH,
                      "this process declared %u thread%s, but an earlier one declared %u; use one "
                      "number everywhere",
                      threads, PLURAL(threads), generation->threads);
        }
        return threads == generation->threads;
    }
    if (size > generation->job->core->config.limits.world_size) {
        CALL_FAIL(
            call, TOO_LARGE,
            "%u threads in each process make too large a world; raise the store's --max-world-size",
            threads);
        return false;
    }
    struct text why;
    if (threads > 1 && !budget_check_memory(&generation->job->budget, generation_memory(size),
                                            SHARE_WORKING, &why)) {
        return call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
    }
    if (!generation_settle_threads(generation, threads)) {
        call_answer(call, NULL);
        return false;
    }
    return true;
}

void membership_attach(struct call *call, const Wire__Request *request)
{
    struct participant *participant = participant_of(call, request);
    if (participant == NULL) {
        return;
    }
    struct generation *generation = call_session(call)->job->generation;
    uint32_t rank = request->attach->rank;
    uint32_t process = rank / MAX(request->attach->threads, 1);
    if (!check_own(call, participant, &process, 1, generation->threads) ||
        !settle_threads(generation, call, request->attach)) {
        return;
    }
    struct member *member = &generation->members[rank];
    if (member->state != MEMBER_ALIVE) {
        CALL_FAIL(call, STALE,
                  "rank %u has already left generation %u; under a launcher, each rank joins once",
                  rank, generation->number);
    } else if (member->attached) {
        CALL_FAIL(call, CONFLICT,
                  "rank %u is claimed twice on %s; join once in each process, or give each thread "
                  "its own index",
                  rank, ESCAPED(participant->host));
    } else {
        if (!member->connected) {
            timings_on_worker(generation, participant);
        }
        member->attached = member->connected = true;
        generation_touch_participant(generation, participant);
        call_settle(call, generation_joined(generation, participant, rank));
    }
}

/*
 * Lists each leaving rank once. The list may be stored as a root cause, and the loader refuses one
 * that is longer than the world.
 */
static void list_leavers(struct generation *generation, const struct participant *participant,
                         const Wire__Leave *leave, struct ranks *ranks)
{
    struct member *members = generation->members;
    for (size_t i = 0; i < leave->n_ranks; i++) {
        members[leave->ranks[i]].scratch = 1;
    }
    for (size_t i = 0; i < leave->n_processes; i++) {
        struct member *threads = &members[(size_t)leave->processes[i] * generation->threads];
        for (uint32_t thread = 0; thread < generation->threads; thread++) {
            threads[thread].scratch = 1;
        }
    }
    for (uint32_t rank = participant->first; rank < participant->first + participant->count;
         rank++) {
        if (members[rank].scratch != 0) {
            members[rank].scratch = 0;
            ranks_add(ranks, rank);
        }
    }
}

void membership_leave(struct call *call, const Wire__Request *request)
{
    const Wire__Leave *leave = request->leave;
    struct participant *participant = participant_of(call, request);
    if (participant == NULL) {
        return;
    }
    struct generation *generation = call_session(call)->job->generation;
    if (!check_own(call, participant, leave->ranks, leave->n_ranks, 1) ||
        !check_own(call, participant, leave->processes, leave->n_processes, generation->threads)) {
        return;
    }
    struct ranks ranks = {0};
    list_leavers(generation, participant, leave, &ranks);
    if (ranks.incomplete) {
        call_answer(call, NULL);
    } else {
        call_succeed(call);
        generation_leave(participant, &ranks, leave);
    }
    ranks_free(&ranks);
}

static void note_mark(struct generation *generation, const struct participant *participant,
                      const Wire__Mark *mark)
{
    struct ranks ranks = {0};
    for (size_t i = 0; i < mark->n_processes; i++) {
        uint32_t first = mark->processes[i] * generation->threads;
        if (mark->kind != WIRE__MARK__KIND__CONNECTED) {
            ranks_add_range(&ranks, first, generation->threads);
        } else if (!generation->members[first].connected) {
            timings_on_worker(generation, participant);
        }
    }
    bool stopped = mark->kind == WIRE__MARK__KIND__STOPPED;
    if (ranks.count > 0) {
        history_note_ranks(generation->job, stopped ? EVENT_STOPPED : EVENT_RESUMED, participant,
                           &ranks, stopped ? "stopped, for a signal or a debugger" : "went on");
    }
    ranks_free(&ranks);
}

void membership_mark(struct call *call, const Wire__Request *request)
{
    const Wire__Mark *mark = request->mark;
    struct participant *participant = participant_of(call, request);
    struct generation *generation = call_session(call)->job->generation;
    if (participant == NULL ||
        !check_own(call, participant, mark->processes, mark->n_processes, generation->threads)) {
        return;
    }
    if (mark->kind == WIRE__MARK__KIND__COLLECTIVE) {
        recovery_on_collective(generation, NULL);
        call_succeed(call);
        return;
    }
    note_mark(generation, participant, mark);
    for (size_t i = 0; i < mark->n_processes; i++) {
        struct member *members =
            &generation->members[(size_t)mark->processes[i] * generation->threads];
        for (struct member *member = members; member < members + generation->threads; member++) {
            if (mark->kind == WIRE__MARK__KIND__CONNECTED) {
                member->connected = true;
            } else {
                member->stopped = mark->kind == WIRE__MARK__KIND__STOPPED;
            }
        }
    }
    generation_touch_participant(generation, participant);
    call_succeed(call);
}

void membership_sample(struct call *call, const Wire__Request *request)
{
    struct participant *participant = participant_of(call, request);
    if (participant == NULL) {
        return;
    }
    struct generation *generation = call_session(call)->job->generation;
    struct text why;
    if (!samples_check(generation, participant, request->sample, &why)) {
        call_refuse(call, WIRE__CODE__INVALID, &why);
        return;
    }
    if (!samples_keep(generation, participant, request->sample, &why)) {
        call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
        return;
    }
    call_succeed(call);
    stragglers_note(generation, participant, request->sample);
    inspection_on_sample(generation, participant, request->sample->answers);
}

void membership_abort(struct call *call, const Wire__Request *request)
{
    struct generation *generation = generation_of(call, request);
    if (generation != NULL) {
        call_succeed(call);
        generation_abort(generation, generation_asker(call, request), request->abort->message);
    }
}

void membership_ping(struct call *call, const Wire__Request *request)
{
    const Wire__Ping *ping = request->ping;
    struct session *session = call_session(call);
    struct participant *participant = session->participant;
    if (ping->read_epoch != 0) {
        read_leases_on_returned(session, ping->read_epoch);
    } else if (ping->checked == NULL) {
        session->warm = ping->warm;
    }
    call_succeed(call);
    if (participant == NULL) {
        return;
    }
    if (participant->state == PARTICIPANT_WAITING) {
        if (ping->checked != NULL) {
            checks_on_result(session->job, participant, ping->checked);
        }
        rendezvous_on_released(session->job, participant, ping->released);
        return;
    }
    rendezvous_on_member_heard(session->job);
    if (ping->n_ranks == 0) {
        return;
    }
    struct generation *generation = session->job->generation;
    if (generation->progress == NULL) {
        generation->progress = calloc(generation->size, sizeof *generation->progress);
    }
    for (size_t i = 0; i < MIN(ping->n_ranks, ping->n_progress) && generation->progress != NULL;
         i++) {
        if (ping->ranks[i] - participant->first < participant->count) {
            generation->progress[ping->ranks[i]] = ping->progress[i];
        }
    }
}
