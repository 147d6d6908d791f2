/*
 * With --restart-scope=rank, keeps the workers that rejoin, and kills what is left of the others.
 */
#include <signal.h>

#include "base/clock.h"
#include "link/timer.h"
#include "run/os/process.h"
#include "run/output/say.h"
#include "run/workers/worker_group_state.h"

enum {
    CLEAR_AGAIN_MS = 5,
    /*
     * A worker may notice a loss before the store does. Its rejoin waits this long for the notice.
     */
    NOTICE_DELAY_MS = 500
};

static uint32_t count_workers(const struct worker_group *group)
{
    return group->config.launch->processes;
}

static bool is_waiting(const struct worker_group *group, uint32_t local_rank)
{
    return gateway_rejoin_state(group->gateway, local_rank) != REJOIN_NONE;
}

/* A dead worker's data loaders, or its wrapper's children, may still hold its GPU. */
static void kill_leftovers(struct worker_group *group)
{
    struct processes all = process_descendants();
    bool is_clear = true;
    for (struct worker *worker = group->workers; worker < group->workers + count_workers(group);
         worker++) {
        bool has_leftovers = false;
        for (size_t i = 0; i < all.count && worker->pid == 0 && worker->session != 0; i++) {
            if (all.items[i].session == worker->session && all.items[i].state != 'Z') {
                kill(all.items[i].pid, SIGKILL);
                has_leftovers = true;
            }
        }
        worker->session = has_leftovers ? worker->session : worker->pid;
        is_clear &= !has_leftovers;
    }
    free(all.items);
    if (is_clear) {
        event_active(group->config.ended, 0, 0);
    } else {
        timer_start(&group->rejoin_timer, CLEAR_AGAIN_MS);
    }
}

static void on_rejoin_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct worker_group *group = argument;
    if (group->awaits_rejoins) {
        kill_leftovers(group);
        return;
    }
    for (uint32_t i = 0; i < count_workers(group); i++) {
        if (group->workers[i].pid != 0 && is_waiting(group, i)) {
            failures_note_rejoin(group, i);
        }
    }
}

void survivors_init(struct worker_group *group)
{
    evtimer_assign(&group->rejoin_timer, group->config.base, on_rejoin_timer, group);
}

void survivors_note_rejoins(void *owner)
{
    struct worker_group *group = owner;
    if (group->awaits_rejoins) {
        event_active(group->config.ended, 0, 0);
    } else if (!evtimer_pending(&group->rejoin_timer, NULL)) {
        timer_start(&group->rejoin_timer, NOTICE_DELAY_MS);
    }
}

void survivors_dismiss(struct worker_group *group)
{
    if (group->gateway != NULL) {
        gateway_refuse_rejoins(group->gateway);
    }
}

void survivors_note_exit(struct worker_group *group, uint32_t local_rank)
{
    if (group->awaits_rejoins && group->stop_stage == STOP_NOT_REQUESTED) {
        say("rank %u has ended without rejoining, so it starts again too",
            group->joined.rank + local_rank);
        kill_leftovers(group);
    }
}

/*
 * A worker that has hung, or is slow to exit, would only use up the grace period. So might a
 * replacement that is still starting, and has no state yet.
 */
static bool is_worth_awaiting(const struct worker_group *group, uint32_t local_rank)
{
    bool is_starting = ranks_index(&group->replaced, group->joined.rank + local_rank) >= 0 &&
                       !gateway_has_joined(group->gateway, local_rank);
    return !is_starting && !gateway_is_culprit(group->gateway, local_rank);
}

void worker_group_await_rejoins(struct worker_group *group)
{
    group->awaits_rejoins = true;
    failures_stop_root_cause_query(group);
    keeper_release(group->config.keeper); /* Some workers may still be waiting to start. */
    gateway_end_world(group->gateway);
    for (uint32_t i = 0; i < count_workers(group); i++) {
        if (group->workers[i].pid != 0 && !is_waiting(group, i) && !is_worth_awaiting(group, i)) {
            kill(group->workers[i].pid, SIGKILL);
        }
    }
    kill_leftovers(group);
}

bool worker_group_survivors_wait(const struct worker_group *group)
{
    uint32_t waiting = 0;
    for (uint32_t i = 0; i < count_workers(group) && group->awaits_rejoins; i++) {
        const struct worker *worker = &group->workers[i];
        if (worker->pid != 0 ? !is_waiting(group, i) : worker->session != 0) {
            return false;
        }
        waiting += worker->pid != 0;
    }
    return waiting > 0 && waiting == group->running && group->stop_stage == STOP_NOT_REQUESTED;
}

void worker_group_describe_stragglers(const struct worker_group *group, struct text *text)
{
    struct ranks stragglers = {0};
    for (uint32_t i = 0; i < count_workers(group); i++) {
        if (group->workers[i].session != 0 && !is_waiting(group, i)) {
            ranks_add(&stragglers, group->joined.rank + i);
        }
    }
    text_add(text, "%s (%s)", stragglers.count > 0 ? RANKS(&stragglers) : "a worker",
             ESCAPED(group->config.launch->options->environment.host));
    ranks_free(&stragglers);
}

void worker_group_hold_survivors(struct worker_group *group)
{
    failures_clear(group);
    ranks_free(&group->survivor_ranks);
    for (uint32_t i = 0; i < count_workers(group); i++) {
        if (group->workers[i].pid != 0 &&
            gateway_rejoin_state(group->gateway, i) == REJOIN_AS_SURVIVOR) {
            ranks_add(&group->survivor_ranks, group->joined.rank + i);
        }
    }
    group->wire_survivor_ranks = wire_ranks(&group->survivor_ranks);
    wire__survivors__init(&group->survivors);
    group->survivors.number = group->joined.number;
    group->survivors.rank = group->joined.rank;
    group->survivors.world_size = group->joined.world_size;
    group->survivors.ranks = &group->wire_survivor_ranks;
}

const Wire__Survivors *worker_group_survivors(const struct worker_group *group)
{
    bool are_held = group->survivors.number != 0 && group->running > 0 &&
                    group->stop_stage == STOP_NOT_REQUESTED;
    return are_held ? &group->survivors : NULL;
}

void worker_group_resume(struct worker_group *group, const struct worker_group_config *config,
                         const Wire__Joined *joined)
{
    evtimer_del(&group->rejoin_timer);
    group->awaits_rejoins = false;
    group->survivors.number = 0;
    group->resumed_ms = clock_now_ms();
    for (uint32_t i = 0; i < count_workers(group); i++) {
        group->workers[i].stopped = false; /* The new generation has not been told. */
    }
    worker_group_start(group, config, joined);
}
