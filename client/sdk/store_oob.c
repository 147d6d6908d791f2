/* Carries a communicator's out-of-band messages over the store's collectives and queues. */
#include "sdk/store_oob.h"

#include "sdk/world.h"

enum {
    POP_SLICE_MS = 200,
    EVERY_MEMBER = -1
};

static const struct store_oob *channel_of(const struct oob *oob)
{
    return OWNER(oob, struct store_oob, oob);
}

static muster_status check_size(muster_group *group, int peer, size_t sent, size_t expected,
                                muster_error *error)
{
    if (sent == expected) {
        return MUSTER_OK;
    }
    muster_group *world = muster_world(group);
    int sender = 0;
    muster_status status = muster_translate_rank(group, peer, world, &sender, error);
    if (status != MUSTER_OK) {
        return status;
    }
    error_set(
        error, MUSTER_MISMATCH,
        "rank %d sent %zu bytes on group %s where rank %d expected %zu; make the same call on both",
        sender, sent, QUOTED(muster_group_name(group)), muster_rank(world), expected);
    error_blame(error, RANK_RANGE(sender, 1));
    return MUSTER_MISMATCH;
}

/* Puts the `size` bytes of `sender`, or of every member, end to end. */
static muster_status gather(const struct store_oob *channel, int sender, const void *input,
                            uint8_t *output, size_t size, struct watchdog *watchdog,
                            muster_error *error)
{
    muster_group *group = channel->group;
    bool sends = sender == EVERY_MEMBER || sender == muster_rank(group);
    muster_list all;
    muster_status status = group_allgather(
        group, channel->tag.chars, muster_data(input, sends ? size : 0),
        group_left_ms(group, watchdog->deadline_ms), watchdog->cancelled, &all, error);
    if (status != MUSTER_OK && *watchdog->cancelled) {
        return watchdog_check(watchdog, error);
    }
    for (int i = 0; i < (int)all.count && status == MUSTER_OK; i++) {
        size_t expected = sender == EVERY_MEMBER || sender == i ? size : 0;
        status = check_size(group, i, all.items[i].size, expected, error);
        if (status == MUSTER_OK) {
            output = mempcpy(output, all.items[i].data, expected);
        }
    }
    muster_list_free(&all);
    return status;
}

static muster_status allgather(const struct oob *oob, const void *input, void *output, size_t size,
                               struct watchdog *watchdog, muster_error *error)
{
    return gather(channel_of(oob), EVERY_MEMBER, input, output, size, watchdog, error);
}

static muster_status broadcast(const struct oob *oob, void *data, size_t size, int root,
                               struct watchdog *watchdog, muster_error *error)
{
    return gather(channel_of(oob), root, data, data, size, watchdog, error);
}

static struct phrase queue_name(const struct store_oob *channel, int from, int to)
{
    return phrase_of("%s/%d>%d", channel->tag.chars, from, to);
}

static muster_status send_to(const struct oob *oob, const void *data, size_t size, int peer,
                             struct watchdog *watchdog, muster_error *error)
{
    muster_group *group = channel_of(oob)->group;
    struct phrase queue = queue_name(channel_of(oob), muster_rank(group), peer);
    muster_keys keys = group_keys_until(group, watchdog->deadline_ms);
    return muster_queue_push(&keys, muster_text(queue.chars), muster_data(data, size), error);
}

static muster_status receive_from(const struct oob *oob, void *data, size_t size, int peer,
                                  struct watchdog *watchdog, muster_error *error)
{
    muster_group *group = channel_of(oob)->group;
    struct phrase queue = queue_name(channel_of(oob), peer, muster_rank(group));
    /* A queue does not know of lost members, so the wait is sliced to check the watchdog. */
    muster_bytes item;
    muster_error cause;
    while (muster_queue_pop(muster_generation_keys(group), muster_text(queue.chars),
                            MIN(group_left_ms(group, watchdog->deadline_ms), POP_SLICE_MS), &item,
                            &cause) != MUSTER_OK) {
        bool waiting = cause.status == MUSTER_TIMEOUT || cause.status == MUSTER_UNAVAILABLE;
        muster_status status =
            waiting ? watchdog_check(watchdog, error) : error_copy(error, &cause);
        if (status != MUSTER_OK) {
            return status;
        }
    }
    muster_status status = check_size(group, peer, item.size, size, error);
    memcpy(data, item.data, MIN(item.size, size));
    muster_bytes_free(&item);
    return status;
}

static struct phrase closing_barrier_name(const struct store_oob *channel)
{
    return phrase_of("%s/close", channel->tag.chars);
}

static muster_status closing_barrier(const struct oob *oob, struct watchdog *watchdog,
                                     muster_error *error)
{
    muster_group *group = channel_of(oob)->group;
    return muster_barrier(group, closing_barrier_name(channel_of(oob)).chars,
                          group_left_ms(group, watchdog->deadline_ms), error);
}

struct store_oob store_oob_new(muster_group *group, struct phrase tag)
{
    return (struct store_oob){
        .oob = {allgather, broadcast, send_to, receive_from, closing_barrier},
        .group = group,
        .tag = tag,
    };
}

void store_oob_fail_allgather(const struct store_oob *channel, const muster_error *cause)
{
    group_fail_collective(channel->group, channel->tag.chars, cause, NULL);
}

void store_oob_fail_closing_barrier(const struct store_oob *channel, const muster_error *cause)
{
    group_fail_collective(channel->group, closing_barrier_name(channel).chars, cause, NULL);
}
