/* Runs the agent and handles signals, until the node has left the job and its output is written. */
#include "run/main_loop.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/stream.h"
#include "run/agent/agent.h"
#include "run/os/process.h"
#include "run/output/say.h"
#include "run/output/sink.h"

enum {
    QUIET_WAIT_MS = 5000,
    SHORTEST_EXIT_WAIT_MS = 1000,
};

struct main_loop {
    const struct launch *launch;
    struct keeper *keeper;
    struct store *store;
    struct event_base *base;
    struct agent *agent;
    struct event signals, left, wait_timer, exit_timer;
};

static void end_if_done(const struct main_loop *loop)
{
    if (agent_fsm(loop->agent)->state == AGENT_LEFT && loop->store->pid == 0 && sinks_empty()) {
        event_base_loopbreak(loop->base);
    }
}

static void on_child_changed(const struct main_loop *loop)
{
    if (store_reap(loop->store)) {
        agent_on_store_died(loop->agent);
        end_if_done(loop);
    }
    if (keeper_has_died(loop->keeper)) {
        agent_on_keeper_died(loop->agent);
    }
}

static void on_signal(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct main_loop *loop = argument;
    struct signalfd_siginfo info;
    while (read(fd, &info, sizeof info) == sizeof info) {
        int signal = (int)info.ssi_signo;
        if (signal == SIGUSR1 || signal == SIGUSR2) {
            keeper_forward(loop->keeper, signal, (pid_t)info.ssi_pid);
        } else if (signal == SIGCHLD) {
            on_child_changed(loop);
        } else if (agent_fsm(loop->agent)->state == AGENT_LEFT) {
            event_base_loopbreak(loop->base);
        } else {
            agent_preempt(loop->agent, signal, (pid_t)info.ssi_pid);
        }
    }
    keeper_reap_orphans(loop->keeper, loop->store->pid);
}

static void on_left(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct main_loop *loop = argument;
    const struct agent_fsm *fsm = agent_fsm(loop->agent);
    timer_start(&loop->wait_timer, QUIET_WAIT_MS);
    if (fsm->signalled) {
        /* Other nodes need our store through their own grace period, if they have workers. */
        uint32_t exit_ms = fsm->generation != 0 ? loop->launch->options->grace_ms : 0;
        timer_start(&loop->exit_timer, MAX(exit_ms, SHORTEST_EXIT_WAIT_MS));
    }
    end_if_done(loop);
}

static void on_drained(void *owner)
{
    const struct main_loop *loop = owner;
    agent_resume_output(loop->agent);
    end_if_done(loop);
}

static void on_long_wait(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    const struct main_loop *loop = argument;
    if (loop->store->pid != 0) {
        say("staying until the other nodes have left the store that this launcher hosts");
    }
}

static void on_exit_timer(evutil_socket_t fd, short what, void *base)
{
    (void)fd;
    (void)what;
    event_base_loopbreak(base);
}

static int run(struct main_loop *loop)
{
    int exit_code = 0;
    loop->agent = agent_new(&(struct agent_config){.base = loop->base,
                                                   .launch = loop->launch,
                                                   .keeper = loop->keeper,
                                                   .store = loop->store,
                                                   .left = &loop->left},
                            &exit_code);
    if (loop->agent == NULL) {
        return exit_code;
    }
    int signals = process_open_signals(&loop->launch->options->terminating);
    event_assign(&loop->signals, loop->base, signals, EV_READ | EV_PERSIST, on_signal, loop);
    if (event_add(&loop->signals, NULL) != 0 || !sinks_start(loop->base, on_drained, loop)) {
        agent_give_up(loop->agent, "out of memory, threads or file descriptors");
    }
    event_base_dispatch(loop->base);
    sinks_stop();
    exit_code = agent_fsm(loop->agent)->exit_code;
    agent_free(loop->agent);
    event_del(&loop->signals);
    close(signals);
    return exit_code != UNDECIDED ? exit_code : EXIT_FAILURE;
}

int main_loop_run(const struct launch *launch, struct keeper *keeper, struct store *store)
{
    struct main_loop loop = {
        .launch = launch, .keeper = keeper, .store = store, .base = loop_new()};
    if (loop.base == NULL) {
        say("out of memory or file descriptors");
        return EXIT_FAILURE;
    }
    event_assign(&loop.left, loop.base, -1, 0, on_left, &loop);
    evtimer_assign(&loop.wait_timer, loop.base, on_long_wait, &loop);
    evtimer_assign(&loop.exit_timer, loop.base, on_exit_timer, loop.base);
    int exit_code = run(&loop);
    event_base_free(loop.base);
    return exit_code;
}
