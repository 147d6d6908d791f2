#include "server/net/burden.h"

#include "base/log.h"
#include "server/net/server.h"

enum {
    /* What a session is charged anyway covers this much, so most requests need no charge. */
    CHARGED_FROM = 1024,
    HURRIED_HANDSHAKE_MS = 2000,
    REASSURE_FROM_MS = 100 /* Well within the shortest silence that a client takes for death. */
};

void burden_review(struct connection *connection)
{
    if (connection->stream == NULL) {
        return;
    }
    struct server *server = connection->server;
    struct burden *burden = &connection->burden;
    struct intake intake = connection->protocol->intake(connection);
    size_t bytes = intake.bytes + connection->turn.size + stream_buffered(connection->stream);
    bytes = bytes < CHARGED_FROM ? 0 : bytes;
    core_charge_buffers(server->core, &connection->peer, bytes);

    /* The time in which the store does not read is not the client's. */
    bool owed = intake.unfinished && stream_is_reading(connection->stream);
    if (!owed || burden->unfinished_ms == 0) {
        burden->unfinished_ms = owed ? server->now_ms : 0;
    }
    if (bytes == 0 && !intake.unfinished) {
        list_remove(&burden->in_server);
    } else if (list_empty(&burden->in_server)) {
        list_append(&server->burdens, &burden->in_server);
        struct stream_counts counts = stream_counts(connection->stream);
        burden->at_tick = (struct stream_traffic){.received = (int64_t)counts.received,
                                                  .delivered = (int64_t)counts.sent};
    }
}

/*
 * Pings wait behind a large request, and go unread during a large reply. What a client's kernel
 * takes counts only then, as it also takes bytes for a process that is stopped.
 */
static void note_traffic(struct connection *connection)
{
    struct server *server = connection->server;
    struct burden *burden = &connection->burden;
    struct stream_traffic now = stream_traffic(connection->stream);
    bool sends = now.received > burden->at_tick.received;
    bool takes = now.delivered > burden->at_tick.delivered;
    burden->at_tick = now;
    if (sends || (takes && !stream_is_reading(connection->stream))) {
        core_note_life(server->core, &connection->peer);
    }
    bool slow =
        burden->unfinished_ms != 0 && server->now_ms - burden->unfinished_ms >= REASSURE_FROM_MS;
    if (sends && slow && connection->protocol->reassure != NULL) {
        connection->protocol->reassure(connection);
    }
}

static void close_strangers(struct server *server, uint64_t patience_ms, const char *remedy)
{
    LIST_EACH (struct connection, connection, &server->strangers, in_strangers) {
        if (server->now_ms - connection->opened_ms < patience_ms) {
            break;
        }
        list_remove(&connection->in_strangers);
        if (connection->peer.session == NULL) {
            connection_refuse(connection, WIRE__CODE__UNAVAILABLE,
                              PHRASE("no hello came within %s; %s", DURATION(patience_ms), remedy));
        }
    }
}

void burdens_tick(struct server *server)
{
    close_strangers(server, server->config.limits.handshake_ms,
                    "check the network, or raise the store's --max-handshake-time");
    LIST_EACH (struct connection, connection, &server->burdens, burden.in_server) {
        burden_review(connection);
        if (connection->peer.session != NULL) {
            note_traffic(connection);
        }
        uint64_t since_ms = connection->burden.unfinished_ms;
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

void burdens_shed_strangers(struct server *server)
{
    close_strangers(server, HURRIED_HANDSHAKE_MS, "the store is out of descriptors");
}
