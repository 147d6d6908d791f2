/* Keeps a native client's rank in each of the stored groups that it belongs to. */
#include "base/array.h"
#include "run/gateway/native.h"

bool group_ranks_add(struct native_client *native, const Wire__Places *places)
{
    if (places == NULL || places->n_groups != 1 || places->n_ranks != 1 || places->groups[0] == 0) {
        return true;
    }
    if (!ARRAY_RESERVE(native->group_ranks, native->group_rank_capacity,
                       native->group_rank_count + 1)) {
        return false;
    }
    native->group_ranks[native->group_rank_count++] =
        (struct group_rank){places->groups[0], places->ranks[0]};
    return true;
}

static struct group_rank *find(const struct native_client *native, uint64_t group)
{
    for (size_t i = native->group_rank_count; i-- > 0;) {
        if (native->group_ranks[i].group == group) {
            return &native->group_ranks[i];
        }
    }
    return NULL;
}

void group_ranks_remove(struct native_client *native, uint64_t group)
{
    struct group_rank *entry = find(native, group);
    if (entry != NULL) {
        *entry = native->group_ranks[--native->group_rank_count];
    }
}

int64_t group_ranks_find(const struct native_client *native, uint64_t group)
{
    if (group == 0) {
        return native->client.rank;
    }
    const struct group_rank *entry = find(native, group);
    return entry != NULL ? (int64_t)entry->rank : -1;
}
