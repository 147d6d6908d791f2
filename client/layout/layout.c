/* Implements muster/layout.h, and converts a layout to and from a mesh's terms. */
#include "layout/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "common/sized.h"

static const char FIRST_FASTEST[] = "; first fastest";
static const char OFFSET[] = "; offset ";
static const char ARRANGEMENT[] = "; arrangement ";

static int compare_ranks(const void *left, const void *right)
{
    return COMPARE(((const struct rank_cell *)left)->rank, ((const struct rank_cell *)right)->rank);
}

uint32_t layout_rank(const muster_layout *layout, uint32_t cell)
{
    return layout->arrangement ? (uint32_t)layout->arrangement[cell] : layout->offset + cell;
}

int32_t layout_cell(const muster_layout *layout, int rank)
{
    if (layout->arrangement == NULL) {
        int64_t cell = (int64_t)rank - layout->offset;
        return cell >= 0 && cell < layout->size ? (int32_t)cell : -1;
    }
    struct rank_cell key = {.rank = rank};
    const struct rank_cell *found =
        bsearch(&key, layout->by_rank, layout->size, sizeof key, compare_ranks);
    return found != NULL ? (int32_t)found->cell : -1;
}

/* Derives the rest from the axes' names and sizes. */
static void finish_axes(muster_layout *layout)
{
    layout->size = 1;
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        struct axis *next = &layout->axes[layout->first_fastest ? i : layout->axis_count - 1 - i];
        next->stride = layout->size;
        layout->size *= next->size;

        struct axis *axis = &layout->axes[i];
        text_add(&layout->shape, "%s%s%u", i > 0 ? "," : "",
                 axis->named ? PHRASE("%s=", axis->name) : "", axis->size);
        if (!axis->named) {
            snprintf(axis->name, sizeof axis->name, "%u", i); /* A slice numbers its own. */
        }
    }
}

/* Fills in a "*" from the ranks that there is `room` for, -1 if unknown, and checks the total. */
static bool fit_axes(muster_layout *layout, int64_t room, bool exactly, struct text *why)
{
    struct axis *inferred = NULL;
    int64_t cells = 1;
    for (struct axis *axis = layout->axes; axis < layout->axes + layout->axis_count; axis++) {
        if (axis->size == 0 && inferred != NULL) {
            return text_fail(why, "both %s and %s are \"*\"; give a size to all axes but one",
                             inferred->name, axis->name);
        }
        inferred = axis->size == 0 ? axis : inferred;
        cells = MIN(cells * MAX(axis->size, 1), MOST_CELLS + 1);
    }
    if (cells > MOST_CELLS || (inferred != NULL && room > MOST_CELLS)) {
        return text_fail(why, "it has more than %d cells, which is the limit", MOST_CELLS);
    }
    if (inferred == NULL) {
        return room < 0 || cells == room || (cells < room && !exactly) ||
               text_fail(why,
                         "it takes %" PRId64 " rank%s but has %" PRId64
                         "; change a size, or write \"*\" for one",
                         cells, PLURAL(cells), room);
    }
    if (room < 0) {
        return text_fail(why, "the size of %s cannot be inferred; give it, or the number of ranks",
                         inferred->name);
    }
    inferred->size = (uint32_t)(room / cells);
    return (room > 0 && room % cells == 0) || text_fail(why,
                                                        "no size of %s makes it take %" PRId64
                                                        " rank%s; it needs a multiple of %" PRId64,
                                                        inferred->name, room, PLURAL(room), cells);
}

static bool fit(muster_layout *layout, int rank_count, const muster_layout_config *config,
                struct text *why)
{
    if (rank_count < 1 && rank_count != MUSTER_UNSET) {
        return text_fail(why, "%d ranks cannot be laid out; give at least 1", rank_count);
    }
    if (config->offset == MUSTER_UNSET) {
        int64_t arranged = (int64_t)MIN(config->arrangement_count, INT32_MAX);
        return fit_axes(layout, config->arrangement != NULL ? arranged : rank_count, true, why);
    }
    if (config->arrangement != NULL) {
        return text_fail(why, "it has both an offset and an arrangement; keep one");
    }
    int most = rank_count == MUSTER_UNSET ? INT32_MAX - MOST_CELLS : rank_count - 1;
    if (config->offset < 0 || config->offset > most) {
        return text_fail(why, "the offset %d is out of range; give 0 to %d", config->offset, most);
    }
    layout->offset = (uint32_t)config->offset;
    return fit_axes(layout, rank_count == MUSTER_UNSET ? -1 : rank_count - config->offset, false,
                    why);
}

