/* Every record of tests/vectors/mesh.txt, whose head explains the format. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/text.h"
#include "muster/layout.h"

enum {
    MOST = 256
};

struct numbers {
    size_t count;
    int items[MOST];
};

static struct numbers numbers_of(const char *list)
{
    struct numbers numbers = {0};
    char *end = NULL;
    do {
        numbers.items[numbers.count++] = (int)strtol(list, &end, 10);
        list = end + 1;
    } while (*end == ',');
    return numbers;
}

static int number_of(const char *word)
{
    return numbers_of(word).items[0];
}

static void add_numbers(struct text *text, const int *numbers, int count)
{
    for (int i = 0; i < count; i++) {
        text_add(text, "%s%d", i > 0 ? "," : " ", numbers[i]);
    }
}

static muster_layout *layout_of(const char *shape, const muster_layout_config *config)
{
    muster_layout *layout = NULL;
    assert_int_equal(muster_layout_new(shape, MUSTER_UNSET, config, &layout, NULL), MUSTER_OK);
    return layout;
}

static muster_layout *arranged(const char *shape, const char *map)
{
    struct numbers ranks = numbers_of(map);
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.arrangement = ranks.items;
    config.arrangement_count = ranks.count;
    return layout_of(shape, strcmp(map, "*") == 0 ? NULL : &config);
}

static muster_layout *first_fastest(char *order, const char *sizes, int offset)
{
    struct numbers numbers = numbers_of(sizes);
    struct text shape = {0};
    for (size_t i = 0; i < numbers.count; i++) {
        text_add(&shape, "%s=%d ", strsep(&order, "-"), numbers.items[i]);
    }
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.first_fastest = true;
    config.offset = offset;
    return layout_of(shape.chars, &config);
}

/* "0,1" and "1/0,2" give "0{1} 1{0,2}". */
static struct text axes_of(char *axes, char *indices)
{
    struct text text = {0};
    bool whole = strcmp(indices, "*") == 0;
    while (axes != NULL) {
        text_add(&text, "%s", strsep(&axes, ","));
        text_add(&text, whole ? " " : "{%s} ", strsep(&indices, "/"));
    }
    return text;
}

/* Adds the groups along `axes`, or just the one numbered `only`. */
static muster_status add_groups(struct text *text, const muster_layout *layout, const char *axes,
                                int only)
{
    int ranks[MOST];
    int count = 0;
    int size = 0;
    muster_status status = muster_layout_groups(layout, axes, ranks, &count, &size, NULL);
    for (int group = 0; group < count; group++) {
        if (only < 0 || group == only) {
            add_numbers(text, &ranks[group * size], size);
        }
    }
    return status;
}

static muster_status add_coordinate(struct text *text, const muster_layout *layout, int rank)
{
    int coordinate[MOST];
    muster_status status = muster_layout_unravel(layout, rank, coordinate, NULL);
    add_numbers(text, coordinate, muster_layout_axis_count(layout));
    return status;
}

/* Each of these computes a record's results from its inputs, and leaves its layout to be freed. */
struct record {
    char *in[8];
    struct text out;
    muster_layout *layout, *part;
};

static muster_status run_shape(struct record *r)
{
    text_add(&r->out, " ok");
    return muster_layout_new(r->in[1], number_of(r->in[0]), NULL, &r->layout, NULL);
}

static muster_status run_unravel(struct record *r)
{
    r->layout = layout_of(r->in[0], NULL);
    return add_coordinate(&r->out, r->layout, number_of(r->in[1]));
}

static muster_status run_ravel(struct record *r)
{
    r->layout = layout_of(r->in[0], NULL);
    struct numbers coordinate = numbers_of(r->in[1]);
    muster_ravel_mode mode = strcmp(r->in[2], "wrap") == 0   ? MUSTER_RAVEL_WRAP
                             : strcmp(r->in[2], "clip") == 0 ? MUSTER_RAVEL_CLIP
                                                             : MUSTER_RAVEL_RAISE;
    int rank = 0;
    muster_status status =
        muster_layout_ravel(r->layout, coordinate.items, coordinate.count, mode, &rank, NULL);
    add_numbers(&r->out, &rank, 1);
    return status;
}

static muster_status run_groups(struct record *r)
{
    r->layout = layout_of(r->in[0], NULL);
    return add_groups(&r->out, r->layout, axes_of(r->in[1], r->in[2]).chars, -1);
}

static muster_status run_member(struct record *r)
{
    r->layout = layout_of(r->in[0], NULL);
    struct text axes = axes_of(r->in[1], r->in[2]);
    int group = 0;
    int place = 0;
    muster_status status =
        muster_layout_place(r->layout, axes.chars, number_of(r->in[3]), &group, &place, NULL);
    if (group < 0) {
        text_add(&r->out, " none");
        return status;
    }
    add_numbers(&r->out, &place, 1);
    return add_groups(&r->out, r->layout, axes.chars, group);
}

