/* Accepts connections on an event loop, a bounded number per turn. */
#pragma once

#include <event2/event.h>

struct listener;

struct listener_handlers {
    /* Takes ownership of `fd`, which is non-blocking and close-on-exec. */
    void (*accepted)(void *owner, int fd);
    /* Optional. Accepting failed with `error`, such as EMFILE, and pauses for a moment. */
    void (*exhausted)(void *owner, int error);
    /* Optional. The kernel's queue was full, so clients are being made to retry. */
    void (*overflowed)(void *owner, unsigned backlog);
};

/* Takes ownership of the listening socket `fd`, even on failure. */
struct listener *listener_new(struct event_base *base, int fd,
                              const struct listener_handlers *handlers, void *owner);

/* Accepts NULL. Not from a handler. */
void listener_free(struct listener *listener);
