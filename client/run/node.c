#include "run/node.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "link/timer.h"
#include "run/joining.h"
#include "run/output/error_file.h"
#include "run/output/say.h"
#include "run/output/sink.h"
#include "run/process.h"
#include "run/workers/crew.h"

enum {
    ABORT_DELAY_MS = 3000, /* Workers learn of an abort themselves, and may want to say so. */
    QUIET_WAIT_MS = 5000,
    SHORTEST_PARTING_MS = 1000,
    UNDECIDED = -1,
};

struct node {
    const struct launch *launch;
    struct keeper *keeper;
    struct store *store;
    struct event_base *base;
    struct link *link; /* NULL once we have left the job. */
    struct joining joining;
    struct master master;

    struct crew *crew; /* NULL while joining. */
    uint32_t attempts;
    uint64_t generation;
    uint32_t node_rank;
    Wire__Notice__Verdict verdict;
    uint32_t lost_shown;
    bool signed_off;
    bool lingered; /* MASTER_ADDR has been served for a grace period after our own workers. */

    int exit_code; /* Once it is decided, we are on our way out. */
    bool signalled;
    bool may_leave;

    /* Nothing is freed from a handler: each makes `step` active, which acts on the state. */
    struct event step;
    struct event signals, outage_timer, wait_timer, linger_timer, parting_timer;
};

static void schedule_step(struct node *node)
{
    event_active(&node->step, 0, 0);
}

/* The first reason to end gives the exit code. */
static void decide(struct node *node, int exit_code)
{
    if (node->exit_code == UNDECIDED) {
        node->exit_code = exit_code;
        joining_stop(&node->joining);
        store_dismiss(node->store);
        schedule_step(node);
    }
}

/* For when the store cannot give its verdict, so that what we saw ourselves has to do. */
static void give_up(struct node *node, const char *reason)
{
    if (node->exit_code != UNDECIDED) {
        return;
    }
    const struct failure *failure = node->crew != NULL ? crew_failure(node->crew) : NULL;
    say("%s", reason);
    if (failure != NULL) {
        say("before that, %s", failure->sentence.chars);
    }
    if (failure != NULL && failure->detail != NULL) {
        say_quoting(failure->detail->data, failure->detail->size);
    }
    int exit_code = failure != NULL ? (int)failure->exit_code : EXIT_FAILURE;
    error_file_write(node->link, NULL, reason, NULL, 0, exit_code);
    decide(node, exit_code);
    if (node->crew != NULL) {
        crew_stop(node->crew, 0);
    }
}

/* ---- The store's news ---- */

static void announce(const char *consequence, const Wire__Notice *notice)
{
    say("%s: %s", consequence, notice->cause);
    say_quoting(notice->detail.data, notice->detail.len);
}

static void announce_losses(struct node *node, const Wire__Notice *notice)
{
    struct ranks lost = {0};
    if (!ranks_from_wire(notice->lost, INT32_MAX, &lost) || lost.count == node->lost_shown) {
        return;
    }
    if (node->lost_shown == 0) {
        announce("the survivors run on", notice);
    } else {
        say("the survivors run on without %s", RANKS(&lost));
    }
    node->lost_shown = lost.count;
}

static void fail_with(struct node *node, const Wire__Notice *notice)
{
    bool fenced = notice->verdict == WIRE__NOTICE__VERDICT__FENCED;
    announce(fenced ? "stopping" : "the job failed", notice);
    int exit_code = notice->exit_code % 256 != 0 ? (int)(notice->exit_code % 256) : EXIT_FAILURE;
    const struct failure *own = node->crew != NULL ? crew_failure(node->crew) : NULL;
    bool is_own =
        own != NULL && own->detail != NULL &&
        wire_bytes_equal(wire_bytes(own->detail->data, own->detail->size), notice->detail);
    error_file_write(node->link, is_own ? own->error_file : NULL, notice->cause,
                     notice->detail.data, notice->detail.len, exit_code);
    decide(node, exit_code);
}

