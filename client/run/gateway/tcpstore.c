/* The codec for PyTorch's TCPStore protocol. Its keys are those of the generation. */
#include "proto/socket.h"
#include "proto/tcpstore_connection.h"
#include "run/gateway/client.h"
#include "run/gateway/ident_requester.h"
#include "run/output/say.h"

struct tcpstore_client {
    struct client client;
    struct tcpstore_connection *connection;
    struct ident_query *query; /* Set while another launcher is asked whose worker this is. */
};

static struct tcpstore_client *tcpstore_of(struct client *client)
{
    return OWNER(client, struct tcpstore_client, client);
}

static struct ip source_of(const struct client *client)
{
    struct endpoint peer = socket_peer_endpoint(stream_fd(client->stream));
    return ip_port_of(&peer).ip;
}

static struct phrase phrase_client(const struct client *client)
{
    if (client->process != NOBODY) {
        return phrase_of("rank %u", (uint32_t)client->process * client->gateway->threads);
    }
    struct ip source = source_of(client);
    return ip_is_wildcard(source) || gateway_is_local(client->gateway, source)
               ? phrase_of("a local process")
               : phrase_of("a process at %s", IP(source));
}

static bool on_send(void *owner, Wire__Request *request, const struct tcpstore_request *origin)
{
    struct client *client = owner;
    request->generation = client->gateway->config.joined->generation;
    Wire__Reply known;
    if (dump_key_intercept(&client->gateway->dump_key, request, &known)) {
        tcpstore_connection_answer(tcpstore_of(client)->connection, request->id, &known);
        return true;
    }
    struct forwarded_request *forwarded = forwarded_new(client, request);
    if (forwarded != NULL && !shared_reads_send(forwarded, request, origin)) {
        forwarded_free(forwarded);
        return false;
    }
    return forwarded != NULL;
}

static void on_cancel(void *client, uint64_t id)
{
    struct forwarded_request *forwarded = client_find_request(client, id);
    if (forwarded != NULL && forwarded->call != NULL) {
        link_cancel(forwarded->call);
    } else if (forwarded != NULL) {
        forwarded_free(forwarded);
    }
}

static void on_timed_out(void *owner)
{
    struct client *client = owner;
    timeouts_explain(&client->gateway->timeouts, phrase_client(client));
}

static void on_identified(void *owner, const Wire__CallerInfo *info)
{
    struct tcpstore_client *tcpstore = owner;
    tcpstore->query = NULL;
    if (info != NULL && info->process != NULL) {
        tcpstore->client.process = info->process->value;
    }
    tcpstore_connection_hold(tcpstore->connection, false);
}

/* Holds the client's requests until its rank is known, since a wait cannot be named afterwards. */
static void on_pinged(void *owner, uint32_t pid)
{
    struct client *client = owner;
    struct tcpstore_client *tcpstore = tcpstore_of(client);
    struct gateway *gateway = client->gateway;
    struct ip source = source_of(client);
    if (client->process == NOBODY && gateway_is_local(gateway, source)) {
        client->process = gateway_note_connection(gateway, (pid_t)pid);
    }
    if (client->process == NOBODY && gateway->requester != NULL && tcpstore->query == NULL &&
        pid != 0) {
        tcpstore->query = ident_requester_ask(gateway->requester, stream_fd(client->stream), pid,
                                              on_identified, tcpstore);
        tcpstore_connection_hold(tcpstore->connection, tcpstore->query != NULL);
    }
}

/* PyTorch can only tell its user that the connection closed, so the reason is given here. */
static void on_failed(void *owner, const char *why)
{
    struct client *client = owner;
    say("closed the TCPStore connection of %s: %s", phrase_client(client).chars, why);
    client_free(client);
}

static bool on_opened(struct client *client)
{
    static const struct tcpstore_handlers HANDLERS = {.send = on_send,
                                                      .cancel = on_cancel,
                                                      .timed_out = on_timed_out,
                                                      .pinged = on_pinged,
                                                      .failed = on_failed};
    const struct gateway_config *config = &client->gateway->config;
    tcpstore_of(client)->connection =
        tcpstore_connection_new(config->base, client->stream,
                                link_welcome(config->link)->max_frame_bytes, &HANDLERS, client);
    return tcpstore_of(client)->connection != NULL;
}

static bool on_received(struct client *client, struct frame input)
{
    return tcpstore_connection_receive(tcpstore_of(client)->connection, input.data, input.size);
}

static void on_replied(struct forwarded_request *forwarded, const Wire__Reply *reply)
{
    shared_reads_note_reply(forwarded, reply);
    tcpstore_connection_answer(tcpstore_of(forwarded->client)->connection, forwarded->id, reply);
    forwarded_free(forwarded);
}

static void on_closed(struct client *client)
{
    tcpstore_connection_free(tcpstore_of(client)->connection);
    ident_query_free(tcpstore_of(client)->query);
}

const struct codec TCPSTORE_CODEC = {
    .size = sizeof(struct tcpstore_client),
    .opened = on_opened,
    .received = on_received,
    .replied = on_replied,
    .closed = on_closed,
};
