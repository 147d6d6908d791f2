#include "run/node.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/stream.h"
#include "run/agent.h"
#include "run/output/say.h"
#include "run/output/sink.h"

enum {
    QUIET_WAIT_MS = 5000,
    SHORTEST_PARTING_MS = 1000,
};

struct node {
    const struct launch *launch;
    struct keeper *keeper;
    struct store *store;
    struct event_base *base;
    struct agent *agent;
    struct event signals, left, wait_timer, parting_timer;
};

static void end_if_done(const struct node *node)
{
    if (agent_decisions(node->agent)->has_left && node->store->pid == 0 && sinks_empty()) {
        event_base_loopbreak(node->base);
    }
}

static void on_child_changed(const struct node *node)
{
    if (store_reap(node->store)) {
        agent_on_store_died(node->agent);
        end_if_done(node);
    }
    if (keeper_has_died(node->keeper)) {
        agent_on_keeper_died(node->agent);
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
        } else if (signal == SIGCHLD) {
            on_child_changed(node);
        } else if (agent_decisions(node->agent)->has_left) {
            event_base_loopbreak(node->base);
        } else {
            agent_preempt(node->agent, signal, (pid_t)info.ssi_pid);
        }
    }
    keeper_reap_orphans(node->keeper, node->store->pid);
}

int node_open_signals(const struct options *options)
{
    sigset_t handled = options->terminating;
    sigaddset(&handled, SIGUSR1);
    sigaddset(&handled, SIGUSR2);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    raise(SIGCHLD); /* The store may have ended already. */
    return signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
}

static void on_left(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct node *node = argument;
    const struct decisions *decisions = agent_decisions(node->agent);
    timer_start(&node->wait_timer, QUIET_WAIT_MS);
    if (decisions->signalled) {
        /* Other nodes need our store through their own grace period, if they have workers. */
        uint32_t parting_ms = decisions->generation != 0 ? node->launch->options->grace_ms : 0;
        timer_start(&node->parting_timer, MAX(parting_ms, SHORTEST_PARTING_MS));
    }
    end_if_done(node);
}

static void on_drained(void *owner)
{
    const struct node *node = owner;
    agent_resume_output(node->agent);
    end_if_done(node);
}

static void on_long_wait(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    const struct node *node = argument;
    if (node->store->pid != 0) {
        say("staying until the other nodes have left the store that this launcher hosts");
    }
}

static void on_parting_over(evutil_socket_t fd, short what, void *base)
{
    (void)fd;
    (void)what;
    event_base_loopbreak(base);
}

static int run(struct node *node)
{
    int exit_code = 0;
    node->agent = agent_new(&(struct agent_config){.base = node->base,
                                                   .launch = node->launch,
                                                   .keeper = node->keeper,
                                                   .store = node->store,
                                                   .left = &node->left},
                            &exit_code);
    if (node->agent == NULL) {
        return exit_code;
    }
    int signals = node_open_signals(node->launch->options);
    event_assign(&node->signals, node->base, signals, EV_READ | EV_PERSIST, on_signal, node);
    if (event_add(&node->signals, NULL) != 0 || !sinks_start(node->base, on_drained, node)) {
        agent_give_up(node->agent, "out of memory, threads or file descriptors");
    }
    event_base_dispatch(node->base);
    sinks_stop();
    exit_code = agent_decisions(node->agent)->exit_code;
    agent_free(node->agent);
    event_del(&node->signals);
    close(signals);
    return exit_code != UNDECIDED ? exit_code : EXIT_FAILURE;
}

int node_run(const struct launch *launch, struct keeper *keeper, struct store *store)
{
    struct node node = {.launch = launch, .keeper = keeper, .store = store, .base = loop_new()};
    if (node.base == NULL) {
        say("out of memory or file descriptors");
        return EXIT_FAILURE;
    }
    event_assign(&node.left, node.base, -1, 0, on_left, &node);
    evtimer_assign(&node.wait_timer, node.base, on_long_wait, &node);
    evtimer_assign(&node.parting_timer, node.base, on_parting_over, node.base);
    int exit_code = run(&node);
    event_base_free(node.base);
    return exit_code;
}
