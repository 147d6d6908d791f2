#include "run/gateway/vouchers.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/socket.h"
#include "run/gateway/admission.h"
#include "run/gateway/vouching.h"

enum {
    PATIENCE_MS = 5000,     /* For a greeting to be whole, and for an answer. */
    STRANGERS_WAITING = 256 /* On top of room for the launchers. */
};

struct vouchers {
    struct gateway *gateway;
    struct list greeting, greeted;
    size_t greeting_count, greeted_count;
    struct list queries;
    uint64_t last_id;
};

/* The connection of one launcher, or of someone who has yet to prove to be one. */
struct voucher {
    struct vouchers *vouchers;
    struct list in_vouchers;
    struct stream *stream;
    struct frame_reader reader;
    struct event deadline;
    bool started; /* Its first byte has been skipped. */
    bool behind_nat;
    uint32_t rank, count;       /* Of its workers. */
    struct ip_port destination; /* Where its greeting arrived. */
    struct ip *ips; /* Where it is seen, and then its host's own. NULL until it has greeted. */
    size_t ip_count;
};

struct caller_query {
    struct list in_vouchers;
    uint64_t id;
    size_t unanswered;
    struct event deadline;
    caller_handler *handler;
    void *owner;
};

/* ---- Queries ---- */

void caller_query_free(struct caller_query *query)
{
    if (query != NULL) {
        list_remove(&query->in_vouchers);
        event_del(&query->deadline);
        free(query);
    }
}

static void conclude(struct caller_query *query, const Wire__CallerInfo *info)
{
    caller_handler *handler = query->handler;
    void *owner = query->owner;
    caller_query_free(query);
    handler(owner, info);
}

static void on_unanswered(evutil_socket_t fd, short what, void *query)
{
    (void)fd;
    (void)what;
    conclude(query, NULL);
}

/* Several launchers may share a host, and several hosts an address such as Docker's bridge. */
static void take_answer(struct vouchers *vouchers, const Wire__CallerInfo *info)
{
    LIST_EACH (struct caller_query, query, &vouchers->queries, in_vouchers) {
        if (query->id == info->id) {
            if (--query->unanswered == 0 || info->own_user || info->process != NULL) {
                conclude(query, info);
            }
            return;
        }
    }
}

static bool is_at(const struct voucher *voucher, struct ip ip)
{
    for (size_t i = 0; i < voucher->ip_count; i++) {
        if (ip_equal(voucher->ips[i], ip)) {
            return true;
        }
    }
    return false;
}

struct caller_query *vouchers_ask(struct vouchers *vouchers, int fd, uint32_t pid,
                                  caller_handler *handler, void *owner)
{
    struct endpoint peer = socket_peer_endpoint(fd);
    struct endpoint local = socket_local_endpoint(fd);
    struct ip_port source = ip_port_of(&peer);
    struct ip_port destination = ip_port_of(&local);
    Wire__CallerQuery message = WIRE__CALLER_QUERY__INIT;
    message.id = ++vouchers->last_id;
    message.source = ip_to_wire(&source.ip);
    message.source_port = source.port;
    message.destination_port = destination.port;
    message.pid = pid;

    size_t asked = 0;
    LIST_EACH (struct voucher, voucher, &vouchers->greeted, in_vouchers) {
        if (is_at(voucher, source.ip)) {
            bool as_greeted = ip_equal(destination.ip, voucher->destination.ip) &&
                              destination.port == voucher->destination.port;
            message.destination = as_greeted ? wire_bytes(NULL, 0) : ip_to_wire(&destination.ip);
            stream_write_frame(voucher->stream, &message.base, NULL);
            asked++;
        }
    }
    struct caller_query *query = asked > 0 ? malloc(sizeof *query) : NULL;
    if (query != NULL) {
        *query = (struct caller_query){
            .id = message.id, .unanswered = asked, .handler = handler, .owner = owner};
        list_append(&vouchers->queries, &query->in_vouchers);
        evtimer_assign(&query->deadline, vouchers->gateway->config.base, on_unanswered, query);
        timer_start(&query->deadline, PATIENCE_MS);
    }
    return query;
}

/* ---- Launchers ---- */

static void voucher_free(struct voucher *voucher)
{
    struct vouchers *vouchers = voucher->vouchers;
    --*(voucher->ips != NULL ? &vouchers->greeted_count : &vouchers->greeting_count);
    list_remove(&voucher->in_vouchers);
    event_del(&voucher->deadline);
    stream_free(voucher->stream);
    frame_reader_reset(&voucher->reader);
    free(voucher->ips);
    free(voucher);
    event_active(vouchers->gateway->config.changed, 0, 0);
}

