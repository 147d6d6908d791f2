/* Reads and writes a non-blocking socket from libevent, with optional TLS and backpressure. */
#include "proto/stream.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event_struct.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
    READ_SIZE = 128 * 1024,
    SHARE_FROM = 2048, /* Below this, copying is cheaper than a reference. */
    MOST_PIECES = 64,
    CONGESTED_FROM = 4 * 1024 * 1024,
};

struct stream {
    struct event readable, writable;
    struct event *drained; /* The owner's event, to activate when the congestion ends. */
    struct evbuffer *output;
    struct tls *tls;
    const struct stream_handlers *handlers;
    void *owner;
    struct stream_counts counts;
    size_t copied; /* At most this much of `output` is not shared. */
    size_t most_backlog;
    uint32_t stall_ms;
    int fd;
    int error; /* An errno value that on_writable() has yet to report. */
    bool paused, reading, flush_due;
};

/*
 * libevent calls exit() if it cannot get a loop's descriptors: one for epoll and a pipe for
 * signals. So this tries first. Another thread could still take the very last ones in between.
 */
static bool has_descriptors_for_loop(void)
{
    int trial[3];
    size_t count = 0;
    while (count < LENGTH(trial) && (trial[count] = eventfd(0, EFD_CLOEXEC)) >= 0) {
        count++;
    }
    for (size_t i = 0; i < count; i++) {
        close(trial[i]);
    }
    return count == LENGTH(trial);
}

struct event_base *loop_new(void)
{
    struct event_config *config = has_descriptors_for_loop() ? event_config_new() : NULL;
    if (config == NULL) {
        return NULL;
    }
    /* No precise timers: they cost a system call a turn. These can be a few milliseconds off. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

/* Returns the bytes that are ready for the socket, after encrypting them if need be. */
static struct evbuffer *sendable(struct stream *stream)
{
    if (stream->tls == NULL) {
        return stream->output;
    }
    tls_write(stream->tls, stream->output);
    return tls_output(stream->tls);
}

/* Counts the unsent bytes. With TLS that includes handshake messages that the owner never wrote. */
static size_t backlog_of(const struct stream *stream)
{
    return evbuffer_get_length(stream->output) +
           (stream->tls != NULL ? evbuffer_get_length(tls_output(stream->tls)) : 0);
}

static void update_reading(struct stream *stream)
{
    bool wanted = !stream->paused && backlog_of(stream) <= stream->most_backlog;
    if (wanted != stream->reading) {
        stream->reading = wanted;
        if ((wanted ? event_add(&stream->readable, NULL) : event_del(&stream->readable)) != 0) {
            stream->error = ENOMEM;
            event_active(&stream->writable, EV_WRITE, 0);
        }
    }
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
    if (backlog_of(stream) > stream->most_backlog) {
        update_reading(stream);
    }
}

static bool tls_has_failed(const struct stream *stream)
{
    return stream->tls != NULL && tls_failure(stream->tls) != NULL;
}

/*
 * Whether the client hung up before its handshake was answered. Answering those would keep an
 * overloaded server overloaded.
 */
static bool is_abandoned(const struct stream *stream, struct frame input)
{
    return stream->counts.sent == 0 && input.data[0] == TLS_FIRST_BYTE &&
           poll(&(struct pollfd){.fd = stream->fd, .events = POLLRDHUP}, 1, 0) == 1;
}

/* Not inlined, so that a plain stream never touches this much more of the stack. */
__attribute__((noinline)) static void decrypt(struct stream *stream, struct frame input)
{
    if (is_abandoned(stream, input)) {
        stream->handlers->closed(stream->owner, 0);
        return;
    }
    uint8_t plain[READ_SIZE + TLS_RECORD_SIZE];
    size_t size = tls_read(stream->tls, input, plain, sizeof plain);
    if (tls_has_failed(stream)) {
        event_active(&stream->writable, EV_WRITE, 0);
    } else if (backlog_of(stream) > 0) {
        after_write(stream, 0);
    }
    if (size > 0) {
        stream->handlers->received(stream->owner, plain, size);
    }
}

void stream_read(struct stream *stream)
{
    if (!stream->reading) {
        return;
    }
    uint8_t data[READ_SIZE];
    ssize_t size = recv(stream->fd, data, sizeof data, 0);
    if (size > 0) {
        stream->counts.received += (uint64_t)size;
        if (stream->tls != NULL) {
            decrypt(stream, (struct frame){data, (size_t)size});
        } else {
            stream->handlers->received(stream->owner, data, (size_t)size);
        }
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->handlers->closed(stream->owner, size == 0 ? 0 : errno);
    }
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct stream *stream = argument;
    if (stream->tls != NULL && !tls_is_established(stream->tls) &&
        stream->handlers->handshaking != NULL) {
        stream->handlers->handshaking(stream->owner);
    } else {
        stream_read(stream);
    }
}

static ssize_t send_pieces(int fd, struct iovec *pieces, size_t count)
{
    /* The kernel has less to copy in for send(). */
    return count == 1 ? send(fd, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL)
                      : sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count},
                                MSG_NOSIGNAL);
}

