/* Resolves a host name on a thread of its own, and reports to the event loop. */
#include "link/lookup.h"

#include <event2/event_struct.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"

struct name_lookup {
    atomic_int owners; /* A reference count: the loop and the thread hold one each. */
    atomic_bool done;
    int fd;
    struct event ready;
    lookup_handler *handler;
    void *owner;

    struct address address;
    struct endpoints endpoints;
    struct text why;
    bool found;
};

static void release(struct name_lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->owners, 1) == 1) {
        close(lookup->fd);
        free(lookup);
    }
}

static void *look_up(void *argument)
{
    struct name_lookup *lookup = argument;
    lookup->found = address_resolve(&lookup->address, &lookup->endpoints, &lookup->why);
    atomic_store(&lookup->done, true);
    eventfd_write(lookup->fd, 1);
    release(lookup);
    return NULL;
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct name_lookup *lookup = argument;
    bool found = atomic_load(&lookup->done) && lookup->found;
    lookup->handler(lookup->owner, found ? &lookup->endpoints : NULL, lookup->why.chars);
    release(lookup);
}

struct name_lookup *lookup_start(struct event_base *base, const struct address *address,
                                 lookup_handler *handler, void *owner)
{
    struct name_lookup *lookup = calloc(1, sizeof *lookup);
    if (lookup == NULL) {
        return NULL;
    }
    atomic_init(&lookup->owners, 2);
    lookup->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    lookup->handler = handler;
    lookup->owner = owner;
    lookup->address = *address;
    event_assign(&lookup->ready, base, lookup->fd, EV_READ, on_ready, lookup);
    pthread_t thread;
    if (lookup->fd < 0 || event_add(&lookup->ready, NULL) != 0 ||
        thread_start(&thread, "muster-lookup", look_up, lookup) != 0) {
        atomic_store(&lookup->owners, 1);
        lookup_abandon(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}

void lookup_abandon(struct name_lookup *lookup)
{
    if (lookup != NULL) {
        event_del(&lookup->ready);
        release(lookup);
    }
}