static bool reserve_arrangement(muster_layout *layout)
{
    layout->arrangement = calloc(layout->size, sizeof *layout->arrangement);
    layout->by_rank = calloc(layout->size, sizeof *layout->by_rank);
    return layout->arrangement != NULL && layout->by_rank != NULL;
}

static void invert_arrangement(muster_layout *layout)
{
    for (uint32_t cell = 0; cell < layout->size; cell++) {
        layout->by_rank[cell] = (struct rank_cell){layout->arrangement[cell], cell};
    }
    qsort(layout->by_rank, layout->size, sizeof *layout->by_rank, compare_ranks);
}

static muster_status arrange(muster_layout *layout, const int *arrangement, int rank_count,
                             muster_error *error)
{
    if (!reserve_arrangement(layout)) {
        return error_no_memory(error);
    }
    memcpy(layout->arrangement, arrangement, layout->size * sizeof *arrangement);
    invert_arrangement(layout);
    int last = rank_count == MUSTER_UNSET ? INT32_MAX - 1 : rank_count - 1;
    for (uint32_t i = 0; i < layout->size; i++) {
        int32_t rank = layout->by_rank[i].rank;
        if (rank < 0 || rank > last) {
            return error_set(error, MUSTER_INVALID,
                             "the arrangement holds rank %d; use ranks from 0 to %d", rank, last);
        }
        if (i > 0 && rank == layout->by_rank[i - 1].rank) {
            return error_set(error, MUSTER_INVALID,
                             "the arrangement holds rank %d twice; give each rank one cell", rank);
        }
    }
    return MUSTER_OK;
}

static muster_status build(muster_layout *layout, const char *shape, int rank_count,
                           const muster_layout_config *config, muster_error *error)
{
    struct text why = {0};
    if (!shape_parse(shape, layout, &why)) {
        return error_set(error, MUSTER_INVALID,
                         "cannot read the mesh shape %s: %s; write it like \"dp=*,pp=2,tp=4\"",
                         QUOTED(shape), why.chars);
    }
    if (!fit(layout, rank_count, config, &why)) {
        return error_set(error, MUSTER_INVALID, "the mesh %s does not fit: %s", QUOTED(shape),
                         why.chars);
    }
    layout->first_fastest = config->first_fastest;
    finish_axes(layout);
    return config->arrangement ? arrange(layout, config->arrangement, rank_count, error)
                               : MUSTER_OK;
}

/* Gives `made` to the caller on success, and otherwise frees it. */
static muster_status hand_over(muster_status status, muster_layout *made, muster_layout **layout)
{
    if (status == MUSTER_OK) {
        *layout = made;
    } else {
        muster_layout_free(made);
    }
    return status;
}

muster_status muster_layout_new(const char *shape, int rank_count,
                                const muster_layout_config *config, muster_layout **layout,
                                muster_error *error)
{
    *layout = NULL;
    muster_layout_config settings = MUSTER_LAYOUT_CONFIG_INIT;
    muster_status status =
        sized_read(&settings, config, offsetof(muster_layout_config, arrangement_count),
                   "MUSTER_LAYOUT_CONFIG_INIT", error);
    if (status != MUSTER_OK) {
        return status;
    }
    muster_layout *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return error_no_memory(error);
    }
    return hand_over(build(made, shape ? shape : "", rank_count, &settings, error), made, layout);
}

void muster_layout_free(muster_layout *layout)
{
    if (layout != NULL) {
        free(layout->arrangement);
        free(layout->by_rank);
        free(layout);
    }
}

void layout_add_terms(const muster_layout *layout, struct text *terms)
{
    text_add(terms, "%s%s", layout->shape.chars, layout->first_fastest ? FIRST_FASTEST : "");
    if (layout->offset > 0) {
        text_add(terms, "%s%u", OFFSET, layout->offset);
    }
    if (layout->arrangement != NULL) {
        size_t size = layout->size * sizeof *layout->arrangement;
        text_add(terms, "%s%016" PRIx64, ARRANGEMENT,
                 hash_bytes(&(struct hash_key){0}, layout->arrangement, size));
    }
}

