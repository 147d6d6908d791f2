/* Works out each rank's flags from its member and its session. */
#include "server/core/status/survey.h"

#include "server/core/job.h"

static unsigned traits_of_session(const struct session *session)
{
    if (session->peer == NULL) {
        return TRAIT_DISCONNECTED;
    }
    return session_is_silent(session) ? TRAIT_SILENT : 0;
}

static unsigned survey_claim(const struct claim *claim, const struct member *members,
                             uint8_t *traits)
{
    /* The members of a fenced generation never got to leave, so they count as lost. */
    unsigned shared = claim->session != NULL ? traits_of_session(claim->session) : TRAIT_LOST;
    unsigned present = 0;
    for (uint32_t rank = claim->first, end = rank + claim->count; rank < end; rank++) {
        const struct member member = members[rank];
        unsigned own = shared;
        if (member.state != MEMBER_ALIVE) {
            own = member.state == MEMBER_LEFT ? TRAIT_LEFT : TRAIT_LOST;
        } else if (shared != TRAIT_LOST) {
            own |=
                (member.stopped ? TRAIT_STOPPED : 0) | (member.connected ? 0 : TRAIT_UNCONNECTED);
        }
        traits[rank] = (uint8_t)own;
        present |= own;
    }
    return present;
}

bool survey_take(struct survey *survey, struct generation *generation, bool shows_stacks,
                 struct arena *arena)
{
    *survey = (struct survey){.generation = generation,
                              .traits = arena_alloc(arena, generation->size),
                              .shows_stacks = shows_stacks};
    if (generation == job_running(generation->job)) {
        survey->stalls = stalls_find(generation, arena);
    }
    for (uint32_t i = 0; i < generation->claim_count && survey->traits != NULL; i++) {
        survey->present |=
            (uint8_t)survey_claim(generation->claims[i], generation->members, survey->traits);
    }
    return survey->traits != NULL;
}

void survey_collect(const struct survey *survey, unsigned traits, bool having, struct ranks *ranks)
{
    uint32_t size = survey->generation->size;
    if ((traits & (survey->present | TRAIT_WAITING | TRAIT_CULPRIT)) == 0) {
        ranks_add_range(ranks, 0, having ? 0 : size);
        return;
    }
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t first = rank;
        while (rank < size && ((survey->traits[rank] & traits) != 0) == having) {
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
