/* Works out each rank's flags from its member and its session. */
#include "server/core/status/rank_states.h"

#include "server/core/job.h"

static unsigned flags_of_session(const struct session *session)
{
    if (session->peer == NULL) {
        return RANK_DISCONNECTED;
    }
    return session_is_silent(session) ? RANK_SILENT : 0;
}

static unsigned flag_ranks(const struct participant *participant, const struct member *members,
                           uint8_t *flags)
{
    /* The members of a fenced generation never got to leave, so they count as lost. */
    unsigned shared =
        participant->session != NULL ? flags_of_session(participant->session) : RANK_LOST;
    unsigned present = 0;
    for (uint32_t rank = participant->first, end = rank + participant->count; rank < end; rank++) {
        const struct member member = members[rank];
        unsigned own = shared;
        if (member.state != MEMBER_ALIVE) {
            own = member.state == MEMBER_LEFT ? RANK_LEFT : RANK_LOST;
        } else if (shared != RANK_LOST) {
            own |= (member.stopped ? RANK_STOPPED : 0) | (member.connected ? 0 : RANK_UNCONNECTED);
        }
        flags[rank] = (uint8_t)own;
        present |= own;
    }
    return present;
}

bool rank_states_take(struct rank_states *states, struct generation *generation, bool shows_stacks,
                      struct arena *arena)
{
    *states = (struct rank_states){.generation = generation,
                                   .flags = arena_alloc(arena, generation->size),
                                   .shows_stacks = shows_stacks};
    if (generation == job_running(generation->job)) {
        states->stalls = stalls_find(generation, arena);
    }
    for (uint32_t i = 0; i < generation->participant_count && states->flags != NULL; i++) {
        states->present |=
            (uint8_t)flag_ranks(generation->participants[i], generation->members, states->flags);
    }
    return states->flags != NULL;
}

void rank_states_collect(const struct rank_states *states, unsigned flags, bool having,
                         struct ranks *ranks)
{
    uint32_t size = states->generation->size;
    if ((flags & (states->present | RANK_WAITING | RANK_CULPRIT)) == 0) {
        ranks_add_range(ranks, 0, having ? 0 : size);
        return;
    }
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t first = rank;
        while (rank < size && ((states->flags[rank] & flags) != 0) == having) {
            rank++;
        }
        if (rank > first) {
            ranks_add_range(ranks, first, rank - first);
        }
    }
}

const char *condition_name(unsigned condition)
{
    static const char *const NAMES[CONDITIONS] = {
        "busy", "waiting", "never connected", "stopped", "silent", "disconnected", "left", "lost"};
    return NAMES[condition];
}
