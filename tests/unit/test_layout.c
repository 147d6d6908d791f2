/* Shapes as people write them, refusals, and seeded properties of layouts and plans. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "layout/mesh_plan.h"

enum {
    MOST = 4 * 4 * 4 * 4,
    ROUNDS = 300
};

static void assert_refused(muster_status status, const muster_error *error, const char *cause)
{
    assert_int_equal(status, MUSTER_INVALID);
    if (strstr(error->message, cause) == NULL) {
        fail_msg("expected %s in: %s", cause, error->message);
    }
}

static void shapes_are_read_as_people_write_them(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"dp=*,tp=4", "dp=2,tp=4"},
        {" dp = 2 , tp = 4 ,\n", "dp=2,tp=4"},
        {"dp:-1 tp:4", "dp=2,tp=4"},
        {"dp=2 x tp=4", "dp=2,tp=4"},
        {"w=2 x=4", "w=2,x=4"},
        {"x1=2,x2=*", "x1=2,x2=4"},
        {"2x2X2", "2,2,2"},
        {"2 x 4", "2,4"},
        {"(2, 4)", "2,4"},
        {"(8,)", "8"},
        {"*", "8"},
        {"2,tp_1=04", "2,tp_1=4"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        muster_layout *layout = NULL;
        muster_error error;
        if (muster_layout_new(CASES[i][0], 8, NULL, &layout, &error) != MUSTER_OK) {
            fail_msg("%s", error.message);
        }
        assert_string_equal(muster_layout_shape(layout), CASES[i][1]);
        muster_layout_free(layout);
    }
}

static void a_bad_shape_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {NULL, "expected a size"},
        {"dp", "NAME=SIZE at \"dp\""},
        {"dp=,tp=8", "expected a size at \",tp=8\""},
        {"dp=2.5", "expected a comma at \".5\""},
        {"dp=2,,tp=4", "at \",tp=4\""},
        {"2*4", "expected a comma"},
        {"(2,4", "closing bracket"},
        {"2,4)", "expected the end"},
        {"dp=0", "size 0"},
        {"dp=-8", "size -8"},
        {"dp=2,dp=4", "two axes are called \"dp\""},
        {"1st=8", "\"1st\" cannot name an axis"},
        {"dp=*,tp=*", "both dp and tp"},
        {"dp=*,tp=3", "multiple of 3"},
        {"dp=*,tp=16", "multiple of 16"},
        {"dp=3,tp=4", "takes 12 ranks but has 8"},
        {"dp=4", "takes 4 ranks but has 8"},
        {"99999999999999999999,99999999999", "limit"},
        {"1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,8", "more than 16 axes"},
        {"dp=8\033[2J", "\\x1b"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        muster_layout *layout = NULL;
        muster_error error;
        assert_refused(muster_layout_new(CASES[i][0], 8, NULL, &layout, &error), &error,
                       CASES[i][1]);
        assert_null(layout);
    }
}

static void a_bad_config_is_refused_with_its_cause(void **state)
{
    (void)state;
    const size_t size = sizeof(muster_layout_config);
    const struct {
        muster_layout_config config;
        const char *cause;
    } cases[] = {
        {{0}, "MUSTER_LAYOUT_CONFIG_INIT"},
        {{.size = offsetof(muster_layout_config, arrangement_count)}, "MUSTER_LAYOUT_CONFIG_INIT"},
        {{size, false, 8, NULL, 0}, "offset 8"},
        {{size, false, -2, NULL, 0}, "offset -2"},
        {{size, false, 7, NULL, 0}, "takes 2 ranks but has 1"},
        {{size, false, 0, (int[]){0, 1}, 2}, "keep one"},
        {{size, false, MUSTER_UNSET, (int[]){0, 1, 2}, 3}, "takes 2 ranks but has 3"},
        {{size, false, MUSTER_UNSET, (int[]){3, 3}, 2}, "rank 3 twice"},
        {{size, false, MUSTER_UNSET, (int[]){3, 8}, 2}, "rank 8"},
        {{size, false, MUSTER_UNSET, (int[]){-1, 0}, 2}, "rank -1"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        muster_layout *layout = NULL;
        muster_error error;
        assert_refused(muster_layout_new("2", 8, &cases[i].config, &layout, &error), &error,
                       cases[i].cause);
    }
}

static void a_bad_axis_or_index_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"", "expected an axis"},      {"ep", "no axis \"ep\""},   {"2", "no axis \"2\""},
        {"-1", "expected an axis"},    {"0dp", "no axis \"0dp\""}, {"tp,1", "tp is given twice"},
        {"tp{}", "expected an index"}, {"tp{4}", "no index 4"},    {"tp{-1}", "no index -1"},
        {"tp{0-2,1}", "given twice"},  {"tp{2-1}", "backwards"},   {"tp{1", "at the end"},
    };
    muster_layout *layout = NULL;
    muster_layout *part = NULL;
    muster_error error;
    int number = 0;
    assert_int_equal(muster_layout_new("dp=2,tp=4", 8, NULL, &layout, NULL), MUSTER_OK);
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        assert_refused(muster_layout_groups(layout, CASES[i][0], NULL, &number, &number, &error),
                       &error, CASES[i][1]);
    }
    assert_refused(muster_layout_place(layout, "tp", 8, &number, &number, &error), &error,
                   "holds ranks 0-7");
    assert_refused(muster_layout_ravel(layout, &number, 1, MUSTER_RAVEL_WRAP, &number, &error),
                   &error, "2 numbers, not 1");
    assert_refused(muster_layout_slice(layout, "tp{1}", 1, &part, &error), &error, "whole axes");
    assert_refused(muster_layout_flatten(layout, "tp", 1, "a b", &part, &error), &error,
                   "cannot name an axis");
    muster_layout_free(layout);
}

static int below(unsigned *seed, int bound)
{
    return rand_r(seed) % bound;
}

/* Up to four axes in either order; plain, offset or shuffled. */
static muster_layout *random_layout(unsigned *seed)
{
    struct text shape = {0};
    int size = 1;
    for (int axes = 1 + below(seed, 4); axes > 0; axes--) {
        int length = 1 + below(seed, 4);
        text_add(&shape, "%d,", length);
        size *= length;
    }
    int shuffled[MOST] = {0};
    for (int i = 0; i < size; i++) {
        int other = below(seed, i + 1);
        shuffled[i] = shuffled[other];
        shuffled[other] = i;
    }
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.first_fastest = below(seed, 2);
    int kind = below(seed, 3);
    config.offset = kind == 1 ? below(seed, MOST) : MUSTER_UNSET;
    config.arrangement = kind == 2 ? shuffled : NULL;
    config.arrangement_count = (size_t)size;
    muster_layout *layout = NULL;
    assert_int_equal(muster_layout_new(shape.chars, MUSTER_UNSET, &config, &layout, NULL), 0);
    return layout;
}