/* evbuffer_write() would raise SIGPIPE, and a library may not change how that is handled. */
static int send_output(struct stream *stream)
{
    struct iovec pieces[MOST_PIECES];
    struct evbuffer *output = sendable(stream);
    int count = evbuffer_peek(output, -1, NULL, pieces, MOST_PIECES);
    ssize_t sent = count > 0 ? send_pieces(stream->fd, pieces, (size_t)MIN(count, MOST_PIECES)) : 0;
    if (sent < 0) {
        return errno == EAGAIN || errno == EINTR ? 0 : errno;
    }
    stream->counts.sent += (uint64_t)sent;
    evbuffer_drain(output, (size_t)sent);
    return 0;
}

static void drop_output(struct stream *stream)
{
    evbuffer_drain(stream->output, evbuffer_get_length(stream->output));
    struct evbuffer *encrypted = sendable(stream);
    evbuffer_drain(encrypted, evbuffer_get_length(encrypted));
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
        drop_output(stream);
    }
    stream->flush_due = evbuffer_get_length(sendable(stream)) > 0;
    if (tls_has_failed(stream)) {
        stream->error = EPROTO;
    }
    struct timeval stall = clock_timeval(stream->stall_ms);
    if (stream->error == 0 && stream->flush_due &&
        event_add(&stream->writable, stream->stall_ms > 0 ? &stall : NULL) != 0) {
        stream->error = ENOMEM;
    }
    if (stream->error != 0) {
        stream->handlers->closed(stream->owner, stream->error);
        return;
    }
    if (stream->drained != NULL && backlog_of(stream) < CONGESTED_FROM) {
        event_active(stream->drained, EV_TIMEOUT, 0);
        stream->drained = NULL;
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
    tls_free(stream->tls);
    close(stream->fd);
    free(stream);
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

void stream_encrypt(struct stream *stream, struct tls *tls)
{
    stream->tls = tls;
    if (backlog_of(stream) > 0 || tls_has_failed(stream)) {
        after_write(stream, 0);
    }
}

const struct tls *stream_tls(const struct stream *stream)
{
    return stream->tls;
}

void stream_give_up_tls(struct stream *stream)
{
    drop_output(stream);
    tls_free(stream->tls);
    stream->tls = NULL;
    stream->error = 0;
}

static void count_copy(struct stream *stream, size_t size)
{
    stream->copied = MIN(stream->copied, evbuffer_get_length(stream->output)) + size;
}

void stream_write(struct stream *stream, const void *data, size_t size)
{
    count_copy(stream, size);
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
    /* What follows a shared body starts a new piece of the buffer. */
    size_t own_size = body == NULL ? 0 : MIN(body->size, SHARE_FROM);
    count_copy(stream, FRAME_PREFIX_SIZE + head_size + own_size);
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
    if (!stream->flush_due || stream->error != 0) {
        return;
    }
    stream->error = send_output(stream);
    /* Cancels on_writable() if it would have nothing to do, which saves it a cache miss. */
    if (stream->error == 0 && stream->tls == NULL && stream->drained == NULL && stream->reading &&
        backlog_of(stream) == 0) {
        stream->flush_due = false;
        event_del(&stream->writable);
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

bool stream_is_congested(struct stream *stream, struct event *drained)
{
    bool congested = backlog_of(stream) >= CONGESTED_FROM;
    if (congested) {
        stream->drained = drained;
    }
    return congested;
}

bool stream_is_reading(const struct stream *stream)
{
    return stream->reading;
}

size_t stream_buffered(const struct stream *stream)
{
    size_t unsent = evbuffer_get_length(stream->output);
    return MIN(stream->copied, unsent) + backlog_of(stream) - unsent;
}

struct stream_counts stream_counts(const struct stream *stream)
{
    return stream->counts;
}

struct stream_traffic stream_traffic(const struct stream *stream)
{
    int unread = 0;
    int queued = 0;
    ioctl(stream->fd, SIOCINQ, &unread);
    ioctl(stream->fd, SIOCOUTQ, &queued);
    return (struct stream_traffic){.received = (int64_t)stream->counts.received + unread,
                                   .delivered = (int64_t)stream->counts.sent - queued,
                                   .queued = queued};
}
