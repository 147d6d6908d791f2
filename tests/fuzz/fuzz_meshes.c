/* Mesh specs. An input is a shape, a line break, and a choice of axes. */
#include <stdlib.h>

#include "layout/layout.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_LISTED = 512,
    MOST_CHOSEN_FROM = 1 << 14 /* A choice of indices takes time for each index of its axis. */
};

static bool succeeded(muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK) {
        assert(status == MUSTER_INVALID || status == MUSTER_UNSUPPORTED);
        fuzz_check_message(error->message);
    }
    return status == MUSTER_OK;
}

static void check_terms(const muster_layout *layout)
{
    struct text terms = {0};
    layout_add_terms(layout, &terms);
    muster_layout *again = NULL;
    assert(layout_from_terms(terms.chars, &again, NULL) == MUSTER_OK);
    assert(strcmp(muster_layout_shape(again), muster_layout_shape(layout)) == 0);
    assert(again->offset == layout->offset && again->first_fastest == layout->first_fastest);
    muster_layout_free(again);
}

/* The list of groups and the place of a rank are worked out apart, and must agree. */
static void check_groups(const muster_layout *layout, const char *axes)
{
    int ranks[MOST_LISTED];
    int *list = muster_layout_size(layout) <= MOST_LISTED ? ranks : NULL;
    int count = 0;
    int size = 0;
    muster_error error;
    if (!succeeded(muster_layout_groups(layout, axes, list, &count, &size, &error), &error)) {
        return;
    }
    assert(count > 0 && size > 0 && count * size <= muster_layout_size(layout));
    for (int i = 0; list != NULL && i < count * size; i += 1 + i / 2) {
        int group = 0;
        int place = 0;
        assert(muster_layout_place(layout, axes, list[i], &group, &place, NULL) == MUSTER_OK);
        assert(group == i / size && place == i % size);
    }
    muster_layout *part = NULL;
    if (list != NULL &&
        succeeded(muster_layout_flatten(layout, axes, list[0], NULL, &part, &error), &error)) {
        assert(muster_layout_size(part) == size);
        muster_layout_free(part);
    }
}

static void try_layout(muster_status status, muster_layout *layout, const muster_error *error,
                       const char *axes)
{
    if (succeeded(status, error)) {
        check_terms(layout);
        if (muster_layout_size(layout) <= MOST_CHOSEN_FROM || strchr(axes, '{') == NULL) {
            check_groups(layout, axes);
        }
    }
    muster_layout_free(layout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *shape = fuzz_string(data, size);
    char *axes = strchrnul(shape, '\n');
    if (*axes != '\0') {
        *axes++ = '\0';
    }
    muster_layout *layout = NULL;
    muster_error error;
    muster_status status = muster_layout_new(shape, 48, NULL, &layout, &error);
    try_layout(status, layout, &error, axes);
    status = layout_from_terms(shape, &layout, &error);
    try_layout(status, layout, &error, axes);
    free(shape);
    return 0;
}

void fuzz_seeds(void)
{
    static const char *const TYPED[] = {
        "dp=*,pp=2,tp=8\ntp",
        "2x3x8\n0,2",
        "( dp = 2, pp: 4  tp=-1 )\npp{0,2-3}+dp",
        "[4, 12]\n1-0",
        "dp=2,tp=4; first fastest; offset 8\ndp,tp",
        "4; arrangement 00ff\n0",
    };
    fuzz_seed_strings(TYPED, LENGTH(TYPED));
}
