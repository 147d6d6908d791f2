/* Builds, searches, sorts and prints lists of ranks. */
#include "base/ranks.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"

void ranks_add(struct ranks *ranks, uint32_t rank)
{
    if (ranks->run_count > 0) {
        struct run *last = &ranks->runs[ranks->run_count - 1];
        int64_t step = (int64_t)rank - (last->first + (int64_t)(last->count - 1) * last->stride);
        if (step != 0 && (last->count == 1 || step == last->stride)) {
            last->stride = (int32_t)step;
            last->count++;
            ranks->count++;
            return;
        }
    }
    if (!ARRAY_RESERVE(ranks->runs, ranks->capacity, ranks->run_count + 1)) {
        ranks->incomplete = true;
        return;
    }
    ranks->runs[ranks->run_count++] = (struct run){.first = (int32_t)rank, .count = 1, .stride = 1};
    ranks->count++;
}

void ranks_add_range(struct ranks *ranks, uint32_t first, uint32_t count)
{
    /* Three consecutive ranks leave the last run with stride 1, whatever came before. */
    uint32_t singly = MIN(count, 3);
    for (uint32_t i = 0; i < singly; i++) {
        ranks_add(ranks, first + i);
    }
    if (count > singly && !ranks->incomplete) {
        ranks->runs[ranks->run_count - 1].count += (int32_t)(count - singly);
        ranks->count += count - singly;
    }
}

void ranks_free(struct ranks *ranks)
{
    if (ranks->capacity > 0) {
        free(ranks->runs);
    }
    *ranks = (struct ranks){0};
}

struct ranks ranks_copy(const struct ranks *ranks)
{
    struct ranks copy = {0};
    if (ranks->run_count > 0 && ARRAY_RESERVE(copy.runs, copy.capacity, ranks->run_count)) {
        memcpy(copy.runs, ranks->runs, ranks->run_count * sizeof *copy.runs);
        copy.run_count = ranks->run_count;
        copy.count = ranks->count;
    }
    copy.incomplete = copy.count != ranks->count;
    return copy;
}

uint32_t ranks_at(const struct ranks *ranks, uint32_t index)
{
    assert(index < ranks->count);
    const struct run *run = ranks->runs;
    for (; index >= (uint32_t)run->count; run++) {
        index -= (uint32_t)run->count;
    }
    return (uint32_t)(run->first + (int32_t)index * run->stride);
}

int32_t ranks_index(const struct ranks *ranks, uint32_t rank)
{
    int32_t before = 0;
    for (size_t i = 0; i < ranks->run_count; i++) {
        const struct run *run = &ranks->runs[i];
        int64_t offset = (int64_t)rank - run->first;
        int64_t step = offset / run->stride;
        if (offset % run->stride == 0 && step >= 0 && step < run->count) {
            return before + (int32_t)step;
        }
        before += run->count;
    }
    return -1;
}

uint32_t *ranks_expand(const struct ranks *ranks)
{
    uint32_t *all = calloc((size_t)ranks->count + 1, sizeof *all);
    size_t count = 0;
    for (struct ranks_cursor each = {.ranks = ranks}; all != NULL && ranks_next(&each);) {
        all[count++] = each.rank;
    }
    return all;
}

void ranks_add_picked(struct ranks *ranks, const struct ranks *from, const struct ranks *indices)
{
    enum {
        FEW_RUNS = 8
    };
    uint32_t *all = from->run_count > FEW_RUNS ? ranks_expand(from) : NULL;
    RANKS_EACH (each, indices) {
        ranks_add(ranks, all != NULL ? all[each.rank] : ranks_at(from, each.rank));
    }
    free(all);
}

int compare_uint32(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return COMPARE(a, b);
}

void ranks_sort(struct ranks *ranks)
{
    bool sorted = true;
    int64_t previous = -1;
    for (const struct run *run = ranks->runs; run != NULL && run < ranks->runs + ranks->run_count;
         run++) {
        sorted = sorted && run->first > previous && run->stride > 0;
        previous = run->first + (int64_t)(run->count - 1) * run->stride;
    }
    uint32_t *all = sorted ? NULL : ranks_expand(ranks);
    if (all == NULL) {
        return;
    }
    qsort(all, ranks->count, sizeof *all, compare_uint32);
    struct ranks ascending = {0};
    for (size_t i = 0; i < ranks->count; i++) {
        ranks_add(&ascending, all[i]);
    }
    free(all);
    if (ascending.incomplete) {
        ranks_free(&ascending);
        return;
    }
    ascending.incomplete = ranks->incomplete;
    ranks_free(ranks);
    *ranks = ascending;
}

/* Walks a list in ranges of consecutive ranks, for printing. A range may span several runs. */
struct parts {
    struct ranks_cursor cursor;
    bool more;
    size_t count;
    uint32_t ranks;
    char chars[32];
};

static struct parts parts_of(const struct ranks *ranks)
{
    struct parts parts = {.cursor = {.ranks = ranks}};
    parts.more = ranks_next(&parts.cursor);
    return parts;
}

static const char *next_part(struct parts *parts)
{
    uint32_t first = parts->cursor.rank;
    uint32_t last = first;
    struct ranks_cursor *cursor = &parts->cursor;
    while ((parts->more = ranks_next(cursor)) && cursor->rank == last + 1) {
        last++;
        const struct run *run = cursor->step > 0 ? &cursor->ranks->runs[cursor->run] : NULL;
        if (run != NULL && run->stride == 1) {
            last += (uint32_t)(run->count - cursor->step);
            cursor->run++;
            cursor->step = 0;
        }
    }
    const char *comma = parts->count++ > 0 ? "," : "";
    parts->ranks += last - first + 1;
    snprintf(parts->chars, sizeof parts->chars, first == last ? "%s%u" : "%s%u-%u", comma, first,
             last);
    return parts->chars;
}

void text_add_ranks(struct text *text, const struct ranks *ranks, size_t most_parts)
{
    struct parts parts = parts_of(ranks);
    while (parts.more && parts.count < most_parts) {
        text_add(text, "%s", next_part(&parts));
    }
    if (parts.more) {
        text_add(text, " and %u more", ranks->count - parts.ranks);
    }
}

char *ranks_format(const struct ranks *ranks)
{
    char *string = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&string, &size);
    if (file == NULL) {
        return NULL;
    }
    bool written = true;
    for (struct parts parts = parts_of(ranks); parts.more && written;) {
        written = fputs(next_part(&parts), file) >= 0;
    }
    if (fclose(file) != 0 || !written) {
        free(string);
        return NULL;
    }
    return string;
}

struct phrase phrase_ranks(const struct ranks *ranks, const char *noun)
{
    enum {
        SHOWN_PARTS = 12
    };
    struct text text = {0};
    if (noun != NULL) {
        text_add(&text, ranks->count == 0 ? "no %s%s" : "%s%s ", noun, PLURAL(ranks->count));
    }
    text_add_ranks(&text, ranks, SHOWN_PARTS);
    return phrase_of("%s", text.chars);
}