static muster_status run_slice(struct record *r)
{
    r->layout = arranged(r->in[0], r->in[1]);
    int rank = number_of(r->in[3]);
    muster_status status = muster_layout_slice(r->layout, r->in[2], rank, &r->part, NULL);
    if (status != MUSTER_OK) {
        return status;
    }
    text_add(&r->out, " %s", muster_layout_shape(r->part));
    add_coordinate(&r->out, r->part, rank);
    return add_groups(&r->out, r->part, NULL, 0);
}

static muster_status run_flatten(struct record *r)
{
    r->layout = arranged(r->in[0], r->in[1]);
    int rank = number_of(r->in[3]);
    assert_int_equal(muster_layout_flatten(r->layout, r->in[2], rank, NULL, &r->part, NULL), 0);
    add_coordinate(&r->out, r->part, rank);
    add_groups(&r->out, r->part, "0", 0);

    /* PyTorch's group rank is the place among the sorted members. Ours is the position. */
    int ranks[MOST];
    int group = 0;
    int place = 0;
    int size = 0;
    muster_layout_groups(r->part, "0", ranks, &group, &size, NULL);
    muster_layout_place(r->layout, r->in[2], rank, &group, &place, NULL);
    assert_int_equal(ranks[place], rank);
    int smaller = 0;
    for (int i = 0; i < size; i++) {
        smaller += ranks[i] < rank;
    }
    add_numbers(&r->out, &smaller, 1);
    return MUSTER_OK;
}

static muster_status run_order(struct record *r)
{
    r->layout = first_fastest(r->in[0], r->in[1], number_of(r->in[2]));
    return add_groups(&r->out, r->layout, r->in[3], -1);
}

static muster_status run_layout(struct record *r)
{
    r->layout = first_fastest(r->in[0], r->in[1], MUSTER_UNSET);
    int rank = number_of(r->in[2]);
    add_coordinate(&r->out, r->layout, rank);

    /* InfiniTrain numbers its groups as a layout does whose last axis is fastest. */
    r->part = layout_of(r->in[1], NULL);
    int coordinate[3];
    int twin = 0;
    muster_layout_unravel(r->layout, rank, coordinate, NULL);
    muster_layout_ravel(r->part, coordinate, 3, MUSTER_RAVEL_RAISE, &twin, NULL);
    int ids[3];
    struct text groups = {0};
    for (int axis = 0; axis < 3; axis++) {
        int group = 0;
        int place = 0;
        muster_layout_place(r->part, PHRASE("%d", axis), twin, &ids[axis], &place, NULL);
        muster_layout_place(r->layout, PHRASE("%d", axis), rank, &group, &place, NULL);
        add_groups(&groups, r->layout, muster_layout_axis_name(r->layout, axis), group);
    }
    add_numbers(&r->out, ids, 3);
    text_add(&r->out, "%s", groups.chars);
    return MUSTER_OK;
}

static muster_status run_thread(struct record *r)
{
    r->layout = layout_of(PHRASE("process=%s,thread=%s", r->in[0], r->in[1]), NULL);
    int coordinate[] = {number_of(r->in[2]), number_of(r->in[3])};
    int rank = 0;
    int size = muster_layout_size(r->layout);
    muster_status status =
        muster_layout_ravel(r->layout, coordinate, 2, MUSTER_RAVEL_RAISE, &rank, NULL);
    text_add(&r->out, " %d %d %d %d", rank, size, rank == 0, rank == size - 1);
    return status;
}

static const struct {
    const char *keyword;
    muster_status (*run)(struct record *record);
} KINDS[] = {
    {"shape", run_shape},     {"unravel", run_unravel}, {"ravel", run_ravel},
    {"groups", run_groups},   {"member", run_member},   {"slice", run_slice},
    {"flatten", run_flatten}, {"order", run_order},     {"layout", run_layout},
    {"thread", run_thread},
};

static void check_record(const char *line)
{
    const char *results = strstr(line, " = ");
    assert_non_null(results);
    struct text inputs = {0};
    text_add(&inputs, "%.*s", (int)(results - line), line);
    char *rest = inputs.chars;
    const char *keyword = strsep(&rest, " ");
    struct record record = {0};
    for (size_t i = 0; i < LENGTH(record.in); i++) {
        record.in[i] = strsep(&rest, " ");
    }
    muster_status status = MUSTER_UNSUPPORTED;
    for (size_t i = 0; i < LENGTH(KINDS); i++) {
        if (strcmp(KINDS[i].keyword, keyword) == 0) {
            status = KINDS[i].run(&record);
        }
    }
    muster_layout_free(record.layout);
    muster_layout_free(record.part);
    assert_in_range(status, MUSTER_OK, MUSTER_INVALID);
    const char *got = status == MUSTER_OK ? record.out.chars : " error";
    if (strcmp(got, results + 2) != 0) {
        fail_msg("%s\nbut we get%s", line, got);
    }
}

static void every_record_matches(void **state)
{
    (void)state;
    FILE *file = fopen(VECTORS "/mesh.txt", "r");
    assert_non_null(file);
    int records = 0;
    for (char line[1024]; fgets(line, sizeof line, file) != NULL;) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] != '\0' && line[0] != '#') {
            check_record(line);
            records++;
        }
    }
    fclose(file);
    assert_int_equal(records, 722);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_record_matches)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
