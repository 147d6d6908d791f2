#include "run/torch/endpoint.h"

#include <errno.h>
#include <unistd.h>

#include "base/list.h"
#include "proto/listener.h"
#include "proto/socket.h"
#include "proto/tcpstore_connection.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/torch/dump_key.h"
#include "run/torch/peer.h"
#include "run/torch/timeouts.h"

enum {
    NO_WORKER = -1,
    MOST_REFUSALS_LOGGED = 3,
    CATCH_UP_READ_SIZE = 64 * 1024,
    /* More than the kernel buffers, yet a process that goes on writing cannot hold up the loop. */
    MOST_CATCH_UP_BYTES = 32 * 1024 * 1024
};

struct worker {
    pid_t pid; /* 0 unless it runs. */
    bool connected;
};

struct torch_endpoint {
    struct event_base *base;
    struct link *link;
    struct listener *listener;
    struct list clients;
    struct dump_key dump_key;
    struct timeouts timeouts;
    uint64_t generation;
    uint32_t first_rank;
    uint16_t port;
    unsigned refusals;
    uint32_t worker_count;
    struct worker workers[];
};

struct client {
    struct list in_endpoint;
    struct torch_endpoint *endpoint;
    struct stream *stream;
    struct tcpstore_connection *connection;
    struct list calls;
    int64_t worker;
};

/* A client's request that is at the store. */
struct call {
    struct list in_client;
    struct client *client;
    struct link_call *sent;
    uint64_t id;
};

static uint32_t rank_of(const struct client *client)
{
    return client->endpoint->first_rank + (uint32_t)client->worker;
}

static struct phrase phrase_client(const struct client *client)
{
    return client->worker != NO_WORKER ? phrase_of("rank %u", rank_of(client))
                                       : phrase_of("a local process");
}

static void call_free(struct call *call)
{
    list_remove(&call->in_client);
    free(call);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct call *call = context;
    tcpstore_connection_answer(call->client->connection, call->id, reply);
    call_free(call);
}

static bool on_send(void *owner, Wire__Request *request, const struct tcpstore_request *origin)
{
    struct client *client = owner;
    struct torch_endpoint *endpoint = client->endpoint;
    Wire__Reply known;
    if (dump_key_intercept(&endpoint->dump_key, origin, &known)) {
        tcpstore_connection_answer(client->connection, request->id, &known);
        return true;
    }
    struct call *call = malloc(sizeof *call);
    if (call == NULL) {
        return false;
    }
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = rank_of(client);
    Wire__Request scoped = *request;
    scoped.generation = endpoint->generation;
    scoped.asker = client->worker != NO_WORKER ? &asker : NULL;
    *call = (struct call){.client = client, .id = request->id};
    call->sent = link_send(endpoint->link, &scoped, on_reply, call);
    if (call->sent == NULL) {
        free(call);
        return false;
    }
    list_append(&client->calls, &call->in_client);
    return true;
}

static void on_cancel(void *owner, uint64_t id)
{
    struct client *client = owner;
    LIST_EACH (struct call, call, &client->calls, in_client) {
        if (call->id == id) {
            link_cancel(call->sent);
        }
    }
}

static void on_timed_out(void *owner)
{
    struct client *client = owner;
    timeouts_explain(&client->endpoint->timeouts, phrase_client(client));
}

static int64_t worker_with_pid(const struct torch_endpoint *endpoint, pid_t pid)
{
    for (uint32_t i = 0; pid > 0 && i < endpoint->worker_count; i++) {
        if (endpoint->workers[i].pid == pid) {
            return i;
        }
    }
    return NO_WORKER;
}

/* A worker is often a shell around the real program, and a daemon keeps only its group. */
static int64_t worker_behind(const struct torch_endpoint *endpoint, pid_t pid)
{
    int64_t worker = worker_with_pid(endpoint, getpgid(pid));
    for (; worker == NO_WORKER && pid > 1; pid = process_parent(pid)) {
        worker = worker_with_pid(endpoint, pid);
    }
    return worker;
}

static bool mark_connected(struct torch_endpoint *endpoint, uint32_t rank)
{
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = WIRE__MARK__KIND__CONNECTED;
    mark.n_processes = 1;
    mark.processes = &rank;
    Wire__Request *request = REQUEST(MARK, mark, &mark);
    request->timeout_ms = WAIT_FOREVER;
    request->generation = endpoint->generation;
    return link_send(endpoint->link, request, NULL, NULL) != NULL;
}

static void on_pinged(void *owner, uint32_t pid)
{
    struct client *client = owner;
    struct torch_endpoint *endpoint = client->endpoint;
    if (client->worker == NO_WORKER) {
        client->worker = worker_behind(endpoint, (pid_t)pid);
    }
    if (client->worker != NO_WORKER && !endpoint->workers[client->worker].connected) {
        endpoint->workers[client->worker].connected = mark_connected(endpoint, rank_of(client));
    }
}

static void client_free(struct client *client)
{
    tcpstore_connection_free(client->connection);
    LIST_EACH (struct call, call, &client->calls, in_client) {
        link_forget(call->sent);
        call_free(call);
    }
    stream_free(client->stream);
    list_remove(&client->in_endpoint);
    free(client);
}

