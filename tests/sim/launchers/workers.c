/* Stand-ins for a node's one worker and its keeper, and for the rest of the launcher. */
#include <assert.h>

#include "link/identity.h"
#include "run/output/say.h"
#include "run/workers/crew.h"
#include "tests/sim/launchers/world.h"

enum {
    LONGEST_WORK_MS = 90 * 1000,
    PAUSED_POLL_MS = 2000,
};

struct crew {
    struct crew_config config;
    uint64_t generation;
    uint32_t rank;
    enum crew_state state;
    bool is_stopping, is_killed, is_preempted;
    struct failure failure;
    struct event exit, grace_over, crash;

    /* With --restart-scope=rank. */
    bool is_between_worlds, has_rejoined, is_held;
    struct event rejoin;
    Wire__Survivors survivors;
    Wire__Ranks survivor_ranks;
    struct run only_rank;
};

bool workers_run(const host *node)
{
    const struct crew *crew = node->crew;
    return crew != NULL && crew->state == CREW_WORKING && !crew->is_killed && !crew->has_rejoined &&
           world.now_ms < node->permit_ms && world.now_ms >= node->suspended_until_ms;
}

uint64_t workers_generation(const host *node)
{
    return node->crew->generation;
}

static Wire__Leave leave_of(const struct crew *crew)
{
    Wire__Leave leave = WIRE__LEAVE__INIT;
    if (crew->is_preempted) {
        leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        leave.cause = wire_string("was preempted");
        leave.exit_code = 128 + SIGTERM;
    } else if (crew->failure.exit_code != 0) {
        leave.kind = WIRE__LEAVE__KIND__FAILED;
        leave.exit_code = crew->failure.exit_code;
    }
    return leave;
}

static struct link_call *tell(const struct crew *crew, Wire__Leave leave,
                              link_reply_handler *handler, void *context)
{
    Wire__Request *request = REQUEST(LEAVE, leave, &leave);
    request->generation = crew->generation;
    request->timeout_ms = handler != NULL ? 2000 : WAIT_FOREVER;
    return link_send(crew->config.link, request, handler, context);
}

static void on_exit_due(void *argument)
{
    struct crew *crew = argument;
    if (!crew->is_killed && !crew->has_rejoined && !workers_run(crew->config.base)) {
        loop_after(&crew->exit, crew->config.base, PAUSED_POLL_MS, on_exit_due, crew);
        return;
    }
    if (crew->is_preempted || !(crew->is_stopping || crew->is_between_worlds)) {
        Wire__Leave leave = leave_of(crew);
        leave.n_processes = 1;
        leave.processes = &crew->rank;
        tell(crew, leave, NULL, NULL);
    }
    crew->state = CREW_GONE;
    event_del(&crew->grace_over);
    event_del(&crew->rejoin);
    event_active(crew->config.ended, 0, 0);
}

void workers_crash(host *node)
{
    bool waits = node->crew != NULL && crew_survivors_wait(node->crew);
    if ((workers_run(node) || waits) && !node->crew->is_stopping) {
        tallies.crashes++;
        node->has_crashed = true;
        node->crew->failure.exit_code = CRASH_CODE;
        loop_after(&node->crew->exit, node, 0, on_exit_due, node->crew);
    }
}

static void on_crash_due(void *node)
{
    workers_crash(node);
}

static void work(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined)
{
    host *node = config->base;
    crew->config = *config;
    crew->generation = joined->generation;
    crew->rank = joined->rank;
    wire__survivors__init(&crew->survivors);
    crew->survivors.number = joined->number;
    crew->survivors.rank = joined->rank;
    crew->survivors.world_size = joined->world_size;
    uint64_t work_ms = joined->generation % LONGEST_WORK_MS + pick(chance(80) ? 500 : 30000);
    loop_after(&crew->exit, node, work_ms, on_exit_due, crew);
    uint32_t *bad_starts =
        joined->rank == 0 && world.bad_starts > 0 ? &world.bad_starts : &node->bad_starts;
    if (*bad_starts > 0) {
        --*bad_starts;
        loop_after(&crew->crash, node, pick(5000), on_crash_due, node);
    }
    check_start(node, joined);
}

struct crew *crew_new(const struct crew_config *config, const Wire__Joined *joined)
{
    host *node = config->base;
    struct crew *crew = node->crew = calloc(1, sizeof *crew);
    assert(crew != NULL);
    say("starts rank %u of generation %u", joined->rank, joined->number);
    work(crew, config, joined);
    /* As in the real crew, a survivor that has died since the join fails its generation. */
    if (joined->keeps_survivors) {
        workers_crash(node);
    }
    return crew;
}

