/* Small macros that the whole tree uses. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* -1, 0 or 1, as qsort() wants. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The struct whose `member` is at `pointer`. */
#define OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define PRINTF_LIKE(format_at, arguments_at)                                                       \
    __attribute__((format(printf, format_at, arguments_at)))
