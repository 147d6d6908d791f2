#include <stdatomic.h>

#include "tests/support/sdk.h"

RANKS_TEST(no_barrier_releases_early, 8)
{
    muster_keys *keys = muster_generation_keys(self->world);
    for (int round = 1; round <= 30; round++) {
        int64_t arrived = 0;
        OK(muster_add(keys, muster_text("arrived"), 1, NULL, ERROR));
        OK(muster_barrier(self->world, "step", FOREVER, ERROR));
        OK(muster_add(keys, muster_text("arrived"), 0, &arrived, ERROR));
        EXPECT(arrived >= 8 * round);
    }
}

RANKS_TEST(ranks_that_skip_a_barrier_are_named_with_their_hosts, 8)
{
    if (self->rank == 3 || self->rank == 6) {
        await(self, "timed out");
    } else if (self->rank == 0) {
        EXPECT_TEXT(await_missing(self, "step", "0,3,6").chars,
                    "ranks 0,3,6 (0 on n0; 3 on n1; 6 on n3)");
    }
    /* Rank 0 brings the earliest deadline. Ranks 3 and 6 come too late, and hear the same. */
    FAILS(muster_barrier(self->world, "step", self->rank == 0 ? 30 : FOREVER, ERROR),
          MUSTER_TIMEOUT);
    SAYS("barrier \"step\" timed out");
    SAYS("ranks 3,6 (3 on n1; 6 on n3)");
    BLAMES("3,6");
    announce(self, "timed out");
    OK(muster_barrier(self->world, "step", FOREVER, ERROR));
}

RANKS_TEST(crossed_collectives_show_who_waits_where, 2)
{
    if (self->rank == 0) {
        FAILS(muster_barrier(self->world, "load", FOREVER, ERROR), MUSTER_PEER_LOST);
        SAYS("rank 1 was waiting in barrier \"save\" instead, until that timed out");
        return;
    }
    await_missing(self, "load", "1");
    FAILS(muster_barrier(self->world, "save", 20, ERROR), MUSTER_TIMEOUT);
    SAYS("barrier \"save\" timed out");
    SAYS("rank 0 is waiting in barrier \"load\" instead");
    BLAMES("0");
}

RANKS_TEST(broadcast_and_allgather_carry_bytes_in_group_order, 5)
{
    muster_bytes got;
    OK(muster_broadcast(self->world, NULL, muster_text(PHRASE("from %d", self->rank)), 3, FOREVER,
                        &got, ERROR));
    EXPECT_BYTES(&got, "from 3");
    for (size_t uneven = 0; uneven <= 1; uneven++) {
        muster_list all;
        static const char DATA[] = "a\0cdefgh";
        OK(muster_allgather(self->world, NULL,
                            muster_data(DATA + self->rank, uneven ? (size_t)self->rank : 2),
                            FOREVER, &all, ERROR));
        EXPECT(all.count == 5);
        for (size_t i = 0; i < all.count; i++) {
            EXPECT(views_equal(all.items[i], muster_data(DATA + i, uneven ? i : 2)));
        }
        muster_list_free(&all);
    }
}

RANKS_TEST(disagreement_fails_for_all_and_shows_both_sides, 2)
{
    muster_bytes got;
    muster_list all;
    FAILS(muster_broadcast(self->world, "id", muster_text(""), self->rank, FOREVER, &got, ERROR),
          MUSTER_MISMATCH);
    SAYS("rank 0 (n0) called broadcast with root 0");
    SAYS("rank 1 (n0) called broadcast with root 1");
    BLAMES("0-1");
    FAILS(self->rank == 0
              ? muster_barrier(self->world, "id", FOREVER, ERROR)
              : muster_allgather(self->world, "id", muster_text(""), FOREVER, &all, ERROR),
          MUSTER_MISMATCH);
    SAYS("called barrier");
    SAYS("called allgather");
    OK(muster_barrier(self->world, "id", FOREVER, ERROR));
}

