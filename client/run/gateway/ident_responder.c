/* Keeps a connection to MASTER_ADDR, and answers its queries about local sockets. */
#include "run/gateway/ident_responder.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "link/dialer.h"
#include "link/timer.h"
#include "proto/handover.h"
#include "proto/socket.h"
#include "proto/socket_owner.h"
#include "run/output/say.h"

enum {
    LONGEST_PAUSE_MS = 2000,
    QUIET_MS = 10 * 1000,
    MOST_ADDRESSES = 256, /* The most that a greeting lists. Its source address always counts. */
    KEEP_ALIVE_S = 60     /* Firewalls forget a connection that is idle for minutes. */
};

struct ident_responder {
    struct gateway *gateway;
    struct dialer dialer;
    struct stream *stream; /* NULL between tries. */
    struct frame_reader reader;
    struct event overdue; /* Pending until the first greeting has been taken. */
};

static bool find_owner(const struct ident_responder *responder, const Wire__CallerQuery *query,
                       uid_t *user)
{
    struct ip_port source = {ip_from_wire(query->source), (uint16_t)query->source_port};
    struct ip_port destination = {ip_from_wire(query->destination),
                                  (uint16_t)query->destination_port};
    if (query->destination.len == 0) {
        struct endpoint dialed = socket_peer_endpoint(stream_fd(responder->stream));
        destination = ip_port_of(&dialed);
    }
    return socket_owner(source, destination, user);
}

static void answer(struct ident_responder *responder, const Wire__CallerQuery *query)
{
    Wire__Index index = WIRE__INDEX__INIT;
    Wire__CallerInfo info = WIRE__CALLER_INFO__INIT;
    info.id = query->id;
    if (query->pid != 0) {
        int64_t process = gateway_note_connection(responder->gateway, (pid_t)query->pid);
        index.value = (uint32_t)process;
        info.process = process != NOBODY ? &index : NULL;
    } else if (find_owner(responder, query, &index.value)) {
        info.user = &index;
        info.own_user = index.value == geteuid();
    }
    stream_write_frame(responder->stream, &info.base, NULL);
}

static void on_closed(void *owner, int error)
{
    struct ident_responder *responder = owner;
    stream_free(responder->stream);
    responder->stream = NULL;
    frame_reader_reset(&responder->reader);
    dialer_failed(&responder->dialer, dialer_explain(error).chars);
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct ident_responder *responder = owner;
    struct arena *arena = &responder->gateway->arena;
    struct frame input = {data, size};
    while (input.size > 0) {
        void *query = NULL;
        bool readable = message_read(&responder->reader, &input, &wire__caller_query__descriptor,
                                     arena, &query);
        if (query != NULL) {
            answer(responder, query);
        }
        arena_reset(arena);
        if (!readable) {
            on_closed(responder, 0);
            return;
        }
    }
    dialer_succeeded(&responder->dialer);
    event_del(&responder->overdue);
}

static void greet(struct ident_responder *responder)
{
    const struct gateway *gateway = responder->gateway;
    const struct master *master = gateway->config.master;
    struct endpoint local = socket_local_endpoint(stream_fd(responder->stream));
    struct ip source = ip_port_of(&local).ip;
    ProtobufCBinaryData addresses[MOST_ADDRESSES];
    size_t count = MIN(gateway->own_ips.count, LENGTH(addresses));
    for (size_t i = 0; i < count; i++) {
        addresses[i] = ip_to_wire(&gateway->own_ips.items[i]);
    }
    Wire__Greeting greeting = WIRE__GREETING__INIT;
    greeting.secret = wire_bytes(master->secret, sizeof master->secret);
    greeting.source = ip_to_wire(&source);
    greeting.n_addresses = count;
    greeting.rank = gateway->config.joined->rank;
    greeting.count = gateway->config.processes;
    greeting.addresses = addresses;
    stream_write(responder->stream, &(uint8_t){GREETING_FIRST_BYTE}, 1);
    stream_write(responder->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    stream_write_frame(responder->stream, &greeting.base, NULL);
}

static void on_dialed(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct ident_responder *responder = owner;
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEP_ALIVE_S}, sizeof(int));
    responder->stream = stream_new(responder->gateway->config.base, fd, &HANDLERS, responder);
    if (responder->stream != NULL) {
        greet(responder);
    } else {
        dialer_failed(&responder->dialer, "was dropped for lack of memory");
    }
}

static bool on_round_failed(void *owner)
{
    (void)owner;
    return true;
}

static void on_overdue(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    const struct ident_responder *responder = argument;
    say("note: this node cannot reach MASTER_ADDR, %s, so a program that dials it will fail; check "
        "the firewall, or give the first node a --local-addr that the others can reach",
        ADDRESS(dialer_address(&responder->dialer)));
}

struct ident_responder *ident_responder_new(struct gateway *gateway)
{
    static const struct dialer_handlers HANDLERS = {on_dialed, on_round_failed};
    struct ident_responder *responder = malloc(sizeof *responder);
    if (responder == NULL) {
        return NULL;
    }
    *responder =
        (struct ident_responder){.gateway = gateway, .reader.max_size = LARGEST_IDENT_FRAME};
    const struct gateway_config *config = &gateway->config;
    if (!dialer_init(&responder->dialer, config->base, ADDRESS(&config->master->address),
                     LONGEST_PAUSE_MS, &HANDLERS, responder, &(struct text){0})) {
        free(responder);
        return NULL;
    }
    evtimer_assign(&responder->overdue, config->base, on_overdue, responder);
    timer_start(&responder->overdue, QUIET_MS);
    return responder;
}

void ident_responder_free(struct ident_responder *responder)
{
    if (responder != NULL) {
        event_del(&responder->overdue);
        dialer_free(&responder->dialer);
        stream_free(responder->stream);
        frame_reader_reset(&responder->reader);
        free(responder);
    }
}
