/* Charges connections for their buffers, and closes those that are too slow. */
#include "server/net/connection_limits.h"

#include "base/log.h"
#include "server/net/server.h"

enum {
    /* A session's fixed charge covers this much, so most requests need no charge of their own. */
    CHARGED_FROM = 1024,
    SHORT_HELLO_TIMEOUT_MS = 2000,
    /* Far less than the silence after which a client gives up on the store. */
    KEEPALIVE_FROM_MS = 100
};

void connection_enforce_limits(struct connection *connection)
{
    if (connection->stream == NULL) {
        return;
    }
    struct server *server = connection->server;
    struct connection_usage *usage = &connection->usage;
    struct pending_input input = connection->protocol->pending_input(connection);
    size_t bytes = input.bytes + backlog_size(&connection->scheduled.held) +
                   stream_buffered(connection->stream);
    bytes = bytes < CHARGED_FROM ? 0 : bytes;
    core_charge_buffers(server->core, &connection->peer, bytes);

    /* The client is not blamed for time in which the store does not read. */
    bool owed = input.unfinished && stream_is_reading(connection->stream);
    if (!owed || usage->unfinished_since_ms == 0) {
        usage->unfinished_since_ms = owed ? server->now_ms : 0;
    }
    if (bytes == 0 && !input.unfinished) {
        list_remove(&usage->in_buffering);
    } else if (list_empty(&usage->in_buffering)) {
        list_append(&server->buffering, &usage->in_buffering);
        struct stream_counts counts = stream_counts(connection->stream);
        usage->at_tick = (struct stream_traffic){.received = (int64_t)counts.received,
                                                 .delivered = (int64_t)counts.sent};
    }
}

/*
 * Renews the lease of a client whose bytes are moving, since its pings queue behind a large request
 * and go unread during a large reply. Delivered bytes count only in that last case, because a
 * kernel also accepts bytes for a stopped process.
 */
static void note_traffic(struct connection *connection)
{
    struct server *server = connection->server;
    struct connection_usage *usage = &connection->usage;
    struct stream_traffic now = stream_traffic(connection->stream);
    bool sends = now.received > usage->at_tick.received;
    bool takes = now.delivered > usage->at_tick.delivered;
    usage->at_tick = now;
    if (sends || (takes && !stream_is_reading(connection->stream))) {
        core_note_activity(server->core, &connection->peer);
    }
    bool slow = usage->unfinished_since_ms != 0 &&
                server->now_ms - usage->unfinished_since_ms >= KEEPALIVE_FROM_MS;
    if (sends && slow && connection->protocol->send_keepalive != NULL) {
        connection->protocol->send_keepalive(connection);
    }
}

static void close_without_hello(struct server *server, uint64_t timeout_ms, const char *remedy)
{
    LIST_EACH (struct connection, connection, &server->awaiting_hello, in_awaiting_hello) {
        if (server->now_ms - connection->opened_ms < timeout_ms) {
            break;
        }
        list_remove(&connection->in_awaiting_hello);
        if (connection->peer.session == NULL) {
            connection_refuse(connection, WIRE__CODE__UNAVAILABLE,
                              PHRASE("no hello came within %s; %s", DURATION(timeout_ms), remedy));
        }
    }
}

void connection_limits_tick(struct server *server)
{
    close_without_hello(server, server->config.limits.handshake_ms,
                        "check the network, or raise the store's --max-handshake-time");
    LIST_EACH (struct connection, connection, &server->buffering, usage.in_buffering) {
        connection_enforce_limits(connection);
        if (connection->peer.session != NULL) {
            note_traffic(connection);
        }
        uint64_t since_ms = connection->usage.unfinished_since_ms;
        if (since_ms != 0 && server->now_ms - since_ms >= server->config.limits.frame_ms &&
            connection->peer.session != NULL) {
            struct phrase why = phrase_of("a request was not whole within %s; check the network, "
                                          "or raise the store's --max-frame-time",
                                          DURATION(server->config.limits.frame_ms));
            log_line(LOG_WARNING, "dropping %s: %s", phrase_client(connection).chars, why.chars);
            connection_refuse(connection, WIRE__CODE__UNAVAILABLE, why.chars);
        }
    }
}

void connection_limits_free_descriptors(struct server *server)
{
    close_without_hello(server, SHORT_HELLO_TIMEOUT_MS, "the store is out of descriptors");
}
