/* Tells the store how each worker ends, and in whose name the generation fails. */
#include <assert.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "run/diagnosis/peer_errors.h"
#include "run/os/process.h"
#include "run/store/requests.h"
#include "run/workers/worker_group_state.h"

enum {
    LONGEST_DETAIL = 16 * 1024,
    STILL_RUNNING = -1 /* In place of an exit status. */
};

/*
 * Copies the end of `detail`. It masks tokens first, so that the cut cannot split one. NULL without
 * memory.
 */
static struct blob *quote(const struct worker_group *group, struct span detail)
{
    struct blob *whole = blob_copy(detail.chars, detail.length);
    if (whole == NULL) {
        return NULL;
    }
    link_mask_tokens(group->config.link, whole->data, whole->size);
    size_t size = MIN(whole->size, LONGEST_DETAIL);
    struct blob *end = blob_copy(whole->data + whole->size - size, size);
    blob_drop(whole);
    return end;
}

static void set_detail(struct worker *worker, struct span detail)
{
    struct worker_group *group = worker->group;
    struct blob *quoted = quote(group, detail);
    if (quoted == NULL) {
        return;
    }
    blob_drop(worker->report.detail);
    worker->report.detail = quoted;
    if (worker == group->culprit) {
        group->failure.detail = quoted;
    }
}

/* Files a failure, which stays unfinished until send_failure(). */
static void file_failure(struct worker *worker, const char *cause, uint32_t exit_code,
                         struct span detail)
{
    struct worker_group *group = worker->group;
    struct report *report = &worker->report;
    report->leave.kind = WIRE__LEAVE__KIND__FAILED;
    report->leave.exit_code = exit_code;
    report->leave.blames_peer = report->culprits.count == 0 && is_peer_error(detail);
    report->cause = phrase_of("%s", cause);
    report->unfinished = true;
    if (group->culprit == NULL) {
        group->culprit = worker;
        group->failure.exit_code = exit_code;
        text_add(&group->failure.sentence, "%s %s",
                 report->culprits.count > 0
                     ? RANKS(&report->culprits)
                     : PHRASE("rank %u (%s)", report->rank,
                              ESCAPED(group->config.launch->options->environment.host)),
                 cause);
    }
    set_detail(worker, detail);
    reports_file(&group->reports, report);
}

/*
 * Stops the other workers only after the report is sent, so that no rank is blamed for missing
 * them.
 */
static void send_failure(struct worker *worker)
{
    struct worker_group *group = worker->group;
    worker->report.unfinished = false;
    reports_flush(&group->reports);
    const struct options *options = group->config.launch->options;
    if (!options->keep_survivors && !options->replaces_ranks) {
        worker_group_stop(group, 0);
    }
}

static void fail(struct worker *worker, const char *cause, uint32_t exit_code, struct span detail)
{
    file_failure(worker, cause, exit_code, detail);
    send_failure(worker);
}

void failures_note_start(struct worker *worker, uint32_t exit_code, const char *why)
{
    if (worker_group_is_healthy(worker->group)) {
        fail(worker, "could not be started", exit_code, (struct span){why, strlen(why)});
    }
}

static void on_error_file(void *context, char *json)
{
    struct worker *worker = context;
    struct worker_group *group = worker->group;
    assert(worker->reader != NULL && group->reading > 0);
    worker->reader = NULL;
    group->reading--;
    char *traceback = error_file_traceback(json);
    if (traceback != NULL) {
        set_detail(worker, (struct span){traceback, strlen(traceback)});
    }
    free(traceback);
    if (worker == group->culprit) {
        group->failure.error_file = json;
    } else {
        free(json);
    }
    send_failure(worker);
    worker_group_finish_if_empty(group);
}

/* Returns the signal that ended a worker, or that a wrapper script passes on as a code, or 0. */
static int fatal_signal(int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : MAX(WEXITSTATUS(status) - 128, 0);
    return signal < NSIG ? signal : 0;
}

/*
 * Returns whether a worker seems to have failed because of a peer. The error may be missing from
 * `tail`, if it was redirected or much has followed it, so the hook's word counts too.
 */
