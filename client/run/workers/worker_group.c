/* Starts and stops one node's workers. */
#include <assert.h>
#include <errno.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "link/timer.h"
#include "run/os/process.h"
#include "run/output/say.h"
#include "run/store/requests.h"
#include "run/workers/worker_group_state.h"

enum {
    /* Orphans, such as a pipeline's end, often finish by themselves within this time. */
    ORPHAN_GRACE_MS = 200,
    /* A process with much memory takes a while to die, and its successor needs that memory. */
    SHORTEST_KILL_WAIT_MS = 5 * 1000,
    LONGEST_KILL_WAIT_MS = 60 * 1000,
    LEAVE_TIMEOUT_MS = 2000,
};

/* ---- States ---- */

static void set_state(struct worker_group *group, enum worker_group_state next)
{
    static const bool ALLOWED[][WORKER_GROUP_KEEPER_LOST + 1] = {
        [WORKER_GROUP_RUNNING] = {[WORKER_GROUP_EXITED] = true,
                                  [WORKER_GROUP_STUCK] = true,
                                  [WORKER_GROUP_KEEPER_LOST] = true},
        [WORKER_GROUP_EXITED] = {[WORKER_GROUP_KEEPER_LOST] = true},
        [WORKER_GROUP_STUCK] = {[WORKER_GROUP_KEEPER_LOST] = true},
        [WORKER_GROUP_KEEPER_LOST] = {false},
    };
    assert(ALLOWED[group->state][next]);
    assert(next != WORKER_GROUP_EXITED || group->running == 0);
    assert(next != WORKER_GROUP_STUCK || group->stop_stage == STOP_KILLED);
    group->state = next;
}

static void set_stop_stage(struct worker_group *group, enum stop_stage next)
{
    static const bool ALLOWED[STOP_STAGES][STOP_STAGES] = {
        [STOP_NOT_REQUESTED] =
            {[STOP_SCHEDULED] = true, [STOP_SIGNALLED] = true, [STOP_KILLED] = true},
        [STOP_SCHEDULED] = {[STOP_SIGNALLED] = true, [STOP_KILLED] = true},
        [STOP_SIGNALLED] = {[STOP_KILLED] = true},
    };
    assert(group->state == WORKER_GROUP_RUNNING && ALLOWED[group->stop_stage][next]);
    group->stop_stage = next;
}

/* Also keeps the group's count of running workers, which includes those that are spawning. */
static void set_worker_state(struct worker *worker, enum worker_state next)
{
    static const bool ALLOWED[WORKER_STATES][WORKER_STATES] = {
        [WORKER_NOT_RUNNING] = {[WORKER_SPAWNING] = true},
        [WORKER_SPAWNING] = {[WORKER_RUNNING] = true, [WORKER_NOT_RUNNING] = true},
        [WORKER_RUNNING] = {[WORKER_NOT_RUNNING] = true},
    };
    assert(ALLOWED[worker->state][next]);
    worker->state = next;
    worker->group->running += next == WORKER_SPAWNING ? 1 : 0;
    worker->group->running -= next == WORKER_NOT_RUNNING ? 1 : 0;
}

/* ---- Telling the store ---- */

void worker_group_describe_clean_exit(const struct worker_group *group, struct report *report)
{
    *report = (struct report){.leave = WIRE__LEAVE__INIT};
    if (group->preempted_by != 0) {
        report->cause = phrase_of("stopped because %s got %s",
                                  group->config.hosts_store ? "the launcher that hosts the store"
                                                            : "the launcher",
                                  SIGNAL_NAME(group->preempted_by));
        report->leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        report->leave.no_restart = group->config.hosts_store;
        report->leave.exit_code = 128 + (uint32_t)group->preempted_by;
    }
}

/* Tells the store at once, since workers elsewhere may miss ours and fail before any has exited. */
static void warn_of_preemption(struct worker_group *group)
{
    if (group->state == WORKER_GROUP_RUNNING) {
        worker_group_describe_clean_exit(group, &group->warning);
        group->warning.leave.impending = true;
        reports_file(&group->reports, &group->warning);
    }
}

