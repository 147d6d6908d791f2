/* Parses and prints shapes and choices of axes. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "layout/layout.h"

static const char SPACES[] = " \t\r\n";

/* <ctype.h> would follow the host program's locale. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_word(char c)
{
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

/* Each of the following skips spaces, then takes what it is named for if that comes next. */

static char peek(const char **at)
{
    *at += strspn(*at, SPACES);
    return **at;
}

static bool take_one_of(const char **at, const char *set)
{
    bool found = is_one_of(peek(at), set);
    *at += found;
    return found;
}

static struct span take_word(const char **at)
{
    peek(at);
    struct span word = {*at, 0};
    for (; is_word(**at); (*at)++) {
        word.length++;
    }
    return word;
}

/* A number too large for any layout stops growing. */
static bool take_number(const char **at, int64_t *number)
{
    bool negative = peek(at) == '-';
    if (!is_digit((*at)[negative])) {
        return false;
    }
    *number = 0;
    for (*at += negative; is_digit(**at); (*at)++) {
        *number = MIN(*number * 10 + (**at - '0'), INT32_MAX);
    }
    *number = negative ? -*number : *number;
    return true;
}

static bool unexpected(const char *at, const char *expected, struct text *why)
{
    return text_fail(why, "expected %s at %s", expected, peek(&at) ? QUOTED(at) : "the end");
}

bool axis_set_name(struct axis *axis, struct span name, struct text *why)
{
    bool valid = name.length > 0 && name.length <= LONGEST_AXIS_NAME && !is_digit(name.chars[0]);
    for (size_t i = 0; valid && i < name.length; i++) {
        valid = is_word(name.chars[i]);
    }
    if (!valid) {
        return text_fail(why,
                         "%s cannot name an axis; use up to %d letters, digits and underscores, "
                         "with no digit first",
                         QUOTED_BYTES(name.chars, name.length), LONGEST_AXIS_NAME);
    }
    snprintf(axis->name, sizeof axis->name, "%.*s", (int)name.length, name.chars);
    axis->named = true;
    return true;
}

static int find_name(const muster_layout *layout, struct span name)
{
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        const char *own = layout->axes[i].name;
        if (strlen(own) == name.length && memcmp(own, name.chars, name.length) == 0) {
            return (int)i;
        }
    }
    return -1;
}

/* Leaves `at` alone unless a name and "=" come next. */
static struct span take_label(const char **at)
{
    const char *after = *at;
    struct span word = take_word(&after);
    if (word.length == 0 || !take_one_of(&after, "=:")) {
        return (struct span){0};
    }
    *at = after;
    return word;
}

static bool take_axis(const char **at, muster_layout *layout, struct text *why)
{
    if (layout->axis_count == MOST_AXES) {
        return text_fail(why, "it has more than %d axes", MOST_AXES);
    }
    struct axis *axis = &layout->axes[layout->axis_count];
    struct span name = take_label(at);
    if (name.length == 0) {
        snprintf(axis->name, sizeof axis->name, "%u", layout->axis_count);
    } else if (find_name(layout, name) >= 0) {
        return text_fail(why, "two axes are called %s", QUOTED_BYTES(name.chars, name.length));
    } else if (!axis_set_name(axis, name, why)) {
        return false;
    }
    int64_t size = -1;
    if (!take_one_of(at, "*") && !take_number(at, &size)) {
        return unexpected(*at, name.length > 0 ? "a size" : "a size or NAME=SIZE", why);
    }
    if (size == 0 || size < -1) {
        return text_fail(why, "axis %s has size %d, which is not positive", axis->name, (int)size);
    }
    axis->size = (uint32_t)MAX(size, 0);
    layout->axis_count++;
    return true;
}

/* A comma, the x of "2x4", or only a space. */
static bool take_axis_separator(const char **at)
{
    bool spaced = is_one_of(**at, SPACES);
    const char *label = *at;
    if (spaced && take_label(&label).length > 0) {
        return true; /* Its name may start with x. */
    }
    return take_one_of(at, ",xX") || spaced;
}

bool shape_parse(const char *shape, muster_layout *layout, struct text *why)
{
    const char *at = shape;
    bool bracketed = take_one_of(&at, "([");
    bool separated = true;
    do {
        if (!separated) {
            return unexpected(at, "a comma", why);
        }
        if (!take_axis(&at, layout, why)) {
            return false;
        }
        separated = take_axis_separator(&at);
    } while (peek(&at) != '\0' && !is_one_of(*at, ")]"));
    if (bracketed && !take_one_of(&at, ")]")) {
        return unexpected(at, "a closing bracket", why);
    }
    return peek(&at) == '\0' || unexpected(at, "the end", why);
}

