/* An ordered list of ranks, held as strided runs so that regular lists stay small at any scale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

struct run {
    int32_t first, count, stride;
};

/*
 * Start one with `= {0}`. Lists built by ranks_add() are equal exactly when their runs are.
 * One with runs but no capacity borrows them, and must not be added to.
 */
struct ranks {
    struct run *runs;
    size_t run_count;
    size_t capacity;
    uint32_t count;
    bool incomplete; /* An addition found no memory. */
};

/* A list of `size` consecutive ranks, which lasts until the end of the block. */
#define RANK_RANGE(first, size)                                                                    \
    (&(const struct ranks){.runs = &(struct run){(int32_t)(first), (int32_t)(size), 1},            \
                           .run_count = 1,                                                         \
                           .count = (size)})

void ranks_add(struct ranks *ranks, uint32_t rank);
void ranks_add_range(struct ranks *ranks, uint32_t first, uint32_t count);
void ranks_free(struct ranks *ranks);

/* Takes time in proportion to the number of runs, not of ranks. */
struct ranks ranks_copy(const struct ranks *ranks);

/* Adds the elements of `from` at the given indices, which must be in range. */
void ranks_add_picked(struct ranks *ranks, const struct ranks *from, const struct ranks *indices);

/* An array of `count` ranks, which the caller frees. NULL without memory. */
uint32_t *ranks_expand(const struct ranks *ranks);

/* Sorts in ascending order. Without memory, the list stays as it is. */
void ranks_sort(struct ranks *ranks);

/* For qsort() and bsearch(). */
int compare_uint32(const void *left, const void *right);

/* Both take time in proportion to the number of runs. */
uint32_t ranks_at(const struct ranks *ranks, uint32_t index);
int32_t ranks_index(const struct ranks *ranks, uint32_t rank); /* -1 if absent */

/* Adds "3,6-9", and after `most_parts` parts, how many ranks were left out. */
void text_add_ranks(struct text *text, const struct ranks *ranks, size_t most_parts);

/* The whole list as "3,6-9"; the caller frees it. NULL without memory. */
char *ranks_format(const struct ranks *ranks);

struct phrase phrase_ranks(const struct ranks *ranks, const char *noun);

#define RANKS(ranks) (phrase_ranks(ranks, "rank").chars)   /* "rank 3" or "ranks 3,6-9" */
#define RANK_LIST(ranks) (phrase_ranks(ranks, NULL).chars) /* "3,6-9" */

struct ranks_cursor {
    const struct ranks *ranks;
    size_t run;
    int32_t step;
    uint32_t rank;
};

static inline bool ranks_next(struct ranks_cursor *cursor)
{
    if (cursor->run == cursor->ranks->run_count) {
        return false;
    }
    const struct run *run = &cursor->ranks->runs[cursor->run];
    cursor->rank = (uint32_t)(run->first + cursor->step * run->stride);
    if (++cursor->step == run->count) {
        cursor->run++;
        cursor->step = 0;
    }
    return true;
}

/* Declares the cursor `each`, whose `rank` takes every value in order. */
#define RANKS_EACH(each, list)                                                                     \
    for (struct ranks_cursor each = {.ranks = (list)}; ranks_next(&(each));)
