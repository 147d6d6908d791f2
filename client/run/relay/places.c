#include "base/array.h"
#include "run/relay/state.h"

bool places_note(struct worker *worker, const Wire__Places *places)
{
    if (places == NULL || places->n_groups != 1 || places->n_ranks != 1 || places->groups[0] == 0) {
        return true;
    }
    if (!ARRAY_RESERVE(worker->places, worker->place_capacity, worker->place_count + 1)) {
        return false;
    }
    worker->places[worker->place_count++] =
        (struct group_place){places->groups[0], places->ranks[0]};
    return true;
}

static struct group_place *find(const struct worker *worker, uint64_t group)
{
    for (size_t i = worker->place_count; i-- > 0;) {
        if (worker->places[i].group == group) {
            return &worker->places[i];
        }
    }
    return NULL;
}

void places_forget(struct worker *worker, uint64_t group)
{
    struct group_place *place = find(worker, group);
    if (place != NULL) {
        *place = worker->places[--worker->place_count];
    }
}

int64_t places_rank_in(const struct worker *worker, uint64_t group)
{
    if (group == 0) {
        return worker->rank;
    }
    const struct group_place *place = find(worker, group);
    return place != NULL ? (int64_t)place->rank : -1;
}
