#include "run/workers/crew.h"

#include <errno.h>
#include <sys/wait.h>

#include "link/timer.h"
#include "run/diagnosis/hangs.h"
#include "run/diagnosis/peer_errors.h"
#include "run/output/error_file.h"
#include "run/output/outlets.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/workers/oom.h"
#include "run/workers/reports.h"

enum {
    /* What workers leave behind, such as a pipeline's end, often finishes by itself. */
    SWEEP_AFTER_MS = 200,
    STUCK_AFTER_MS = 60 * 1000, /* A process with much memory takes a while to die. */
    SIGN_OFF_MS = 2000,
    LONGEST_DETAIL = 16 * 1024,
};

enum urgency {
    LEFT_ALONE,
    EXPECTED_TO_END,
    ASKED_TO_END,
    KILLED,
};

struct member {
    struct crew *crew;
    pid_t pid; /* 0 unless it is running. */
    bool stopped;
    struct report report;
    struct error_file_reader *reader; /* While its report waits for its error file. */
};

struct crew {
    struct crew_config config;
    Wire__Joined joined; /* With the first worker's place on its host, and without pointers. */
    struct gateway *gateway;
    struct outlets *outlets;
    struct watchdog *watchdog;
    struct sampler *sampler;
    struct hangs hangs;
    struct oom_watch oom;

    enum crew_state state;
    enum urgency urgency;
    int preempted_by;
    struct event urgency_timer, sweep_timer;
    struct failure failure;
    struct member *culprit; /* Whose failure that is. */
    /* The first worker to fail for want of a peer, while the store looks for that peer. */
    struct bystander {
        struct link_call *call;
        uint32_t local_rank;
        int status;
    } bystander;
    struct reports reports;
    struct report warning, sign_off;
    uint32_t ordered; /* So many members have had their turn to start. */
    uint32_t running, reading;
    bool emptied; /* The keeper has nobody left. */
    struct member members[];
};

/* ---- Telling the store ---- */

static void describe_good_leave(const struct crew *crew, struct report *report)
{
    *report = (struct report){.leave = WIRE__LEAVE__INIT};
    if (crew->preempted_by != 0) {
        report->cause = phrase_of("stopped because %s got %s",
                                  crew->config.hosts_store ? "the launcher that hosts the store"
                                                           : "the launcher",
                                  SIGNAL_NAME(crew->preempted_by));
        report->leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        report->leave.no_restart = crew->config.hosts_store;
        report->leave.exit_code = 128 + (uint32_t)crew->preempted_by;
    }
}

/* Workers elsewhere may fail, for want of ours, before any of ours has exited. */
static void warn_of_preemption(struct crew *crew)
{
    if (crew->state == CREW_WORKING) {
        describe_good_leave(crew, &crew->warning);
        crew->warning.leave.impending = true;
        reports_file(&crew->reports, &crew->warning);
    }
}

struct link_call *crew_sign_off(struct crew *crew, link_reply_handler *handler, void *context)
{
    struct report report;
    describe_good_leave(crew, &report);
    report.leave.all = true;
    if (handler == NULL) {
        if (crew->sign_off.reports == NULL) {
            crew->sign_off = report;
            reports_file(&crew->reports, &crew->sign_off);
        }
        return NULL;
    }
    reports_flush(&crew->reports);
    report.leave.cause = report.cause.chars;
    Wire__Request *request = REQUEST(LEAVE, leave, &report.leave);
    request->generation = crew->joined.generation;
    request->timeout_ms = SIGN_OFF_MS;
    return link_send(crew->config.link, request, handler, context);
}

/* Without memory, the next crew_check_stopped() makes up for it. */
static void note_stopped(struct crew *crew, uint32_t local_rank, bool stopped)
{
    if (crew->members[local_rank].stopped == stopped) {
        return;
    }
    uint32_t rank = crew->joined.rank + local_rank;
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = stopped ? WIRE__MARK__KIND__STOPPED : WIRE__MARK__KIND__RESUMED;
    mark.n_processes = 1;
    mark.processes = &rank;
    Wire__Request *request = REQUEST(MARK, mark, &mark);
    request->generation = crew->joined.generation;
    request->timeout_ms = WAIT_FOREVER;
    if (link_send(crew->config.link, request, NULL, NULL) != NULL) {
        crew->members[local_rank].stopped = stopped;
    }
}

