/* Growth for plain C arrays that keep their own count and capacity. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the array that `items` points to hold `needed` elements. On failure it is unchanged. */
bool array_reserve(void *items, size_t *capacity, size_t needed, size_t element_size);

#define ARRAY_RESERVE(items, capacity, needed)                                                     \
    array_reserve(&(items), &(capacity), needed, sizeof *(items))
