#include "proto/stream.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event_struct.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
    READ_SIZE = 128 * 1024,
    SHARE_FROM = 2048, /* Below this, copying is cheaper than a reference. */
    MOST_PIECES = 64,
};

struct stream {
    struct event readable, writable;
    struct evbuffer *output;
    const struct stream_handlers *handlers;
    void *owner;
    struct stream_counts counts;
    size_t most_backlog;
    uint32_t stall_ms;
    int fd;
    int error; /* Reported from the loop. */
    bool paused, reading, flush_due;
};

struct event_base *loop_new(void)
{
    struct event_config *config = event_config_new();
    if (config == NULL) {
        return NULL;
    }
    /* No precise timers: they cost a system call a turn. These can be a few milliseconds off. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static void update_reading(struct stream *stream)
{
    bool wanted = !stream->paused && evbuffer_get_length(stream->output) <= stream->most_backlog;
    if (wanted != stream->reading) {
        stream->reading = wanted;
        if ((wanted ? event_add(&stream->readable, NULL) : event_del(&stream->readable)) != 0) {
            stream->error = ENOMEM;
            event_active(&stream->writable, EV_WRITE, 0);
        }
    }
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct stream *stream = argument;
    uint8_t data[READ_SIZE];
    ssize_t size = recv(fd, data, sizeof data, 0);
    if (size > 0) {
        stream->counts.received += (uint64_t)size;
        stream->handlers->received(stream->owner, data, (size_t)size);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->handlers->closed(stream->owner, size == 0 ? 0 : errno);
    }
}

/* evbuffer_write() would raise SIGPIPE, and a library may not change how that is handled. */
static int send_output(struct stream *stream)
{
    struct iovec pieces[MOST_PIECES];
    int count = evbuffer_peek(stream->output, -1, NULL, pieces, MOST_PIECES);
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)MIN(count, MOST_PIECES)};
    ssize_t sent = count > 0 ? sendmsg(stream->fd, &message, MSG_NOSIGNAL) : 0;
    if (sent < 0) {
        return errno == EAGAIN || errno == EINTR ? 0 : errno;
    }
    stream->counts.sent += (uint64_t)sent;
    evbuffer_drain(stream->output, (size_t)sent);
    return 0;
}

static void on_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    struct stream *stream = argument;
    if (stream->error == 0) {
        stream->error = (what & EV_TIMEOUT) != 0 ? ETIMEDOUT : send_output(stream);
    }
    if (stream->error == EPIPE || stream->error == ECONNRESET) {
        /* What the peer sent before it closed still counts, and reading will find the end. */
        stream->error = 0;
        evbuffer_drain(stream->output, evbuffer_get_length(stream->output));
    }
    stream->flush_due = evbuffer_get_length(stream->output) > 0;
    struct timeval stall = clock_timeval(stream->stall_ms);
    if (stream->error == 0 && stream->flush_due &&
        event_add(&stream->writable, stream->stall_ms > 0 ? &stall : NULL) != 0) {
        stream->error = ENOMEM;
    }
    if (stream->error != 0) {
        stream->handlers->closed(stream->owner, stream->error);
        return;
    }
    update_reading(stream);
}

struct stream *stream_new(struct event_base *base, int fd, const struct stream_handlers *handlers,
                          void *owner)
{
    struct stream *stream = malloc(sizeof *stream);
    struct evbuffer *output = evbuffer_new();
    if (stream == NULL || output == NULL) {
        free(stream);
        if (output != NULL) {
            evbuffer_free(output);
        }
        close(fd);
        return NULL;
    }
    *stream = (struct stream){
        .output = output, .handlers = handlers, .owner = owner, .most_backlog = SIZE_MAX, .fd = fd};
    event_assign(&stream->readable, base, fd, EV_READ | EV_PERSIST, on_readable, stream);
    event_assign(&stream->writable, base, fd, EV_WRITE, on_writable, stream);
    update_reading(stream);
    return stream;
}

void stream_free(struct stream *stream)
{
    if (stream == NULL) {
        return;
    }
    if (stream->error == 0) {
        send_output(stream);
    }
    event_del(&stream->readable);
    event_del(&stream->writable);
    evbuffer_free(stream->output);
    close(stream->fd);
    free(stream);
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

static void after_write(struct stream *stream, int result)
{
    if (result != 0) {
        stream->error = ENOMEM;
    }
    if (!stream->flush_due || result != 0) {
        stream->flush_due = true;
        event_active(&stream->writable, EV_WRITE, 0);
    }
    if (evbuffer_get_length(stream->output) > stream->most_backlog) {
        update_reading(stream);
    }
}

void stream_write(struct stream *stream, const void *data, size_t size)
{
    after_write(stream, size > 0 ? evbuffer_add(stream->output, data, size) : 0);
}

static void drop_shared(const void *data, size_t size, void *blob)
{
    (void)data;
    (void)size;
    blob_drop(blob);
}

static int add_body(struct evbuffer *output, struct blob *body)
{
    if (body->size < SHARE_FROM) {
        return evbuffer_add(output, body->data, body->size);
    }
    int result = evbuffer_add_reference(output, body->data, body->size, drop_shared, body);
    if (result == 0) {
        blob_share(body);
    }
    return result;
}

void stream_write_frame(struct stream *stream, const ProtobufCMessage *head, struct blob *body)
{
    size_t head_size = protobuf_c_message_get_packed_size(head);
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(stream->output, (ssize_t)(FRAME_PREFIX_SIZE + head_size), &space,
                               1) != 1) {
        after_write(stream, -1);
        return;
    }
    frame_put_prefix(space.iov_base, head_size + (body != NULL ? body->size : 0));
    protobuf_c_message_pack(head, (uint8_t *)space.iov_base + FRAME_PREFIX_SIZE);
    space.iov_len = FRAME_PREFIX_SIZE + head_size;
    evbuffer_commit_space(stream->output, &space, 1);
    after_write(stream, body != NULL ? add_body(stream->output, body) : 0);
}

void stream_flush(struct stream *stream)
{
    /* on_writable() is due all the same, and deals with errors and with what is left. */
    if (stream->flush_due && stream->error == 0) {
        stream->error = send_output(stream);
    }
}

void stream_pause(struct stream *stream, bool paused)
{
    stream->paused = paused;
    update_reading(stream);
}

void stream_limit(struct stream *stream, size_t backlog, uint32_t stall_ms)
{
    stream->most_backlog = backlog;
    stream->stall_ms = stall_ms;
}

struct stream_counts stream_counts(const struct stream *stream)
{
    return stream->counts;
}