struct link_call *worker_group_leave(struct worker_group *group, link_reply_handler *handler,
                                     void *context)
{
    struct report report;
    worker_group_describe_clean_exit(group, &report);
    report.leave.all = true;
    if (handler == NULL) {
        if (group->final_report.reports == NULL) {
            group->final_report = report;
            reports_file(&group->reports, &group->final_report);
        }
        return NULL;
    }
    reports_flush(&group->reports);
    report.leave.cause = report.cause.chars;
    Wire__Request *request = REQUEST(LEAVE, leave, &report.leave);
    request->generation = group->joined.generation;
    request->timeout_ms = LEAVE_TIMEOUT_MS;
    return link_send(group->config.link, request, handler, context);
}

/* If there is no memory, the next worker_group_check_stopped() tries again. */
static void note_stopped(struct worker_group *group, uint32_t local_rank, bool stopped)
{
    uint32_t rank = group->joined.rank + local_rank;
    Wire__Mark__Kind kind = stopped ? WIRE__MARK__KIND__STOPPED : WIRE__MARK__KIND__RESUMED;
    if (group->workers[local_rank].stopped != stopped &&
        mark_send(group->config.link, group->joined.generation, kind, &rank)) {
        group->workers[local_rank].stopped = stopped;
    }
}

void worker_group_check_stopped(struct worker_group *group)
{
    for (uint32_t i = 0; i < group->config.launch->processes; i++) {
        if (group->workers[i].pid != 0) {
            note_stopped(group, i, process_is_stopped(group->workers[i].pid));
        }
    }
}

/* ---- Stopping ---- */

static void finish(struct worker_group *group, enum worker_group_state state)
{
    if (group->state == WORKER_GROUP_RUNNING || state == WORKER_GROUP_KEEPER_LOST) {
        set_state(group, state);
        evtimer_del(&group->stop_timer);
        evtimer_del(&group->orphan_timer);
        event_active(group->config.ended, 0, 0);
    }
}

/* The group does not finish before every failure is on its way to the store. */
void worker_group_finish_if_empty(struct worker_group *group)
{
    if (group->all_exited && group->reading == 0 && group->secondary.call == NULL) {
        finish(group, WORKER_GROUP_EXITED);
    }
}

static void terminate(struct worker_group *group, int signal, pid_t sender)
{
    /* A repeated request to end would interrupt a handler that is saving. */
    bool is_repeat =
        group->stop_stage >= STOP_SIGNALLED && (signal == SIGTERM || signal == group->last_signal);
    if (group->state != WORKER_GROUP_RUNNING || is_repeat) {
        return;
    }
    group->last_signal = signal;
    keeper_terminate(group->config.keeper, signal, sender);
    survivors_dismiss(group);
    if (group->stop_stage < STOP_SIGNALLED) {
        set_stop_stage(group, STOP_SIGNALLED);
        timer_start(&group->stop_timer, group->config.launch->options->grace_ms);
    }
}

static uint32_t kill_wait_ms(const struct worker_group *group)
{
    uint32_t ms = 2 * MIN(group->config.launch->options->grace_ms, LONGEST_KILL_WAIT_MS / 2);
    return MAX(ms, SHORTEST_KILL_WAIT_MS);
}

void worker_group_kill(struct worker_group *group)
{
    if (group->secondary.call != NULL) {
        call_forget(&group->secondary.call);
        worker_group_finish_if_empty(group);
    }
    if (group->state == WORKER_GROUP_RUNNING && group->stop_stage < STOP_KILLED) {
        set_stop_stage(group, STOP_KILLED);
        keeper_kill(group->config.keeper);
        timer_start(&group->stop_timer, kill_wait_ms(group));
    }
}

static void on_stop_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct worker_group *group = argument;
    if (group->stop_stage == STOP_SCHEDULED) {
        terminate(group, SIGTERM, 0);
    } else if (group->stop_stage == STOP_SIGNALLED) {
        say("killing the %s still here after %s",
            group->running > 0 ? "workers that are" : "workers' children that are",
            DURATION(group->config.launch->options->grace_ms));
        worker_group_kill(group);
    } else {
        /* It runs none of its own code again, so it cannot act under its rank. */
        say("going on without a process that has outlived SIGKILL by %s; look for a hung driver or "
            "file system",
            DURATION(kill_wait_ms(group)));
        finish(group, WORKER_GROUP_STUCK);
    }
}

