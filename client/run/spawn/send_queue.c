/* Sends messages with descriptors over a Unix socket, and queues those that do not fit. */
#include "run/spawn/send_queue.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    MOST_FDS = 3
};

struct queued_message {
    struct list link;
    struct streams streams;
    size_t size;
    char message[];
};

union descriptors {
    struct cmsghdr header;
    char space[CMSG_SPACE(MOST_FDS * sizeof(int))];
};

void send_queue_init(struct send_queue *queue, int fd)
{
    queue->fd = fd;
    list_init(&queue->messages);
}

void send_queue_close(struct send_queue *queue)
{
    LIST_EACH (struct queued_message, queued, &queue->messages, link) {
        streams_close(queued->streams);
        free(queued);
    }
    close(queue->fd);
}

bool send_with_fds(int socket, const void *message, size_t size, const void *fds, size_t count)
{
    assert(count <= MOST_FDS);
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, size}, .msg_iovlen = 1};
    union descriptors control = {.space = ""};
    size_t bytes = count * sizeof(int);
    if (count > 0) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), fds, bytes);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(bytes);
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

/*
 * Returns false if the message must be tried again. The caller learns elsewhere that the receiver
 * is gone.
 */
static bool dispatch(int fd, const void *message, size_t size, struct streams streams)
{
    size_t count = streams.errors < 0 ? 0 : streams.output < 0 ? 1 : 2;
    bool sent = send_with_fds(fd, message, size, &streams, count);
    if (!sent && errno == ETOOMANYREFS) {
        /* The worker's start then fails with a message. */
        sent = send_with_fds(fd, message, size, NULL, 0);
    }
    if (!sent && (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM)) {
        return false;
    }
    streams_close(streams);
    return true;
}

bool send_queue_flush(struct send_queue *queue)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that freed ones were unlinked.
    LIST_EACH (struct queued_message, queued, &queue->messages, link) {
        if (!dispatch(queue->fd, queued->message, queued->size, queued->streams)) {
            return false;
        }
        list_remove(&queued->link);
        free(queued);
    }
    return true;
}

void send_queue_send(struct send_queue *queue, const void *message, size_t size,
                     struct streams streams)
{
    while (!send_queue_flush(queue) || !dispatch(queue->fd, message, size, streams)) {
        struct queued_message *queued = malloc(sizeof *queued + size);
        if (queued != NULL) {
            *queued = (struct queued_message){.streams = streams, .size = size};
            memcpy(queued->message, message, size);
            list_append(&queue->messages, &queued->link);
            return;
        }
        poll(&(struct pollfd){.fd = queue->fd, .events = POLLOUT}, 1, -1);
    }
}

bool send_queue_receive(int fd, void *message, size_t size, struct streams *streams)
{
    union descriptors control = {.space = ""};
    struct msghdr header = {.msg_iov = &(struct iovec){message, size},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_SPACE(sizeof *streams)};
    *streams = NO_STREAMS;
    if (recvmsg(fd, &header, MSG_CMSG_CLOEXEC) != (ssize_t)size) {
        return false;
    }
    if (control.header.cmsg_len > CMSG_LEN(0)) {
        memcpy(streams, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
    }
    if ((header.msg_flags & MSG_CTRUNC) != 0) {
        streams_close(*streams);
        *streams = NO_STREAMS;
    }
    return true;
}
