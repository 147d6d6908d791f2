/* A growing buffer of input that is consumed from the front. */
#include "proto/backlog.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

bool backlog_add(struct backlog *backlog, struct frame input)
{
    size_t size = backlog_size(backlog);
    if (backlog->start > 0) {
        memmove(backlog->data, backlog->data + backlog->start, size);
        backlog->start = 0;
        backlog->end = size;
    }
    if (!ARRAY_RESERVE(backlog->data, backlog->capacity, size + input.size)) {
        return false;
    }
    memcpy(backlog->data + size, input.data, input.size);
    backlog->end += input.size;
    return true;
}

void backlog_keep(struct backlog *backlog, size_t size)
{
    backlog->start = backlog->end - size;
    if (size == 0) {
        free(backlog->data);
        *backlog = (struct backlog){0};
    }
}
