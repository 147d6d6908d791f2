/* Parses a list of ranks. */
#include "storectl/rank_list.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/parse.h"

#define SPACES " \t\r\n"
#define SEPARATORS SPACES ",[]"

struct interval {
    uint32_t first, last;
};

static bool take_rank(const char **rest, uint32_t *rank)
{
    if (!isdigit((unsigned char)**rest)) {
        return false;
    }
    char *end = NULL;
    unsigned long long number = strtoull(*rest, &end, 10);
    *rank = (uint32_t)number;
    *rest = end + strspn(end, SPACES);
    return number < INT32_MAX;
}

static bool take_interval(const char **rest, struct interval *interval)
{
    if (!take_rank(rest, &interval->first)) {
        return false;
    }
    interval->last = interval->first;
    if (**rest != '-') {
        return true;
    }
    *rest += 1 + strspn(*rest + 1, SPACES);
    return take_rank(rest, &interval->last) && interval->first <= interval->last;
}

static int compare_intervals(const void *left, const void *right)
{
    return COMPARE(((const struct interval *)left)->first, ((const struct interval *)right)->first);
}

static void add_union(struct ranks *ranks, struct interval *intervals, size_t count)
{
    qsort(intervals, count, sizeof *intervals, compare_intervals);
    uint32_t end = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t first = MAX(intervals[i].first, end);
        if (first <= intervals[i].last) {
            end = intervals[i].last + 1;
            ranks_add_range(ranks, first, end - first);
        }
    }
}

bool rank_list_read(const char *string, void *field, struct text *why)
{
    struct ranks *ranks = field;
    struct span list = span_trimmed(string, strlen(string));
    if (span_skip(&list, "rank")) {
        span_skip(&list, "s");
    }
    struct interval *intervals = calloc(list.length + 1, sizeof *intervals);
    if (intervals == NULL) {
        return text_fail(why, "out of memory");
    }
    size_t count = 0;
    bool read = true;
    for (const char *rest = list.chars; read && *(rest += strspn(rest, SEPARATORS)) != '\0';) {
        read = take_interval(&rest, &intervals[count++]);
    }
    add_union(ranks, intervals, read ? count : 0);
    free(intervals);
    if (ranks->incomplete) {
        return text_fail(why, "out of memory");
    }
    return ranks->count > 0 ||
           text_fail(why, "%s is not a list of ranks; give numbers and rising ranges, as in 3,6-9",
                     QUOTED(string));
}
