/*
 * A socket on an event loop. An idle stream holds no buffer, and what is written during one turn
 * of the loop leaves in one system call at its end.
 */
#pragma once

#include <event2/event.h>
#include <protobuf-c/protobuf-c.h>

#include "base/blob.h"
#include "proto/frame.h"
#include "proto/tls.h"

/*
 * Makes a single-threaded event loop that ignores libevent's variables. Returns NULL with errno set
 * on failure.
 */
struct event_base *loop_new(void);

struct stream;

/*
 * Handlers run from the loop or from stream_read(), never from another call, and may free the
 * stream.
 */
struct stream_handlers {
    void (*received)(void *owner, const uint8_t *data, size_t size);
    /* `error` is an errno value, or 0 when the peer closed. The owner must free the stream. */
    void (*closed)(void *owner, int error);
    /* Optional. Input for the TLS handshake has come, and is left for stream_read(). */
    void (*handshaking)(void *owner);
};

/* Takes ownership of `fd`, which may still be connecting, even on failure. */
struct stream *stream_new(struct event_base *base, int fd, const struct stream_handlers *handlers,
                          void *owner);

/* Sends what the socket will take without waiting, then closes it. Accepts NULL. */
void stream_free(struct stream *stream);

/*
 * Call it right after stream_new(). It takes ownership of `tls`, which may be NULL for a plain
 * stream. Writes then wait for the handshake, and a failure of TLS closes the stream with EPROTO.
 */
void stream_encrypt(struct stream *stream, struct tls *tls);

/* NULL for a plain stream. */
const struct tls *stream_tls(const struct stream *stream);

/*
 * Drops a failed TLS session and all unsent bytes, so that a last error can be sent in the clear.
 */
void stream_give_up_tls(struct stream *stream);

int stream_fd(const struct stream *stream);

/* Writing reports no errors: a stream that fails, even for lack of memory, closes. */
void stream_write(struct stream *stream, const void *data, size_t size);

/*
 * Writes one frame: the encoding of `head`, followed by the already encoded fields in `body`, which
 * may be NULL. Protobuf merges the two, so streams share a large `body` without copying it.
 */
void stream_write_frame(struct stream *stream, const ProtobufCMessage *head, struct blob *body);

/* Sends what the socket will take now, instead of at the end of the turn. */
void stream_flush(struct stream *stream);

/* Reads once, unless the stream is not reading. Its handlers may run. */
void stream_read(struct stream *stream);

/* Stops or resumes reading. */
void stream_pause(struct stream *stream, bool paused);

/*
 * For servers: stops reading while more than `backlog` bytes wait to be sent, and closes with
 * ETIMEDOUT when the peer takes none of them for `stall_ms`.
 */
void stream_limit(struct stream *stream, size_t backlog, uint32_t stall_ms);

/*
 * Whether so much is unsent that the owner should take no more requests from this peer. If so,
 * `drained` is activated once the output has drained or the peer has hung up.
 */
bool stream_is_congested(struct stream *stream, struct event *drained);

/* False while it is paused, or has too much to send. */
bool stream_is_reading(const struct stream *stream);

/* An upper bound on the unsent bytes that the stream has copied. Shared bodies do not count. */
size_t stream_buffered(const struct stream *stream);

/* Counts the bytes that have passed through the socket. */
struct stream_counts {
    uint64_t sent, received;
};

struct stream_counts stream_counts(const struct stream *stream);

/* Like stream_counts, but with what the kernel holds. Getting it takes two system calls. */
struct stream_traffic {
    int64_t received;  /* Includes the bytes that wait in the kernel to be read. */
    int64_t delivered; /* Bytes that the peer's kernel has acknowledged. */
    int64_t queued;    /* Bytes that it has not acknowledged yet. */
};

struct stream_traffic stream_traffic(const struct stream *stream);
