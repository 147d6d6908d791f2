/* Accepts TCPStore connections, and holds each until its owner is known. */
#include "run/gateway/tcpstore_auth.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/handover.h"
#include "proto/socket.h"
#include "proto/socket_owner.h"
#include "run/gateway/client.h"
#include "run/gateway/ident_requester.h"
#include "run/output/say.h"

enum {
    /* How long to wait for a first byte, and for the greeting of the connecting host's launcher. */
    PATIENCE_MS = 10 * 1000,
    MOST_UNAUTHENTICATED = 256, /* Pending connections that are kept, beyond two for each rank. */
    FIRST_REFUSALS_SHOWN = 3,
    QUIET_MS = 30 * 1000
};

struct tcpstore_auth {
    struct gateway *gateway;
    struct listener *listeners[1 + MOST_ENDPOINTS];
    size_t listener_count;
    struct event handovers;
    struct list pending; /* Oldest first. */
    size_t pending_count;
    unsigned refusals;
    uint64_t quiet_until_ms;
};

/* A connection that has yet to be admitted. Nothing has been read from it. */
struct pending_connection {
    struct tcpstore_auth *auth;
    struct list in_auth;
    int fd;
    struct ip source;
    struct event event; /* Waits for the first byte, and then for the timeout. */
    bool awaits_greeting;
    struct ident_query *query;
};

/* Frees the connection's record, and returns its socket. */
static int release_connection(struct pending_connection *connection)
{
    int fd = connection->fd;
    ident_query_free(connection->query);
    event_del(&connection->event);
    list_remove(&connection->in_auth);
    connection->auth->pending_count--;
    free(connection);
    return fd;
}

static void admit(struct pending_connection *connection)
{
    struct gateway *gateway = connection->auth->gateway;
    client_new(gateway, &TCPSTORE_CODEC, release_connection(connection));
}

static void refuse(struct pending_connection *connection, const char *reason)
{
    struct tcpstore_auth *auth = connection->auth;
    uint64_t now_ms = clock_now_ms();
    if (auth->refusals++ < FIRST_REFUSALS_SHOWN || now_ms >= auth->quiet_until_ms) {
        auth->quiet_until_ms = now_ms + QUIET_MS;
        say("refused a TCPStore connection: it %s", reason);
    }
    close(release_connection(connection));
}

static void refuse_unknown_host(struct pending_connection *connection)
{
    refuse(connection,
           PHRASE("comes from %s, which is not one of this job's nodes; to admit that host, "
                  "give --master-allow=%s",
                  IP(connection->source), IP(connection->source)));
}

/* `user` is NULL if the connecting host has no such socket open. */
static void authorize_owner(struct pending_connection *connection, const uint32_t *user,
                            bool is_the_jobs)
{
    if (is_the_jobs) {
        admit(connection);
    } else if (user == NULL) {
        refuse(connection, "closed before its user could be checked");
    } else {
        refuse(connection,
               PHRASE("comes from user %u at %s, who did not launch the job; to admit every "
                      "user there, give --master-allow=%s",
                      *user, IP(connection->source), IP(connection->source)));
    }
}

static void on_ident_answer(void *owner, const Wire__CallerInfo *info)
{
    struct pending_connection *connection = owner;
    connection->query = NULL;
    if (info != NULL) {
        authorize_owner(connection, info->user != NULL ? &info->user->value : NULL, info->own_user);
    } else {
        refuse(connection,
               PHRASE("comes from %s, whose launcher does not answer", IP(connection->source)));
    }
}

static void authorize(struct pending_connection *connection)
{
    const struct gateway *gateway = connection->auth->gateway;
    struct ident_requester *requester = gateway->requester;
    if (networks_contain(&gateway->config.master->options->master_allow, connection->source) ||
        (requester != NULL && ident_requester_is_behind_nat(requester, connection->source))) {
        admit(connection);
        return;
    }
    if (gateway_is_local(gateway, connection->source)) {
        uid_t user = 0;
        bool open = socket_peer_owner(connection->fd, &user, &(pid_t){0});
        authorize_owner(connection, open ? &user : NULL, open && user == geteuid());
        return;
    }
    connection->query = requester != NULL ? ident_requester_ask(requester, connection->fd, 0,
                                                                on_ident_answer, connection)
                                          : NULL;
    connection->awaits_greeting = connection->query == NULL;
    if (connection->query != NULL) {
        event_del(&connection->event);
    } else if (requester == NULL || ident_requester_has_all_peers(requester)) {
        refuse_unknown_host(connection);
    }
}

