/* Input that has been read from a connection, but cannot be served yet. */
#pragma once

#include "proto/frame.h"

/* Start one with `= {0}`. An empty one holds no memory. */
struct backlog {
    uint8_t *data;
    size_t start, end, capacity;
};

/* Returns all the bytes that it holds. They are valid until the backlog changes. */
static inline struct frame backlog_front(const struct backlog *backlog)
{
    if (backlog->data == NULL) {
        return (struct frame){0};
    }
    return (struct frame){backlog->data + backlog->start, backlog->end - backlog->start};
}

static inline size_t backlog_size(const struct backlog *backlog)
{
    return backlog->end - backlog->start;
}

/* False without memory. */
bool backlog_add(struct backlog *backlog, struct frame input);

/* Drops all but the last `size` bytes. With 0, frees the backlog. */
void backlog_keep(struct backlog *backlog, size_t size);
