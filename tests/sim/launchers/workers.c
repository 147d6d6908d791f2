/* Stand-ins for a node's one worker and its keeper, and for the rest of the launcher. */
#include <assert.h>

#include "link/identity.h"
#include "run/output/say.h"
#include "run/workers/worker_group.h"
#include "tests/sim/launchers/world.h"

enum {
    LONGEST_WORK_MS = 90 * 1000,
    PAUSED_POLL_MS = 2000,
};

struct worker_group {
    struct worker_group_config config;
    uint64_t generation;
    uint32_t rank;
    enum worker_group_state state;
    bool is_stopping, is_killed, is_preempted;
    struct failure failure;
    struct event exit, grace_over, crash;

    /* With --restart-scope=rank. */
    bool awaits_rejoins, has_rejoined, is_held;
    struct event rejoin;
    Wire__Survivors survivors;
    Wire__Ranks survivor_ranks;
    struct run only_rank;
};

bool workers_run(const host *node)
{
    const struct worker_group *group = node->worker_group;
    return group != NULL && group->state == WORKER_GROUP_RUNNING && !group->is_killed &&
           !group->has_rejoined && world.now_ms < node->run_until_ms &&
           world.now_ms >= node->suspended_until_ms;
}

uint64_t workers_generation(const host *node)
{
    return node->worker_group->generation;
}

static Wire__Leave leave_of(const struct worker_group *group)
{
    Wire__Leave leave = WIRE__LEAVE__INIT;
    if (group->is_preempted) {
        leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        leave.cause = wire_string("was preempted");
        leave.exit_code = 128 + SIGTERM;
    } else if (group->failure.exit_code != 0) {
        leave.kind = WIRE__LEAVE__KIND__FAILED;
        leave.exit_code = group->failure.exit_code;
    }
    return leave;
}

static struct link_call *tell(const struct worker_group *group, Wire__Leave leave,
                              link_reply_handler *handler, void *context)
{
    Wire__Request *request = REQUEST(LEAVE, leave, &leave);
    request->generation = group->generation;
    request->timeout_ms = handler != NULL ? 2000 : WAIT_FOREVER;
    return link_send(group->config.link, request, handler, context);
}

static void on_exit_due(void *argument)
{
    struct worker_group *group = argument;
    if (!group->is_killed && !group->has_rejoined && !workers_run(group->config.base)) {
        loop_after(&group->exit, group->config.base, PAUSED_POLL_MS, on_exit_due, group);
        return;
    }
    if (group->is_preempted || !(group->is_stopping || group->awaits_rejoins)) {
        Wire__Leave leave = leave_of(group);
        leave.n_processes = 1;
        leave.processes = &group->rank;
        tell(group, leave, NULL, NULL);
    }
    group->state = WORKER_GROUP_EXITED;
    event_del(&group->grace_over);
    event_del(&group->rejoin);
    event_active(group->config.ended, 0, 0);
}

void workers_crash(host *node)
{
    bool waits = node->worker_group != NULL && worker_group_survivors_wait(node->worker_group);
    if ((workers_run(node) || waits) && !node->worker_group->is_stopping) {
        tallies.crashes++;
        node->has_crashed = true;
        node->worker_group->failure.exit_code = CRASH_CODE;
        loop_after(&node->worker_group->exit, node, 0, on_exit_due, node->worker_group);
    }
}

static void on_crash_due(void *node)
{
    workers_crash(node);
}

static void work(struct worker_group *group, const struct worker_group_config *config,
                 const Wire__Joined *joined)
{
    host *node = config->base;
    group->config = *config;
    group->generation = joined->generation;
    group->rank = joined->rank;
    wire__survivors__init(&group->survivors);
    group->survivors.number = joined->number;
    group->survivors.rank = joined->rank;
    group->survivors.world_size = joined->world_size;
    uint64_t work_ms = joined->generation % LONGEST_WORK_MS + pick(chance(80) ? 500 : 30000);
    loop_after(&group->exit, node, work_ms, on_exit_due, group);
    uint32_t *bad_starts =
        joined->rank == 0 && world.bad_starts > 0 ? &world.bad_starts : &node->bad_starts;
    if (*bad_starts > 0) {
        --*bad_starts;
        loop_after(&group->crash, node, pick(5000), on_crash_due, node);
    }
    check_start(node, joined);
}

struct worker_group *worker_group_new(const struct worker_group_config *config,
                                      const Wire__Joined *joined)
{
    host *node = config->base;
    struct worker_group *group = node->worker_group = calloc(1, sizeof *group);
    assert(group != NULL);
    say("starts rank %u of generation %u", joined->rank, joined->number);
    work(group, config, joined);
    /* As in the real worker group, a survivor that has died since the join fails its generation. */
    if (joined->keeps_survivors) {
        workers_crash(node);
    }
    return group;
}

void worker_group_free(struct worker_group *group)
{
    if (group != NULL) {
        event_del(&group->exit);
        event_del(&group->grace_over);
        event_del(&group->crash);
        event_del(&group->rejoin);
        group->config.base->worker_group = NULL;
        free(group);
    }
}

