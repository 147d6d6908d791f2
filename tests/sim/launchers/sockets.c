/* A stand-in for TCP. Bytes keep their order, wait out a cut, and vanish towards a dead host. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>

#include "base/array.h"
#include "proto/listener.h"
#include "proto/socket.h"
#include "proto/stream.h"
#include "run/os/listeners.h"
#include "tests/sim/launchers/world.h"

enum {
    NETWORK = 10 << 24,
    LONGEST_BACKOFF_MS = 3000 /* Of a retransmission. */
};

enum packet_kind {
    SYN,
    DATA,
    FIN,
    REFUSAL,
};

struct packet {
    struct list in_stream;
    enum packet_kind kind;
    size_t size;
    uint8_t data[];
};

/* One end. It lasts until the end of the run. */
struct stream {
    int fd;
    host *home, *remote;
    struct stream *peer;
    const struct stream_handlers *handlers; /* NULL until it has an owner, and once it is closed. */
    void *owner;
    bool is_open, is_established, resets;
    struct stream_counts counts;
    struct list inbox;
    struct event arrival;
};

struct connection {
    struct stream ends[2];
};

/* A descriptor is twice the index, plus 1 for the end that accepted. */
static struct connection **connections;
static size_t connection_count, connection_capacity;

static struct stream *stream_of(int fd)
{
    return &connections[fd / 2]->ends[fd % 2];
}

static void drop_inbox(struct stream *stream)
{
    LIST_EACH (struct packet, packet, &stream->inbox, in_stream) {
        free(packet);
    }
    list_init(&stream->inbox);
    event_del(&stream->arrival);
}

static void on_arrival(void *argument);

static void send_packet(struct stream *from, enum packet_kind kind, const void *data, size_t size)
{
    struct stream *to = from->peer;
    if (from->home->is_off || (kind == DATA && !from->is_open)) {
        return;
    }
    struct packet *packet = malloc(sizeof *packet + size);
    assert(packet != NULL);
    *packet = (struct packet){.kind = kind, .size = size};
    if (size > 0) {
        memcpy(packet->data, data, size);
    }
    if (list_empty(&to->inbox)) {
        loop_after(&to->arrival, to->home, pick(chance(95) ? 3 : 100), on_arrival, to);
    }
    list_append(&to->inbox, &packet->in_stream);
}

static void accept_or_refuse(struct stream *stream)
{
    if (stream->home->accepted == NULL) {
        drop_inbox(stream);
        send_packet(stream, REFUSAL, NULL, 0);
        return;
    }
    stream->is_open = stream->is_established = stream->peer->is_established = true;
    stream->home->accepted(stream->home->listener, stream->fd);
}

static void deliver(struct stream *stream, const struct packet *packet)
{
    if (packet->kind == SYN) {
        accept_or_refuse(stream);
    } else if (stream->handlers != NULL && packet->kind == DATA) {
        stream->counts.received += packet->size;
        stream->handlers->received(stream->owner, packet->data, packet->size);
    } else if (stream->handlers != NULL) {
        stream->handlers->closed(stream->owner, packet->kind == REFUSAL ? ECONNREFUSED : 0);
    }
}

static void on_arrival(void *argument)
{
    struct stream *stream = argument;
    uint64_t healed_ms = stream->home->cut_until_ms[stream->remote->index];
    if (stream->home->is_off) {
        drop_inbox(stream);
        return;
    }
    if (healed_ms > world.now_ms) {
        loop_after(&stream->arrival, stream->home,
                   healed_ms - world.now_ms + pick(LONGEST_BACKOFF_MS), on_arrival, stream);
        return;
    }
    struct packet *packet = OWNER(stream->inbox.next, struct packet, in_stream);
    list_remove(&packet->in_stream);
    if (!list_empty(&stream->inbox)) {
        loop_after(&stream->arrival, stream->home, 0, on_arrival, stream);
    }
    deliver(stream, packet);
    free(packet);
}

int socket_connect(const struct endpoint *endpoint)
{
    uint32_t ip = ntohl(((const struct sockaddr_in *)&endpoint->storage)->sin_addr.s_addr);
    assert(ip - NETWORK < world.host_count);
    struct connection *connection = calloc(1, sizeof *connection);
    bool has_room = array_reserve(&connections, &connection_capacity, connection_count + 1,
                                  sizeof(struct connection *));
    assert(connection != NULL && has_room);
    host *hosts[2] = {world.current, &world.hosts[ip - NETWORK]};
    for (int i = 0; i < 2; i++) {
        connection->ends[i] = (struct stream){.fd = 2 * (int)connection_count + i,
                                              .home = hosts[i],
                                              .remote = hosts[1 - i],
                                              .peer = &connection->ends[1 - i],
                                              .is_open = i == 0};
        list_init(&connection->ends[i].inbox);
    }
    connections[connection_count++] = connection;
    send_packet(&connection->ends[0], SYN, NULL, 0);
    return connection->ends[0].fd;
}

