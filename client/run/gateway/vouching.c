#include "run/gateway/vouching.h"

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
    MOST_ADDRESSES = 256, /* In a greeting. The one that it comes from counts in any case. */
    KEEP_ALIVE_S = 60     /* Firewalls forget a connection that is idle for minutes. */
};

struct vouching {
    struct gateway *gateway;
    struct dialer dialer;
    struct stream *stream; /* NULL between tries. */
    struct frame_reader reader;
    struct event overdue; /* Pending until the first greeting has been taken. */
};

static bool find_owner(const struct vouching *vouching, const Wire__CallerQuery *query, uid_t *user)
{
    struct ip_port source = {ip_from_wire(query->source), (uint16_t)query->source_port};
    struct ip_port destination = {ip_from_wire(query->destination),
                                  (uint16_t)query->destination_port};
    if (query->destination.len == 0) {
        struct endpoint dialed = socket_peer_endpoint(stream_fd(vouching->stream));
        destination = ip_port_of(&dialed);
    }
    return socket_owner(source, destination, user);
}

static void answer(struct vouching *vouching, const Wire__CallerQuery *query)
{
    Wire__Index index = WIRE__INDEX__INIT;
    Wire__CallerInfo info = WIRE__CALLER_INFO__INIT;
    info.id = query->id;
    if (query->pid != 0) {
        int64_t process = gateway_note_connection(vouching->gateway, (pid_t)query->pid);
        index.value = (uint32_t)process;
        info.process = process != NOBODY ? &index : NULL;
    } else if (find_owner(vouching, query, &index.value)) {
        info.user = &index;
        info.own_user = index.value == geteuid();
    }
    stream_write_frame(vouching->stream, &info.base, NULL);
}

static void on_closed(void *owner, int error)
{
    struct vouching *vouching = owner;
    stream_free(vouching->stream);
    vouching->stream = NULL;
    frame_reader_reset(&vouching->reader);
    dialer_failed(&vouching->dialer, dialer_explain(error).chars);
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct vouching *vouching = owner;
    struct arena *arena = &vouching->gateway->arena;
    struct frame input = {data, size};
    while (input.size > 0) {
        void *query = NULL;
        bool readable =
            message_read(&vouching->reader, &input, &wire__caller_query__descriptor, arena, &query);
        if (query != NULL) {
            answer(vouching, query);
        }
        arena_reset(arena);
        if (!readable) {
            on_closed(vouching, 0);
            return;
        }
    }
    dialer_succeeded(&vouching->dialer);
    event_del(&vouching->overdue);
}

static void greet(struct vouching *vouching)
{
    const struct gateway *gateway = vouching->gateway;
    const struct master *master = gateway->config.master;
    struct endpoint local = socket_local_endpoint(stream_fd(vouching->stream));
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
    stream_write(vouching->stream, &(uint8_t){GREETING_FIRST_BYTE}, 1);
    stream_write(vouching->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    stream_write_frame(vouching->stream, &greeting.base, NULL);
}

static void on_dialed(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct vouching *vouching = owner;
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEP_ALIVE_S}, sizeof(int));
    vouching->stream = stream_new(vouching->gateway->config.base, fd, &HANDLERS, vouching);
    if (vouching->stream != NULL) {
        greet(vouching);
    } else {
        dialer_failed(&vouching->dialer, "was dropped for lack of memory");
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
    const struct vouching *vouching = argument;
    say("note: this node cannot reach MASTER_ADDR, %s, so a program that dials it will fail; check "
        "the firewall, or give the first node a --local-addr that the others can reach",
        ADDRESS(dialer_address(&vouching->dialer)));
}

struct vouching *vouching_new(struct gateway *gateway)
{
    static const struct dialer_handlers HANDLERS = {on_dialed, on_round_failed};
    struct vouching *vouching = malloc(sizeof *vouching);
    if (vouching == NULL) {
        return NULL;
    }
    *vouching = (struct vouching){.gateway = gateway, .reader.max_size = LARGEST_VOUCHING_FRAME};
    const struct gateway_config *config = &gateway->config;
    if (!dialer_init(&vouching->dialer, config->base, ADDRESS(&config->master->address),
                     LONGEST_PAUSE_MS, &HANDLERS, vouching, &(struct text){0})) {
        free(vouching);
        return NULL;
    }
    evtimer_assign(&vouching->overdue, config->base, on_overdue, vouching);
    timer_start(&vouching->overdue, QUIET_MS);
    return vouching;
}

void vouching_free(struct vouching *vouching)
{
    if (vouching != NULL) {
        event_del(&vouching->overdue);
        dialer_free(&vouching->dialer);
        stream_free(vouching->stream);
        frame_reader_reset(&vouching->reader);
        free(vouching);
    }
}