static bool blames_peer(struct worker_group *group, uint32_t local_rank, int status,
                        struct span tail)
{
    struct last_sample last = sampler_last_sample(group->sampler, local_rank);
    /* NCCL's watchdog ends a wait by aborting, without an exception. So does a GPU's fault. */
    bool gave_up = last.was_waiting && fatal_signal(status) == SIGABRT &&
                   !redirects_saw_gpu_error(group->redirects, local_rank);
    return gave_up || is_peer_error(tail) || is_peer_error(last.traceback);
}

static void report_failed_exit(struct worker_group *group, uint32_t local_rank, int status,
                               struct span tail)
{
    struct worker *worker = &group->workers[local_rank];
    int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    struct phrase cause = WIFSIGNALED(status)
                              ? phrase_of("was killed by %s", SIGNAL_NAME(WTERMSIG(status)))
                              : phrase_of("exited with code %d", code);
    oom_explain(&group->oom, status, &cause);
    file_failure(worker, cause.chars, (uint32_t)code,
                 tail.length > 0 ? tail
                                 : sampler_last_sample(group->sampler, local_rank).traceback);
    worker->report.leave.blames_peer = blames_peer(group, local_rank, status, tail);
    char path[PATH_MAX];
    logs_path(&group->config.launch->logs, worker->attempt, (int)local_rank, "error.json", path);
    worker->reader = error_file_read(group->config.base, path, on_error_file, worker);
    if (worker->reader != NULL) {
        group->reading++;
    } else {
        send_failure(worker);
    }
}

/* Reports the waiting worker's leave, but blames the ranks that the store has found. */
void failures_note_hang(void *owner, uint32_t local_rank, const Wire__Inspection *found)
{
    struct worker_group *group = owner;
    struct worker *worker = &group->workers[local_rank];
    if (!worker_group_is_healthy(group) || worker->report.reports != NULL) {
        return;
    }
    struct ranks culprits = ranks_view(found->culprits);
    worker->report.culprits = ranks_copy(&culprits);
    if (found->diagnosis != NULL) {
        uint64_t now_ms = clock_now_ms();
        worker->report.failed_ms = now_ms - MIN(found->diagnosis->waited_ms, now_ms);
    }
    fail(worker, found->cause, EXIT_FAILURE,
         (struct span){(const char *)found->detail.data, found->detail.len});
}

static void report_mpi_failure(struct worker_group *group, const struct mpi_failure *failure,
                               struct span tail)
{
    struct worker *worker = &group->workers[failure->local_rank];
    struct ranks culprits = ranks_view(failure->culprits);
    worker->report.culprits = ranks_copy(&culprits);
    /* MPI's world cannot shrink, so survivors would wait for ever. */
    worker->report.leave.no_restart = group->config.launch->options->keep_survivors;
    fail(worker, failure->cause, failure->exit_code != 0 ? failure->exit_code : EXIT_FAILURE,
         failure->detail != NULL ? (struct span){failure->detail, strlen(failure->detail)} : tail);
}

void failures_note_mpi(void *owner, const struct mpi_failure *failure)
{
    struct worker_group *group = owner;
    if (!worker_group_is_healthy(group) ||
        group->workers[failure->local_rank].report.reports != NULL) {
        return;
    }
    /*
     * MPI also aborts when it loses a peer. That is reported as a secondary failure when it exits.
     */
    struct span tail = redirects_catch_up(group->redirects, failure->local_rank);
    if (failure->detail != NULL || !is_peer_error(tail)) {
        report_mpi_failure(group, failure, tail);
    }
}

static void on_root_cause(void *context, const Wire__Reply *reply)
{
    struct worker_group *group = context;
    const Wire__Inspection *found = reply != NULL ? reply->inspection : NULL;
    uint32_t local_rank = group->secondary.local_rank;
    group->secondary.call = NULL;
    if (found != NULL && found->culprits != NULL) {
        failures_note_hang(group, local_rank, found);
    } else if (worker_group_is_healthy(group) && group->secondary.status == STILL_RUNNING) {
        fail(&group->workers[local_rank], "asked to rejoin, though no rank was lost", EXIT_FAILURE,
             redirects_catch_up(group->redirects, local_rank));
    } else if (worker_group_is_healthy(group)) {
        report_failed_exit(group, local_rank, group->secondary.status,
                           redirects_catch_up(group->redirects, local_rank));
    }
    worker_group_finish_if_empty(group);
}

