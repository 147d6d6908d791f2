#include "tests/support/sdk.h"

static uint32_t scramble(uint32_t seed, uint32_t value)
{
    uint32_t mixed = (seed * 0x9e3779b9U ^ value) * 0x85ebca6bU;
    return (mixed ^ mixed >> 15) * 0xc2b2ae35U >> 8;
}

static int color_of(uint32_t seed, int rank)
{
    return (int)(scramble(seed, (uint32_t)rank) % 4) - 1;
}

static int key_of(uint32_t seed, int rank)
{
    return (int)(scramble(~seed, (uint32_t)rank) % 5) - 2;
}

RANKS_TEST(random_splits_partition_their_parent_in_one_order_for_all, 12)
{
    for (uint32_t seed = 1; seed <= 40; seed++) {
        muster_group *child = NULL;
        OK(muster_split(self->world, NULL, color_of(seed, self->rank), key_of(seed, self->rank),
                        FOREVER, &child, ERROR));
        EXPECT((child == NULL) == (color_of(seed, self->rank) == MUSTER_NO_COLOR));
        if (child == NULL) {
            continue;
        }
        struct text expected = {0};
        for (int key = -2; key <= 2; key++) {
            for (int rank = 0; rank < self->size; rank++) {
                if (color_of(seed, rank) == color_of(seed, self->rank) &&
                    key_of(seed, rank) == key) {
                    text_add(&expected, expected.length > 0 ? ",%d" : "%d", rank);
                }
            }
        }
        EXPECT_MEMBERS(child, expected.chars);
        int in_world = -1;
        OK(muster_translate_rank(child, muster_rank(child), self->world, &in_world, ERROR));
        EXPECT(in_world == self->rank);
        OK(muster_barrier(child, NULL, FOREVER, ERROR));
        muster_group_free(child);
    }
}

RANKS_TEST(a_child_outlives_its_parent_and_translates_ranks, 6)
{
    muster_group *half = NULL;
    muster_group *node = NULL;
    muster_list all;
    int translated = 0;
    OK(muster_split(self->world, NULL, self->rank / 3, -self->rank, FOREVER, &half, ERROR));
    OK(muster_split_node(half, NULL, FOREVER, &node, ERROR));
    OK(muster_translate_rank(self->world, (self->rank + 3) % 6, half, &translated, ERROR));
    EXPECT(translated == -1);
    FAILS(muster_translate_rank(half, 3, node, &translated, ERROR), MUSTER_INVALID);
    muster_group_free(half);
    EXPECT_MEMBERS(node, ((const char *[]){"1,0", "1,0", "2", "3", "5,4", "5,4"})[self->rank]);
    OK(muster_allgather(node, NULL, muster_data(&self->rank, sizeof self->rank), FOREVER, &all,
                        ERROR));
    EXPECT(views_equal(all.items[muster_rank(node)], muster_data(&self->rank, sizeof self->rank)));
    muster_list_free(&all);
}

RANKS_TEST(one_bad_colour_or_list_fails_the_split_for_all_naming_its_rank, 4)
{
    static const struct {
        int ranks[3];
        size_t count;
        const char *says;
    } BAD[] = {{{2, 4}, 2, "rank 4, which is out of range"},
               {{2, 3, 2}, 3, "rank 2 repeated"},
               {{0, 1}, 2, "does not include the caller"}};
    bool culprit = self->rank == 2;
    muster_group *child = NULL;
    FAILS(muster_split(self->world, NULL, culprit ? -2 : 0, 0, FOREVER, &child, ERROR),
          culprit ? MUSTER_INVALID : MUSTER_PEER_FAILED);
    SAYS("colour -2");
    BLAMES("2");
    for (size_t i = 0; i < LENGTH(BAD); i++) {
        FAILS(muster_split_ranks(self->world, NULL, BAD[i].ranks, culprit ? BAD[i].count : 0,
                                 FOREVER, &child, ERROR),
              culprit ? MUSTER_INVALID : MUSTER_PEER_FAILED);
        SAYS(BAD[i].says);
        BLAMES("2");
        EXPECT(child == NULL);
    }
}