static void for_random_layouts(void (*check)(const muster_layout *layout, unsigned *seed))
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned seed = round;
        muster_layout *layout = random_layout(&seed);
        check(layout, &seed);
        muster_layout_free(layout);
    }
}

static void check_ravel(const muster_layout *layout, unsigned *seed)
{
    for (uint32_t cell = 0; cell < layout->size; cell++) {
        int rank = (int)layout_rank(layout, cell);
        int coordinate[4];
        int back = -1;
        assert_int_equal(muster_layout_unravel(layout, rank, coordinate, NULL), MUSTER_OK);
        muster_layout_ravel(layout, coordinate, layout->axis_count, MUSTER_RAVEL_RAISE, &back,
                            NULL);
        assert_int_equal(back, rank);
        coordinate[0] += (below(seed, 7) - 3) * muster_layout_axis_size(layout, 0);
        muster_layout_ravel(layout, coordinate, layout->axis_count, MUSTER_RAVEL_WRAP, &back, NULL);
        assert_int_equal(back, rank);
    }
}

static void ravel_inverts_unravel(void **state)
{
    (void)state;
    for_random_layouts(check_ravel);
}

static void check_groups(const muster_layout *layout, unsigned *seed)
{
    struct text axes = {0};
    int chosen = 1 + below(seed, (1 << layout->axis_count) - 1);
    for (int axis = 0; axis < 4; axis++) {
        text_add(&axes, chosen >> axis & 1 ? "%d " : " ", axis);
    }
    int ranks[MOST];
    int count = 0;
    int size = 0;
    assert_int_equal(muster_layout_groups(layout, axes.chars, ranks, &count, &size, NULL), 0);
    assert_int_equal(count * size, layout->size);
    for (int i = 0; i < count * size; i++) {
        /* A rank has one place, so none is listed twice. */
        int group = -1;
        int place = -1;
        muster_layout_place(layout, axes.chars, ranks[i], &group, &place, NULL);
        assert_int_equal(group, i / size);
        assert_int_equal(place, i % size);
        assert_true(place == 0 || layout->arrangement != NULL || ranks[i - 1] < ranks[i]);

        muster_layout *slice = NULL;
        int seen[MOST];
        int ignored = 0;
        assert_int_equal(muster_layout_slice(layout, axes.chars, ranks[i], &slice, NULL), 0);
        muster_layout_groups(slice, NULL, seen, &ignored, &ignored, NULL);
        assert_memory_equal(seen, &ranks[i - place], (size_t)size * sizeof *seen);
        muster_layout_free(slice);
    }
}