muster_status layout_from_terms(const char *terms, muster_layout **layout, muster_error *error)
{
    *layout = NULL;
    if (strstr(terms, ARRANGEMENT) != NULL) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "its ranks have an arrangement that only its members know");
    }
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.first_fastest = strstr(terms, FIRST_FASTEST) != NULL;
    const char *offset = strstr(terms, OFFSET);
    if (offset != NULL) {
        config.offset = (int)strtol(offset + strlen(OFFSET), NULL, 10);
    }
    struct text shape = {0};
    text_add(&shape, "%.*s", (int)strcspn(terms, ";"), terms);
    return muster_layout_new(shape.chars, MUSTER_UNSET, &config, layout, error);
}

const char *muster_layout_shape(const muster_layout *layout)
{
    return layout->shape.chars;
}

int muster_layout_size(const muster_layout *layout)
{
    return (int)layout->size;
}

int muster_layout_axis_count(const muster_layout *layout)
{
    return (int)layout->axis_count;
}

int muster_layout_axis_size(const muster_layout *layout, int axis)
{
    return (uint32_t)axis < layout->axis_count ? (int)layout->axes[axis].size : 0;
}

const char *muster_layout_axis_name(const muster_layout *layout, int axis)
{
    return (uint32_t)axis < layout->axis_count ? layout->axes[axis].name : NULL;
}

static muster_status find_cell(const muster_layout *layout, int rank, uint32_t *cell,
                               muster_error *error)
{
    int32_t found = layout_cell(layout, rank);
    *cell = (uint32_t)found;
    if (found >= 0) {
        return MUSTER_OK;
    }
    struct ranks held = {0};
    for (uint32_t i = 0; i < layout->size; i++) {
        ranks_add(&held, layout->by_rank ? (uint32_t)layout->by_rank[i].rank : layout->offset + i);
    }
    error_set(error, MUSTER_INVALID, "rank %d is not in the mesh %s, which holds %s", rank,
              layout->shape.chars, RANKS(&held));
    ranks_free(&held);
    return MUSTER_INVALID;
}

muster_status muster_layout_unravel(const muster_layout *layout, int rank, int *coordinate,
                                    muster_error *error)
{
    uint32_t cell = 0;
    muster_status status = find_cell(layout, rank, &cell, error);
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        coordinate[i] = status == MUSTER_OK ? (int)axis_index(&layout->axes[i], cell) : 0;
    }
    return status;
}

muster_status muster_layout_ravel(const muster_layout *layout, const int *coordinate, size_t count,
                                  muster_ravel_mode mode, int *rank, muster_error *error)
{
    *rank = 0;
    if (count != layout->axis_count) {
        return error_set(
            error, MUSTER_INVALID, "a coordinate in the mesh %s has %u number%s, not %zu",
            layout->shape.chars, layout->axis_count, PLURAL(layout->axis_count), count);
    }
    if ((unsigned)mode > MUSTER_RAVEL_CLIP) {
        return error_set(error, MUSTER_INVALID, "%d is no ravel mode; use raise, wrap or clip",
                         (int)mode);
    }
    uint32_t cell = 0;
    for (size_t i = 0; i < count; i++) {
        const struct axis *axis = &layout->axes[i];
        int size = (int)axis->size;
        int index = mode == MUSTER_RAVEL_WRAP ? (coordinate[i] % size + size) % size
                                              : MAX(0, MIN(coordinate[i], size - 1));
        if (mode == MUSTER_RAVEL_RAISE && index != coordinate[i]) {
            return error_set(error, MUSTER_INVALID,
                             "axis %s of the mesh %s has no index %d; its indices are 0 to %d",
                             axis->name, layout->shape.chars, coordinate[i], size - 1);
        }
        cell += (uint32_t)index * axis->stride;
    }
    *rank = (int)layout_rank(layout, cell);
    return MUSTER_OK;
}

