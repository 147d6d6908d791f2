#include "tests/support/sdk.h"

#define T muster_text
#define KEYS muster_generation_keys(self->world)

RANKS_TEST(keys_and_values_are_any_bytes, 1)
{
    muster_view key = muster_data("a\0b\xff", 4);
    muster_view value = muster_data("\0\n\xfe", 3);
    muster_bytes got;
    bool exists = true;
    OK(muster_set(KEYS, key, value, ERROR));
    OK(muster_get(KEYS, key, 0, &got, ERROR));
    expect_bytes(&got, value, __FILE__, __LINE__);
    muster_view prefix = T("a");
    OK(muster_check(KEYS, &prefix, 1, &exists, ERROR));
    EXPECT(!exists);

    OK(muster_set(KEYS, muster_data(NULL, 0), muster_data(NULL, 0), ERROR));
    OK(muster_get(KEYS, T(""), 0, &got, ERROR));
    EXPECT_BYTES(&got, "");
}

RANKS_TEST(a_get_waits_for_the_key_and_status_says_who_could_set_it, 3)
{
    muster_bytes got;
    if (self->rank == 2) {
        EXPECT_TEXT(await_missing(self, "late", "2").chars, "ranks 0-1 have waited");
        OK(muster_set(KEYS, T("late"), T("here"), ERROR));
    }
    OK(muster_get(KEYS, T("late"), FOREVER, &got, ERROR));
    EXPECT_BYTES(&got, "here");
}

RANKS_TEST(a_get_times_out_naming_the_key_as_text, 1)
{
    muster_bytes got;
    FAILS(muster_get(KEYS, T("no\x1b[2Jne"), 20, &got, ERROR), MUSTER_TIMEOUT);
    SAYS("key \"no\\x1b[2Jne\"");
    EXPECT(got.data == NULL);
}

RANKS_TEST(a_wait_counts_a_key_that_came_and_went_but_a_multi_get_does_not, 3)
{
    const muster_view names[] = {T("a"), T("b")};
    muster_list values;
    if (self->rank == 0) {
        OK(muster_wait(KEYS, names, 2, FOREVER, ERROR));
        announce(self, "waited");
    } else if (self->rank == 1) {
        OK(muster_multi_get(KEYS, names, 2, FOREVER, &values, ERROR));
        EXPECT(values.count == 2 && views_equal(values.items[0], T("again")) &&
               views_equal(values.items[1], T("2")));
        muster_list_free(&values);
    } else {
        await_missing(self, "a", "2");
        OK(muster_set(KEYS, T("a"), T("1"), ERROR));
        OK(muster_delete(KEYS, T("a"), NULL, ERROR));
        OK(muster_set(KEYS, T("b"), T("2"), ERROR));
        await(self, "waited");
        OK(muster_set(KEYS, T("a"), T("again"), ERROR));
    }
}

RANKS_TEST(adds_from_many_ranks_each_count_once, 8)
{
    int64_t sum = 0;
    for (int i = 0; i < 50; i++) {
        OK(muster_add(KEYS, T("n"), self->rank - 1, NULL, ERROR));
    }
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
    OK(muster_add(KEYS, T("n"), 0, &sum, ERROR));
    EXPECT(sum == 50 * (28 - 8));
}

RANKS_TEST(add_refuses_what_is_no_number_and_changes_nothing, 1)
{
    const char *const values[] = {
        "", "12abc", "abc", "1.5", "99999999999999999999", "9223372036854775807"};
    for (size_t i = 0; i < LENGTH(values); i++) {
        muster_bytes got;
        OK(muster_set(KEYS, T("n"), T(values[i]), ERROR));
        FAILS(muster_add(KEYS, T("n"), 1, NULL, ERROR), MUSTER_INVALID);
        SAYS(values[i]);
        SAYS("\"n\"");
        OK(muster_get(KEYS, T("n"), 0, &got, ERROR));
        EXPECT_BYTES(&got, values[i]);
    }
}

RANKS_TEST(compare_set_tells_missing_from_empty, 1)
{
    const muster_view empty = T("");
    const muster_view one = T("1");
    bool swapped = true;
    muster_bytes now;
    OK(muster_compare_set(KEYS, T("k"), &empty, one, &swapped, &now, ERROR));
    EXPECT(!swapped && now.data == NULL);
    OK(muster_compare_set(KEYS, T("k"), NULL, empty, &swapped, NULL, ERROR));
    EXPECT(swapped);
    OK(muster_compare_set(KEYS, T("k"), NULL, one, &swapped, &now, ERROR));
    EXPECT(!swapped);
    EXPECT_BYTES(&now, "");
    OK(muster_compare_set(KEYS, T("k"), &empty, one, &swapped, &now, ERROR));
    EXPECT(swapped);
    EXPECT_BYTES(&now, "1");
}