void crew_check_stopped(struct crew *crew)
{
    for (uint32_t i = 0; i < crew->config.launch->processes; i++) {
        if (crew->members[i].pid != 0) {
            note_stopped(crew, i, process_is_stopped(crew->members[i].pid));
        }
    }
}

/* ---- Stopping ---- */

static void finish(struct crew *crew, enum crew_state state)
{
    if (crew->state == CREW_WORKING || state == CREW_ABANDONED) {
        crew->state = state;
        evtimer_del(&crew->urgency_timer);
        evtimer_del(&crew->sweep_timer);
        event_active(crew->config.ended, 0, 0);
    }
}

/* Not before every failure is on its way to the store. */
static void finish_if_gone(struct crew *crew)
{
    if (crew->emptied && crew->reading == 0 && crew->bystander.call == NULL) {
        finish(crew, CREW_GONE);
    }
}

static void stop_inquiring(struct crew *crew);

static void ask_to_end(struct crew *crew, int signal, pid_t sender)
{
    if (crew->state != CREW_WORKING) {
        return;
    }
    keeper_terminate(crew->config.keeper, signal, sender);
    if (crew->urgency < ASKED_TO_END) {
        crew->urgency = ASKED_TO_END;
        timer_start(&crew->urgency_timer, crew->config.launch->options->grace_ms);
    }
}

void crew_kill(struct crew *crew)
{
    if (crew->bystander.call != NULL) {
        link_forget(crew->bystander.call);
        crew->bystander.call = NULL;
        finish_if_gone(crew);
    }
    if (crew->state == CREW_WORKING && crew->urgency < KILLED) {
        crew->urgency = KILLED;
        keeper_kill(crew->config.keeper);
        timer_start(&crew->urgency_timer, STUCK_AFTER_MS);
    }
}

static void on_urgency_grows(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct crew *crew = argument;
    if (crew->urgency == EXPECTED_TO_END) {
        ask_to_end(crew, SIGTERM, 0);
    } else if (crew->urgency == ASKED_TO_END) {
        say("killing the %s still here after %s",
            crew->running > 0 ? "workers that are" : "workers' children that are",
            DURATION(crew->config.launch->options->grace_ms));
        crew_kill(crew);
    } else {
        finish(crew, CREW_STUCK);
    }
}

static void on_sweep_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct crew *crew = argument;
    if (crew->bystander.call != NULL) {
        timer_start(&crew->sweep_timer, SWEEP_AFTER_MS);
        return;
    }
    keeper_sweep(crew->config.keeper);
    ask_to_end(crew, SIGTERM, 0);
}

void crew_stop(struct crew *crew, uint32_t delay_ms)
{
    stop_inquiring(crew);
    if (delay_ms == 0 && crew->urgency < ASKED_TO_END) {
        ask_to_end(crew, SIGTERM, 0);
    } else if (crew->urgency == LEFT_ALONE && crew->state == CREW_WORKING) {
        crew->urgency = EXPECTED_TO_END;
        timer_start(&crew->urgency_timer, delay_ms);
    }
}

void crew_preempt(struct crew *crew, int signal, pid_t sender)
{
    stop_inquiring(crew);
    /* Schedulers repeat their signals, but a second Ctrl-C is a person out of patience. */
    if (crew->preempted_by != 0 && signal == SIGINT) {
        crew_kill(crew);
        return;
    }
    if (crew->preempted_by == 0) {
        crew->preempted_by = signal;
        warn_of_preemption(crew);
    }
    ask_to_end(crew, signal, sender);
}

/* ---- Failures and other ends ---- */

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

/* Whether the node goes on after what has happened so far. */
static bool carries_on(const struct crew *crew)
{
    return crew->urgency == LEFT_ALONE &&
           (crew->culprit == NULL || crew->config.launch->options->keep_survivors);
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
    if (!crew->config.launch->options->keep_survivors) {
        crew_stop(crew, 0);
    }
}

static void fail(struct member *member, const char *cause, uint32_t exit_code, struct span detail)
{
    file_failure(member, cause, exit_code, detail);
    send_failure(member);
}

