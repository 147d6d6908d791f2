#include "proto/address.h"
#include "proto/frame.h"
#include "proto/ip.h"
#include "proto/message.h"
#include "tests/support/testing.h"

static void frames_may_be_split_anywhere(void **state)
{
    (void)state;
    static const uint8_t STREAM[] = "\x8dMUSTR\r\n\0\0\0\3abc\0\0\0\0\0\0\0\5hello";
    for (size_t piece = 1; piece < sizeof STREAM; piece++) {
        struct frame_reader reader = {.max_size = 5};
        struct text seen = {0};
        for (size_t at = 0; at < sizeof STREAM - 1; at += piece) {
            struct frame input = {STREAM + at, MIN(piece, sizeof STREAM - 1 - at)};
            for (struct frame frame; frame_read(&reader, &input, &frame) == FRAME_READY;) {
                text_add(&seen, "<%.*s>", (int)frame.size, frame.data);
            }
            assert_int_equal(input.size, 0);
        }
        assert_string_equal(seen.chars, "<abc><><hello>");
        frame_reader_reset(&reader);
    }
}

static enum frame_result read_once(struct frame_reader *reader, const char *bytes, size_t size)
{
    struct frame frame;
    return frame_read(reader, &(struct frame){(const uint8_t *)bytes, size}, &frame);
}

static void strangers_are_told_by_their_first_byte_and_sizes_reserve_nothing(void **state)
{
    (void)state;
    struct frame_reader reader = {.max_size = 1 << 30};
    assert_int_equal(read_once(&reader, "G", 1), FRAME_NOT_MUSTER);
    frame_reader_reset(&reader);
    assert_int_equal(read_once(&reader, "\x8dMUSTR\r\n\x40\0\0\1", 12), FRAME_TOO_LARGE);
    frame_reader_reset(&reader);
    assert_int_equal(read_once(&reader, "\x8dMUSTR\r\n\x40\0\0\0x", 13), FRAME_NEEDS_MORE);
    assert_true(reader.capacity < 64);
    frame_reader_reset(&reader);
}

static void malformed_rank_lists_are_refused(void **state)
{
    (void)state;
    int32_t bad[][3] = {{0, 0, 1},
                        {0, 2, 0},
                        {-1, 1, 1},
                        {8, 1, 1},
                        {0, 9, 1},
                        {1, 3, -1},
                        {1, INT32_MAX, INT32_MAX}};
    Wire__Ranks wire = WIRE__RANKS__INIT;
    struct ranks ranks;
    for (size_t i = 0; i < LENGTH(bad); i++) {
        wire.runs = bad[i];
        wire.n_runs = 3;
        assert_false(ranks_from_wire(&wire, 8, &ranks));
    }
    wire.runs = (int32_t[]){7, 3, -3};
    assert_true(ranks_from_wire(&wire, 8, &ranks));
    assert_string_equal(RANK_LIST(&ranks), "7,4,1");
    wire.n_runs = 2;
    assert_false(ranks_from_wire(&wire, 8, &ranks));
}

static void addresses_are_read_as_people_type_them(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"host", "host:29600"},
        {" tcp://10.0.0.1:80/ ", "10.0.0.1:80"},
        {":9", "127.0.0.1:9"},
        {"[::1]:7", "[::1]:7"},
        {"[::1]", "[::1]:29600"},
        {"fe80::1", "[fe80::1]:29600"},
        {"unix:/run/a b", "unix:/run/a b"},
        {"unix:///run/a", "unix:/run/a"},
        {"a:1, b:2,", "a:1 b:2"},
    };
    struct address *list = NULL;
    size_t count = 0;
    struct text why;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct text read = {0};
        assert_true(address_parse_list(cases[i][0], &list, &count, &why));
        for (size_t j = 0; j < count; j++) {
            text_add(&read, j > 0 ? " %s" : "%s", ADDRESS(&list[j]));
        }
        assert_string_equal(read.chars, cases[i][1]);
        free(list);
    }
    for (const char *const *bad = (const char *[]){"", ",", "a:", "a:65536", "a b", "[::1",
                                                   "/run/a", "http://a", "unix:", NULL};
         *bad != NULL; bad++) {
        assert_false(address_parse_list(*bad, &list, &count, &why));
        assert_non_null(strstr(why.chars, "is not an address"));
    }
}

static void networks_hold_the_addresses_under_their_prefix(void **state)
{
    (void)state;
    static const struct {
        const char *network, *inside, *outside;
    } CASES[] = {
        {"10.1.2.3", "10.1.2.3", "10.1.2.4"},
        {" 10.1.2.3 / 8 ", "10.255.0.1", "11.0.0.1"},
        {"10.0.4.0/22", "10.0.7.255", "10.0.8.0"},
        {"0.0.0.0/0", "203.0.113.9", "fd00::1"},
        {"fd00:0:0:10::/60", "fd00:0:0:1f::1", "fd00:0:0:20::1"},
        {"::/0", "::1", "127.0.0.1"},
    };
    struct text why;
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        struct networks networks = {0};
        struct networks probes = {0};
        assert_true(networks_add(&networks, CASES[i].network, &why));
        assert_true(networks_add(&probes, CASES[i].inside, &why));
        assert_true(networks_add(&probes, CASES[i].outside, &why));
        assert_string_equal(IP(probes.items[0].first), CASES[i].inside);
        assert_true(networks_contain(&networks, probes.items[0].first));
        assert_false(networks_contain(&networks, probes.items[1].first));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_may_be_split_anywhere),
        cmocka_unit_test(strangers_are_told_by_their_first_byte_and_sizes_reserve_nothing),
        cmocka_unit_test(malformed_rank_lists_are_refused),
        cmocka_unit_test(addresses_are_read_as_people_type_them),
        cmocka_unit_test(networks_hold_the_addresses_under_their_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