RANKS_TEST(the_store_compares_lists, 3)
{
    muster_group *child = NULL;
    const int own[] = {self->rank, 1 - self->rank};
    FAILS(
        muster_split_ranks(self->world, NULL, own, self->rank < 2 ? 2 : 0, FOREVER, &child, ERROR),
        MUSTER_MISMATCH);
    SAYS("rank 0 (n0) listed [0-1]");
    SAYS("rank 1 (n0) listed [1,0]");
    FAILS(muster_split_ranks(self->world, NULL, (int[]){0, 2}, self->rank == 0 ? 2 : 0, FOREVER,
                             &child, ERROR),
          MUSTER_MISMATCH);
    SAYS("rank 2 (n1) listed []");
    BLAMES("0,2");
}

RANKS_TEST(two_ranks_make_a_group_alone_then_all_make_another, 4)
{
    muster_group *pair = NULL;
    muster_group *all = NULL;
    muster_group *found = NULL;
    if (self->rank < 2) {
        OK(muster_group_create(self->world, "pair", (int[]){1, 0}, 2, FOREVER, &pair, ERROR));
        EXPECT(muster_rank(pair) == 1 - self->rank);
    }
    OK(muster_group_create(self->world, "all", (int[]){0, 1, 2, 3}, 4, FOREVER, &all, ERROR));
    OK(muster_barrier(all, NULL, FOREVER, ERROR));
    FAILS(muster_group_find(all, "pair", &found, ERROR),
          self->rank < 2 ? MUSTER_OK : MUSTER_NOT_FOUND);
    EXPECT(found == pair);
}

RANKS_TEST(a_groups_name_is_taken_until_it_is_freed, 2)
{
    muster_group *first = NULL;
    muster_group *second = NULL;
    OK(muster_group_create(self->world, "g", (int[]){0, 1}, 2, FOREVER, &first, ERROR));
    FAILS(muster_group_create(self->world, "g", (int[]){0, 1}, 2, FOREVER, &second, ERROR),
          MUSTER_CONFLICT);
    muster_group_free(first);
    FAILS(muster_group_find(self->world, "g", &first, ERROR), MUSTER_NOT_FOUND);
    OK(muster_group_create(self->world, "g", (int[]){1, 0}, 2, FOREVER, &second, ERROR));
    EXPECT_MEMBERS(second, "1,0");
}

RANKS_TEST(different_lists_for_a_named_group_fail_and_can_be_corrected, 2)
{
    muster_group *group = NULL;
    FAILS(muster_group_create(self->world, "g", (int[]){self->rank, 1 - self->rank}, 2, FOREVER,
                              &group, ERROR),
          MUSTER_MISMATCH);
    SAYS("listed [0-1]");
    SAYS("listed [1,0]");
    FAILS(muster_group_create(self->world, "h", (int[]){0, 1, 9}, self->rank == 0 ? 3 : 2, FOREVER,
                              &group, ERROR),
          self->rank == 0 ? MUSTER_INVALID : MUSTER_PEER_FAILED);
    SAYS("rank 9, which is out of range");
    OK(muster_group_create(self->world, "g", (int[]){0, 1}, 2, FOREVER, &group, ERROR));
}

static bool has_no_groups(const Wire__JobStatus *status, const void *context)
{
    (void)context;
    return status->group_count == 0;
}

RANKS_TEST(freeing_a_group_fails_those_who_wait_in_it_and_frees_it_in_the_store, 2)
{
    muster_group *group = NULL;
    OK(muster_split(self->world, NULL, 0, 0, FOREVER, &group, ERROR));
    if (self->rank == 0) {
        FAILS(muster_barrier(group, "late", FOREVER, ERROR), MUSTER_PEER_LOST);
        SAYS("rank 1 (n0) freed the group");
    } else {
        await_missing(self, "late", "1");
    }
    muster_group_free(group);
    struct probe probe;
    probe_open(&probe, self->store->addr, NULL);
    probe_until(&probe, self->job, has_no_groups, NULL);
    probe_close(&probe);
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_splits_partition_their_parent_in_one_order_for_all),
        cmocka_unit_test(a_child_outlives_its_parent_and_translates_ranks),
        cmocka_unit_test(one_bad_colour_or_list_fails_the_split_for_all_naming_its_rank),
        cmocka_unit_test(the_store_compares_lists),
        cmocka_unit_test(two_ranks_make_a_group_alone_then_all_make_another),
        cmocka_unit_test(a_groups_name_is_taken_until_it_is_freed),
        cmocka_unit_test(different_lists_for_a_named_group_fail_and_can_be_corrected),
        cmocka_unit_test(freeing_a_group_fails_those_who_wait_in_it_and_frees_it_in_the_store),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
