#include "base/parse.h"
#include "base/ranks.h"
#include "base/table.h"
#include "tests/support/testing.h"

static void rank_lists_keep_any_sequence(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 1000; seed++) {
        unsigned random = seed;
        uint32_t expected[400];
        uint32_t count = 0;
        struct ranks singly = {0};
        struct ranks in_ranges = {0};
        while (count < 300) {
            uint32_t first = (uint32_t)rand_r(&random) % 12;
            uint32_t length = (uint32_t)rand_r(&random) % 6;
            ranks_add_range(&in_ranges, first, length);
            for (uint32_t i = 0; i < length; i++) {
                ranks_add(&singly, expected[count++] = first + i);
            }
        }
        assert_int_equal(singly.run_count, in_ranges.run_count);
        assert_memory_equal(singly.runs, in_ranges.runs, singly.run_count * sizeof(struct run));
        uint32_t index = 0;
        RANKS_EACH (each, &singly) {
            assert_int_equal(each.rank, expected[index]);
            assert_int_equal(ranks_at(&singly, index++), each.rank);
            assert_int_equal(expected[ranks_index(&singly, each.rank)], each.rank);
        }
        assert_true(index == count && ranks_index(&singly, 20) == -1);
        ranks_free(&singly);
        ranks_free(&in_ranges);
    }
}

static void rank_lists_print_as_short_ranges(void **state)
{
    (void)state;
    struct ranks ranks = {0};
    assert_string_equal(RANKS(&ranks), "no ranks");
    ranks_add(&ranks, 3);
    assert_string_equal(RANKS(&ranks), "rank 3");
    ranks_add_range(&ranks, 6, 4);
    assert_string_equal(RANKS(&ranks), "ranks 3,6-9");
    for (uint32_t rank = 100; rank < 1000000; rank += 2) {
        ranks_add(&ranks, rank);
    }
    assert_string_equal(RANK_LIST(&ranks),
                        "3,6-9,100,102,104,106,108,110,112,114,116,118 and 499940 more");
    assert_int_equal(ranks.run_count, 3);
    ranks_free(&ranks);
}

static void users_text_cannot_drive_a_terminal_or_forge_a_line(void **state)
{
    (void)state;
    assert_string_equal(QUOTED("a\"b\\c\nd\x1b[0m"), "\"a\\\"b\\\\c\\nd\\x1b[0m\"");
    assert_string_equal(ESCAPED("caf\xc3\xa9 \xf0\x9f\x9a\x80"), "caf\xc3\xa9 \xf0\x9f\x9a\x80");
    assert_string_equal(ESCAPED("\xff\xc2\x9b\xc0\xaf\xe2\x80"),
                        "\\xff\\xc2\\x9b\\xc0\\xaf\\xe2\\x80");
    char *escaped = text_escape("\0\x01", 2);
    assert_string_equal(escaped, "\\x00\\x01");
    free(escaped);
}

static void long_text_is_cut_between_characters(void **state)
{
    (void)state;
    struct text text = {0};
    for (int i = 0; i < TEXT_CAPACITY; i++) {
        text_add(&text, "\xe2\x82\xac");
    }
    size_t length = strlen(text.chars);
    assert_string_equal(text.chars + length - 6, "\xe2\x82\xac...");
    assert_true(strlen(QUOTED(text.chars)) < 200);
}

static void hosts_sort_naturally(void **state)
{
    (void)state;
    const char *const sorted[] = {
        "", "n", "n01", "n1", "n1a", "n2", "n9", "n10", "n99999999999999999999", "r1n10", "r2n1"};
    for (size_t i = 0; i < LENGTH(sorted); i++) {
        for (size_t j = 0; j < LENGTH(sorted); j++) {
            int order = text_compare_natural(sorted[i], sorted[j]);
            assert_int_equal((order > 0) - (order < 0), (i > j) - (i < j));
        }
    }
}

static void quantities_are_read_as_people_type_them(void **state)
{
    (void)state;
    const struct {
        const char *text;
        uint32_t ms;
    } durations[] = {{"30", 30000},  {" 1.5s\r\n", 1500}, {"250 ms", 250},
                     {"2M", 120000}, {".1", 100},         {"0", 0},
                     {"0.0001", 1}};
    struct text why;
    uint32_t ms = 0;
    for (size_t i = 0; i < LENGTH(durations); i++) {
        assert_true(parse_duration(durations[i].text, &ms, &why));
        assert_int_equal(ms, durations[i].ms);
    }
    for (const char *const *bad =
             (const char *[]){"", "s", "-1", "1,5", "1e3", "5 weeks", "50d", NULL};
         *bad != NULL; bad++) {
        assert_false(parse_duration(*bad, &ms, &why));
        assert_non_null(strstr(why.chars, QUOTED(*bad)));
    }
    uint64_t bytes = 0;
    int64_t number = 0;
    assert_true(parse_size("1.5 MiB", &bytes, &why) && bytes == 3 << 19);
    assert_true(parse_integer(" -7\n", -7, 0, &number, &why) && number == -7);
    assert_false(parse_integer("8", 0, 7, &number, &why) ||
                 parse_integer("1x", 0, 7, &number, &why));
}

static void a_table_finds_what_it_holds_as_it_grows_and_shrinks(void **state)
{
    (void)state;
    static struct item {
        struct table_link link;
        int key;
    } items[5000];
    struct table table;
    table_init(&table, &(struct hash_key){{3, 4}});
    for (int i = 0; i < (int)LENGTH(items); i++) {
        items[i].key = i;
        table_add(&table, &items[i].link, &items[i].key, sizeof i);
    }
    for (int i = 0; i < (int)LENGTH(items); i++) {
        assert_ptr_equal(TABLE_FIND(&table, &i, sizeof i, struct item, link), &items[i]);
        table_remove(&table, &items[i].link);
        assert_null(TABLE_FIND(&table, &i, sizeof i, struct item, link));
    }
    assert_true(table.count == 0 && table.mask < 64);
    table_clear(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rank_lists_keep_any_sequence),
        cmocka_unit_test(rank_lists_print_as_short_ranges),
        cmocka_unit_test(users_text_cannot_drive_a_terminal_or_forge_a_line),
        cmocka_unit_test(long_text_is_cut_between_characters),
        cmocka_unit_test(hosts_sort_naturally),
        cmocka_unit_test(quantities_are_read_as_people_type_them),
        cmocka_unit_test(a_table_finds_what_it_holds_as_it_grows_and_shrinks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