static void fail_to_start(struct member *member, uint32_t exit_code, const char *why)
{
    if (carries_on(member->crew)) {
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
    finish_if_gone(crew);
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
    logs_path(&crew->config.launch->logs, crew->config.attempt, (int)local_rank, "error.json",
              path);
    member->reader = error_file_read(crew->config.base, path, on_error_file, member);
    if (member->reader != NULL) {
        crew->reading++;
    } else {
        send_failure(member);
    }
}

/* The worker leaves, but the failure is in the name of those whom the store has found. */
static void fail_as_found(void *owner, uint32_t local_rank, const Wire__Inspection *found)
{
    struct crew *crew = owner;
    struct member *member = &crew->members[local_rank];
    struct ranks culprits = {0};
    if (!carries_on(crew) || member->report.reports != NULL) {
        return;
    }
    ranks_from_wire(found->culprits, INT32_MAX, &culprits);
    member->report.culprits = ranks_copy(&culprits);
    fail(member, found->cause, EXIT_FAILURE,
         (struct span){(const char *)found->detail.data, found->detail.len});
}

static void on_inquired(void *context, const Wire__Reply *reply)
{
    struct crew *crew = context;
    const Wire__Inspection *found = reply != NULL ? reply->inspection : NULL;
    uint32_t local_rank = crew->bystander.local_rank;
    crew->bystander.call = NULL;
    if (found != NULL && found->culprits != NULL) {
        fail_as_found(crew, local_rank, found);
    } else if (carries_on(crew)) {
        report_failed_exit(crew, local_rank, crew->bystander.status,
                           outlets_catch_up(crew->outlets, local_rank));
    }
    finish_if_gone(crew);
}

static void stop_inquiring(struct crew *crew)
{
    if (crew->bystander.call != NULL) {
        link_forget(crew->bystander.call);
        on_inquired(crew, NULL);
    }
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
        (signal != 0 && signal != SIGABRT && signal < NSIG) ||
        !is_peer_error(tail)) {
        return false;
    }
    if (crew->bystander.call == NULL) {
        crew->bystander = (struct bystander){
            inspect_job(crew->config.link, WIRE__INSPECT__PURPOSE__FAILURE, on_inquired, crew),
            local_rank, status};
    }
    return crew->bystander.call != NULL;
}

/* Failures that wait for an error file make do with their last lines. */
static void stop_reading(struct crew *crew)
{
    stop_inquiring(crew);
    for (uint32_t i = 0; i < crew->config.launch->processes; i++) {
        error_file_cancel(crew->members[i].reader);
        crew->members[i].reader = NULL;
        crew->members[i].report.unfinished = false;
    }
    crew->reading = 0;
    reports_flush(&crew->reports);
}

static enum worker_end report_exit(struct crew *crew, uint32_t local_rank, int status)
{
    struct report *report = &crew->members[local_rank].report;
    struct span tail = outlets_catch_up(crew->outlets, local_rank);
    if (report->reports != NULL) {
        return WORKER_FAILED;
    }
    if (crew->preempted_by != 0 || (status == 0 && carries_on(crew))) {
        describe_good_leave(crew, report);
        report->rank = crew->joined.rank + local_rank;
        reports_file(&crew->reports, report);
        return WORKER_FINISHED;
    }
    if (carries_on(crew) && holds_back(crew, local_rank, status, tail)) {
        return WORKER_WAS_BYSTANDER;
    }
    if (carries_on(crew)) {
        report_failed_exit(crew, local_rank, status, tail);
    }
    return WORKER_FAILED;
}

static void on_waited(void *owner, uint32_t local_rank, uint64_t ms)
{
    struct crew *crew = owner;
    hangs_note_wait(&crew->hangs, local_rank, carries_on(crew) ? ms : 0);
}

static void on_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code)
{
    struct crew *crew = owner;
    if (carries_on(crew)) {
        fail(&crew->members[local_rank], cause, exit_code,
             outlets_catch_up(crew->outlets, local_rank));
    }
}

/* ---- Starting ---- */

