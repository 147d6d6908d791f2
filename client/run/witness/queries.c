#include "run/witness/queries.h"

#include <errno.h>
#include <unistd.h>

#include "base/list.h"
#include "link/dialer.h"
#include "link/timer.h"
#include "proto/listener.h"
#include "proto/stream.h"
#include "run/listeners.h"

enum {
    LARGEST_FRAME = 256,
    LONGEST_EXCHANGE_MS = 3000
};

struct queries {
    struct event_base *base;
    struct permits *permits;
    struct event *answered;
    struct listener *listeners[MOST_ENDPOINTS];
    uint16_t port;
    struct list exchanges;
    struct arena arena;
};

/* One query and its testimony, at either end. */
struct exchange {
    struct queries *queries;
    struct list in_queries;
    struct event end;
    struct stream *stream;
    struct frame_reader reader;

    bool is_ours; /* We ask, with the rest. */
    struct dialer dialer;
    Wire__WitnessQuery query;
    uint64_t asked_ms;
};

static void exchange_free(struct exchange *exchange)
{
    list_remove(&exchange->in_queries);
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

static struct exchange *exchange_new(struct queries *queries)
{
    struct exchange *exchange = malloc(sizeof *exchange);
    if (exchange != NULL) {
        *exchange = (struct exchange){.queries = queries, .reader.max_size = LARGEST_FRAME};
        list_append(&queries->exchanges, &exchange->in_queries);
        evtimer_assign(&exchange->end, queries->base, on_end, exchange);
        timer_start(&exchange->end, LONGEST_EXCHANGE_MS);
    }
    return exchange;
}

static void send_message(struct exchange *exchange, const ProtobufCMessage *message)
{
    stream_write(exchange->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    stream_write_frame(exchange->stream, message, NULL);
}

/* The asker closes first, so that a witness of thousands keeps no socket in TIME_WAIT. */
static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct exchange *exchange = owner;
    struct queries *queries = exchange->queries;
    const ProtobufCMessageDescriptor *type =
        exchange->is_ours ? &wire__testimony__descriptor : &wire__witness_query__descriptor;
    void *message = NULL;
    bool readable = message_read(&exchange->reader, &(struct frame){data, size}, type,
                                 &queries->arena, &message);
    if (message != NULL && exchange->is_ours) {
        permits_on_testimony(queries->permits, dialer_address(&exchange->dialer), &exchange->query,
                             exchange->asked_ms, ((Wire__Testimony *)message)->kind);
        event_active(queries->answered, 0, 0);
    } else if (message != NULL) {
        Wire__Testimony testimony = WIRE__TESTIMONY__INIT;
        testimony.kind = permits_testify(queries->permits, message, clock_now_ms());
        send_message(exchange, &testimony.base);
    }
    if (!readable || (message != NULL && exchange->is_ours)) {
        exchange_free(exchange);
    }
    arena_reset(&queries->arena);
}

static void on_closed(void *owner, int error)
{
    struct exchange *exchange = owner;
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
    struct exchange *exchange = owner;
    exchange->stream = stream_new(exchange->queries->base, fd, &STREAM_HANDLERS, exchange);
    if (exchange->stream != NULL) {
        send_message(exchange, &exchange->query.base);
    }
}

static bool on_round_failed(void *owner)
{
    (void)owner;
    return false; /* The next query is the next try. */
}

void queries_ask(struct queries *queries)
{
    static const struct dialer_handlers HANDLERS = {on_dialed, on_round_failed};
    const struct permits *permits = queries->permits;
    for (size_t i = 0; i < permits->witness_count; i++) {
        const struct witness *witness = &permits->witnesses[i];
        struct exchange *exchange =
            permits_depend_on(permits, witness) ? exchange_new(queries) : NULL;
        if (exchange != NULL) {
            exchange->query = permits_query(permits);
            exchange->asked_ms = clock_now_ms();
            exchange->is_ours =
                dialer_init(&exchange->dialer, queries->base, ADDRESS(&witness->address), 0,
                            &HANDLERS, exchange, &(struct text){0});
        }
    }
}

/* ---- Answering ---- */

static void on_accepted(void *queries, int fd)
{
    struct exchange *exchange = exchange_new(queries);
    if (exchange != NULL) {
        exchange->stream = stream_new(exchange->queries->base, fd, &STREAM_HANDLERS, exchange);
    } else {
        close(fd);
    }
}

uint16_t queries_listen(struct queries *queries, bool loopback_only)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted};
    if (queries->port != 0) {
        return queries->port;
    }
    struct listeners sockets = {0};
    errno = loopback_only ? listeners_open_at(&sockets, &(struct address){.name = "127.0.0.1"})
                          : listeners_open_everywhere(&sockets, 0);
    queries->port = sockets.count > 0 ? listeners_port(&sockets) : 0;
    for (size_t i = 0; i < sockets.count; i++) {
        queries->listeners[i] = listener_new(queries->base, sockets.fds[i], &HANDLERS, queries);
    }
    return queries->port;
}

struct queries *queries_new(struct event_base *base, struct permits *permits,
                            struct event *answered)
{
    struct queries *queries = malloc(sizeof *queries);
    if (queries != NULL) {
        *queries = (struct queries){.base = base, .permits = permits, .answered = answered};
        list_init(&queries->exchanges);
    }
    return queries;
}

void queries_free(struct queries *queries)
{
    if (queries == NULL) {
        return;
    }
    LIST_EACH (struct exchange, exchange, &queries->exchanges, in_queries) {
        exchange_free(exchange);
    }
    for (size_t i = 0; i < LENGTH(queries->listeners); i++) {
        listener_free(queries->listeners[i]);
    }
    arena_free(&queries->arena);
    free(queries);
}
