/*
 * Messages between the launcher and its keeper, over a SOCK_SEQPACKET socket. They wait here while
 * it is full, as neither may hang because the other does.
 */
#pragma once

#include "base/list.h"
#include "run/workers/streams.h"

struct outbox {
    int fd;
    struct list parcels;
};

void outbox_init(struct outbox *outbox, int fd);

/* Closes the socket, and drops what has not left. */
void outbox_close(struct outbox *outbox);

/* Takes over `streams`. It blocks only if the socket is full and memory is out as well. */
void outbox_send(struct outbox *outbox, const void *message, size_t size, struct streams streams);

/* Sends what fits. Returns false if some is left for when the socket is writable. */
bool outbox_flush(struct outbox *outbox);

/* At the other end, which is readable. Returns false once the sender is gone. */
bool outbox_receive(int fd, void *message, size_t size, struct streams *streams);
