#include "run/workers/crew.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/timer.h"
#include "run/output/error_file.h"
#include "run/output/outlets.h"
#include "run/output/say.h"
#include "run/process.h"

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
    pid_t pid; /* 0 unless it is running. */
    bool stopped;
};

struct crew {
    struct crew_config config;
    Wire__Joined joined; /* With the first worker's place on its host, and without pointers. */
    struct gateway *gateway;
    struct outlets *outlets;
    struct watchdog *watchdog;

    enum crew_state state;
    enum urgency urgency;
    int preempted_by;
    struct event urgency_timer, sweep_timer;
    struct failure failure;
    uint32_t running;
    struct member members[];
};

/* ---- Telling the store ---- */

/* However long the store is away, it must hear of this. */
static void tell(const struct crew *crew, Wire__Request *request)
{
    request->generation = crew->joined.generation;
    request->timeout_ms = WAIT_FOREVER;
    link_send(crew->config.link, request, NULL, NULL);
}

/* For `count` workers from the `first`. */
static void send_leave(const struct crew *crew, Wire__Leave leave, uint32_t first, uint32_t count)
{
    uint32_t ranks[MOST_PROCESSES];
    for (uint32_t i = 0; i < count; i++) {
        ranks[i] = crew->joined.rank + first + i;
    }
    leave.n_processes = count;
    leave.processes = ranks;
    tell(crew, REQUEST(LEAVE, leave, &leave));
}

static Wire__Leave good_leave(const struct crew *crew, struct phrase *cause)
{
    Wire__Leave leave = WIRE__LEAVE__INIT;
    if (crew->preempted_by != 0) {
        *cause = phrase_of("stopped because %s got %s",
                           crew->config.hosts_store ? "the launcher that hosts the store"
                                                    : "the launcher",
                           SIGNAL_NAME(crew->preempted_by));
        leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        leave.cause = cause->chars;
        leave.no_restart = crew->config.hosts_store;
        leave.exit_code = 128 + (uint32_t)crew->preempted_by;
    }
    return leave;
}

/* Workers elsewhere may fail, for want of ours, before any of ours has exited. */
static void warn_of_preemption(const struct crew *crew)
{
    struct phrase cause;
    Wire__Leave leave = good_leave(crew, &cause);
    leave.impending = true;
    if (crew->state == CREW_WORKING) {
        tell(crew, REQUEST(LEAVE, leave, &leave));
    }
}

struct link_call *crew_sign_off(struct crew *crew, link_reply_handler *handler, void *context)
{
    struct phrase cause;
    Wire__Leave leave = good_leave(crew, &cause);
    leave.all = true;
    Wire__Request *request = REQUEST(LEAVE, leave, &leave);
    request->generation = crew->joined.generation;
    request->timeout_ms = handler != NULL ? SIGN_OFF_MS : WAIT_FOREVER;
    return link_send(crew->config.link, request, handler, context);
}

static void note_stopped(struct crew *crew, uint32_t local_rank, bool stopped)
{
    if (crew->members[local_rank].stopped == stopped) {
        return;
    }
    crew->members[local_rank].stopped = stopped;
    uint32_t rank = crew->joined.rank + local_rank;
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = stopped ? WIRE__MARK__KIND__STOPPED : WIRE__MARK__KIND__RESUMED;
    mark.n_processes = 1;
    mark.processes = &rank;
    tell(crew, REQUEST(MARK, mark, &mark));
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
    keeper_sweep(crew->config.keeper);
    ask_to_end(crew, SIGTERM, 0);
}

void crew_stop(struct crew *crew, uint32_t delay_ms)
{
    if (delay_ms == 0 && crew->urgency < ASKED_TO_END) {
        ask_to_end(crew, SIGTERM, 0);
    } else if (crew->urgency == LEFT_ALONE && crew->state == CREW_WORKING) {
        crew->urgency = EXPECTED_TO_END;
        timer_start(&crew->urgency_timer, delay_ms);
    }
}

void crew_preempt(struct crew *crew, int signal, pid_t sender)
{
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

static void fail(struct crew *crew, uint32_t first, uint32_t count, const char *cause,
                 uint32_t exit_code, struct span detail)
{
    const struct launch *launch = crew->config.launch;
    struct blob *quoted = quote(crew, detail);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__FAILED;
    leave.cause = wire_string(cause);
    leave.exit_code = exit_code;
    leave.detail = quoted != NULL ? wire_bytes(quoted->data, quoted->size) : wire_bytes(NULL, 0);
    send_leave(crew, leave, first, count);

    struct failure *failure = &crew->failure;
    if (failure->exit_code == 0) {
        text_add(&failure->sentence, "rank %u (%s) %s", crew->joined.rank + first,
                 ESCAPED(launch->options->environment.host), cause);
        failure->exit_code = exit_code;
        failure->detail = quoted != NULL ? blob_share(quoted) : NULL;
        logs_path(&launch->logs, crew->config.attempt, (int)first, "error.json",
                  failure->error_file);
    }
    blob_drop(quoted);
    if (!launch->options->keep_survivors) {
        crew_stop(crew, 0);
    }
}

static void report_failed_exit(struct crew *crew, uint32_t local_rank, int status, struct span tail)
{
    char path[PATH_MAX];
    logs_path(&crew->config.launch->logs, crew->config.attempt, (int)local_rank, "error.json",
              path);
    char *traceback = error_file_read(path);
    struct span detail = traceback != NULL ? (struct span){traceback, strlen(traceback)} : tail;
    if (WIFSIGNALED(status)) {
        fail(crew, local_rank, 1, PHRASE("was killed by %s", SIGNAL_NAME(WTERMSIG(status))),
             128 + (uint32_t)WTERMSIG(status), detail);
    } else {
        fail(crew, local_rank, 1, PHRASE("exited with code %d", WEXITSTATUS(status)),
             (uint32_t)WEXITSTATUS(status), detail);
    }
    free(traceback);
}

static void on_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code)
{
    struct crew *crew = owner;
    if (crew->urgency == LEFT_ALONE) {
        fail(crew, local_rank, 1, cause, exit_code, outlets_catch_up(crew->outlets, local_rank));
    }
}

