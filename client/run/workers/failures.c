/* Tells the store how each worker ends, and in whose name the generation fails. */
#include <sys/wait.h>

#include "base/clock.h"
#include "run/diagnosis/peer_errors.h"
#include "run/process.h"
#include "run/workers/crew_state.h"

enum {
    LONGEST_DETAIL = 16 * 1024,
    STILL_RUNNING = -1 /* In place of an exit status. */
};

/* The end of `detail`, whose tokens are masked before the cut can split one. NULL without memory.
 */
static struct blob *quote(const struct crew *crew, struct span detail)
{
    struct blob *whole = blob_copy(detail.chars, detail.length);
    if (whole == NULL) {
        return NULL;
    }
    link_mask_tokens(crew->config.link, whole->data, whole->size);
    size_t size = MIN(whole->size, LONGEST_DETAIL);
    struct blob *end = blob_copy(whole->data + whole->size - size, size);
    blob_drop(whole);
    return end;
}

static void set_detail(struct member *member, struct span detail)
{
    struct crew *crew = member->crew;
    struct blob *quoted = quote(crew, detail);
    if (quoted == NULL) {
        return;
    }
    blob_drop(member->report.detail);
    member->report.detail = quoted;
    if (member == crew->culprit) {
        crew->failure.detail = quoted;
    }
}

/* Files a failure, which stays unfinished until send_failure(). */
static void file_failure(struct member *member, const char *cause, uint32_t exit_code,
                         struct span detail)
{
    struct crew *crew = member->crew;
    struct report *report = &member->report;
    report->leave.kind = WIRE__LEAVE__KIND__FAILED;
    report->leave.exit_code = exit_code;
    report->leave.blames_peer = report->culprits.count == 0 && is_peer_error(detail);
    report->cause = phrase_of("%s", cause);
    report->unfinished = true;
    if (crew->culprit == NULL) {
        crew->culprit = member;
        crew->failure.exit_code = exit_code;
        text_add(&crew->failure.sentence, "%s %s",
                 report->culprits.count > 0
                     ? RANKS(&report->culprits)
                     : PHRASE("rank %u (%s)", report->rank,
                              ESCAPED(crew->config.launch->options->environment.host)),
                 cause);
    }
    set_detail(member, detail);
    reports_file(&crew->reports, report);
}

/* The others are stopped only now, lest a rank that misses them be blamed first. */
static void send_failure(struct member *member)
{
    struct crew *crew = member->crew;
    member->report.unfinished = false;
    reports_flush(&crew->reports);
    const struct options *options = crew->config.launch->options;
    if (!options->keep_survivors && !options->replaces_ranks) {
        crew_stop(crew, 0);
    }
}

static void fail(struct member *member, const char *cause, uint32_t exit_code, struct span detail)
{
    file_failure(member, cause, exit_code, detail);
    send_failure(member);
}

void failures_note_start(struct member *member, uint32_t exit_code, const char *why)
{
    if (crew_carries_on(member->crew)) {
        fail(member, "could not be started", exit_code, (struct span){why, strlen(why)});
    }
}

static void on_error_file(void *context, char *json)
{
    struct member *member = context;
    struct crew *crew = member->crew;
    member->reader = NULL;
    crew->reading--;
    char *traceback = error_file_traceback(json);
    if (traceback != NULL) {
        set_detail(member, (struct span){traceback, strlen(traceback)});
    }
    free(traceback);
    if (member == crew->culprit) {
        crew->failure.error_file = json;
    } else {
        free(json);
    }
    send_failure(member);
    crew_finish_if_gone(crew);
}

static void report_failed_exit(struct crew *crew, uint32_t local_rank, int status, struct span tail)
{
    struct member *member = &crew->members[local_rank];
    int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    struct phrase cause = WIFSIGNALED(status)
                              ? phrase_of("was killed by %s", SIGNAL_NAME(WTERMSIG(status)))
                              : phrase_of("exited with code %d", code);
    oom_explain(&crew->oom, status, &cause);
    file_failure(member, cause.chars, (uint32_t)code, tail);
    char path[PATH_MAX];
    logs_path(&crew->config.launch->logs, member->attempt, (int)local_rank, "error.json", path);
    member->reader = error_file_read(crew->config.base, path, on_error_file, member);
    if (member->reader != NULL) {
        crew->reading++;
    } else {
        send_failure(member);
    }
}

/* The worker leaves, but the failure is in the name of those whom the store has found. */
void failures_note_hang(void *owner, uint32_t local_rank, const Wire__Inspection *found)
{
    struct crew *crew = owner;
    struct member *member = &crew->members[local_rank];
    struct ranks culprits = {0};
    if (!crew_carries_on(crew) || member->report.reports != NULL) {
        return;
    }
    ranks_from_wire(found->culprits, INT32_MAX, &culprits);
    member->report.culprits = ranks_copy(&culprits);
    if (found->diagnosis != NULL) {
        uint64_t now_ms = clock_now_ms();
        member->report.failed_ms = now_ms - MIN(found->diagnosis->waited_ms, now_ms);
    }
    fail(member, found->cause, EXIT_FAILURE,
         (struct span){(const char *)found->detail.data, found->detail.len});
}

static void report_mpi_failure(struct crew *crew, const struct mpi_failure *failure,
                               struct span tail)
{
    struct member *member = &crew->members[failure->local_rank];
    struct ranks culprits = {0};
    ranks_from_wire(failure->culprits, INT32_MAX, &culprits);
    member->report.culprits = ranks_copy(&culprits);
    fail(member, failure->cause, failure->exit_code != 0 ? failure->exit_code : EXIT_FAILURE,
         failure->detail != NULL ? (struct span){failure->detail, strlen(failure->detail)} : tail);
}