static void on_orphan_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct worker_group *group = argument;
    if (group->secondary.call != NULL) {
        timer_start(&group->orphan_timer, ORPHAN_GRACE_MS);
        return;
    }
    keeper_terminate_orphans(group->config.keeper);
    terminate(group, SIGTERM, 0);
}

void worker_group_stop(struct worker_group *group, uint32_t delay_ms)
{
    failures_stop_root_cause_query(group);
    if (delay_ms == 0 && group->stop_stage < STOP_SIGNALLED) {
        terminate(group, SIGTERM, 0);
    } else if (group->stop_stage == STOP_NOT_REQUESTED && group->state == WORKER_GROUP_RUNNING) {
        set_stop_stage(group, STOP_SCHEDULED);
        survivors_dismiss(group);
        timer_start(&group->stop_timer, delay_ms);
    }
}

void worker_group_preempt(struct worker_group *group, int signal, pid_t sender)
{
    failures_stop_root_cause_query(group);
    /*
     * Schedulers repeat their signals, but a second Ctrl-C means that the user wants no grace
     * period.
     */
    if (group->preempted_by != 0 && signal == SIGINT) {
        worker_group_kill(group);
        return;
    }
    if (group->preempted_by == 0) {
        group->preempted_by = signal;
        warn_of_preemption(group);
    }
    terminate(group, signal, sender);
}

static void on_waited(void *owner, uint32_t local_rank, uint64_t ms)
{
    struct worker_group *group = owner;
    /* A survivor may have stood still since an earlier generation. */
    ms = MIN(ms, clock_now_ms() - group->resumed_ms);
    hangs_note_wait(&group->hangs, local_rank, worker_group_is_healthy(group) ? ms : 0);
}

/* ---- Starting ---- */

static struct assignment assignment_of(const struct worker_group *group, uint32_t local_rank)
{
    const Wire__Joined *joined = &group->joined;
    return (struct assignment){
        .attempt = group->config.attempt,
        .group_id = group->first_attempt,
        .generation = joined->number,
        .restarts = joined->restarts,
        .rank = joined->rank + local_rank,
        .local_rank = local_rank,
        .world_size = joined->world_size,
        .node_rank = joined->node_rank,
        .node_count = joined->node_count,
        .role_rank = joined->role_rank + local_rank,
        .role_size = joined->role_size,
        .master = group->config.master->address,
        .gateway = phrase_of("%s", gateway_address(group->gateway)),
        .gateway_port = gateway_port(group->gateway),
        .hooks = sampler_address(group->sampler),
    };
}

/*
 * Spawns one worker at a time, so that the loop stays free. None runs its program before the
 * gateway knows them all.
 */
static void spawn_next(struct worker_group *group)
{
    while (worker_group_is_healthy(group) &&
           group->next_to_start < group->config.launch->processes) {
        struct worker *worker = &group->workers[group->next_to_start];
        struct assignment assignment = assignment_of(group, group->next_to_start++);
        struct streams streams;
        struct text why;
        if (worker->state != WORKER_NOT_RUNNING) {
            continue;
        }
        worker->attempt = assignment.attempt;
        if (group->joined.replaced != NULL && ranks_index(&group->replaced, assignment.rank) < 0) {
            text_fail(&why, "it ended after it had rejoined, and the others count on its state");
        } else if (redirects_open(group->redirects, &assignment, &streams, &why)) {
            keeper_spawn(group->config.keeper, &assignment, streams);
            set_worker_state(worker, WORKER_SPAWNING);
            group->all_exited = false;
            return;
        }
        failures_note_start(worker, EXIT_FAILURE, why.chars);
    }
    if (worker_group_is_healthy(group)) {
        keeper_release(group->config.keeper);
    }
}

/* ---- The keeper's events ---- */

static void on_spawned(void *owner, uint32_t local_rank, pid_t pid)
{
    struct worker_group *group = owner;
    set_worker_state(&group->workers[local_rank], WORKER_RUNNING);
    group->workers[local_rank].pid = group->workers[local_rank].session = pid;
    gateway_worker_started(group->gateway, local_rank, pid);
    sampler_worker_started(group->sampler, local_rank, pid);
    watchdog_started(group->watchdog, local_rank, group->joined.rank + local_rank, pid);
    spawn_next(group);
}