static struct assignment assignment_of(const struct crew *crew, uint32_t local_rank)
{
    const Wire__Joined *joined = &crew->joined;
    return (struct assignment){
        .attempt = crew->config.attempt,
        .generation = joined->number,
        .restarts = joined->restarts,
        .rank = joined->rank + local_rank,
        .local_rank = local_rank,
        .world_size = joined->world_size,
        .node_rank = joined->node_rank,
        .node_count = joined->node_count,
        .role_rank = (joined->role_size > 0 ? joined->role_rank : joined->rank) + local_rank,
        .role_size = joined->role_size > 0 ? joined->role_size : joined->world_size,
        .master = crew->config.master->address,
        .gateway = phrase_of("%s", gateway_address(crew->gateway)),
        .gateway_port = gateway_port(crew->gateway),
        .hooks = sampler_address(crew->sampler),
    };
}

/* One at a time, with the loop free between them. None runs before the gateway knows them all. */
static void spawn_next(struct crew *crew)
{
    while (carries_on(crew) && crew->ordered < crew->config.launch->processes) {
        struct assignment assignment = assignment_of(crew, crew->ordered++);
        struct streams streams;
        struct text why;
        if (outlets_open(crew->outlets, &assignment, &streams, &why)) {
            keeper_spawn(crew->config.keeper, &assignment, streams);
            crew->running++;
            crew->emptied = false;
            return;
        }
        fail_to_start(&crew->members[assignment.local_rank], EXIT_FAILURE, why.chars);
    }
    if (carries_on(crew)) {
        keeper_release(crew->config.keeper);
    }
}

/* ---- The keeper's news ---- */

static void on_spawned(void *owner, uint32_t local_rank, pid_t pid)
{
    struct crew *crew = owner;
    crew->members[local_rank].pid = pid;
    gateway_worker_started(crew->gateway, local_rank, pid);
    sampler_worker_started(crew->sampler, local_rank, pid);
    watchdog_started(crew->watchdog, local_rank, crew->joined.rank + local_rank, pid);
    spawn_next(crew);
}

static void on_changed(void *owner, uint32_t local_rank, int status)
{
    struct crew *crew = owner;
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        note_stopped(crew, local_rank, WIFSTOPPED(status));
        return;
    }
    bool was_awaited = crew->members[local_rank].pid == 0;
    crew->members[local_rank].pid = 0;
    crew->running--;
    gateway_worker_exited(crew->gateway, local_rank);
    watchdog_exited(crew->watchdog, local_rank);
    sampler_worker_ended(crew->sampler, local_rank, report_exit(crew, local_rank, status));
    if (was_awaited) {
        spawn_next(crew);
    }
    if (crew->running == 0) {
        timer_start(&crew->sweep_timer, SWEEP_AFTER_MS);
    }
}

static void on_misfired(void *owner, uint32_t local_rank, struct mishap mishap)
{
    struct crew *crew = owner;
    struct member *member = &crew->members[local_rank];
    struct text why;
    uint32_t code =
        worker_explain(crew->config.launch, crew->config.attempt, local_rank, mishap, &why);
    if (member->report.reports == NULL) {
        fail_to_start(member, code, why.chars);
    }
    on_changed(crew, local_rank, W_EXITCODE((int)code, 0));
}

static void on_emptied(void *owner)
{
    struct crew *crew = owner;
    crew->emptied = crew->running == 0;
    finish_if_gone(crew);
}

static void on_keeper_lost(void *owner)
{
    stop_reading(owner);
    finish(owner, CREW_ABANDONED);
}

/* ---- The crew as a whole ---- */

static const char *why_no_hook(const struct launch *launch)
{
    if (launch->hook[0] != '\0') {
        return "";
    }
    return launch->options->no_hook
               ? "--no-hook leaves PyTorch's collectives and Python's stacks unseen"
               : "the hook could not be put on PYTHONPATH, so PyTorch's collectives are unseen";
}

static void start_sampler(struct crew *crew, struct text *why)
{
    const struct crew_config *config = &crew->config;
    crew->hangs = (struct hangs){.link = config->link,
                                 .launch = config->launch,
                                 .attempt = config->attempt,
                                 .timed_out = fail_as_found,
                                 .owner = crew};
    crew->sampler = sampler_new(&(struct sampler_config){.base = config->base,
                                                         .link = config->link,
                                                         .gateway = crew->gateway,
                                                         .generation = crew->joined.generation,
                                                         .first_rank = crew->joined.rank,
                                                         .processes = config->launch->processes,
                                                         .unavailable = why_no_hook(config->launch),
                                                         .waited = on_waited,
                                                         .owner = crew});
    if (crew->sampler == NULL) {
        text_fail(why, "cannot open a socket for the workers: %s", strerror(errno));
    }
}

