/* Grows an array by doubling its capacity. */
#include "base/array.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

bool array_reserve(void *items, size_t *capacity, size_t needed, size_t element_size)
{
    if (needed <= *capacity) {
        return true;
    }
    size_t grown = MAX(needed, MAX(*capacity * 2, 4));
    void *array = NULL;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, grown, element_size);
    if (array == NULL) {
        return false;
    }
    memcpy(items, &array, sizeof array);
    *capacity = grown;
    return true;
}
