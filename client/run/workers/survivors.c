/* With --restart-scope=rank: keeps the workers that rejoin, and clears the places of the others. */
#include <signal.h>

#include "base/clock.h"
#include "link/timer.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/workers/crew_state.h"

enum {
    CLEAR_AGAIN_MS = 5,
    /* For news of a loss to follow a worker that has met it first. */
    NEWS_MS = 500
};

static uint32_t count_workers(const struct crew *crew)
{
    return crew->config.launch->processes;
}

static bool is_waiting(const struct crew *crew, uint32_t local_rank)
{
    return gateway_rejoin_state(crew->gateway, local_rank) != REJOIN_NONE;
}

/* A dead worker's data loaders, or its wrapper's children, may still hold its GPU. */
static void clear_remains(struct crew *crew)
{
    struct processes all = process_descendants();
    bool is_clear = true;
    for (struct member *member = crew->members; member < crew->members + count_workers(crew);
         member++) {
        bool has_remains = false;
        for (size_t i = 0; i < all.count && member->pid == 0 && member->session != 0; i++) {
            if (all.items[i].session == member->session && all.items[i].state != 'Z') {
                kill(all.items[i].pid, SIGKILL);
                has_remains = true;
            }
        }
        member->session = has_remains ? member->session : member->pid;
        is_clear &= !has_remains;
    }
    free(all.items);
    if (is_clear) {
        event_active(crew->config.ended, 0, 0);
    } else {
        timer_start(&crew->round_timer, CLEAR_AGAIN_MS);
    }
}

static void on_round_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct crew *crew = argument;
    if (crew->is_between_worlds) {
        clear_remains(crew);
        return;
    }
    for (uint32_t i = 0; i < count_workers(crew); i++) {
        if (crew->members[i].pid != 0 && is_waiting(crew, i)) {
            failures_note_rejoin(crew, i);
        }
    }
}

void survivors_init(struct crew *crew)
{
    evtimer_assign(&crew->round_timer, crew->config.base, on_round_timer, crew);
}

void survivors_note_rejoins(void *owner)
{
    struct crew *crew = owner;
    if (crew->is_between_worlds) {
        event_active(crew->config.ended, 0, 0);
    } else if (!evtimer_pending(&crew->round_timer, NULL)) {
        timer_start(&crew->round_timer, NEWS_MS);
    }
}

void survivors_dismiss(struct crew *crew)
{
    if (crew->gateway != NULL) {
        gateway_refuse_rejoins(crew->gateway);
    }
}

void survivors_note_exit(struct crew *crew, uint32_t local_rank)
{
    if (crew->is_between_worlds && crew->urgency == LEFT_ALONE) {
        say("rank %u has ended without rejoining, so it starts again too",
            crew->joined.rank + local_rank);
        clear_remains(crew);
    }
}

/*
 * One that has hung, or is slow to exit, would only use up the grace period. So might a replacement
 * that is still starting, and has no state yet.
 */
static bool is_worth_awaiting(const struct crew *crew, uint32_t local_rank)
{
    bool is_starting = ranks_index(&crew->replaced, crew->joined.rank + local_rank) >= 0 &&
                       !gateway_has_joined(crew->gateway, local_rank);
    return !is_starting && !gateway_is_culprit(crew->gateway, local_rank);
}

void crew_await_rejoins(struct crew *crew)
{
    crew->is_between_worlds = true;
    failures_stop_inquiring(crew);
    keeper_release(crew->config.keeper); /* Those that were still being started. */
    gateway_end_world(crew->gateway);
    for (uint32_t i = 0; i < count_workers(crew); i++) {
        if (crew->members[i].pid != 0 && !is_waiting(crew, i) && !is_worth_awaiting(crew, i)) {
            kill(crew->members[i].pid, SIGKILL);
        }
    }
    clear_remains(crew);
}

bool crew_survivors_wait(const struct crew *crew)
{
    uint32_t waiting = 0;
    for (uint32_t i = 0; i < count_workers(crew) && crew->is_between_worlds; i++) {
        const struct member *member = &crew->members[i];
        if (member->pid != 0 ? !is_waiting(crew, i) : member->session != 0) {
            return false;
        }
        waiting += member->pid != 0;
    }
    return waiting > 0 && waiting == crew->running && crew->urgency == LEFT_ALONE;
}

void crew_name_laggards(const struct crew *crew, struct text *text)
{
    struct ranks laggards = {0};
    for (uint32_t i = 0; i < count_workers(crew); i++) {
        if (crew->members[i].session != 0 && !is_waiting(crew, i)) {
            ranks_add(&laggards, crew->joined.rank + i);
        }
    }
    text_add(text, "%s (%s)", laggards.count > 0 ? RANKS(&laggards) : "a worker",
             ESCAPED(crew->config.launch->options->environment.host));
    ranks_free(&laggards);
}

void crew_hold_survivors(struct crew *crew)
{
    failures_clear(crew);
    ranks_free(&crew->survivor_ranks);
    for (uint32_t i = 0; i < count_workers(crew); i++) {
        if (crew->members[i].pid != 0 &&
            gateway_rejoin_state(crew->gateway, i) == REJOIN_AS_SURVIVOR) {
            ranks_add(&crew->survivor_ranks, crew->joined.rank + i);
        }
    }
    crew->wire_survivor_ranks = wire_ranks(&crew->survivor_ranks);
    wire__survivors__init(&crew->survivors);
    crew->survivors.number = crew->joined.number;
    crew->survivors.rank = crew->joined.rank;
    crew->survivors.world_size = crew->joined.world_size;
    crew->survivors.ranks = &crew->wire_survivor_ranks;
}

const Wire__Survivors *crew_survivors(const struct crew *crew)
{
    bool are_held = crew->survivors.number != 0 && crew->running > 0 && crew->urgency == LEFT_ALONE;
    return are_held ? &crew->survivors : NULL;
}

void crew_resume(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined)
{
    evtimer_del(&crew->round_timer);
    crew->is_between_worlds = false;
    crew->survivors.number = 0;
    crew->resumed_ms = clock_now_ms();
    for (uint32_t i = 0; i < count_workers(crew); i++) {
        crew->members[i].stopped = false; /* For all that the new generation knows. */
    }
    crew_start(crew, config, joined);
}