static bool take_index(const char **at, const struct axis *axis, int64_t *index, struct text *why)
{
    if (!take_number(at, index)) {
        return unexpected(*at, "an index", why);
    }
    if (*index < 0 || *index >= axis->size) {
        return text_fail(why, "axis %s has no index %d; its indices are 0 to %u", axis->name,
                         (int)*index, axis->size - 1);
    }
    return true;
}

/* Reads "0,2-3}". */
static bool take_indices(const char **at, const struct axis *axis, bool *chosen, struct text *why)
{
    do {
        int64_t first = 0;
        if (!take_index(at, axis, &first, why)) {
            return false;
        }
        int64_t last = first;
        if (take_one_of(at, "-") && !take_index(at, axis, &last, why)) {
            return false;
        }
        if (last < first) {
            return text_fail(why, "the range %d-%d runs backwards", (int)first, (int)last);
        }
        for (int64_t index = first; index <= last; index++) {
            if (chosen[index]) {
                return text_fail(why, "index %d of axis %s is given twice", (int)index, axis->name);
            }
            chosen[index] = true;
        }
    } while (take_one_of(at, ","));
    return take_one_of(at, "}") || unexpected(*at, "a comma or \"}\"", why);
}

static muster_status take_subset(const char **at, const struct axis *axis, struct ranks *kept,
                                 struct text *why)
{
    bool *chosen = calloc(axis->size, sizeof *chosen);
    if (chosen == NULL) {
        return MUSTER_NO_MEMORY;
    }
    bool valid = take_indices(at, axis, chosen, why);
    for (uint32_t index = 0; valid && index < axis->size; index++) {
        if (chosen[index]) {
            ranks_add(kept, index);
        }
    }
    free(chosen);
    if (!valid) {
        return MUSTER_INVALID;
    }
    return kept->incomplete ? MUSTER_NO_MEMORY : MUSTER_OK;
}

/* Takes an axis's name or number, and returns its index, or -1 on failure. */
static int take_axis_choice(const char **at, const muster_layout *layout, struct text *why)
{
    peek(at);
    const char *start = *at;
    struct span word = take_word(at);
    int axis = find_name(layout, word);
    int64_t number = 0;
    if (axis < 0 && take_number(&start, &number) && start == *at && number < layout->axis_count) {
        axis = (int)number;
    }
    if (word.length == 0) {
        unexpected(*at, "an axis", why);
    } else if (axis < 0) {
        text_fail(why, "there is no axis %s; use a name from the shape or a number from 0 to %u",
                  QUOTED_BYTES(word.chars, word.length), layout->axis_count - 1);
    }
    return axis;
}

static muster_status take_axes(const char *at, struct axis_groups *along, struct text *why)
{
    const muster_layout *layout = along->layout;
    do {
        int axis = take_axis_choice(&at, layout, why);
        if (axis < 0) {
            return MUSTER_INVALID;
        }
        assert(axis < MOST_AXES);
        if (along->axes >> axis & 1) {
            text_fail(why, "axis %s is given twice", layout->axes[axis].name);
            return MUSTER_INVALID;
        }
        along->reordered |= along->axes >> axis != 0;
        along->axes |= 1U << axis;
        if (take_one_of(&at, "{")) {
            muster_status status = take_subset(&at, &layout->axes[axis], &along->kept[axis], why);
            if (status != MUSTER_OK) {
                return status;
            }
        }
        take_one_of(&at, ",-+");
    } while (peek(&at) != '\0');
    return MUSTER_OK;
}

muster_status axis_groups_parse(const muster_layout *layout, const char *axes,
                                struct axis_groups *along, muster_error *error)
{
    *along = (struct axis_groups){.layout = layout};
    if (axes == NULL) {
        along->axes = (1U << layout->axis_count) - 1;
        return MUSTER_OK;
    }
    struct text why = {0};
    muster_status status = take_axes(axes, along, &why);
    if (status == MUSTER_OK) {
        return MUSTER_OK;
    }
    axis_groups_free(along);
    if (status == MUSTER_NO_MEMORY) {
        return error_no_memory(error);
    }
    return error_set(error, status, "cannot take the axes %s of the mesh %s: %s", QUOTED(axes),
                     layout->shape.chars, why.chars);
}

struct phrase phrase_axes(const struct axis_groups *along)
{
    struct text text = {0};
    for (uint32_t i = 0; i < along->layout->axis_count; i++) {
        if (along->axes >> i & 1) {
            text_add(&text, "%s%s", text.length > 0 ? "," : "", along->layout->axes[i].name);
        }
        if (along->kept[i].count > 0) {
            text_add(&text, "{%s}", RANK_LIST(&along->kept[i]));
        }
    }
    return phrase_of("%s", text.chars);
}

struct phrase phrase_group(const struct axis_groups *along, uint32_t cell)
{
    return phrase_of("%s[%u]", phrase_axes(along).chars, axis_groups_number(along, cell));
}