/* PyTorch can only tell its user that the connection closed, so the reason is given here. */
static void on_failed(void *owner, const char *why)
{
    struct client *client = owner;
    say("closed the TCPStore connection of %s: %s", phrase_client(client).chars, why);
    client_free(client);
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    tcpstore_connection_receive(((struct client *)owner)->connection, data, size);
}

static void on_closed(void *owner, int error)
{
    (void)error;
    client_free(owner);
}

/* Reads what the client has sent without waiting for the loop. It may be gone afterwards. */
static void catch_up(struct client *client)
{
    uint8_t data[CATCH_UP_READ_SIZE];
    ssize_t size = 0;
    for (size_t total = 0; total < MOST_CATCH_UP_BYTES; total += (size_t)size) {
        size = recv(stream_fd(client->stream), data, sizeof data, 0);
        if (size < 0 && errno == EAGAIN) {
            return;
        }
        if (size <= 0) {
            client_free(client);
            return;
        }
        if (!tcpstore_connection_receive(client->connection, data, (size_t)size)) {
            return;
        }
    }
}

static void client_new(struct torch_endpoint *endpoint, int fd)
{
    static const struct stream_handlers STREAM_HANDLERS = {.received = on_received,
                                                           .closed = on_closed};
    static const struct tcpstore_handlers HANDLERS = {.send = on_send,
                                                      .cancel = on_cancel,
                                                      .timed_out = on_timed_out,
                                                      .pinged = on_pinged,
                                                      .failed = on_failed};
    struct client *client = malloc(sizeof *client);
    if (client == NULL) {
        close(fd);
        return;
    }
    *client = (struct client){.endpoint = endpoint, .worker = NO_WORKER};
    list_init(&client->calls);
    list_append(&endpoint->clients, &client->in_endpoint);
    client->stream = stream_new(endpoint->base, fd, &STREAM_HANDLERS, client);
    if (client->stream != NULL) {
        client->connection = tcpstore_connection_new(endpoint->base, client->stream,
                                                     link_welcome(endpoint->link)->max_frame_bytes,
                                                     &HANDLERS, client);
    }
    if (client->connection == NULL) {
        client_free(client);
    }
}

static bool is_ours(int fd, struct text *why)
{
    uid_t user = 0;
    return peer_user(fd, &user, why) &&
           (user == geteuid() ||
            text_fail(why,
                      "it comes from user %u, and only user %u, who launched the job, is served",
                      user, geteuid()));
}

static void on_accepted(void *owner, int fd)
{
    struct torch_endpoint *endpoint = owner;
    struct text why = {0};
    if (is_ours(fd, &why)) {
        client_new(endpoint, fd);
        return;
    }
    if (endpoint->refusals < MOST_REFUSALS_LOGGED) {
        endpoint->refusals++;
        say("refused a TCPStore connection: %s", why.chars);
    }
    close(fd);
}

static const struct listener_handlers LISTENER_HANDLERS = {.accepted = on_accepted};

muster_status torch_endpoint_new(struct event_base *base, struct link *link, const char *job,
                                 const Wire__Joined *joined, uint32_t processes,
                                 struct torch_endpoint **endpoint, muster_error *error)
{
    *endpoint = NULL;
    int fd = socket_listen_at(&(struct address){.name = TORCH_ENDPOINT_HOST}, SOMAXCONN);
    if (fd < 0) {
        return error_set(error, MUSTER_UNAVAILABLE,
                         "cannot listen on " TORCH_ENDPOINT_HOST " for PyTorch's workers: %s",
                         strerror(errno));
    }
    struct torch_endpoint *made = calloc(1, sizeof *made + processes * sizeof made->workers[0]);
    if (made == NULL) {
        close(fd);
        return error_no_memory(error);
    }
    struct endpoint bound = socket_local_endpoint(fd);
    *made = (struct torch_endpoint){.base = base,
                                    .link = link,
                                    .dump_key = {.link = link, .generation = joined->generation},
                                    .timeouts = {.link = link, .job = job},
                                    .generation = joined->generation,
                                    .first_rank = joined->rank,
                                    .port = endpoint_address(&bound).port,
                                    .worker_count = processes};
    list_init(&made->clients);
    made->listener = listener_new(base, fd, &LISTENER_HANDLERS, made);
    if (made->listener == NULL) {
        free(made);
        return error_no_memory(error);
    }
    *endpoint = made;
    return MUSTER_OK;
}

void torch_endpoint_free(struct torch_endpoint *endpoint)
{
    if (endpoint == NULL) {
        return;
    }
    listener_free(endpoint->listener);
    LIST_EACH (struct client, client, &endpoint->clients, in_endpoint) {
        client_free(client);
    }
    dump_key_stop(&endpoint->dump_key);
    timeouts_stop(&endpoint->timeouts);
    free(endpoint);
}

uint16_t torch_endpoint_port(const struct torch_endpoint *endpoint)
{
    return endpoint->port;
}

void torch_endpoint_started(struct torch_endpoint *endpoint, uint32_t worker, pid_t pid)
{
    endpoint->workers[worker].pid = pid;
}

void torch_endpoint_exited(struct torch_endpoint *endpoint, uint32_t worker)
{
    endpoint->workers[worker].pid = 0;
    LIST_EACH (struct client, client, &endpoint->clients, in_endpoint) {
        if (client->worker == worker || client->worker == NO_WORKER) {
            catch_up(client);
        }
    }
}