static void follow_verdict(struct node *node, const Wire__Notice *notice)
{
    if (notice->verdict == WIRE__NOTICE__VERDICT__RESTART) {
        uint32_t most = node->launch->options->max_restarts;
        bool unlimited = most == INT32_MAX; /* As under torchrun, which keeps its own count. */
        announce(unlimited ? "restarting"
                           : PHRASE("restarting (%u of %u restarts spent)", notice->restarts, most),
                 notice);
        schedule_step(node);
    } else if (notice->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        decide(node, EXIT_SUCCESS);
    } else {
        fail_with(node, notice);
    }
}

static void on_noticed(void *owner, const Wire__Notice *notice)
{
    struct node *node = owner;
    if (node->crew == NULL || notice->generation != node->generation) {
        return;
    }
    if (crew_gateway(node->crew) != NULL) {
        gateway_noticed(crew_gateway(node->crew), notice);
    }
    if (node->exit_code != UNDECIDED) {
        return;
    }
    if (notice->verdict == WIRE__NOTICE__VERDICT__RUNNING) {
        announce_losses(node, notice);
    } else if (notice->verdict != node->verdict) {
        node->verdict = notice->verdict;
        follow_verdict(node, notice);
        crew_stop(node->crew, notice->aborted ? ABORT_DELAY_MS : 0);
    }
}

static void on_held(void *owner, uint32_t ms)
{
    struct node *node = owner;
    if (node->crew != NULL && crew_gateway(node->crew) != NULL) {
        gateway_held(crew_gateway(node->crew), ms);
    }
    if (ms > 0) {
        say("an operator holds the job: for up to %s, no lease or deadline runs", DURATION(ms));
    } else {
        say("the job is no longer held");
    }
}

static void on_join_answered(void *owner, const Wire__Reply *reply)
{
    struct node *node = owner;
    if (reply->notice != NULL && reply->notice->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        say("the job has finished without needing this spare");
        decide(node, EXIT_SUCCESS);
        return;
    }
    if (reply->notice != NULL) {
        fail_with(node, reply->notice);
        return;
    }
    if (reply->joined == NULL) {
        give_up(node, reply->error != NULL ? reply->error->message : "the store gave no ranks");
        return;
    }
    node->generation = reply->joined->generation;
    node->node_rank = reply->joined->node_rank;
    node->verdict = WIRE__NOTICE__VERDICT__RUNNING;
    node->lost_shown = 0;
    node->signed_off = node->lingered = false;
    master_settle(&node->master, reply->joined);
    struct crew_config config = {.base = node->base,
                                 .link = node->link,
                                 .keeper = node->keeper,
                                 .launch = node->launch,
                                 .master = &node->master,
                                 .attempt = node->attempts++,
                                 .hosts_store = node->store->pid != 0,
                                 .ended = &node->step};
    node->crew = crew_new(&config, reply->joined);
    if (node->crew == NULL) {
        give_up(node, "out of memory");
    }
}

static void on_pinging(void *owner, Wire__Ping *ping)
{
    struct node *node = owner;
    if (node->crew != NULL && crew_gateway(node->crew) != NULL) {
        crew_check_stopped(node->crew);
        gateway_pinging(crew_gateway(node->crew), ping);
    }
}

static void on_broken(void *owner, const muster_error *error)
{
    struct node *node = owner;
    if (node->crew != NULL && crew_gateway(node->crew) != NULL) {
        gateway_broken(crew_gateway(node->crew), error);
    }
    give_up(node, error->message);
}

/* A standing store may be restarted. A private one that is silent has died with its launcher. */
static uint32_t longest_outage(const struct node *node)
{
    const Wire__Welcome *welcome = link_welcome(node->link);
    return welcome->is_private ? welcome->lease_ms
                               : MAX(welcome->lease_ms, node->launch->options->join_timeout_ms);
}

static void on_disconnected(void *owner)
{
    struct node *node = owner;
    if (!evtimer_pending(&node->outage_timer, NULL) && node->exit_code == UNDECIDED) {
        uint64_t ms = (uint64_t)longest_outage(node) + job_clock_hold_ms(link_clock(node->link));
        say("lost the connection to the store; trying again for %s", DURATION(ms));
        timer_start(&node->outage_timer, (uint32_t)MIN(ms, UINT32_MAX));
    }
}

static void on_welcomed(void *owner, const Wire__Welcome *welcome)
{
    (void)welcome;
    struct node *node = owner;
    if (evtimer_pending(&node->outage_timer, NULL)) {
        say("connected to the store again");
        evtimer_del(&node->outage_timer);
    }
}

