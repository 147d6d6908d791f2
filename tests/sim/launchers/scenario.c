/* One run: draws a job, starts its launchers, deals the faults, and waits until all have exited. */
#include <assert.h>
#include <stdio.h>

#include "tests/sim/launchers/world.h"

enum {
    MOST_FAULTS = 6,
    LONGEST_FAULT_MS = 60 * 1000, /* All together, they last less than a join's timeout. */
    END_OF_TIME_MS = 4 * 3600 * 1000,
};

static struct event next_fault, resumption;
static uint32_t faults_left;

/* ---- Launchers ---- */

static void remove_launcher(host *node)
{
    agent_free(node->agent);
    node->agent = NULL;
    event_del(&node->left);
}

static void on_left(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    host *node = argument;
    node->exit_code = node->fsm->exit_code;
    trace("%s exits with %d", node->options.environment.host, node->exit_code);
    remove_launcher(node);
}

static void on_start(void *argument)
{
    host *node = argument;
    event_assign(&node->left, node, -1, 0, on_left, node);
    node->agent = agent_new(&(struct agent_config){.base = node,
                                                   .launch = &node->launch,
                                                   .keeper = (struct keeper *)node,
                                                   .store = &node->store,
                                                   .left = &node->left},
                            &(int){0});
    assert(node->agent != NULL);
    node->fsm = agent_fsm(node->agent);
    trace("%s starts", node->options.environment.host);
}

static void add_launcher(uint32_t after_ms, int pin)
{
    if (world.host_count == MOST_HOSTS) {
        return;
    }
    host *node = &world.hosts[world.host_count];
    node->index = world.host_count++;
    node->options = world.terms;
    node->options.node_rank = pin;
    snprintf(node->options.environment.host, LONGEST_NAME, "n%u", node->index);
    node->launch.options = &node->options;
    node->launch.processes = 1;
    node->launch.job = JOB;
    text_add(&node->store.addr, "10.0.0.%d:%d", STORE_HOST, STORE_PORT);
    node->run_until_ms = NEVER;
    node->exit_code = UNDECIDED;
    loop_after(&node->start, node, after_ms, on_start, node);
}

static void start_job(void)
{
    struct options *terms = &world.terms;
    terms->min_nodes = 1 + pick(3);
    terms->max_nodes = terms->min_nodes + (chance(35) ? 1 + pick(2) : 0);
    terms->max_restarts = chance(25) ? 0 : 1 + pick(4);
    terms->keep_survivors = chance(10);
    terms->replaces_ranks = !terms->keep_survivors && chance(35);
    terms->lease_ms = DEFAULT_LEASE_MS;
    terms->join_timeout_ms = DEFAULT_TIMEOUT_MS;
    terms->last_call_ms = 30 * 1000;
    terms->grace_ms = GRACE_MS;
    bool pinned = terms->min_nodes == terms->max_nodes && chance(30);
    uint32_t spares = chance(50) ? 1 + pick(3) : 0;
    trace("%u to %u nodes, %u restarts, keep_survivors %d, replaces_ranks %d, pinned %d",
          terms->min_nodes, terms->max_nodes, terms->max_restarts, terms->keep_survivors,
          terms->replaces_ranks, pinned);
    for (uint32_t i = 0; i < terms->max_nodes + spares; i++) {
        bool is_member = i < terms->max_nodes;
        add_launcher(pick(is_member || chance(70) ? 2000 : 60000),
                     is_member && pinned ? (int)i : NO_NODE);
    }
    if (!world.only_store_faults && chance(30)) {
        *(chance(50) ? &world.bad_starts : &world.hosts[1 + pick(terms->max_nodes)].bad_starts) =
            2 + pick(3);
    }
}

/* ---- Faults ---- */

static void cut(uint32_t side, uint32_t other_side, uint32_t ms)
{
    tallies.cuts++;
    trace("hosts %#x are cut from %#x for %u ms", side, other_side & ~side, ms);
    for (uint32_t a = 0; a < MOST_HOSTS; a++) {
        for (uint32_t b = 0; b < MOST_HOSTS; b++) {
            if ((side >> a & 1) != 0 && ((other_side & ~side) >> b & 1) != 0) {
                uint64_t until_ms = MAX(world.hosts[a].cut_until_ms[b], world.now_ms + ms);
                world.hosts[a].cut_until_ms[b] = world.hosts[b].cut_until_ms[a] = until_ms;
            }
        }
    }
}

static void on_resumed(void *unused)
{
    (void)unused;
    check_holders();
}

