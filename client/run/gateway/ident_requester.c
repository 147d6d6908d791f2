/* Takes the other launchers' greetings, and asks them who owns a connection. */
#include "run/gateway/ident_requester.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/socket.h"
#include "run/gateway/ident_responder.h"
#include "run/gateway/tcpstore_auth.h"

enum {
    PATIENCE_MS = 5000,        /* How long a greeting, or the answer to a query, may take. */
    MOST_UNAUTHENTICATED = 256 /* Ungreeted connections that are kept, beyond one per launcher. */
};

struct ident_requester {
    struct gateway *gateway;
    struct list greeting, greeted;
    size_t greeting_count, greeted_count;
    struct list queries;
    uint64_t last_id;
};

/* The connection of one launcher, or of someone who has yet to prove to be one. */
struct ident_peer {
    struct ident_requester *requester;
    struct list in_requester;
    struct stream *stream;
    struct frame_reader reader;
    struct event deadline;
    bool started; /* Its first byte has been skipped. */
    bool behind_nat;
    uint32_t rank, count;       /* The first rank and the number of its workers. */
    struct ip_port destination; /* The local address at which its greeting arrived. */
    /* The address that it is seen at, then its host's own addresses. NULL until it has greeted. */
    struct ip *ips;
    size_t ip_count;
};

struct ident_query {
    struct list in_requester;
    uint64_t id;
    size_t unanswered;
    struct event deadline;
    ident_handler *handler;
    void *owner;
};

/* ---- Queries ---- */

void ident_query_free(struct ident_query *query)
{
    if (query != NULL) {
        list_remove(&query->in_requester);
        event_del(&query->deadline);
        free(query);
    }
}

static void conclude(struct ident_query *query, const Wire__CallerInfo *info)
{
    ident_handler *handler = query->handler;
    void *owner = query->owner;
    ident_query_free(query);
    handler(owner, info);
}

static void on_unanswered(evutil_socket_t fd, short what, void *query)
{
    (void)fd;
    (void)what;
    conclude(query, NULL);
}

/*
 * Several launchers may have been asked, since they can share a host, and hosts can share an
 * address such as Docker's bridge. The first that knows the connection settles the query.
 */
static void take_answer(struct ident_requester *requester, const Wire__CallerInfo *info)
{
    LIST_EACH (struct ident_query, query, &requester->queries, in_requester) {
        if (query->id == info->id) {
            if (--query->unanswered == 0 || info->own_user || info->process != NULL) {
                conclude(query, info);
            }
            return;
        }
    }
}

static bool is_at(const struct ident_peer *peer, struct ip ip)
{
    for (size_t i = 0; i < peer->ip_count; i++) {
        if (ip_equal(peer->ips[i], ip)) {
            return true;
        }
    }
    return false;
}

struct ident_query *ident_requester_ask(struct ident_requester *requester, int fd, uint32_t pid,
                                        ident_handler *handler, void *owner)
{
    struct endpoint remote = socket_peer_endpoint(fd);
    struct endpoint local = socket_local_endpoint(fd);
    struct ip_port source = ip_port_of(&remote);
    struct ip_port destination = ip_port_of(&local);
    Wire__CallerQuery message = WIRE__CALLER_QUERY__INIT;
    message.id = ++requester->last_id;
    message.source = ip_to_wire(&source.ip);
    message.source_port = source.port;
    message.destination_port = destination.port;
    message.pid = pid;

    size_t asked = 0;
    LIST_EACH (struct ident_peer, peer, &requester->greeted, in_requester) {
        if (is_at(peer, source.ip)) {
            bool as_greeted = ip_equal(destination.ip, peer->destination.ip) &&
                              destination.port == peer->destination.port;
            message.destination = as_greeted ? wire_bytes(NULL, 0) : ip_to_wire(&destination.ip);
            stream_write_frame(peer->stream, &message.base, NULL);
            asked++;
        }
    }
    struct ident_query *query = asked > 0 ? malloc(sizeof *query) : NULL;
    if (query != NULL) {
        *query = (struct ident_query){
            .id = message.id, .unanswered = asked, .handler = handler, .owner = owner};
        list_append(&requester->queries, &query->in_requester);
        evtimer_assign(&query->deadline, requester->gateway->config.base, on_unanswered, query);
        timer_start(&query->deadline, PATIENCE_MS);
    }
    return query;
}

/* ---- Launchers ---- */

static void peer_free(struct ident_peer *peer)
{
    struct ident_requester *requester = peer->requester;
    --*(peer->ips != NULL ? &requester->greeted_count : &requester->greeting_count);
    list_remove(&peer->in_requester);
    event_del(&peer->deadline);
    stream_free(peer->stream);
    frame_reader_reset(&peer->reader);
    free(peer->ips);
    free(peer);
    event_active(requester->gateway->config.changed, 0, 0);
}