static void on_changed(void *owner, uint32_t local_rank, int status)
{
    struct worker_group *group = owner;
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        note_stopped(group, local_rank, WIFSTOPPED(status));
        return;
    }
    bool was_spawning = group->workers[local_rank].state == WORKER_SPAWNING;
    set_worker_state(&group->workers[local_rank], WORKER_NOT_RUNNING);
    group->workers[local_rank].pid = 0;
    gateway_worker_exited(group->gateway, local_rank);
    watchdog_exited(group->watchdog, local_rank);
    sampler_worker_ended(group->sampler, local_rank, failures_note_exit(group, local_rank, status));
    survivors_note_exit(group, local_rank);
    if (was_spawning) {
        spawn_next(group);
    }
    if (group->running == 0) {
        timer_start(&group->orphan_timer, ORPHAN_GRACE_MS);
    }
}

static void on_start_failed(void *owner, uint32_t local_rank, struct start_error start_error)
{
    struct worker_group *group = owner;
    struct worker *worker = &group->workers[local_rank];
    struct text why;
    uint32_t code = worker_explain_start_error(group->config.launch, group->config.attempt,
                                               local_rank, start_error, &why);
    if (worker->report.reports == NULL) {
        failures_note_start(worker, code, why.chars);
    }
    on_changed(group, local_rank, W_EXITCODE((int)code, 0));
}

static void on_all_exited(void *owner)
{
    struct worker_group *group = owner;
    group->all_exited = group->running == 0;
    worker_group_finish_if_empty(group);
}

static void on_keeper_lost(void *owner)
{
    failures_flush(owner);
    finish(owner, WORKER_GROUP_KEEPER_LOST);
}

/* ---- The group as a whole ---- */

static const char *why_no_hook(const struct launch *launch)
{
    if (launch->hook[0] != '\0') {
        return "";
    }
    return launch->options->no_hook
               ? "--no-hook leaves PyTorch's collectives and Python's stacks unseen"
               : "the hook could not be put on PYTHONPATH, so PyTorch's collectives are unseen";
}

static void start_sampler(struct worker_group *group, struct text *why)
{
    const struct worker_group_config *config = &group->config;
    call_forget(&group->hangs.call);
    group->hangs = (struct hangs){.link = config->link,
                                  .launch = config->launch,
                                  .attempt = config->attempt,
                                  .timed_out = failures_note_hang,
                                  .owner = group};
    if (group->sampler != NULL) {
        sampler_resume(group->sampler, group->gateway, group->joined.generation);
        return;
    }
    group->sampler =
        sampler_new(&(struct sampler_config){.base = config->base,
                                             .link = config->link,
                                             .gateway = group->gateway,
                                             .generation = group->joined.generation,
                                             .first_rank = group->joined.rank,
                                             .processes = config->launch->processes,
                                             .is_restart = group->joined.number > 1,
                                             .unavailable = why_no_hook(config->launch),
                                             .waited = on_waited,
                                             .owner = group});
    if (group->sampler == NULL) {
        text_fail(why, "cannot open a socket for the workers: %s", strerror(errno));
    }
}

static void save_assignment(struct worker_group *group, const Wire__Joined *joined)
{
    struct worker_place place =
        worker_place(group->config.launch, &(struct assignment){.node_rank = joined->node_rank,
                                                                .node_count = joined->node_count});
    struct ranks replaced = ranks_view(joined->replaced);
    ranks_free(&group->replaced);
    group->replaced = ranks_copy(&replaced);
    group->wire_replaced = wire_ranks(&group->replaced);
    group->joined = *joined;
    group->joined.local_rank = place.local_rank;
    group->joined.local_size = place.local_size;
    group->joined.node_rank = place.node_rank;
    group->joined.node_count = place.node_count;
    group->joined.master_host = group->joined.whole_restart = "";
    group->joined.master = NULL;
    group->joined.replaced = joined->replaced != NULL ? &group->wire_replaced : NULL;
}

static void on_mpi_logged(void *owner, uint32_t local_rank, struct span message)
{
    redirects_insert(((struct worker_group *)owner)->redirects, local_rank, message);
}

