/* A native client's rank in each of the stored groups that it is in. */
#include "base/array.h"
#include "run/gateway/native.h"

bool places_note(struct native_client *native, const Wire__Places *places)
{
    if (places == NULL || places->n_groups != 1 || places->n_ranks != 1 || places->groups[0] == 0) {
        return true;
    }
    if (!ARRAY_RESERVE(native->places, native->place_capacity, native->place_count + 1)) {
        return false;
    }
    native->places[native->place_count++] =
        (struct group_place){places->groups[0], places->ranks[0]};
    return true;
}

static struct group_place *find(const struct native_client *native, uint64_t group)
{
    for (size_t i = native->place_count; i-- > 0;) {
        if (native->places[i].group == group) {
            return &native->places[i];
        }
    }
    return NULL;
}

void places_forget(struct native_client *native, uint64_t group)
{
    struct group_place *place = find(native, group);
    if (place != NULL) {
        *place = native->places[--native->place_count];
    }
}

int64_t places_rank_in(const struct native_client *native, uint64_t group)
{
    if (group == 0) {
        return native->client.rank;
    }
    const struct group_place *place = find(native, group);
    return place != NULL ? (int64_t)place->rank : -1;
}