static void suspend(uint32_t hosts, uint32_t ms, bool workers_too)
{
    tallies.suspensions++;
    trace("hosts %#x are suspended for %u ms, with workers %d", hosts, ms, workers_too);
    EACH_LAUNCHER(node)
    {
        if ((hosts >> node->index & 1) != 0 && node->frozen_until_ms <= world.now_ms) {
            node->frozen_until_ms = world.now_ms + ms;
            node->suspended_until_ms = workers_too ? node->frozen_until_ms : 0;
        }
    }
    loop_after(&resumption, NULL, ms, on_resumed, NULL);
}

static void end_launcher(host *node)
{
    node->was_ended = true;
    world.current = node;
    if (chance(40) && node->frozen_until_ms <= world.now_ms && node->fsm->state != AGENT_LEFT) {
        tallies.preemptions++;
        agent_preempt(node->agent, SIGTERM, 0);
    } else {
        tallies.deaths++;
        node->is_off = chance(60);
        trace("%s dies, with its host %d", node->options.environment.host, node->is_off);
        sockets_close_all(node);
        remove_launcher(node);
    }
    if (chance(60)) {
        add_launcher(pick(chance(50) ? 3000 : LONGEST_FAULT_MS), node->options.node_rank);
    }
}

static void trouble_nodes(uint32_t ms)
{
    host *node = &world.hosts[1 + pick(world.host_count - 1)];
    uint32_t hosts = chance(60) ? 1U << node->index : (chance(50) ? pick(UINT32_MAX) : ~0U) & ~1U;
    uint32_t fault = pick(20);
    if (fault < 9) {
        cut(hosts, chance(50) ? 1U << STORE_HOST : ~0U, ms);
    } else if (fault < 13) {
        suspend(hosts, ms, chance(50));
    } else if (fault < 16) {
        workers_crash(node);
    } else if (node->agent != NULL && !node->was_ended) {
        end_launcher(node);
    }
}

static void trouble_store(uint32_t ms)
{
    Wire__Intervene intervene = WIRE__INTERVENE__INIT;
    uint32_t fault = pick(20);
    trace("the store has fault %u for %u ms", fault, ms);
    if (fault < 5) {
        cut(1U << STORE_HOST, ~0U, ms);
    } else if (fault < 10) {
        tallies.store_restarts++;
        store_restart(ms, 0);
    } else if (fault < 13) {
        tallies.store_stalls++;
        store_stall(ms);
    } else if (fault < 16) {
        tallies.full_journals++;
        store_restart(1, ms);
    } else if (fault < 19) {
        tallies.holds++;
        intervene.hold_ms = ms;
        store_intervene(intervene);
    } else {
        tallies.aborts++;
        world.was_aborted = true;
        intervene.kind = WIRE__INTERVENE__KIND__ABORT;
        store_intervene(intervene);
    }
}

static void on_fault(void *unused)
{
    (void)unused;
    uint32_t ms = 1000 + pick(chance(50) ? 20000 : LONGEST_FAULT_MS - 1000);
    if (world.only_store_faults || chance(30)) {
        trouble_store(ms);
    } else {
        trouble_nodes(ms);
    }
    if (--faults_left > 0) {
        loop_after(&next_fault, NULL, pick(chance(30) ? 300 : 25000), on_fault, NULL);
    }
}

/* ---- The run ---- */

static bool any_launcher_is_left(void)
{
    EACH_LAUNCHER(node)
    {
        if (node->agent != NULL || node->fsm == NULL) {
            return true;
        }
    }
    return false;
}

void scenario_run(uint64_t seed)
{
    memset(&world, 0, sizeof world);
    world.seed = seed;
    world.now_ms = 1;
    world.host_count = 1;
    world.verbose = getenv("SIM_TRACE") != NULL;
    world.only_store_faults = chance(15);
    store_boot();
    start_job();
    faults_left = 1 + pick(MOST_FAULTS);
    loop_after(&next_fault, NULL, pick(20000), on_fault, NULL);
    while (any_launcher_is_left() && world.timers.first != NULL && world.now_ms < END_OF_TIME_MS) {
        world.now_ms = world.timers.first->due_ms;
        timers_fire(&world.timers, world.now_ms);
    }
    CHECK(ENDS, !any_launcher_is_left());
    check_exits();
    EACH_LAUNCHER(node)
    {
        if (node->agent != NULL) {
            remove_launcher(node);
        }
    }
    event_del(&next_fault);
    event_del(&resumption);
    store_shut_down();
    sockets_reset();
}
