/* Starts and stops one node's workers. */
#include <errno.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "link/timer.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/workers/crew_state.h"

enum {
    /* What workers leave behind, such as a pipeline's end, often finishes by itself. */
    SWEEP_AFTER_MS = 200,
    STUCK_AFTER_MS = 60 * 1000, /* A process with much memory takes a while to die. */
    SIGN_OFF_MS = 2000,
};

/* ---- Telling the store ---- */

void crew_describe_good_leave(const struct crew *crew, struct report *report)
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
        crew_describe_good_leave(crew, &crew->warning);
        crew->warning.leave.impending = true;
        reports_file(&crew->reports, &crew->warning);
    }
}

struct link_call *crew_sign_off(struct crew *crew, link_reply_handler *handler, void *context)
{
    struct report report;
    crew_describe_good_leave(crew, &report);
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
void crew_finish_if_gone(struct crew *crew)
{
    if (crew->emptied && crew->reading == 0 && crew->bystander.call == NULL) {
        finish(crew, CREW_GONE);
    }
}

static void ask_to_end(struct crew *crew, int signal, pid_t sender)
{
    if (crew->state != CREW_WORKING) {
        return;
    }
    keeper_terminate(crew->config.keeper, signal, sender);
    survivors_dismiss(crew);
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
        crew_finish_if_gone(crew);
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
    failures_stop_inquiring(crew);
    if (delay_ms == 0 && crew->urgency < ASKED_TO_END) {
        ask_to_end(crew, SIGTERM, 0);
    } else if (crew->urgency == LEFT_ALONE && crew->state == CREW_WORKING) {
        crew->urgency = EXPECTED_TO_END;
        survivors_dismiss(crew);
        timer_start(&crew->urgency_timer, delay_ms);
    }
}

void crew_preempt(struct crew *crew, int signal, pid_t sender)
{
    failures_stop_inquiring(crew);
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

static void on_waited(void *owner, uint32_t local_rank, uint64_t ms)
{
    struct crew *crew = owner;
    /* A survivor may have stood still since an earlier generation. */
    ms = MIN(ms, clock_now_ms() - crew->resumed_ms);
    hangs_note_wait(&crew->hangs, local_rank, crew_carries_on(crew) ? ms : 0);
}

/* ---- Starting ---- */

static struct assignment assignment_of(const struct crew *crew, uint32_t local_rank)
{
    const Wire__Joined *joined = &crew->joined;
    return (struct assignment){
        .attempt = crew->config.attempt,
        .crew = crew->first_attempt,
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
    while (crew_carries_on(crew) && crew->ordered < crew->config.launch->processes) {
        struct member *member = &crew->members[crew->ordered];
        struct assignment assignment = assignment_of(crew, crew->ordered++);
        struct streams streams;
        struct text why;
        if (member->pid != 0) {
            continue;
        }
        member->attempt = assignment.attempt;
        if (crew->joined.replaced != NULL && ranks_index(&crew->replaced, assignment.rank) < 0) {
            text_fail(&why, "it ended after it had rejoined, and the others count on its state");
        } else if (outlets_open(crew->outlets, &assignment, &streams, &why)) {
            keeper_spawn(crew->config.keeper, &assignment, streams);
            crew->running++;
            crew->emptied = false;
            return;
        }
        failures_note_start(member, EXIT_FAILURE, why.chars);
    }
    if (crew_carries_on(crew)) {
        keeper_release(crew->config.keeper);
    }
}

/* ---- The keeper's news ---- */

static void on_spawned(void *owner, uint32_t local_rank, pid_t pid)
{
    struct crew *crew = owner;
    crew->members[local_rank].pid = crew->members[local_rank].session = pid;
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
    sampler_worker_ended(crew->sampler, local_rank, failures_note_exit(crew, local_rank, status));
    survivors_note_exit(crew, local_rank);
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
        failures_note_start(member, code, why.chars);
    }
    on_changed(crew, local_rank, W_EXITCODE((int)code, 0));
}

static void on_emptied(void *owner)
{
    struct crew *crew = owner;
    crew->emptied = crew->running == 0;
    crew_finish_if_gone(crew);
}

static void on_keeper_lost(void *owner)
{
    failures_flush(owner);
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
    hangs_stop(&crew->hangs);
    crew->hangs = (struct hangs){.link = config->link,
                                 .launch = config->launch,
                                 .attempt = config->attempt,
                                 .timed_out = failures_note_hang,
                                 .owner = crew};
    if (crew->sampler != NULL) {
        sampler_resume(crew->sampler, crew->gateway, crew->joined.generation);
        return;
    }
    crew->sampler = sampler_new(&(struct sampler_config){.base = config->base,
                                                         .link = config->link,
                                                         .gateway = crew->gateway,
                                                         .generation = crew->joined.generation,
                                                         .first_rank = crew->joined.rank,
                                                         .processes = config->launch->processes,
                                                         .is_restart = crew->joined.number > 1,
                                                         .unavailable = why_no_hook(config->launch),
                                                         .waited = on_waited,
                                                         .owner = crew});
    if (crew->sampler == NULL) {
        text_fail(why, "cannot open a socket for the workers: %s", strerror(errno));
    }
}

static void take_place(struct crew *crew, const Wire__Joined *joined)
{
    struct place place =
        worker_place(crew->config.launch, &(struct assignment){.node_rank = joined->node_rank,
                                                               .node_count = joined->node_count});
    struct ranks replaced = {0};
    ranks_from_wire(joined->replaced, INT32_MAX, &replaced);
    ranks_free(&crew->replaced);
    crew->replaced = ranks_copy(&replaced);
    crew->wire_replaced = wire_ranks(&crew->replaced);
    crew->joined = *joined;
    crew->joined.local_rank = place.local_rank;
    crew->joined.local_size = place.local_size;
    crew->joined.node_rank = place.node_rank;
    crew->joined.node_count = place.node_count;
    crew->joined.master_host = crew->joined.whole_restart = "";
    crew->joined.master = NULL;
    crew->joined.replaced = joined->replaced != NULL ? &crew->wire_replaced : NULL;
}

/* Survivors that wait at the last gateway find this one at its address. */
static void on_mpi_logged(void *owner, uint32_t local_rank, struct span message)
{
    outlets_insert(((struct crew *)owner)->outlets, local_rank, message);
}

static bool open_gateway(struct crew *crew, uint32_t launchers, struct text *why)
{
    const struct launch *launch = crew->config.launch;
    struct gateway *gateway = gateway_new(
        &(struct gateway_config){
            .base = crew->config.base,
            .link = crew->config.link,
            .job = launch->job,
            .run_id = launch->run_id,
            .processes = launch->processes,
            .launchers = launchers,
            .joined = &crew->joined,
            .master = crew->config.master,
            .changed = crew->config.ended,
            .predecessor = crew->gateway,
            .rejoins_changed = launch->options->replaces_ranks ? survivors_note_rejoins : NULL,
            .mpi = mpi_is_on(&launch->mpi) ? &launch->mpi : NULL,
            .scratch = launch->logs.scratch,
            .mpi_logged = on_mpi_logged,
            .mpi_failed = failures_note_mpi,
            .owner = crew},
        why);
    if (gateway == NULL) {
        return false;
    }
    gateway_free(crew->gateway);
    crew->gateway = gateway;
    for (uint32_t i = 0; i < launch->processes; i++) {
        gateway_worker_started(gateway, i, crew->members[i].pid);
    }
    return true;
}

void crew_start(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined)
{
    crew->config = *config;
    take_place(crew, joined);
    failures_clear(crew);
    crew->ordered = 0;
    struct text why;
    bool is_open = open_gateway(crew, joined->node_count, &why);
    if (is_open) {
        start_sampler(crew, &why);
    }
    if (is_open && crew->sampler != NULL) {
        spawn_next(crew);
    } else {
        for (uint32_t i = 0; i < config->launch->processes; i++) {
            failures_note_start(&crew->members[i], EXIT_FAILURE, why.chars);
        }
    }
    crew_finish_if_gone(crew);
}

struct crew *crew_new(const struct crew_config *config, const Wire__Joined *joined)
{
    static const struct keeper_handlers HANDLERS = {on_spawned, on_misfired, on_changed, on_emptied,
                                                    on_keeper_lost};
    struct crew *crew = calloc(1, sizeof *crew + config->launch->processes * sizeof(struct member));
    struct outlets *outlets = outlets_new(config->base, config->launch);
    struct watchdog *watchdog = watchdog_new(config->base, &config->launch->watchdog,
                                             config->launch->processes, failures_note_stuck, crew);
    if (crew == NULL || outlets == NULL || watchdog == NULL) {
        watchdog_free(watchdog);
        free(crew);
        outlets_free(outlets);
        return NULL;
    }
    crew->config = *config;
    crew->first_attempt = config->attempt;
    crew->outlets = outlets;
    crew->watchdog = watchdog;
    crew->emptied = true;
    for (uint32_t i = 0; i < config->launch->processes; i++) {
        crew->members[i].crew = crew;
    }
    reports_init(&crew->reports, config->base, config->link, joined->generation);
    evtimer_assign(&crew->urgency_timer, config->base, on_urgency_grows, crew);
    evtimer_assign(&crew->sweep_timer, config->base, on_sweep_due, crew);
    oom_watch_start(&crew->oom, config->base);
    keeper_watch(config->keeper, config->base, &HANDLERS, crew);
    survivors_init(crew);
    crew_start(crew, config, joined);
    return crew;
}

void crew_free(struct crew *crew)
{
    if (crew == NULL) {
        return;
    }
    keeper_watch(crew->config.keeper, NULL, NULL, NULL);
    failures_clear(crew);
    evtimer_del(&crew->round_timer);
    evtimer_del(&crew->sweep_timer);
    evtimer_del(&crew->urgency_timer);
    hangs_stop(&crew->hangs);
    sampler_free(crew->sampler);
    gateway_free(crew->gateway);
    watchdog_free(crew->watchdog);
    oom_watch_stop(&crew->oom);
    outlets_free(crew->outlets);
    ranks_free(&crew->replaced);
    ranks_free(&crew->survivor_ranks);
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