static void kill_worker(void *argument)
{
    struct worker_group *group = argument;
    group->is_killed = group->is_stopping = true;
    loop_after(&group->exit, group->config.base, pick(100), on_exit_due, group);
}

void worker_group_kill(struct worker_group *group)
{
    tallies.kills++;
    kill_worker(group);
}

/* It may take a while to save a checkpoint. */
void worker_group_stop(struct worker_group *group, uint32_t delay_ms)
{
    if (group->state == WORKER_GROUP_RUNNING && !group->is_stopping) {
        group->is_stopping = true;
        host *node = group->config.base;
        loop_after(&group->exit, node, delay_ms + pick(chance(70) ? 100 : 40000), on_exit_due,
                   group);
        loop_after(&group->grace_over, node, delay_ms + GRACE_MS, kill_worker, group);
    }
}

void worker_group_preempt(struct worker_group *group, int signal, pid_t sender)
{
    (void)signal;
    (void)sender;
    group->is_preempted = true;
    Wire__Leave leave = leave_of(group);
    leave.impending = true;
    if (group->state == WORKER_GROUP_RUNNING) {
        tell(group, leave, NULL, NULL);
    }
    worker_group_stop(group, 0);
}

struct link_call *worker_group_leave(struct worker_group *group, link_reply_handler *handler,
                                     void *context)
{
    Wire__Leave leave = group->is_preempted ? leave_of(group) : (Wire__Leave)WIRE__LEAVE__INIT;
    leave.all = true;
    return tell(group, leave, handler, context);
}

enum worker_group_state worker_group_state(const struct worker_group *group)
{
    return group->state;
}

const struct failure *worker_group_failure(const struct worker_group *group)
{
    return group->failure.exit_code != 0 ? &group->failure : NULL;
}

static void on_rejoin_due(void *argument)
{
    struct worker_group *group = argument;
    if (!workers_run(group->config.base)) {
        loop_after(&group->rejoin, group->config.base, PAUSED_POLL_MS, on_rejoin_due, group);
        return;
    }
    group->has_rejoined = true;
    event_active(group->config.ended, 0, 0);
}

void worker_group_await_rejoins(struct worker_group *group)
{
    group->awaits_rejoins = true;
    if (group->failure.exit_code == 0 && !group->is_stopping) {
        event_del(&group->exit);
        loop_after(&group->rejoin, group->config.base, pick(chance(85) ? 300 : 2 * GRACE_MS),
                   on_rejoin_due, group);
    }
}

bool worker_group_survivors_wait(const struct worker_group *group)
{
    return group->state == WORKER_GROUP_RUNNING && group->has_rejoined && !group->is_stopping;
}

void worker_group_describe_stragglers(const struct worker_group *group, struct text *text)
{
    tallies.laggards++;
    text_add(text, "rank %u", group->rank);
}

void worker_group_hold_survivors(struct worker_group *group)
{
    group->is_held = true;
    group->only_rank = (struct run){(int32_t)group->rank, 1, 1};
    group->survivor_ranks = wire_ranks(&(struct ranks){.runs = &group->only_rank, .run_count = 1});
    group->survivors.ranks = &group->survivor_ranks;
}

const Wire__Survivors *worker_group_survivors(const struct worker_group *group)
{
    return group->is_held && worker_group_survivors_wait(group) ? &group->survivors : NULL;
}

void worker_group_resume(struct worker_group *group, const struct worker_group_config *config,
                         const Wire__Joined *joined)
{
    tallies.rejoins++;
    say("rank %u goes on in generation %u", joined->rank, joined->number);
    check_rejoin(&group->survivors, joined);
    group->awaits_rejoins = group->has_rejoined = group->is_held = false;
    bool has_crashed = group->failure.exit_code != 0;
    work(group, config, joined);
    if (has_crashed) {
        loop_after(&group->exit, config->base, 0, on_exit_due, group);
    }
}

void keeper_run_until(struct keeper *keeper, uint64_t until_ms)
{
    host *node = (host *)keeper;
    if (node->worker_group != NULL && world.now_ms >= node->run_until_ms &&
        world.now_ms < until_ms) {
        tallies.pauses++;
        check_pause(node);
    }
    if (until_ms <= world.now_ms && world.now_ms < node->run_until_ms) {
        node->cut_short_ms = world.now_ms;
    }
    node->run_until_ms = until_ms;
    check_holders();
}

/* ---- The rest ---- */

void identity_read(struct identity *identity, const struct environment *environment,
                   struct job_size size)
{
    (void)environment;
    (void)size;
    wire__identity__init(&identity->wire);
    identity->wire.process = world.current->index;
}

Wire__Master master_to_wire(const struct master *master)
{
    (void)master;
    return (Wire__Master)WIRE__MASTER__INIT;
}

bool options_are_static(const struct options *options)
{
    return options->node_rank >= 0;
}