void tcpstore_auth_recheck(struct tcpstore_auth *auth)
{
    LIST_EACH (struct pending_connection, connection, &auth->pending, in_auth) {
        if (connection->awaits_greeting) {
            authorize(connection);
        }
    }
}

static void on_connection_event(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct pending_connection *connection = argument;
    struct gateway *gateway = connection->auth->gateway;
    uint8_t first = 0;
    if (connection->awaits_greeting) {
        refuse_unknown_host(connection);
    } else if (recv(fd, &first, 1, MSG_PEEK) != 1 ||
               (first == GREETING_FIRST_BYTE && gateway->requester == NULL)) {
        close(release_connection(connection));
    } else if (first == GREETING_FIRST_BYTE) {
        ident_requester_accept(gateway->requester, release_connection(connection));
    } else {
        evtimer_assign(&connection->event, gateway->config.base, on_connection_event, connection);
        timer_start(&connection->event, PATIENCE_MS);
        authorize(connection);
    }
}

static void on_accepted(void *owner, int fd)
{
    struct tcpstore_auth *auth = owner;
    const struct gateway_config *config = &auth->gateway->config;
    if (auth->pending_count >= MOST_UNAUTHENTICATED + 2 * (size_t)config->joined->world_size) {
        close(release_connection(LIST_FRONT(&auth->pending, struct pending_connection, in_auth)));
    }
    struct pending_connection *connection = malloc(sizeof *connection);
    if (connection == NULL) {
        close(fd);
        return;
    }
    struct endpoint peer = socket_peer_endpoint(fd);
    *connection =
        (struct pending_connection){.auth = auth, .fd = fd, .source = ip_port_of(&peer).ip};
    list_append(&auth->pending, &connection->in_auth);
    auth->pending_count++;
    event_assign(&connection->event, config->base, fd, EV_READ, on_connection_event, connection);
    timer_start(&connection->event, PATIENCE_MS);
}

static void on_handed_over(evutil_socket_t channel, short what, void *argument)
{
    (void)what;
    struct tcpstore_auth *auth = argument;
    int fd = handover_receive(channel);
    if (fd >= 0) {
        on_accepted(auth, fd);
    } else if (errno == EPIPE) {
        event_del(&auth->handovers);
    }
}

struct tcpstore_auth *tcpstore_auth_new(struct gateway *gateway)
{
    struct tcpstore_auth *auth = calloc(1, sizeof *auth);
    if (auth != NULL) {
        auth->gateway = gateway;
        list_init(&auth->pending);
    }
    return auth;
}

void tcpstore_auth_free(struct tcpstore_auth *auth)
{
    if (auth == NULL) {
        return;
    }
    for (size_t i = 0; i < auth->listener_count; i++) {
        listener_free(auth->listeners[i]);
    }
    if (event_initialized(&auth->handovers)) {
        event_del(&auth->handovers);
    }
    LIST_EACH (struct pending_connection, connection, &auth->pending, in_auth) {
        close(release_connection(connection));
    }
    free(auth);
}

bool tcpstore_auth_listen(struct tcpstore_auth *auth, int fd)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted,
                                                      .exhausted = gateway_on_exhausted};
    assert(auth->listener_count < LENGTH(auth->listeners));
    struct listener *listener = listener_new(auth->gateway->config.base, fd, &HANDLERS, auth);
    auth->listeners[auth->listener_count++] = listener;
    return listener != NULL;
}

bool tcpstore_auth_take_handovers(struct tcpstore_auth *auth, int channel)
{
    event_assign(&auth->handovers, auth->gateway->config.base, channel, EV_READ | EV_PERSIST,
                 on_handed_over, auth);
    return event_add(&auth->handovers, NULL) == 0;
}
