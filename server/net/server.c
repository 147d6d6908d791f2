/* Keeps the store's clock, and in each turn of the loop commits changes and sends replies. */
#include "server/net/server.h"

#include <assert.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "server/core/journal.h"
#include "server/net/demux.h"
#include "server/net/listeners.h"
#include "server/net/restore_loader.h"

enum {
    /* The loop wakes every tick, so a longer gap means that the store itself was held up. */
    TICK_MS = 100,
    LONGEST_STEP_MS = 2 * TICK_MS,
};

void server_advance(struct server *server)
{
    uint64_t real_ms = clock_now_ms();
    if (!durability_stalled(&server->durability, real_ms)) {
        server->now_ms += MIN(real_ms - server->checked_ms, LONGEST_STEP_MS);
    }
    server->checked_ms = real_ms;
    core_advance(server->core, server->now_ms);
}

void server_pump_soon(struct server *server)
{
    /*
     * Activated from within on_pump(), it would run again before the loop has polled its sockets.
     */
    if (!server->scheduling) {
        event_active(&server->pump, EV_TIMEOUT, 0);
    }
}

struct core *server_new_core(const struct server *server, bool placeholder)
{
    struct core_config config = server->config;
    random_fill(&config.seed, sizeof config.seed);
    config.durability = placeholder ? CORE_VOLATILE : config.durability;
    return core_new(&config, server->now_ms);
}

void server_replace_core(struct server *server, struct core *core)
{
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        if (connection->peer.session != NULL || connection->peer.dismissed) {
            connection_turn_away(connection);
        }
    }
    core_free(server->core);
    server->core = core;
    core_start_reporting(core, &server->config);
    server->checked_ms = clock_now_ms();
}

void server_pause_or_resume_new_clients(struct server *server)
{
    bool waiting = durability_keeps_waiting(&server->durability);
    LIST_EACH (struct connection, connection, &server->awaiting_hello, in_awaiting_hello) {
        stream_pause(connection->stream, waiting);
    }
}

/* Returns whether there may be more. */
static bool send_replies(struct server *server)
{
    size_t bytes = 0;
    for (int count = 0; count < REPLIES_PER_TURN && bytes < REPLY_BYTES_PER_TURN; count++) {
        struct core_reply reply;
        if (!core_next_reply(server->core, &reply)) {
            return false;
        }
        bytes += reply.body != NULL ? reply.body->size : 0;
        connection_deliver(&reply);
    }
    return true;
}

static void on_pump(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct server *server = argument;
    server->scheduling = true;
    bool more = scheduler_run_turn(&server->scheduler);
    server->scheduling = false;
    server_advance(server);
    core_end_turn(server->core);
    durability_review(server);
    durability_commit(server);
    more = send_replies(server) || more;
    /* A timer of zero, unlike event_active(), lets the loop look at its sockets first. */
    uint64_t due_ms = more ? server->now_ms : core_next_deadline(server->core);
    if (due_ms < server->now_ms + TICK_MS) {
        struct timeval delay = clock_timeval(due_ms > server->now_ms ? due_ms - server->now_ms : 0);
        event_add(&server->pump, &delay);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct server *server = argument;
    connection_limits_tick(server);
    log_review();
    server_pump_soon(server);
}

struct server *server_new(struct event_base *base, const struct core_config *config,
                          struct auth *auth)
{
    struct server *server = malloc(sizeof *server);
    if (server == NULL) {
        return NULL;
    }
    *server = (struct server){.base = base,
                              .config = *config,
                              .auth = auth,
                              .handover = -1,
                              .now_ms = 1,
                              .checked_ms = clock_now_ms()};
    server->started_ms = server->checked_ms;
    list_init(&server->listeners);
    list_init(&server->awaiting_demux);
    list_init(&server->connections);
    list_init(&server->awaiting_hello);
    list_init(&server->buffering);
    scheduler_init(&server->scheduler, &config->seed);
    handshakes_init(server);
    server->core = core_new(config, server->now_ms);
    evtimer_assign(&server->pump, base, on_pump, server);
    event_assign(&server->tick, base, -1, EV_PERSIST, on_tick, server);
    struct timeval tick = clock_timeval(TICK_MS);
    if (server->core == NULL || event_add(&server->tick, &tick) != 0) {
        server_free(server);
        return NULL;
    }
    return server;
}

void server_free(struct server *server)
{
    server_close_listeners(server);
    demux_close(server);
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        connection_close(connection);
    }
    assert(server->connection_count == 0 && list_empty(&server->buffering));
    restore_loader_free(server->restore_loader);
    durability_stop(server);
    core_free(server->core);
    event_del(&server->pump);
    event_del(&server->tick);
    handshakes_stop(&server->handshakes);
    scheduler_free(&server->scheduler);
    arena_free(&server->arena);
    free(server);
}

void server_drain(struct server *server)
{
    server->draining = true;
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        const struct peer *peer = &connection->peer;
        if (list_empty(&connection->in_awaiting_hello) &&
            (peer->session == NULL || !core_is_stranger(peer))) {
            return;
        }
    }
    event_base_loopbreak(server->base);
}