void crew_free(struct crew *crew)
{
    if (crew != NULL) {
        event_del(&crew->exit);
        event_del(&crew->grace_over);
        event_del(&crew->crash);
        event_del(&crew->rejoin);
        crew->config.base->crew = NULL;
        free(crew);
    }
}

static void kill_worker(void *argument)
{
    struct crew *crew = argument;
    crew->is_killed = crew->is_stopping = true;
    loop_after(&crew->exit, crew->config.base, pick(100), on_exit_due, crew);
}

void crew_kill(struct crew *crew)
{
    tallies.kills++;
    kill_worker(crew);
}

/* It may take a while to save a checkpoint. */
void crew_stop(struct crew *crew, uint32_t delay_ms)
{
    if (crew->state == CREW_WORKING && !crew->is_stopping) {
        crew->is_stopping = true;
        host *node = crew->config.base;
        loop_after(&crew->exit, node, delay_ms + pick(chance(70) ? 100 : 40000), on_exit_due, crew);
        loop_after(&crew->grace_over, node, delay_ms + GRACE_MS, kill_worker, crew);
    }
}

void crew_preempt(struct crew *crew, int signal, pid_t sender)
{
    (void)signal;
    (void)sender;
    crew->is_preempted = true;
    Wire__Leave leave = leave_of(crew);
    leave.impending = true;
    if (crew->state == CREW_WORKING) {
        tell(crew, leave, NULL, NULL);
    }
    crew_stop(crew, 0);
}

struct link_call *crew_sign_off(struct crew *crew, link_reply_handler *handler, void *context)
{
    Wire__Leave leave = crew->is_preempted ? leave_of(crew) : (Wire__Leave)WIRE__LEAVE__INIT;
    leave.all = true;
    return tell(crew, leave, handler, context);
}

enum crew_state crew_state(const struct crew *crew)
{
    return crew->state;
}

const struct failure *crew_failure(const struct crew *crew)
{
    return crew->failure.exit_code != 0 ? &crew->failure : NULL;
}

static void on_rejoin_due(void *argument)
{
    struct crew *crew = argument;
    if (!workers_run(crew->config.base)) {
        loop_after(&crew->rejoin, crew->config.base, PAUSED_POLL_MS, on_rejoin_due, crew);
        return;
    }
    crew->has_rejoined = true;
    event_active(crew->config.ended, 0, 0);
}

void crew_await_rejoins(struct crew *crew)
{
    crew->is_between_worlds = true;
    if (crew->failure.exit_code == 0 && !crew->is_stopping) {
        event_del(&crew->exit);
        loop_after(&crew->rejoin, crew->config.base, pick(chance(85) ? 300 : 2 * GRACE_MS),
                   on_rejoin_due, crew);
    }
}

bool crew_survivors_wait(const struct crew *crew)
{
    return crew->state == CREW_WORKING && crew->has_rejoined && !crew->is_stopping;
}

void crew_name_laggards(const struct crew *crew, struct text *text)
{
    tallies.laggards++;
    text_add(text, "rank %u", crew->rank);
}

void crew_hold_survivors(struct crew *crew)
{
    crew->is_held = true;
    crew->only_rank = (struct run){(int32_t)crew->rank, 1, 1};
    crew->survivor_ranks = wire_ranks(&(struct ranks){.runs = &crew->only_rank, .run_count = 1});
    crew->survivors.ranks = &crew->survivor_ranks;
}

const Wire__Survivors *crew_survivors(const struct crew *crew)
{
    return crew->is_held && crew_survivors_wait(crew) ? &crew->survivors : NULL;
}

void crew_resume(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined)
{
    tallies.rejoins++;
    say("rank %u goes on in generation %u", joined->rank, joined->number);
    check_rejoin(&crew->survivors, joined);
    crew->is_between_worlds = crew->has_rejoined = crew->is_held = false;
    bool has_crashed = crew->failure.exit_code != 0;
    work(crew, config, joined);
    if (has_crashed) {
        loop_after(&crew->exit, config->base, 0, on_exit_due, crew);
    }
}

void keeper_permit(struct keeper *keeper, uint64_t until_ms)
{
    host *node = (host *)keeper;
    if (node->crew != NULL && world.now_ms >= node->permit_ms && world.now_ms < until_ms) {
        tallies.pauses++;
        check_pause(node);
    }
    node->permit_ms = until_ms;
    check_holders();
}

/* ---- The rest ---- */

void identity_read(struct identity *identity, const struct environment *environment,
                   struct demand demand)
{
    (void)environment;
    (void)demand;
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