/* The new gateway takes over the address of the last one, at which the survivors wait. */
static bool open_gateway(struct worker_group *group, uint32_t launchers, struct text *why)
{
    const struct launch *launch = group->config.launch;
    struct gateway *gateway = gateway_new(
        &(struct gateway_config){
            .base = group->config.base,
            .link = group->config.link,
            .job = launch->job,
            .run_id = launch->run_id,
            .processes = launch->processes,
            .launchers = launchers,
            .joined = &group->joined,
            .master = group->config.master,
            .changed = group->config.ended,
            .predecessor = group->gateway,
            .rejoins_changed = launch->options->replaces_ranks ? survivors_note_rejoins : NULL,
            .mpi = mpi_is_on(&launch->mpi) ? &launch->mpi : NULL,
            .scratch = launch->logs.scratch,
            .mpi_logged = on_mpi_logged,
            .mpi_failed = failures_note_mpi,
            .owner = group},
        why);
    if (gateway == NULL) {
        return false;
    }
    gateway_free(group->gateway);
    group->gateway = gateway;
    for (uint32_t i = 0; i < launch->processes; i++) {
        gateway_worker_started(gateway, i, group->workers[i].pid);
    }
    return true;
}

void worker_group_start(struct worker_group *group, const struct worker_group_config *config,
                        const Wire__Joined *joined)
{
    group->config = *config;
    save_assignment(group, joined);
    failures_clear(group);
    group->next_to_start = 0;
    struct text why;
    bool is_open = open_gateway(group, joined->node_count, &why);
    if (is_open) {
        start_sampler(group, &why);
    }
    if (is_open && group->sampler != NULL) {
        spawn_next(group);
    } else {
        for (uint32_t i = 0; i < config->launch->processes; i++) {
            failures_note_start(&group->workers[i], EXIT_FAILURE, why.chars);
        }
    }
    worker_group_finish_if_empty(group);
}

struct worker_group *worker_group_new(const struct worker_group_config *config,
                                      const Wire__Joined *joined)
{
    static const struct keeper_handlers HANDLERS = {on_spawned, on_start_failed, on_changed,
                                                    on_all_exited, on_keeper_lost};
    struct worker_group *group =
        calloc(1, sizeof *group + config->launch->processes * sizeof(struct worker));
    struct redirects *redirects = redirects_new(config->base, config->launch);
    struct worker_watchdog *watchdog =
        watchdog_new(config->base, &config->launch->watchdog, config->launch->processes,
                     failures_note_stuck, group);
    if (group == NULL || redirects == NULL || watchdog == NULL) {
        watchdog_free(watchdog);
        free(group);
        redirects_free(redirects);
        return NULL;
    }
    group->config = *config;
    group->first_attempt = config->attempt;
    group->redirects = redirects;
    group->watchdog = watchdog;
    group->all_exited = true;
    for (uint32_t i = 0; i < config->launch->processes; i++) {
        group->workers[i].group = group;
    }
    reports_init(&group->reports, config->base, config->link, joined->generation);
    evtimer_assign(&group->stop_timer, config->base, on_stop_timer, group);
    evtimer_assign(&group->orphan_timer, config->base, on_orphan_timer, group);
    oom_watch_start(&group->oom, config->base);
    keeper_watch(config->keeper, config->base, &HANDLERS, group);
    survivors_init(group);
    worker_group_start(group, config, joined);
    return group;
}

void worker_group_free(struct worker_group *group)
{
    if (group == NULL) {
        return;
    }
    keeper_watch(group->config.keeper, NULL, NULL, NULL);
    failures_clear(group);
    evtimer_del(&group->rejoin_timer);
    evtimer_del(&group->orphan_timer);
    evtimer_del(&group->stop_timer);
    call_forget(&group->hangs.call);
    sampler_free(group->sampler);
    gateway_free(group->gateway);
    watchdog_free(group->watchdog);
    oom_watch_stop(&group->oom);
    redirects_free(group->redirects);
    ranks_free(&group->replaced);
    ranks_free(&group->survivor_ranks);
    free(group);
}

enum worker_group_state worker_group_state(const struct worker_group *group)
{
    return group->state;
}

const struct failure *worker_group_failure(const struct worker_group *group)
{
    return group->failure.exit_code != 0 ? &group->failure : NULL;
}

struct gateway *worker_group_gateway(const struct worker_group *group)
{
    return group->gateway;
}

struct sampler *worker_group_sampler(const struct worker_group *group)
{
    return group->sampler;
}

void worker_group_resume_output(struct worker_group *group)
{
    redirects_resume(group->redirects);
}
