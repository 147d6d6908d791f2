/* Dials witnesses with this node's queries, and answers the queries of other nodes. */
#include "run/witness/witness_rpc.h"

#include <errno.h>
#include <unistd.h>

#include "base/list.h"
#include "link/dialer.h"
#include "link/timer.h"
#include "proto/listener.h"
#include "proto/stream.h"
#include "run/os/listeners.h"

enum {
    LARGEST_FRAME = 256,
    LONGEST_EXCHANGE_MS = 3000
};

struct witness_rpc {
    struct event_base *base;
    struct fencing *fencing;
    struct event *answered;
    struct listener *listeners[MOST_ENDPOINTS];
    uint16_t port;
    struct list exchanges;
    struct arena arena;
};

/* One query and its answer, at either end of the connection. */
struct witness_exchange {
    struct witness_rpc *rpc;
    struct list in_rpc;
    struct event end;
    struct stream *stream;
    struct frame_reader reader;

    bool is_ours; /* This node is asking. Only then are the fields below used. */
    struct dialer dialer;
    Wire__WitnessQuery query;
    uint64_t asked_ms;
};

static void exchange_free(struct witness_exchange *exchange)
{
    list_remove(&exchange->in_rpc);
    event_del(&exchange->end);
    stream_free(exchange->stream);
    frame_reader_reset(&exchange->reader);
    if (exchange->is_ours) {
        dialer_free(&exchange->dialer);
    }
    free(exchange);
}

static void on_end(evutil_socket_t fd, short what, void *exchange)
{
    (void)fd;
    (void)what;
    exchange_free(exchange);
}

static struct witness_exchange *exchange_new(struct witness_rpc *rpc)
{
    struct witness_exchange *exchange = malloc(sizeof *exchange);
    if (exchange != NULL) {
        *exchange = (struct witness_exchange){.rpc = rpc, .reader.max_size = LARGEST_FRAME};
        list_append(&rpc->exchanges, &exchange->in_rpc);
        evtimer_assign(&exchange->end, rpc->base, on_end, exchange);
        timer_start(&exchange->end, LONGEST_EXCHANGE_MS);
    }
    return exchange;
}

static void send_message(struct witness_exchange *exchange, const ProtobufCMessage *message)
{
    stream_write(exchange->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    stream_write_frame(exchange->stream, message, NULL);
}

/* The asker closes first, so that a witness of thousands keeps no socket in TIME_WAIT. */
static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct witness_exchange *exchange = owner;
    struct witness_rpc *rpc = exchange->rpc;
    const ProtobufCMessageDescriptor *type =
        exchange->is_ours ? &wire__testimony__descriptor : &wire__witness_query__descriptor;
    void *message = NULL;
    bool readable =
        message_read(&exchange->reader, &(struct frame){data, size}, type, &rpc->arena, &message);
    if (message != NULL && exchange->is_ours) {
        fencing_on_answer(rpc->fencing, dialer_address(&exchange->dialer), &exchange->query,
                          exchange->asked_ms, ((Wire__Testimony *)message)->kind);
        event_active(rpc->answered, 0, 0);
    } else if (message != NULL) {
        Wire__Testimony testimony = WIRE__TESTIMONY__INIT;
        testimony.kind = fencing_answer_query(rpc->fencing, message, clock_now_ms());
        send_message(exchange, &testimony.base);
    }
    if (!readable || (message != NULL && exchange->is_ours)) {
        exchange_free(exchange);
    }
    arena_reset(&rpc->arena);
}

static void on_closed(void *owner, int error)
{
    struct witness_exchange *exchange = owner;
    if (!exchange->is_ours) {
        exchange_free(exchange);
        return;
    }
    stream_free(exchange->stream);
    exchange->stream = NULL;
    frame_reader_reset(&exchange->reader);
    dialer_failed(&exchange->dialer, dialer_explain(error).chars);
}

static const struct stream_handlers STREAM_HANDLERS = {.received = on_received,
                                                       .closed = on_closed};

/* ---- Asking ---- */

static void on_dialed(void *owner, int fd)
{
    struct witness_exchange *exchange = owner;
    exchange->stream = stream_new(exchange->rpc->base, fd, &STREAM_HANDLERS, exchange);
    if (exchange->stream != NULL) {
        send_message(exchange, &exchange->query.base);
    }
}

static bool on_round_failed(void *owner)
{
    (void)owner;
    return false; /* The next query will dial again. */
}

void witness_rpc_ask(struct witness_rpc *rpc)
{
    static const struct dialer_handlers HANDLERS = {on_dialed, on_round_failed};
    const struct fencing *fencing = rpc->fencing;
    for (size_t i = 0; i < fencing->witness_count; i++) {
        const struct witness *witness = &fencing->witnesses[i];
        struct witness_exchange *exchange =
            fencing_depends_on(fencing, witness) ? exchange_new(rpc) : NULL;
        if (exchange != NULL) {
            exchange->query = fencing_query(fencing);
            exchange->asked_ms = clock_now_ms();
            exchange->is_ours =
                dialer_init(&exchange->dialer, rpc->base, ADDRESS(&witness->address), 0, &HANDLERS,
                            exchange, &(struct text){0});
        }
    }
}

/* ---- Answering ---- */

static void on_accepted(void *rpc, int fd)
{
    struct witness_exchange *exchange = exchange_new(rpc);
    if (exchange != NULL) {
        exchange->stream = stream_new(exchange->rpc->base, fd, &STREAM_HANDLERS, exchange);
    } else {
        close(fd);
    }
}

uint16_t witness_rpc_listen(struct witness_rpc *rpc, bool loopback_only)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted};
    if (rpc->port != 0) {
        return rpc->port;
    }
    struct listeners sockets = {0};
    errno = listeners_open_any(&sockets, loopback_only);
    rpc->port = sockets.count > 0 ? listeners_port(&sockets) : 0;
    for (size_t i = 0; i < sockets.count; i++) {
        rpc->listeners[i] = listener_new(rpc->base, sockets.fds[i], &HANDLERS, rpc);
    }
    return rpc->port;
}

struct witness_rpc *witness_rpc_new(struct event_base *base, struct fencing *fencing,
                                    struct event *answered)
{
    struct witness_rpc *rpc = malloc(sizeof *rpc);
    if (rpc != NULL) {
        *rpc = (struct witness_rpc){.base = base, .fencing = fencing, .answered = answered};
        list_init(&rpc->exchanges);
    }
    return rpc;
}

void witness_rpc_free(struct witness_rpc *rpc)
{
    if (rpc == NULL) {
        return;
    }
    LIST_EACH (struct witness_exchange, exchange, &rpc->exchanges, in_rpc) {
        exchange_free(exchange);
    }
    for (size_t i = 0; i < LENGTH(rpc->listeners); i++) {
        listener_free(rpc->listeners[i]);
    }
    arena_free(&rpc->arena);
    free(rpc);
}