static void on_outage_too_long(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct node *node = argument;
    const char *trouble = link_trouble(node->link);
    struct text reason = {0};
    text_add(&reason, "the job cannot go on, as its store has been gone for %s: %s",
             DURATION(longest_outage(node)), trouble != NULL ? trouble : "");
    if (link_welcome(node->link)->is_private) {
        text_add(&reason, "; it ended with the launcher that hosted it, as a standing musterd "
                          "would not");
    }
    give_up(node, reason.chars);
}

/* ---- Signals ---- */

static void on_terminating_signal(struct node *node, int signal, pid_t sender)
{
    if (node->link == NULL) {
        event_base_loopbreak(node->base);
        return;
    }
    if (!node->signalled) {
        say("got %s; stopping", SIGNAL_NAME(signal));
    }
    if (node->signalled && signal == SIGINT) {
        event_active(&node->linger_timer, EV_TIMEOUT, 0);
    }
    node->signalled = true;
    decide(node, 128 + signal);
    if (node->crew != NULL) {
        crew_preempt(node->crew, signal, sender);
    }
}

static void on_signal(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct node *node = argument;
    struct signalfd_siginfo info;
    while (read(fd, &info, sizeof info) == sizeof info) {
        int signal = (int)info.ssi_signo;
        if (signal == SIGUSR1 || signal == SIGUSR2) {
            keeper_forward(node->keeper, signal, (pid_t)info.ssi_pid);
        } else if (signal != SIGCHLD) {
            on_terminating_signal(node, signal, (pid_t)info.ssi_pid);
        } else if (store_reap(node->store)) {
            give_up(node, "the job cannot go on, as its private store has died");
            schedule_step(node);
        }
    }
    keeper_reap_orphans(node->keeper, node->store->pid);
}