static bool take_greeting(struct voucher *voucher, const Wire__Greeting *greeting)
{
    struct vouchers *vouchers = voucher->vouchers;
    const struct master *master = vouchers->gateway->config.master;
    if (greeting->secret.len != sizeof master->secret ||
        CRYPTO_memcmp(greeting->secret.data, master->secret, sizeof master->secret) != 0) {
        return false;
    }
    voucher->ips = calloc(1 + greeting->n_addresses, sizeof *voucher->ips);
    if (voucher->ips == NULL) {
        return false;
    }
    struct endpoint peer = socket_peer_endpoint(stream_fd(voucher->stream));
    voucher->ips[voucher->ip_count++] = ip_port_of(&peer).ip;
    for (size_t i = 0; i < greeting->n_addresses; i++) {
        voucher->ips[voucher->ip_count++] = ip_from_wire(greeting->addresses[i]);
    }
    struct endpoint local = socket_local_endpoint(stream_fd(voucher->stream));
    voucher->destination = ip_port_of(&local);
    voucher->rank = greeting->rank;
    voucher->count = greeting->count;
    voucher->behind_nat = !ip_equal(voucher->ips[0], ip_from_wire(greeting->source));
    event_del(&voucher->deadline);
    list_remove(&voucher->in_vouchers);
    list_append(&vouchers->greeted, &voucher->in_vouchers);
    vouchers->greeting_count--;
    vouchers->greeted_count++;
    stream_write(voucher->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    admission_review(vouchers->gateway->admission);
    return true;
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct voucher *voucher = owner;
    struct arena *arena = &voucher->vouchers->gateway->arena;
    struct frame input = {data, size};
    frame_take(&input, voucher->started ? 0 : 1);
    voucher->started = true;
    bool stays = true;
    while (stays && input.size > 0) {
        bool greeted = voucher->ips != NULL;
        void *message = NULL;
        stays = message_read(&voucher->reader, &input,
                             greeted ? &wire__caller_info__descriptor : &wire__greeting__descriptor,
                             arena, &message);
        if (message != NULL && greeted) {
            take_answer(voucher->vouchers, message);
        } else if (message != NULL) {
            stays = take_greeting(voucher, message);
        }
        arena_reset(arena);
    }
    if (!stays) {
        voucher_free(voucher);
    }
}

static void on_closed(void *voucher, int error)
{
    (void)error;
    voucher_free(voucher);
}

static void on_greeting_overdue(evutil_socket_t fd, short what, void *voucher)
{
    (void)fd;
    (void)what;
    voucher_free(voucher);
}

void vouchers_accept(struct vouchers *vouchers, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    const struct gateway_config *config = &vouchers->gateway->config;
    if (vouchers->greeting_count >= STRANGERS_WAITING + (size_t)config->launchers) {
        voucher_free(LIST_FRONT(&vouchers->greeting, struct voucher, in_vouchers));
    }
    struct voucher *voucher = malloc(sizeof *voucher);
    if (voucher == NULL) {
        close(fd);
        return;
    }
    *voucher = (struct voucher){.vouchers = vouchers,
                                .stream = stream_new(config->base, fd, &HANDLERS, voucher),
                                .reader.max_size = LARGEST_VOUCHING_FRAME};
    list_append(&vouchers->greeting, &voucher->in_vouchers);
    vouchers->greeting_count++;
    evtimer_assign(&voucher->deadline, config->base, on_greeting_overdue, voucher);
    timer_start(&voucher->deadline, voucher->stream != NULL ? PATIENCE_MS : 0);
}

bool vouchers_are_complete(const struct vouchers *vouchers)
{
    return vouchers->greeted_count >= vouchers->gateway->config.launchers;
}

static bool has_workers(const struct voucher *voucher, const struct ranks *lost)
{
    uint32_t threads = voucher->vouchers->gateway->threads;
    for (uint32_t i = 0; i < MIN(voucher->count, MOST_PROCESSES); i++) {
        if (ranks_index(lost, (voucher->rank + i) * threads) < 0) {
            return true;
        }
    }
    return false;
}

bool vouchers_are_at_work(const struct vouchers *vouchers, const struct ranks *lost)
{
    LIST_EACH (struct voucher, voucher, &vouchers->greeted, in_vouchers) {
        if (voucher->rank != vouchers->gateway->config.joined->rank && has_workers(voucher, lost)) {
            return true;
        }
    }
    return false;
}

bool vouchers_are_behind_nat(const struct vouchers *vouchers, struct ip ip)
{
    LIST_EACH (struct voucher, voucher, &vouchers->greeted, in_vouchers) {
        if (voucher->behind_nat && ip_equal(voucher->ips[0], ip)) {
            return true;
        }
    }
    return false;
}

struct vouchers *vouchers_new(struct gateway *gateway)
{
    struct vouchers *vouchers = calloc(1, sizeof *vouchers);
    if (vouchers != NULL) {
        vouchers->gateway = gateway;
        list_init(&vouchers->greeting);
        list_init(&vouchers->greeted);
        list_init(&vouchers->queries);
    }
    return vouchers;
}

void vouchers_free(struct vouchers *vouchers)
{
    if (vouchers == NULL) {
        return;
    }
    LIST_EACH (struct voucher, voucher, &vouchers->greeting, in_vouchers) {
        voucher_free(voucher);
    }
    LIST_EACH (struct voucher, voucher, &vouchers->greeted, in_vouchers) {
        voucher_free(voucher);
    }
    free(vouchers);
}
