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

/* An event loop for one thread that ignores libevent's variables. Or NULL, with errno set. */
struct event_base *loop_new(void);

struct stream;

/* Each runs from the loop, never from a call below but stream_read(), and may free the stream. */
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
 * Right after stream_new(), takes ownership of `tls` and, unless it is NULL, speaks through it.
 * What is written then waits for the handshake, and a failure of TLS closes the stream with EPROTO.
 */
void stream_encrypt(struct stream *stream, struct tls *tls);

/* NULL for a plain stream. */
const struct tls *stream_tls(const struct stream *stream);

/* Once TLS has failed: drops it and all that is unsent, so that a last word can go in the clear. */
void stream_give_up_tls(struct stream *stream);

int stream_fd(const struct stream *stream);

/* Writing reports no errors: a stream that fails, even for lack of memory, closes. */
void stream_write(struct stream *stream, const void *data, size_t size);

/*
 * Writes one frame from a message's own fields in `head` and, unless NULL, more that are encoded
 * already. Protobuf merges the two, so a large `body` is shared among streams, not copied.
 */
void stream_write_frame(struct stream *stream, const ProtobufCMessage *head, struct blob *body);

/* Sends what the socket will take now, instead of at the end of the turn. */
void stream_flush(struct stream *stream);

/* Reads once, unless the stream is not reading. Its handlers may run. */
void stream_read(struct stream *stream);

/* The owner takes no input for now. */
void stream_pause(struct stream *stream, bool paused);

/*
 * For servers: stops reading while more than `backlog` bytes wait to be sent, and closes with
 * ETIMEDOUT when the peer takes none of them for `stall_ms`.
 */
void stream_limit(struct stream *stream, size_t backlog, uint32_t stall_ms);

/*
 * Whether so much is unsent that the owner should take no more requests from this peer. If so,
 * `drained` is made active once that is over, which a peer's hanging up also brings about.
 */
bool stream_is_congested(struct stream *stream, struct event *drained);

/* False while it is paused, or has too much to send. */
bool stream_is_reading(const struct stream *stream);

/* At most this much of what is unsent is the stream's own copy, and not a shared body. */
size_t stream_buffered(const struct stream *stream);

/* Bytes on the wire. */
struct stream_counts {
    uint64_t sent, received;
};

struct stream_counts stream_counts(const struct stream *stream);

/* How far bytes have really come. It takes two system calls. */
struct stream_traffic {
    int64_t received;  /* With those that wait in the kernel to be read. */
    int64_t delivered; /* That the peer's kernel has acknowledged. */
    int64_t queued;    /* That it has yet to. */
};

struct stream_traffic stream_traffic(const struct stream *stream);