static int open_signals(const struct options *options)
{
    sigset_t handled = options->terminating;
    sigaddset(&handled, SIGUSR1);
    sigaddset(&handled, SIGUSR2);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    raise(SIGCHLD); /* The store may have ended already. */
    return signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* ---- Steps ---- */

static void on_signed_off(void *context, const Wire__Reply *reply)
{
    (void)reply;
    struct node *node = context;
    node->may_leave = true;
    schedule_step(node);
}

/* Workers elsewhere may be saving a checkpoint through this node's MASTER_ADDR. */
static bool must_linger(struct node *node)
{
    const struct options *options = node->launch->options;
    struct gateway *gateway = node->crew != NULL ? crew_gateway(node->crew) : NULL;
    if (gateway == NULL || node->lingered || options->keep_survivors ||
        link_trouble(node->link) != NULL || !gateway_is_needed(gateway)) {
        evtimer_del(&node->linger_timer);
        return false;
    }
    if (!evtimer_pending(&node->linger_timer, NULL)) {
        timer_start(&node->linger_timer, options->grace_ms);
    }
    return true;
}

static void on_lingered(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct node *node = argument;
    node->lingered = true;
    schedule_step(node);
}

static void leave(struct node *node)
{
    if (node->signalled && node->crew != NULL && !node->signed_off) {
        node->signed_off = true;
        node->may_leave = crew_sign_off(node->crew, on_signed_off, node) == NULL;
    }
    if (!node->may_leave || must_linger(node)) {
        return;
    }
    /* Other nodes need our store through their own grace period, if they have workers to stop. */
    uint32_t parting_ms = node->crew != NULL ? node->launch->options->grace_ms : 0;
    evtimer_del(&node->outage_timer);
    crew_free(node->crew);
    node->crew = NULL;
    master_release(&node->master);
    link_free(node->link);
    node->link = NULL;
    timer_start(&node->wait_timer, QUIET_WAIT_MS);
    if (node->signalled) {
        timer_start(&node->parting_timer, MAX(parting_ms, SHORTEST_PARTING_MS));
    }
}

static void rejoin(struct node *node)
{
    if (must_linger(node)) {
        return;
    }
    evtimer_del(&node->wait_timer);
    crew_free(node->crew);
    node->crew = NULL;
    joining_start(&node->joining, (int)node->node_rank);
}

static void act_without_workers(struct node *node)
{
    enum crew_state state = node->crew != NULL ? crew_state(node->crew) : CREW_GONE;
    if (state == CREW_STUCK) {
        give_up(node, "a worker has outlived SIGKILL, so this node leaves the job; look for a "
                      "hung driver or file system");
    } else if (state == CREW_ABANDONED) {
        give_up(node, "muster-keeper was killed, and the workers with it");
    }
    if (node->exit_code != UNDECIDED) {
        leave(node);
    } else if (node->crew != NULL && node->verdict == WIRE__NOTICE__VERDICT__RESTART) {
        rejoin(node);
    } else if (node->crew != NULL && !node->signed_off &&
               (crew_failure(node->crew) == NULL || node->launch->options->keep_survivors)) {
        node->signed_off = true;
        crew_sign_off(node->crew, NULL, NULL);
        timer_start(&node->wait_timer, QUIET_WAIT_MS);
    }
}

static void on_step(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct node *node = argument;
    if (node->link != NULL && (node->crew == NULL || crew_state(node->crew) != CREW_WORKING)) {
        act_without_workers(node);
    }
    if (node->link == NULL && node->store->pid == 0 && sinks_empty()) {
        event_base_loopbreak(node->base);
    }
}

static void on_drained(void *owner)
{
    struct node *node = owner;
    if (node->crew != NULL) {
        crew_resume_output(node->crew);
    }
    schedule_step(node);
}

static void on_long_wait(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    const struct node *node = argument;
    if (node->link != NULL) {
        say("this node's workers are done; waiting for those of the other nodes");
    } else if (node->store->pid != 0) {
        say("staying until the other nodes have left the store that this launcher hosts");
    }
}

static void on_parting_over(evutil_socket_t fd, short what, void *base)
{
    (void)fd;
    (void)what;
    event_base_loopbreak(base);
}

static void run(struct node *node)
{
    static const struct link_handlers HANDLERS = {.welcomed = on_welcomed,
                                                  .held = on_held,
                                                  .disconnected = on_disconnected,
                                                  .noticed = on_noticed,
                                                  .pinging = on_pinging,
                                                  .broken = on_broken};
    const struct options *options = node->launch->options;
    struct link_config config = {.addr = node->store->addr.chars,
                                 .job = node->launch->job,
                                 .credentials = node->store->credentials,
                                 .lease_ms = options->lease_ms};
    if (node->store->kind == STORE_ALONE) {
        config.lease_ms = INT32_MAX; /* Nobody waits for this node, so Ctrl-Z need not end it. */
    }
    muster_error error;
    if (link_new(node->base, &config, &HANDLERS, node, &node->link, &error) != MUSTER_OK) {
        say("%s", error.message);
        node->exit_code = error.status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILURE;
        return;
    }
    joining_init(&node->joining, node->base, node->link, node->launch, &node->master,
                 on_join_answered, node);
    if (event_add(&node->signals, NULL) != 0 || !sinks_start(node->base, on_drained, node)) {
        give_up(node, "out of memory, threads or file descriptors");
    } else {
        joining_start(&node->joining, -1);
    }
    event_base_dispatch(node->base);
    sinks_stop();
}

int node_run(const struct launch *launch, struct keeper *keeper, struct store *store)
{
    struct node node = {.launch = launch,
                        .keeper = keeper,
                        .store = store,
                        .base = loop_new(),
                        .exit_code = UNDECIDED,
                        .may_leave = true};
    if (node.base == NULL) {
        say("out of memory or file descriptors");
        return EXIT_FAILURE;
    }
    master_init(&node.master, launch->options, store);
    int signals = open_signals(launch->options);
    event_assign(&node.signals, node.base, signals, EV_READ | EV_PERSIST, on_signal, &node);
    event_assign(&node.step, node.base, -1, 0, on_step, &node);
    evtimer_assign(&node.outage_timer, node.base, on_outage_too_long, &node);
    evtimer_assign(&node.wait_timer, node.base, on_long_wait, &node);
    evtimer_assign(&node.linger_timer, node.base, on_lingered, &node);
    evtimer_assign(&node.parting_timer, node.base, on_parting_over, node.base);
    run(&node);
    event_base_free(node.base);
    close(signals);
    return node.exit_code != UNDECIDED ? node.exit_code : EXIT_FAILURE;
}
