/*
 * Queues messages between the launcher and its keeper while their SOCK_SEQPACKET socket is full, so
 * that neither hangs because the other does.
 */
#pragma once

#include "base/list.h"
#include "run/spawn/streams.h"

struct send_queue {
    int fd;
    struct list messages;
};

void send_queue_init(struct send_queue *queue, int fd);

/* Closes the socket, and drops what has not left. */
void send_queue_close(struct send_queue *queue);

/* Takes over `streams`. It blocks only if the socket is full and memory is out as well. */
void send_queue_send(struct send_queue *queue, const void *message, size_t size,
                     struct streams streams);

/* Sends what fits. Returns false if some is left for when the socket is writable. */
bool send_queue_flush(struct send_queue *queue);

/*
 * Reads one message at the other end, which must be readable. Returns false once the sender is
 * gone.
 */
bool send_queue_receive(int fd, void *message, size_t size, struct streams *streams);

/* Sends one message with up to three descriptors, without a queue. It does not block. */
bool send_with_fds(int socket, const void *message, size_t size, const void *fds, size_t count);