void failures_note_mpi(void *owner, const struct mpi_failure *failure)
{
    struct crew *crew = owner;
    if (!crew_carries_on(crew) || crew->members[failure->local_rank].report.reports != NULL) {
        return;
    }
    /* MPI also aborts when it loses a peer. The exit that follows is then a bystander's. */
    struct span tail = outlets_catch_up(crew->outlets, failure->local_rank);
    if (failure->detail != NULL || !is_peer_error(tail)) {
        report_mpi_failure(crew, failure, tail);
    }
}

static void on_inquired(void *context, const Wire__Reply *reply)
{
    struct crew *crew = context;
    const Wire__Inspection *found = reply != NULL ? reply->inspection : NULL;
    uint32_t local_rank = crew->bystander.local_rank;
    crew->bystander.call = NULL;
    if (found != NULL && found->culprits != NULL) {
        failures_note_hang(crew, local_rank, found);
    } else if (crew_carries_on(crew) && crew->bystander.status == STILL_RUNNING) {
        fail(&crew->members[local_rank], "asked to rejoin, though no rank was lost", EXIT_FAILURE,
             outlets_catch_up(crew->outlets, local_rank));
    } else if (crew_carries_on(crew)) {
        report_failed_exit(crew, local_rank, crew->bystander.status,
                           outlets_catch_up(crew->outlets, local_rank));
    }
    crew_finish_if_gone(crew);
}

void failures_stop_inquiring(struct crew *crew)
{
    if (crew->bystander.call != NULL) {
        link_forget(crew->bystander.call);
        on_inquired(crew, NULL);
    }
}

/* Returns whether the store is being asked, for this worker or an earlier one. */
static bool inquire(struct crew *crew, uint32_t local_rank, int status)
{
    if (crew->bystander.call == NULL) {
        crew->bystander = (struct bystander){
            inspect_job(crew->config.link, WIRE__INSPECT__PURPOSE__FAILURE, on_inquired, crew),
            local_rank, status};
    }
    return crew->bystander.call != NULL;
}

/*
 * The first to exit is often not the first that failed. So a worker that blames a peer is reported
 * only once the store has looked for that, unless another's failure ends the generation first.
 */
static bool holds_back(struct crew *crew, uint32_t local_rank, int status, struct span tail)
{
    /* Libraries raise or abort. Any other end is the worker's own, whatever it had printed. */
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : MAX(WEXITSTATUS(status) - 128, 0);
    if (crew->config.launch->options->keep_survivors || crew->joined.world_size == 1 ||
        (signal != 0 && signal != SIGABRT && signal < NSIG) || !is_peer_error(tail)) {
        return false;
    }
    return inquire(crew, local_rank, status);
}

void failures_note_rejoin(struct crew *crew, uint32_t local_rank)
{
    if (crew_carries_on(crew) && crew->members[local_rank].report.reports == NULL) {
        inquire(crew, local_rank, STILL_RUNNING);
    }
}

/* Failures that wait for an error file make do with their last lines. */
void failures_flush(struct crew *crew)
{
    failures_stop_inquiring(crew);
    for (uint32_t i = 0; i < crew->config.launch->processes; i++) {
        error_file_cancel(crew->members[i].reader);
        crew->members[i].reader = NULL;
        crew->members[i].report.unfinished = false;
    }
    crew->reading = 0;
    reports_flush(&crew->reports);
}

enum worker_end failures_note_exit(struct crew *crew, uint32_t local_rank, int status)
{
    struct report *report = &crew->members[local_rank].report;
    struct span tail = outlets_catch_up(crew->outlets, local_rank);
    if (report->reports != NULL) {
        return WORKER_FAILED;
    }
    struct mpi_failure failure;
    if (status == 0 && crew_carries_on(crew) &&
        gateway_mpi_objects(crew->gateway, local_rank, &failure)) {
        report_mpi_failure(crew, &failure, tail);
        return WORKER_FAILED;
    }
    if (crew->preempted_by != 0 || (status == 0 && crew_carries_on(crew))) {
        crew_describe_good_leave(crew, report);
        report->rank = crew->joined.rank + local_rank;
        reports_file(&crew->reports, report);
        return WORKER_FINISHED;
    }
    report->failed_ms = sampler_ending_ms(crew->sampler, local_rank);
    if (crew_carries_on(crew) && holds_back(crew, local_rank, status, tail)) {
        return WORKER_WAS_BYSTANDER;
    }
    if (crew_carries_on(crew)) {
        report_failed_exit(crew, local_rank, status, tail);
    }
    return WORKER_FAILED;
}

void failures_note_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code)
{
    struct crew *crew = owner;
    if (crew_carries_on(crew)) {
        fail(&crew->members[local_rank], cause, exit_code,
             outlets_catch_up(crew->outlets, local_rank));
    }
}

void failures_clear(struct crew *crew)
{
    failures_flush(crew);
    reports_stop(&crew->reports);
    reports_init(&crew->reports, crew->config.base, crew->config.link, crew->joined.generation);
    for (uint32_t i = 0; i < crew->config.launch->processes; i++) {
        struct report *report = &crew->members[i].report;
        blob_drop(report->detail);
        ranks_free(&report->culprits);
        *report = (struct report){.leave = WIRE__LEAVE__INIT, .rank = crew->joined.rank + i};
    }
    free(crew->failure.error_file);
    crew->failure = (struct failure){0};
    crew->culprit = NULL;
}