void failures_stop_root_cause_query(struct worker_group *group)
{
    if (group->secondary.call != NULL) {
        link_forget(group->secondary.call);
        on_root_cause(group, NULL);
    }
}

/*
 * Asks the store who failed first. Returns whether a query is pending, for this or another worker.
 */
static bool query_root_cause(struct worker_group *group, uint32_t local_rank, int status)
{
    if (group->secondary.call == NULL) {
        group->secondary = (struct secondary_failure){
            inspect_job(group->config.link, WIRE__INSPECT__PURPOSE__FAILURE, on_root_cause, group),
            local_rank, status};
    }
    return group->secondary.call != NULL;
}

/*
 * The first to exit is often not the first that failed. So a worker that blames a peer is reported
 * only once the store has looked for that, unless another's failure ends the generation first.
 */
static bool defers_report(struct worker_group *group, uint32_t local_rank, int status,
                          struct span tail)
{
    /* Libraries raise or abort when a peer fails. Any other signal is the worker's own failure. */
    int signal = fatal_signal(status);
    if (group->config.launch->options->keep_survivors || group->joined.world_size == 1 ||
        (signal != 0 && signal != SIGABRT) || !blames_peer(group, local_rank, status, tail)) {
        return false;
    }
    return query_root_cause(group, local_rank, status);
}

void failures_note_rejoin(struct worker_group *group, uint32_t local_rank)
{
    if (worker_group_is_healthy(group) && group->workers[local_rank].report.reports == NULL) {
        query_root_cause(group, local_rank, STILL_RUNNING);
    }
}

/* Stops waiting for error files, and sends those failures with the workers' last lines instead. */
void failures_flush(struct worker_group *group)
{
    failures_stop_root_cause_query(group);
    for (uint32_t i = 0; i < group->config.launch->processes; i++) {
        error_file_cancel(group->workers[i].reader);
        group->workers[i].reader = NULL;
        group->workers[i].report.unfinished = false;
    }
    group->reading = 0;
    reports_flush(&group->reports);
}

enum worker_end failures_note_exit(struct worker_group *group, uint32_t local_rank, int status)
{
    struct report *report = &group->workers[local_rank].report;
    struct span tail = redirects_catch_up(group->redirects, local_rank);
    if (report->reports != NULL) {
        return WORKER_FAILED;
    }
    struct mpi_failure failure;
    if (status == 0 && worker_group_is_healthy(group) &&
        gateway_mpi_exit_is_failure(group->gateway, local_rank, &failure)) {
        report_mpi_failure(group, &failure, tail);
        return WORKER_FAILED;
    }
    if (group->preempted_by != 0 || (status == 0 && worker_group_is_healthy(group))) {
        worker_group_describe_clean_exit(group, report);
        report->rank = group->joined.rank + local_rank;
        reports_file(&group->reports, report);
        return WORKER_FINISHED;
    }
    report->failed_ms = sampler_ending_ms(group->sampler, local_rank);
    if (worker_group_is_healthy(group) && defers_report(group, local_rank, status, tail)) {
        return WORKER_FAILED_BY_PEER;
    }
    if (worker_group_is_healthy(group)) {
        report_failed_exit(group, local_rank, status, tail);
    }
    return WORKER_FAILED;
}

void failures_note_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code)
{
    struct worker_group *group = owner;
    if (worker_group_is_healthy(group)) {
        fail(&group->workers[local_rank], cause, exit_code,
             redirects_catch_up(group->redirects, local_rank));
    }
}

void failures_clear(struct worker_group *group)
{
    failures_flush(group);
    reports_stop(&group->reports);
    reports_init(&group->reports, group->config.base, group->config.link, group->joined.generation);
    for (uint32_t i = 0; i < group->config.launch->processes; i++) {
        struct report *report = &group->workers[i].report;
        blob_drop(report->detail);
        ranks_free(&report->culprits);
        *report = (struct report){.leave = WIRE__LEAVE__INIT, .rank = group->joined.rank + i};
    }
    free(group->failure.error_file);
    group->failure = (struct failure){0};
    group->culprit = NULL;
}