static bool take_greeting(struct ident_peer *peer, const Wire__Greeting *greeting)
{
    struct ident_requester *requester = peer->requester;
    const struct master *master = requester->gateway->config.master;
    if (greeting->secret.len != sizeof master->secret ||
        CRYPTO_memcmp(greeting->secret.data, master->secret, sizeof master->secret) != 0) {
        return false;
    }
    peer->ips = calloc(1 + greeting->n_addresses, sizeof *peer->ips);
    if (peer->ips == NULL) {
        return false;
    }
    struct endpoint remote = socket_peer_endpoint(stream_fd(peer->stream));
    peer->ips[peer->ip_count++] = ip_port_of(&remote).ip;
    for (size_t i = 0; i < greeting->n_addresses; i++) {
        peer->ips[peer->ip_count++] = ip_from_wire(greeting->addresses[i]);
    }
    struct endpoint local = socket_local_endpoint(stream_fd(peer->stream));
    peer->destination = ip_port_of(&local);
    peer->rank = greeting->rank;
    peer->count = greeting->count;
    peer->behind_nat = !ip_equal(peer->ips[0], ip_from_wire(greeting->source));
    event_del(&peer->deadline);
    list_remove(&peer->in_requester);
    list_append(&requester->greeted, &peer->in_requester);
    requester->greeting_count--;
    requester->greeted_count++;
    stream_write(peer->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    tcpstore_auth_recheck(requester->gateway->auth);
    return true;
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct ident_peer *peer = owner;
    struct arena *arena = &peer->requester->gateway->arena;
    struct frame input = {data, size};
    frame_take(&input, peer->started ? 0 : 1);
    peer->started = true;
    bool stays = true;
    while (stays && input.size > 0) {
        bool greeted = peer->ips != NULL;
        void *message = NULL;
        stays = message_read(&peer->reader, &input,
                             greeted ? &wire__caller_info__descriptor : &wire__greeting__descriptor,
                             arena, &message);
        if (message != NULL && greeted) {
            take_answer(peer->requester, message);
        } else if (message != NULL) {
            stays = take_greeting(peer, message);
        }
        arena_reset(arena);
    }
    if (!stays) {
        peer_free(peer);
    }
}

static void on_closed(void *peer, int error)
{
    (void)error;
    peer_free(peer);
}

static void on_greeting_overdue(evutil_socket_t fd, short what, void *peer)
{
    (void)fd;
    (void)what;
    peer_free(peer);
}

void ident_requester_accept(struct ident_requester *requester, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    const struct gateway_config *config = &requester->gateway->config;
    if (requester->greeting_count >= MOST_UNAUTHENTICATED + (size_t)config->launchers) {
        peer_free(LIST_FRONT(&requester->greeting, struct ident_peer, in_requester));
    }
    struct ident_peer *peer = malloc(sizeof *peer);
    if (peer == NULL) {
        close(fd);
        return;
    }
    *peer = (struct ident_peer){.requester = requester,
                                .stream = stream_new(config->base, fd, &HANDLERS, peer),
                                .reader.max_size = LARGEST_IDENT_FRAME};
    list_append(&requester->greeting, &peer->in_requester);
    requester->greeting_count++;
    evtimer_assign(&peer->deadline, config->base, on_greeting_overdue, peer);
    timer_start(&peer->deadline, peer->stream != NULL ? PATIENCE_MS : 0);
}

bool ident_requester_has_all_peers(const struct ident_requester *requester)
{
    return requester->greeted_count >= requester->gateway->config.launchers;
}

static bool has_workers(const struct ident_peer *peer, const struct ranks *lost)
{
    uint32_t threads = peer->requester->gateway->threads;
    for (uint32_t i = 0; i < MIN(peer->count, MOST_PROCESSES); i++) {
        if (ranks_index(lost, (peer->rank + i) * threads) < 0) {
            return true;
        }
    }
    return false;
}

bool ident_requester_has_active_peer(const struct ident_requester *requester,
                                     const struct ranks *lost)
{
    LIST_EACH (struct ident_peer, peer, &requester->greeted, in_requester) {
        if (peer->rank != requester->gateway->config.joined->rank && has_workers(peer, lost)) {
            return true;
        }
    }
    return false;
}

bool ident_requester_is_behind_nat(const struct ident_requester *requester, struct ip ip)
{
    LIST_EACH (struct ident_peer, peer, &requester->greeted, in_requester) {
        if (peer->behind_nat && ip_equal(peer->ips[0], ip)) {
            return true;
        }
    }
    return false;
}

struct ident_requester *ident_requester_new(struct gateway *gateway)
{
    struct ident_requester *requester = calloc(1, sizeof *requester);
    if (requester != NULL) {
        requester->gateway = gateway;
        list_init(&requester->greeting);
        list_init(&requester->greeted);
        list_init(&requester->queries);
    }
    return requester;
}

void ident_requester_free(struct ident_requester *requester)
{
    if (requester == NULL) {
        return;
    }
    LIST_EACH (struct ident_peer, peer, &requester->greeting, in_requester) {
        peer_free(peer);
    }
    LIST_EACH (struct ident_peer, peer, &requester->greeted, in_requester) {
        peer_free(peer);
    }
    free(requester);
}