RANKS_TEST(one_rank_wins_a_compare_set, 8)
{
    bool swapped = false;
    int64_t winners = 0;
    OK(muster_compare_set(KEYS, T("leader"), NULL, T("me"), &swapped, NULL, ERROR));
    OK(muster_add(KEYS, T("winners"), swapped, NULL, ERROR));
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
    OK(muster_add(KEYS, T("winners"), 0, &winners, ERROR));
    EXPECT(winners == 1);
}

RANKS_TEST(append_delete_and_list, 1)
{
    const muster_view names[] = {T("p/b"), T("p/a"), T("q"), T("p/b")};
    const muster_view values[] = {T("1"), T("2"), T("3"), T("4")};
    muster_bytes got;
    muster_list list;
    bool existed = false;
    OK(muster_multi_set(KEYS, names, values, LENGTH(names), ERROR));
    OK(muster_append(KEYS, T("p/b"), T("5"), ERROR));
    OK(muster_append(KEYS, T("p/"), T("new"), ERROR));
    OK(muster_get(KEYS, T("p/b"), 0, &got, ERROR));
    EXPECT_BYTES(&got, "45");
    OK(muster_delete(KEYS, T("p/a"), &existed, ERROR));
    EXPECT(existed);
    OK(muster_delete(KEYS, T("p/a"), &existed, ERROR));
    EXPECT(!existed);
    OK(muster_list_keys(KEYS, T("p/"), &list, ERROR));
    EXPECT(list.count == 2 && views_equal(list.items[0], T("p/")) &&
           views_equal(list.items[1], T("p/b")));
    muster_list_free(&list);
}

RANKS_TEST(a_watch_sees_each_change_including_deletion, 2)
{
    if (self->rank == 1) {
        OK(muster_set(KEYS, T("k"), T("first"), ERROR));
        await(self, "saw first");
        OK(muster_set(KEYS, T("k"), T("first"), ERROR));
        await(self, "saw again");
        OK(muster_delete(KEYS, T("k"), NULL, ERROR));
        return;
    }
    uint64_t revision = 0;
    muster_bytes got;
    OK(muster_watch(KEYS, T("k"), &revision, FOREVER, &got, ERROR));
    EXPECT_BYTES(&got, "first");
    uint64_t seen = revision;
    FAILS(muster_watch(KEYS, T("k"), &revision, 10, &got, ERROR), MUSTER_TIMEOUT);
    EXPECT(revision == seen);
    announce(self, "saw first");
    OK(muster_watch(KEYS, T("k"), &revision, FOREVER, &got, ERROR));
    EXPECT_BYTES(&got, "first");
    announce(self, "saw again");
    OK(muster_watch(KEYS, T("k"), &revision, FOREVER, &got, ERROR));
    EXPECT(got.data == NULL && revision == 0);
}

RANKS_TEST(a_queue_keeps_its_order_apart_from_keys, 2)
{
    muster_bytes got;
    int64_t length = 0;
    if (self->rank == 1) {
        await_missing(self, "q", "1");
        OK(muster_set(KEYS, T("q"), T("a key"), ERROR));
        for (const char *const *item = (const char *[]){"1", "2", "3", NULL}; *item != NULL;
             item++) {
            OK(muster_queue_push(KEYS, T("q"), T(*item), ERROR));
        }
        announce(self, "pushed");
        return;
    }
    OK(muster_queue_pop(KEYS, T("q"), FOREVER, &got, ERROR));
    EXPECT_BYTES(&got, "1");
    await(self, "pushed");
    OK(muster_delete(KEYS, T("q"), NULL, ERROR));
    OK(muster_queue_length(KEYS, T("q"), &length, ERROR));
    EXPECT(length == 2);
    OK(muster_queue_pop(KEYS, T("q"), 0, &got, ERROR));
    EXPECT_BYTES(&got, "2");
    OK(muster_queue_pop(KEYS, T("q"), 0, &got, ERROR));
    EXPECT_BYTES(&got, "3");
    FAILS(muster_queue_pop(KEYS, T("q"), 0, &got, ERROR), MUSTER_TIMEOUT);
}