muster_status muster_layout_groups(const muster_layout *layout, const char *axes, int *ranks,
                                   int *count, int *size, muster_error *error)
{
    *count = *size = 0;
    struct axis_groups along;
    muster_status status = axis_groups_parse(layout, axes, &along, error);
    if (status != MUSTER_OK) {
        return status;
    }
    uint32_t groups = axis_groups_number(&along, layout->size - 1) + 1;
    uint32_t places = axis_groups_size(&along);
    for (uint32_t i = 0; ranks != NULL && i < groups * places; i++) {
        ranks[i] = (int)axis_groups_member(&along, i / places, i % places);
    }
    *count = (int)groups;
    *size = (int)places;
    axis_groups_free(&along);
    return MUSTER_OK;
}

muster_status muster_layout_place(const muster_layout *layout, const char *axes, int rank,
                                  int *group, int *group_rank, muster_error *error)
{
    *group = *group_rank = 0;
    uint32_t cell = 0;
    struct axis_groups along;
    muster_status status = find_cell(layout, rank, &cell, error);
    if (status == MUSTER_OK) {
        status = axis_groups_parse(layout, axes, &along, error);
    }
    if (status == MUSTER_OK) {
        *group_rank = axis_groups_rank(&along, cell);
        *group = *group_rank < 0 ? -1 : (int)axis_groups_number(&along, cell);
        axis_groups_free(&along);
    }
    return status;
}

/* Makes the axes of `part` one, called `name`. */
static muster_status merge_axes(muster_layout *part, const char *name, muster_error *error)
{
    struct text joined = {0};
    uint32_t size = 1;
    for (uint32_t i = 0; i < part->axis_count; i++) {
        const struct axis *axis = &part->axes[i];
        text_add(&joined, "%s%s", i > 0 || !axis->named ? "_" : "", axis->name);
        size *= axis->size;
    }
    name = name != NULL ? name : joined.chars;
    struct text why = {0};
    if (!axis_set_name(&part->axes[0], span_trimmed(name, strlen(name)), &why)) {
        return error_set(error, MUSTER_INVALID, "%s", why.chars);
    }
    part->axes[0].size = size;
    part->axis_count = 1;
    return MUSTER_OK;
}

static muster_status copy_axes(muster_layout *part, const struct axis_groups *along,
                               muster_error *error)
{
    const muster_layout *layout = along->layout;
    if (along->reordered || axis_groups_has_subset(along)) {
        return error_set(error, MUSTER_INVALID,
                         "a slice of the mesh %s takes whole axes, in that order",
                         layout->shape.chars);
    }
    part->first_fastest = layout->first_fastest;
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        if (along->axes >> i & 1) {
            part->axes[part->axis_count++] = layout->axes[i];
        }
    }
    return MUSTER_OK;
}

static muster_status copy_ranks(muster_layout *part, const struct axis_groups *along, uint32_t cell,
                                muster_error *error)
{
    finish_axes(part);
    if (!reserve_arrangement(part)) {
        return error_no_memory(error);
    }
    uint32_t group = axis_groups_number(along, cell);
    for (uint32_t place = 0; place < part->size; place++) {
        part->arrangement[place] = (int32_t)axis_groups_member(along, group, place);
    }
    invert_arrangement(part);
    return MUSTER_OK;
}

static muster_status cut(const muster_layout *layout, const char *axes, bool flatten,
                         const char *name, int rank, muster_layout **result, muster_error *error)
{
    *result = NULL;
    uint32_t cell = 0;
    struct axis_groups along;
    muster_status status = find_cell(layout, rank, &cell, error);
    if (status == MUSTER_OK) {
        status = axis_groups_parse(layout, axes, &along, error);
    }
    if (status != MUSTER_OK) {
        return status;
    }
    muster_layout *part = calloc(1, sizeof *part);
    if (part == NULL) {
        axis_groups_free(&along);
        return error_no_memory(error);
    }
    status = copy_axes(part, &along, error);
    if (status == MUSTER_OK && flatten) {
        status = merge_axes(part, name, error);
    }
    if (status == MUSTER_OK) {
        status = copy_ranks(part, &along, cell, error);
    }
    axis_groups_free(&along);
    return hand_over(status, part, result);
}

muster_status muster_layout_slice(const muster_layout *layout, const char *axes, int rank,
                                  muster_layout **slice, muster_error *error)
{
    return cut(layout, axes, false, NULL, rank, slice, error);
}

muster_status muster_layout_flatten(const muster_layout *layout, const char *axes, int rank,
                                    const char *name, muster_layout **flat, muster_error *error)
{
    return cut(layout, axes, true, name, rank, flat, error);
}