static void groups_partition_the_mesh_and_members_see_one_order(void **state)
{
    (void)state;
    for_random_layouts(check_groups);
}

static void check_plan(const muster_layout *layout, unsigned *seed)
{
    uint32_t wanted = (uint32_t)below(seed, 16) | PLAN_WHOLE;
    bool taken[5 * MOST] = {0};
    for (uint32_t cell = 0; cell < layout->size; cell++) {
        struct mesh_part parts[MOST_PARTS];
        size_t count = mesh_plan(layout, wanted, cell, parts);
        for (size_t i = 0; i < count; i++) {
            struct axis_groups along = {.layout = layout, .axes = parts[i].axes};
            assert_int_equal(parts[i].rank, axis_groups_rank(&along, cell));
            assert_int_equal(parts[i].size, axis_groups_size(&along));

            uint32_t own = parts[i].slot + parts[i].rank * parts[i].slot_stride;
            assert_false(taken[own]);
            taken[own] = true;

            struct mesh_part leaders[MOST_PARTS];
            uint32_t leader = axis_groups_member(&along, axis_groups_number(&along, cell), 0);
            mesh_plan(layout, wanted, (uint32_t)layout_cell(layout, (int)leader), leaders);
            assert_int_equal(leaders[i].rank, 0);
            assert_int_equal(leaders[i].slot, parts[i].slot);
        }
    }
}

static void a_plan_gives_each_group_its_own_slots(void **state)
{
    (void)state;
    for_random_layouts(check_plan);
}

static void check_terms(const muster_layout *layout, unsigned *seed)
{
    struct text terms = {0};
    layout_add_terms(layout, &terms);
    text_add(&terms, "; store");
    muster_layout *back = NULL;
    muster_status status = layout_from_terms(terms.chars, &back, NULL);
    assert_int_equal(status, layout->arrangement != NULL ? MUSTER_UNSUPPORTED : MUSTER_OK);
    if (back != NULL) {
        int rank = (int)layout_rank(layout, (uint32_t)below(seed, (int)layout->size));
        int coordinates[2][4] = {0};
        muster_layout_unravel(layout, rank, coordinates[0], NULL);
        assert_int_equal(muster_layout_unravel(back, rank, coordinates[1], NULL), MUSTER_OK);
        assert_memory_equal(coordinates[0], coordinates[1], sizeof coordinates[0]);
    }
    muster_layout_free(back);
}

static void terms_give_the_layout_back(void **state)
{
    (void)state;
    for_random_layouts(check_terms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_are_read_as_people_write_them),
        cmocka_unit_test(a_bad_shape_is_refused_with_its_cause),
        cmocka_unit_test(a_bad_config_is_refused_with_its_cause),
        cmocka_unit_test(a_bad_axis_or_index_is_refused_with_its_cause),
        cmocka_unit_test(ravel_inverts_unravel),
        cmocka_unit_test(groups_partition_the_mesh_and_members_see_one_order),
        cmocka_unit_test(a_plan_gives_each_group_its_own_slots),
        cmocka_unit_test(terms_give_the_layout_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