RANKS_TEST(job_keys_outlive_a_generation_and_its_own_do_not, 1)
{
    muster_bytes got;
    OK(muster_set(KEYS, T("k"), T("generation"), ERROR));
    OK(muster_set(muster_job_keys(self->world), T("k"), T("job"), ERROR));
    muster_leave(self->world);
    join_as_configured(self);
    EXPECT(muster_generation(self->world) == 2);
    FAILS(muster_get(KEYS, T("k"), 0, &got, ERROR), MUSTER_TIMEOUT);

    muster_keys *outside = NULL;
    muster_config config = rank_config(self->store, self->job, 0, 1);
    OK(muster_connect(&config, &outside, ERROR));
    OK(muster_get(outside, T("k"), 0, &got, ERROR));
    EXPECT_BYTES(&got, "job");
    muster_disconnect(outside);

    config.job = "another job";
    OK(muster_connect(&config, &outside, ERROR));
    FAILS(muster_get(outside, T("k"), 0, &got, ERROR), MUSTER_TIMEOUT);
    muster_disconnect(outside);
}

static void exceed_limits(struct rank *self)
{
    static char large[64 * 1024];
    const muster_view names[] = {T("other"), T("k")};
    const muster_view values[] = {T("small"), muster_data(large, 1025)};
    muster_bytes got;
    OK(muster_set(KEYS, T("k"), muster_data(large, 1024), ERROR));
    FAILS(muster_multi_set(KEYS, names, values, 2, ERROR), MUSTER_TOO_LARGE);
    SAYS("is 1025 bytes but the limit is 1024");
    SAYS("--max-value-bytes");
    FAILS(muster_append(KEYS, T("k"), T("!"), ERROR), MUSTER_TOO_LARGE);
    FAILS(muster_queue_push(KEYS, T("k"), values[1], ERROR), MUSTER_TOO_LARGE);
    FAILS(muster_set(KEYS, muster_data(large, 17), T(""), ERROR), MUSTER_TOO_LARGE);
    SAYS("--max-key-bytes");
    FAILS(muster_set(KEYS, T("k"), muster_data(large, sizeof large), ERROR), MUSTER_TOO_LARGE);
    SAYS("--max-frame-bytes");

    FAILS(muster_get(KEYS, T("other"), 0, &got, ERROR), MUSTER_TIMEOUT);
    OK(muster_get(KEYS, T("k"), 0, &got, ERROR));
    expect_bytes(&got, muster_data(large, 1024), __FILE__, __LINE__);
}

static void what_is_over_a_limit_changes_nothing_and_keeps_the_connection(void **state)
{
    (void)state;
    struct store store;
    store_start(&store, (const char *[]){"--max-value-bytes=1K", "--max-key-bytes=16",
                                         "--max-frame-bytes=8K", NULL});
    run_ranks(&store, 1, exceed_limits, NULL);
    store_stop(&store);
}

RANKS_TEST(a_value_of_many_megabytes_arrives_whole, 3)
{
    enum {
        SIZE = 9 << 20
    };
    uint8_t *value = malloc(SIZE);
    EXPECT(value != NULL);
    for (size_t i = 0; i < SIZE; i++) {
        value[i] = (uint8_t)(i * i >> 8);
    }
    muster_bytes got;
    if (self->rank == 0) {
        OK(muster_set(KEYS, T("large"), muster_data(value, SIZE), ERROR));
    }
    OK(muster_get(KEYS, T("large"), FOREVER, &got, ERROR));
    expect_bytes(&got, muster_data(value, SIZE), __FILE__, __LINE__);
    free(value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_values_are_any_bytes),
        cmocka_unit_test(a_get_waits_for_the_key_and_status_says_who_could_set_it),
        cmocka_unit_test(a_get_times_out_naming_the_key_as_text),
        cmocka_unit_test(a_wait_counts_a_key_that_came_and_went_but_a_multi_get_does_not),
        cmocka_unit_test(adds_from_many_ranks_each_count_once),
        cmocka_unit_test(add_refuses_what_is_no_number_and_changes_nothing),
        cmocka_unit_test(compare_set_tells_missing_from_empty),
        cmocka_unit_test(one_rank_wins_a_compare_set),
        cmocka_unit_test(append_delete_and_list),
        cmocka_unit_test(a_watch_sees_each_change_including_deletion),
        cmocka_unit_test(a_queue_keeps_its_order_apart_from_keys),
        cmocka_unit_test(job_keys_outlive_a_generation_and_its_own_do_not),
        cmocka_unit_test(what_is_over_a_limit_changes_nothing_and_keeps_the_connection),
        cmocka_unit_test(a_value_of_many_megabytes_arrives_whole),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