static struct endpoint endpoint_of(const host *machine)
{
    struct endpoints endpoints;
    struct address address = {.port = STORE_PORT};
    inet_ntop(AF_INET, &(uint32_t){htonl(NETWORK + machine->index)}, address.name,
              sizeof address.name);
    address_resolve_now(&address, &endpoints);
    return endpoints.items[0];
}

struct endpoint socket_local_endpoint(int fd)
{
    return endpoint_of(stream_of(fd)->home);
}

struct endpoint socket_peer_endpoint(int fd)
{
    return endpoint_of(stream_of(fd)->remote);
}

/* The link only asks for a reset. */
int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    (void)level;
    (void)optval;
    (void)optlen;
    stream_of(fd)->resets = optname == SO_LINGER;
    return 0;
}

/* ---- Streams ---- */

struct stream *stream_new(struct event_base *base, int fd, const struct stream_handlers *handlers,
                          void *owner)
{
    (void)base;
    struct stream *stream = stream_of(fd);
    stream->handlers = handlers;
    stream->owner = owner;
    return stream;
}

void stream_free(struct stream *stream)
{
    if (stream == NULL || !stream->is_open) {
        return;
    }
    stream->is_open = false;
    stream->handlers = NULL;
    /* What a reset was meant to stop may be in a proxy already. */
    if (!stream->is_established || (stream->resets && chance(80))) {
        drop_inbox(stream->peer);
    }
    if (stream->is_established && (!stream->resets || chance(50))) {
        send_packet(stream, FIN, NULL, 0);
    }
}

void stream_write(struct stream *stream, const void *data, size_t size)
{
    stream->counts.sent += size;
    send_packet(stream, DATA, data, size);
}

void stream_write_frame(struct stream *stream, const ProtobufCMessage *head, struct blob *body)
{
    size_t head_size = protobuf_c_message_get_packed_size(head);
    size_t size = head_size + (body != NULL ? body->size : 0);
    uint8_t *frame = malloc(FRAME_PREFIX_SIZE + size);
    assert(frame != NULL);
    frame_put_prefix(frame, size);
    protobuf_c_message_pack(head, frame + FRAME_PREFIX_SIZE);
    if (body != NULL) {
        memcpy(frame + FRAME_PREFIX_SIZE + head_size, body->data, body->size);
    }
    stream_write(stream, frame, FRAME_PREFIX_SIZE + size);
    free(frame);
}

struct stream_counts stream_counts(const struct stream *stream)
{
    return stream->is_established ? stream->counts : (struct stream_counts){0};
}

struct stream_traffic stream_traffic(const struct stream *stream)
{
    struct stream_counts counts = stream_counts(stream);
    return (struct stream_traffic){.received = (int64_t)counts.received,
                                   .delivered = (int64_t)counts.sent};
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

const struct tls *stream_tls(const struct stream *stream)
{
    (void)stream;
    return NULL;
}

/* ---- Listening, on one port for each host ---- */

int listeners_open_everywhere(struct listeners *listeners, uint16_t port)
{
    (void)port;
    listeners->count = 1;
    return 0;
}

int listeners_open_at(struct listeners *listeners, const struct address *numeric)
{
    return listeners_open_everywhere(listeners, numeric->port);
}

uint16_t listeners_port(const struct listeners *listeners)
{
    (void)listeners;
    return WITNESS_PORT;
}

struct listener *listener_new(struct event_base *base, int fd,
                              const struct listener_handlers *handlers, void *owner)
{
    (void)fd;
    base->accepted = handlers->accepted;
    base->listener = owner;
    return (struct listener *)base;
}

void listener_free(struct listener *listener)
{
    if (listener != NULL) {
        ((host *)listener)->accepted = NULL;
    }
}

/* ---- For the simulator ---- */

void sockets_close_all(const host *owner)
{
    for (int fd = 0; fd < 2 * (int)connection_count; fd++) {
        struct stream *stream = stream_of(fd);
        if (stream->home == owner && stream->is_open) {
            stream->is_open = false;
            stream->handlers = NULL;
            send_packet(stream, FIN, NULL, 0);
        }
    }
}

void sockets_reset(void)
{
    for (size_t i = 0; i < connection_count; i++) {
        drop_inbox(&connections[i]->ends[0]);
        drop_inbox(&connections[i]->ends[1]);
        free(connections[i]);
    }
    connection_count = 0;
}