static void on_changed(void *owner, uint32_t local_rank, int status)
{
    struct crew *crew = owner;
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        note_stopped(crew, local_rank, WIFSTOPPED(status));
        return;
    }
    crew->members[local_rank].pid = 0;
    if (--crew->running == 0) {
        timer_start(&crew->sweep_timer, SWEEP_AFTER_MS);
    }
    gateway_worker_exited(crew->gateway, local_rank);
    watchdog_exited(crew->watchdog, local_rank);
    struct span tail = outlets_catch_up(crew->outlets, local_rank);
    if (crew->preempted_by != 0 || (status == 0 && crew->urgency == LEFT_ALONE)) {
        struct phrase cause;
        send_leave(crew, good_leave(crew, &cause), local_rank, 1);
    } else if (crew->urgency == LEFT_ALONE) {
        report_failed_exit(crew, local_rank, status, tail);
    }
}

static void on_emptied(void *owner)
{
    struct crew *crew = owner;
    if (crew->running == 0) {
        finish(crew, CREW_GONE);
    }
}

static void on_keeper_lost(void *owner)
{
    finish(owner, CREW_ABANDONED);
}

/* ---- Starting ---- */

static void fail_to_start(struct crew *crew, uint32_t first, uint32_t exit_code, const char *why)
{
    fail(crew, first, crew->config.launch->processes - first, "could not be started", exit_code,
         (struct span){why, strlen(why)});
    if (crew->running == 0) {
        finish(crew, CREW_GONE);
    }
}

static bool start_member(struct crew *crew, const struct assignment *assignment)
{
    uint32_t local_rank = assignment->local_rank;
    struct text why;
    int fds[2];
    if (!outlets_open(crew->outlets, assignment, fds, &why)) {
        fail_to_start(crew, local_rank, EXIT_FAILURE, why.chars);
        return false;
    }
    pid_t pid = keeper_spawn(crew->config.keeper, assignment, fds);
    int error = errno;
    close(fds[0]);
    close(fds[1]);
    if (pid < 0) {
        bool unknown_kind = error == ENOENT || error == ENOEXEC;
        text_fail(&why, "cannot run %s: %s%s", QUOTED(crew->config.launch->command.path),
                  strerror(error), unknown_kind ? "; if it is a script, check its #! line" : "");
        fail_to_start(crew, local_rank, error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN,
                      why.chars);
        return false;
    }
    crew->members[local_rank].pid = pid;
    crew->running++;
    gateway_worker_started(crew->gateway, local_rank, pid);
    watchdog_started(crew->watchdog, local_rank, assignment->rank, pid);
    return true;
}

static void start_members(struct crew *crew)
{
    const Wire__Joined *joined = &crew->joined;
    struct assignment assignment = {
        .attempt = crew->config.attempt,
        .generation = joined->number,
        .restarts = joined->restarts,
        .rank = joined->rank,
        .world_size = joined->world_size,
        .node_rank = joined->node_rank,
        .node_count = joined->node_count,
        .role_rank = joined->role_size > 0 ? joined->role_rank : joined->rank,
        .role_size = joined->role_size > 0 ? joined->role_size : joined->world_size,
        .master = crew->config.master->address,
        .gateway = phrase_of("%s", gateway_address(crew->gateway)),
        .gateway_port = gateway_port(crew->gateway),
    };
    while (assignment.local_rank < crew->config.launch->processes &&
           start_member(crew, &assignment)) {
        assignment.local_rank++;
        assignment.rank++;
        assignment.role_rank++;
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
        start_members(crew);
    } else {
        fail_to_start(crew, 0, EXIT_FAILURE, why.chars);
    }
}

struct crew *crew_new(const struct crew_config *config, const Wire__Joined *joined)
{
    static const struct keeper_handlers HANDLERS = {on_changed, on_emptied, on_keeper_lost};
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
    evtimer_assign(&crew->urgency_timer, config->base, on_urgency_grows, crew);
    evtimer_assign(&crew->sweep_timer, config->base, on_sweep_due, crew);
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
    evtimer_del(&crew->sweep_timer);
    evtimer_del(&crew->urgency_timer);
    gateway_free(crew->gateway);
    watchdog_free(crew->watchdog);
    outlets_free(crew->outlets);
    blob_drop(crew->failure.detail);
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

void crew_resume_output(struct crew *crew)
{
    outlets_resume(crew->outlets);
}