static void start(struct crew *crew, uint32_t launchers)
{
    const struct crew_config *config = &crew->config;
    struct text why;
    crew->gateway = gateway_new(&(struct gateway_config){.base = config->base,
                                                         .link = config->link,
                                                         .job = config->launch->job,
                                                         .run_id = config->launch->run_id,
                                                         .processes = config->launch->processes,
                                                         .launchers = launchers,
                                                         .joined = &crew->joined,
                                                         .master = config->master,
                                                         .changed = config->ended},
                                &why);
    if (crew->gateway != NULL) {
        start_sampler(crew, &why);
    }
    if (crew->sampler != NULL) {
        spawn_next(crew);
    }
    for (uint32_t i = 0; i < config->launch->processes && crew->sampler == NULL; i++) {
        fail_to_start(&crew->members[i], EXIT_FAILURE, why.chars);
    }
    finish_if_gone(crew);
}

struct crew *crew_new(const struct crew_config *config, const Wire__Joined *joined)
{
    static const struct keeper_handlers HANDLERS = {on_spawned, on_misfired, on_changed, on_emptied,
                                                    on_keeper_lost};
    struct crew *crew = calloc(1, sizeof *crew + config->launch->processes * sizeof(struct member));
    struct outlets *outlets = outlets_new(config->base, config->launch);
    struct watchdog *watchdog = watchdog_new(config->base, &config->launch->watchdog,
                                             config->launch->processes, on_stuck, crew);
    if (crew == NULL || outlets == NULL || watchdog == NULL) {
        watchdog_free(watchdog);
        free(crew);
        outlets_free(outlets);
        return NULL;
    }
    crew->config = *config;
    crew->joined = *joined;
    struct place place =
        worker_place(config->launch, &(struct assignment){.node_rank = joined->node_rank,
                                                          .node_count = joined->node_count});
    crew->joined.local_rank = place.local_rank;
    crew->joined.local_size = place.local_size;
    crew->joined.node_rank = place.node_rank;
    crew->joined.node_count = place.node_count;
    crew->joined.master_host = "";
    crew->joined.master = NULL;
    crew->outlets = outlets;
    crew->watchdog = watchdog;
    crew->emptied = true;
    for (uint32_t i = 0; i < config->launch->processes; i++) {
        crew->members[i] = (struct member){
            .crew = crew, .report = {.leave = WIRE__LEAVE__INIT, .rank = joined->rank + i}};
    }
    reports_init(&crew->reports, config->base, config->link, joined->generation);
    evtimer_assign(&crew->urgency_timer, config->base, on_urgency_grows, crew);
    evtimer_assign(&crew->sweep_timer, config->base, on_sweep_due, crew);
    oom_watch_start(&crew->oom, config->base);
    keeper_watch(config->keeper, config->base, &HANDLERS, crew);
    start(crew, joined->node_count);
    return crew;
}

void crew_free(struct crew *crew)
{
    if (crew == NULL) {
        return;
    }
    keeper_watch(crew->config.keeper, NULL, NULL, NULL);
    stop_reading(crew);
    evtimer_del(&crew->sweep_timer);
    evtimer_del(&crew->urgency_timer);
    reports_stop(&crew->reports);
    hangs_stop(&crew->hangs);
    sampler_free(crew->sampler);
    gateway_free(crew->gateway);
    watchdog_free(crew->watchdog);
    oom_watch_stop(&crew->oom);
    outlets_free(crew->outlets);
    for (uint32_t i = 0; i < crew->config.launch->processes; i++) {
        blob_drop(crew->members[i].report.detail);
        ranks_free(&crew->members[i].report.culprits);
    }
    free(crew->failure.error_file);
    free(crew);
}

enum crew_state crew_state(const struct crew *crew)
{
    return crew->state;
}

const struct failure *crew_failure(const struct crew *crew)
{
    return crew->failure.exit_code != 0 ? &crew->failure : NULL;
}

struct gateway *crew_gateway(const struct crew *crew)
{
    return crew->gateway;
}

struct sampler *crew_sampler(const struct crew *crew)
{
    return crew->sampler;
}

void crew_resume_output(struct crew *crew)
{
    outlets_resume(crew->outlets);
}