RANKS_TEST(one_ranks_bad_argument_leaves_nobody_waiting, 3)
{
    enum {
        OVER_THE_LIMIT = (16 << 20) + 1
    };
    bool culprit = self->rank == 1;
    muster_bytes got;
    muster_list all;
    FAILS(
        muster_broadcast(self->world, NULL, muster_text(""), culprit ? 7 : 0, FOREVER, &got, ERROR),
        culprit ? MUSTER_INVALID : MUSTER_PEER_FAILED);
    SAYS("root 7 is out of range");
    SAYS("rank 1");
    BLAMES("1");
    void *data = calloc(1, OVER_THE_LIMIT);
    FAILS(muster_allgather(self->world, NULL, muster_data(data, culprit ? OVER_THE_LIMIT : 1),
                           FOREVER, &all, ERROR),
          culprit ? MUSTER_TOO_LARGE : MUSTER_PEER_FAILED);
    SAYS("--max-value-bytes");
    free(data);
}

THREADS_TEST(a_loss_fails_its_groups_at_once_and_the_survivors_shrink, 4)
{
    if (self->rank == 2) {
        struct probe doomed;
        probe_open(&doomed, self->store->addr, self->job);
        probe_join(&doomed, self->rank, self->size);
        probe_until_missing(&doomed, self->job, "step", "2");
        probe_close(&doomed);
        return;
    }
    join_as_configured(self);
    muster_group *others = NULL;
    muster_group *survivors = NULL;
    OK(muster_group_create(self->world, "others", (int[]){3, 1, 0}, 3, FOREVER, &others, ERROR));
    FAILS(muster_barrier(self->world, "step", FOREVER, ERROR), MUSTER_PEER_LOST);
    SAYS("rank 2 (n1, lost)");
    BLAMES("2");
    FAILS(muster_barrier(self->world, "later", FOREVER, ERROR), MUSTER_PEER_LOST);
    OK(muster_barrier(others, "step", FOREVER, ERROR));
    OK(muster_health(others, ERROR));
    FAILS(muster_health(self->world, ERROR), MUSTER_PEER_LOST);
    BLAMES("2");
    OK(muster_shrink(self->world, NULL, FOREVER, &survivors, ERROR));
    EXPECT_MEMBERS(survivors, "0,1,3");
    OK(muster_barrier(survivors, NULL, FOREVER, ERROR));
}

RANKS_TEST(a_member_that_leaves_early_is_named, 3)
{
    if (self->rank != 1) {
        FAILS(muster_barrier(self->world, NULL, FOREVER, ERROR), MUSTER_PEER_LOST);
        SAYS("finished without it");
        BLAMES("1");
        OK(muster_health(self->world, ERROR));
        announce(self, self->rank == 0 ? "0 done" : "2 done");
        await(self, self->rank == 0 ? "2 done" : "0 done");
    }
}

static bool is_set(void *flag)
{
    return atomic_exchange((atomic_bool *)flag, false);
}

THREADS_TEST(an_interrupted_collective_fails_for_all_and_stays_in_step, 2)
{
    atomic_bool interrupt = false;
    muster_config config = rank_config(self->store, self->job, self->rank, self->size);
    config.interrupted = is_set;
    config.context = &interrupt;
    OK(muster_join(&config, &self->world, ERROR));
    if (self->rank == 0) {
        muster_bytes got;
        atomic_store(&interrupt, true);
        FAILS(muster_get(muster_job_keys(self->world), muster_text("never"), FOREVER, &got, ERROR),
              MUSTER_INTERRUPTED);
        atomic_store(&interrupt, true);
        FAILS(muster_barrier(self->world, NULL, FOREVER, ERROR), MUSTER_INTERRUPTED);
        announce(self, "gave up");
    } else {
        await(self, "gave up");
        FAILS(muster_barrier(self->world, NULL, FOREVER, ERROR), MUSTER_PEER_FAILED);
        SAYS("rank 0 (n0): it gave up waiting");
    }
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_barrier_releases_early),
        cmocka_unit_test(ranks_that_skip_a_barrier_are_named_with_their_hosts),
        cmocka_unit_test(crossed_collectives_show_who_waits_where),
        cmocka_unit_test(broadcast_and_allgather_carry_bytes_in_group_order),
        cmocka_unit_test(disagreement_fails_for_all_and_shows_both_sides),
        cmocka_unit_test(one_ranks_bad_argument_leaves_nobody_waiting),
        cmocka_unit_test(a_loss_fails_its_groups_at_once_and_the_survivors_shrink),
        cmocka_unit_test(a_member_that_leaves_early_is_named),
        cmocka_unit_test(an_interrupted_collective_fails_for_all_and_stays_in_step),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
