/* The codec for Muster's own protocol. It merges arrivals, and passes all else on at once. */
#include <unistd.h>

#include "base/array.h"
#include "proto/socket_owner.h"
#include "run/gateway/mpi.h"
#include "run/gateway/native.h"
#include "run/store/requests.h"

/* ---- Replies ---- */

struct blob *native_encode(const Wire__Reply *reply)
{
    Wire__Reply bare = *reply;
    bare.id = 0;
    return message_encode(&bare.base);
}

/* Shares equal bodies, so that many waits for one large value cost a slow reader only one copy. */
static void send_reply(struct native_client *native, uint64_t id, struct blob *body)
{
    struct blob *unread = native->unread_body;
    if (body != NULL && unread != NULL &&
        wire_bytes_equal(wire_bytes(body->data, body->size),
                         wire_bytes(unread->data, unread->size))) {
        body = unread;
    }
    Wire__Reply head = WIRE__REPLY__INIT;
    head.id = id;
    stream_write_frame(native->client.stream, &head.base, body);
    if (body != NULL && stream_is_congested(native->client.stream, &native->resume)) {
        native->unread_body = blob_share(body);
        blob_drop(unread);
    }
}

void native_send(struct native_client *native, const Wire__Reply *reply)
{
    stream_write_frame(native->client.stream, &reply->base, NULL);
}

PRINTF_LIKE(4, 5)
static void send_error(struct native_client *native, uint64_t id, muster_status status,
                       const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    Wire__Error error = wire_error((Wire__Code)status, text.chars);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.error = &error;
    native_send(native, &reply);
}

static void send_no_memory(struct native_client *native, uint64_t id)
{
    send_error(native, id, MUSTER_NO_MEMORY, "the launcher is out of memory");
}

void native_answer(struct forwarded_request *forwarded, struct blob *body)
{
    if (forwarded->client != NULL) {
        window_release(forwarded);
        if (body != NULL) {
            send_reply(native_of(forwarded->client), forwarded->id, body);
        } else {
            send_no_memory(native_of(forwarded->client), forwarded->id);
        }
    }
    forwarded_free(forwarded);
}

/*
 * Corrects the local and node ranks. The store takes each launcher for a node, but with --per-task
 * several share a host.
 */
static struct blob *encode_attached(const struct gateway *gateway, const Wire__Reply *reply)
{
    const Wire__Joined *node = gateway->config.joined;
    Wire__Joined joined = *reply->joined;
    joined.local_rank += node->local_rank * gateway->threads;
    joined.local_size = node->local_size * gateway->threads;
    joined.node_rank = node->node_rank;
    joined.node_count = node->node_count;
    joined.may_rejoin = gateway->config.rejoins_changed != NULL;
    joined.replaced = node->replaced;
    Wire__Reply placed = *reply;
    placed.joined = &joined;
    return native_encode(&placed);
}

static void on_replied(struct forwarded_request *forwarded, const Wire__Reply *reply)
{
    struct native_client *native = native_of(forwarded->client);
    struct gateway *gateway = native->client.gateway;
    bool attached = forwarded->op == WIRE__REQUEST__OP_JOIN && reply->joined != NULL;
    if (forwarded->id == native->join.id) {
        rejoin_forget(native, NULL);
    }
    if (attached) {
        native->client.rank = reply->joined->rank;
        rejoin_note_joined(native);
        gateway->threads = reply->joined->world_size / MAX(gateway->config.joined->world_size, 1);
    }
    struct blob *body = attached ? encode_attached(gateway, reply) : native_encode(reply);
    native_answer(forwarded, group_ranks_add(native, reply->places) ? body : NULL);
    blob_drop(body);
    if (attached && gateway->notice != NULL) {
        send_reply(native, 0, gateway->notice);
    }
}

/* ---- Requests ---- */

void native_forward(struct forwarded_request *forwarded, const Wire__Request *request)
{
    if (!forwarded_send(forwarded, request)) {
        native_answer(forwarded, NULL);
    }
}

static bool welcome(struct native_client *native, const Wire__Request *request)
{
    const struct gateway_config *config = &native->client.gateway->config;
    const Wire__Hello *hello = request->hello;
    if (request->op_case != WIRE__REQUEST__OP_HELLO || hello->min_version > PROTOCOL_VERSION ||
        hello->max_version < PROTOCOL_VERSION) {
        send_error(native, 0, MUSTER_PROTOCOL,
                   "muster-run %s needs a hello in protocol version %d; upgrade it or libmuster",
                   MUSTER_VERSION, PROTOCOL_VERSION);
        return false;
    }
    if (hello->job[0] != '\0' && strcmp(hello->job, config->run_id) != 0) {
        send_error(native, 0, MUSTER_DENIED,
                   "MUSTER_ADDR is the launcher of job %s, which cannot serve job %s; leave the "
                   "job's name to the launcher, or give the store's own address",
                   QUOTED(config->run_id), QUOTED(hello->job));
        return false;
    }
    Wire__Welcome welcome = *link_welcome(config->link);
    welcome.lease_ms = 0;
    welcome.hold_ms = job_clock_hold_ms(link_clock(config->link));
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = request->id;
    reply.welcome = &welcome;
    native_send(native, &reply);
    native->welcomed = true;
    return true;
}

static void note_progress(const struct client *client, const Wire__Ping *ping)
{
    struct gateway *gateway = client->gateway;
    size_t i = 0;
    while (i < gateway->reporter_count && gateway->reporters[i] != client->rank) {
        i++;
    }
    if (client->rank != NOBODY && ping->n_progress > 0 &&
        ARRAY_RESERVE(gateway->reporters, gateway->reporter_capacity, i + 1) &&
        ARRAY_RESERVE(gateway->progress, gateway->progress_capacity, i + 1)) {
        gateway->reporters[i] = (uint32_t)client->rank;
        gateway->progress[i] = ping->progress[0];
        gateway->reporter_count = MAX(gateway->reporter_count, i + 1);
    }
}

/* Turns a worker's join into an Attach, since the launcher has joined for the whole node. */
static void attach(struct forwarded_request *forwarded, const Wire__Request *request)
{
    const Wire__Joined *node = forwarded->client->gateway->config.joined;
    const Wire__Join *join = request->join;
    Wire__Attach attach = WIRE__ATTACH__INIT;
    attach.threads = MAX(join->threads, 1);
    if (join->rank == NULL || join->world_size != (uint64_t)node->world_size * attach.threads) {
        send_error(native_of(forwarded->client), forwarded->id, MUSTER_MISMATCH,
                   "this worker declared a world of %u%s, but its launcher has one of %u; leave "
                   "RANK and WORLD_SIZE to muster-run",
                   join->world_size / attach.threads, join->rank == NULL ? " and no rank" : "",
                   node->world_size);
        rejoin_forget(native_of(forwarded->client), NULL);
        window_release(forwarded);
        forwarded_free(forwarded);
        return;
    }
    attach.rank = join->rank->value;
    Wire__Request *replacement = REQUEST(ATTACH, attach, &attach);
    replacement->generation = node->generation;
    replacement->timeout_ms = request->timeout_ms;
    native_forward(forwarded, replacement);
}

/* Returns whether the request was still pending. */
static bool cancel(struct client *client, uint64_t id)
{
    if (native_of(client)->join.is_held && native_of(client)->join.id == id) {
        Wire__Error error = wire_error(WIRE__CODE__INTERRUPTED, "the join was interrupted");
        rejoin_forget(native_of(client), &error);
        return true;
    }
    struct forwarded_request *forwarded = client_find_request(client, id);
    if (forwarded != NULL && forwarded->batch != NULL) {
        merge_cancel(forwarded);
    } else if (forwarded != NULL) {
        link_cancel(forwarded->call);
    }
    return forwarded != NULL;
}

static void pass_on(struct native_client *native, const Wire__Request *request)
{
    if (request->op_case == WIRE__REQUEST__OP_JOIN && rejoin_holds(native, request)) {
        return;
    }
    struct gateway *gateway = native->client.gateway;
    Wire__Reply known;
    if (dump_key_intercept(&gateway->dump_key, request, &known) ||
        dump_key_intercept(&gateway->job_dump_key, request, &known)) {
        native_send(native, &known);
        return;
    }
    struct forwarded_request *forwarded = forwarded_new(&native->client, request);
    if (forwarded == NULL) {
        send_no_memory(native, request->id);
        return;
    }
    window_charge(forwarded, request);
    if (request->op_case == WIRE__REQUEST__OP_RELEASE && request->release->n_ranks > 0) {
        group_ranks_remove(native, request->release->id);
    }
    if (request->op_case == WIRE__REQUEST__OP_JOIN) {
        attach(forwarded, request);
    } else if (request->op_case == WIRE__REQUEST__OP_ARRIVE) {
        merge_arrival(forwarded, request);
    } else {
        native_forward(forwarded, request);
    }
}

static bool is_launchers_own(const Wire__Request *request)
{
    const Wire__Leave *leave = request->op_case == WIRE__REQUEST__OP_LEAVE ? request->leave : NULL;
    return request->op_case == WIRE__REQUEST__OP_HELLO ||
           request->op_case == WIRE__REQUEST__OP_ATTACH ||
           request->op_case == WIRE__REQUEST__OP_MARK ||
           request->op_case == WIRE__REQUEST__OP_SAMPLE || request->asker_is_process ||
           (leave != NULL &&
            (leave->all || leave->culprits != NULL || leave->impending || leave->n_processes > 0));
}

static bool is_only(const uint32_t *ranks, size_t count, int64_t own)
{
    return count == 0 || (count == 1 && ranks[0] == own);
}

/* The client's rank in the group, or -1. */
static int64_t rank_in(const struct native_client *native, const Wire__Group *group)
{
    int64_t rank = group_ranks_find(native, group != NULL ? group->id : 0);
    struct ranks selection = ranks_view(group != NULL ? group->selection : NULL);
    return rank < 0 || selection.count == 0 ? rank : ranks_index(&selection, (uint32_t)rank);
}

/*
 * Checks that the request names only the client's own rank. The store cannot, as it sees all of the
 * node's ranks as the launcher's.
 */
static bool speaks_for_itself(const struct native_client *native, const Wire__Request *request)
{
    int64_t rank = native->client.rank;
    if (request->asker != NULL && request->asker->value != rank) {
        return false;
    }
    const Wire__Arrive *arrive = request->arrive;
    switch (request->op_case) {
    case WIRE__REQUEST__OP_LEAVE:
        return rank != NOBODY && is_only(request->leave->ranks, request->leave->n_ranks, rank);
    case WIRE__REQUEST__OP_RELEASE:
        return rank != NOBODY && is_only(request->release->ranks, request->release->n_ranks,
                                         group_ranks_find(native, request->release->id));
    case WIRE__REQUEST__OP_ARRIVE:
        return rank != NOBODY &&
               is_only(arrive->ranks, arrive->n_ranks, rank_in(native, arrive->group));
    default:
        return true;
    }
}

/* Returns whether the connection stays. */
static bool serve(struct native_client *native, const Wire__Request *request)
{
    if (!native->welcomed) {
        return welcome(native, request);
    }
    if (request->op_case == WIRE__REQUEST__OP_GOODBYE) {
        return false;
    }
    if (request->cancel &&
        (cancel(&native->client, request->id) || request->id <= native->highest_id)) {
        return true; /* If the request was not pending, its reply is on the way. */
    }
    native->highest_id = MAX(native->highest_id, request->id);
    if (request->op_case == WIRE__REQUEST__OP_PING) {
        note_progress(&native->client, request->ping);
        send_reply(native, request->id, NULL);
    } else if (is_launchers_own(request)) {
        send_error(native, request->id, MUSTER_DENIED, "only the launcher may send this request");
    } else if (!speaks_for_itself(native, request)) {
        send_error(native, request->id, MUSTER_DENIED,
                   "a worker may speak only for the rank that it has joined as");
    } else {
        pass_on(native, request);
    }
    return true;
}

/* ---- The connection ---- */

/* Serves requests from the front of `input` until one has to wait. Returns whether it stays. */
static bool consume(struct native_client *native, struct frame *input)
{
    struct arena *arena = &native->client.gateway->arena;
    bool stays = true;
    while (stays && input->size > 0 && window_is_open(native)) {
        void *request = NULL;
        if (!message_read(&native->reader, input, &wire__request__descriptor, arena, &request)) {
            send_error(native, 0, MUSTER_PROTOCOL,
                       "the launcher cannot read this request; connect with libmuster or storectl");
            stays = false;
        } else if (request != NULL) {
            stays = serve(native, request);
        }
        arena_reset(arena);
    }
    return stays;
}

/* Frees the client unless it stays. Else it pauses the stream for as long as there is a backlog. */
static bool finish_turn(struct native_client *native, bool stays)
{
    if (stays) {
        stream_pause(native->client.stream, backlog_size(&native->backlog) > 0);
    } else {
        client_free(&native->client);
    }
    return stays;
}

static bool on_received(struct client *client, struct frame input)
{
    struct native_client *native = native_of(client);
    bool stays = backlog_size(&native->backlog) > 0 || consume(native, &input);
    return finish_turn(native, stays && (input.size == 0 || backlog_add(&native->backlog, input)));
}

static void on_resumed(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct native_client *native = argument;
    if (!stream_is_congested(native->client.stream, &native->resume)) {
        blob_drop(native->unread_body);
        native->unread_body = NULL;
    }
    struct frame input = backlog_front(&native->backlog);
    bool stays = consume(native, &input);
    backlog_keep(&native->backlog, input.size);
    finish_turn(native, stays);
}

static bool on_opened(struct client *client)
{
    struct native_client *native = native_of(client);
    const struct gateway_config *config = &client->gateway->config;
    native->reader.max_size = link_welcome(config->link)->max_frame_bytes;
    event_assign(&native->resume, config->base, -1, 0, on_resumed, native);
    stream_write(client->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    uid_t user = 0;
    pid_t pid = 0;
    if (!socket_peer_owner(stream_fd(client->stream), &user, &pid) || user != geteuid()) {
        send_error(native, 0, MUSTER_DENIED, "this launcher serves only the user who started it");
        return false;
    }
    client->process = gateway_find_worker(client->gateway, pid);
    return true;
}

static void on_closed(struct client *client)
{
    struct native_client *native = native_of(client);
    /* Arrivals are not cancelled, so that the other ranks hear of the worker's exit instead. */
    LIST_EACH (struct forwarded_request, forwarded, &client->requests, in_client) {
        if (forwarded->batch != NULL) {
            list_remove(&forwarded->in_client);
            forwarded->client = NULL;
        } else if (forwarded->op != WIRE__REQUEST__OP_ARRIVE) {
            link_cancel(forwarded->call);
        }
    }
    call_forget(&native->fence);
    rejoin_forget(native, NULL);
    event_del(&native->resume);
    backlog_keep(&native->backlog, 0);
    frame_reader_reset(&native->reader);
    blob_drop(native->unread_body);
    free(native->group_ranks);
}

const struct codec NATIVE_CODEC = {
    .size = sizeof(struct native_client),
    .opened = on_opened,
    .received = on_received,
    .replied = on_replied,
    .closed = on_closed,
};

/* ---- The link's events, which only this protocol can carry ---- */

void gateway_noticed(struct gateway *gateway, const Wire__Notice *notice)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.notice = (Wire__Notice *)notice;
    struct blob *body = native_encode(&reply);
    if (body == NULL) {
        return;
    }
    blob_drop(gateway->notice);
    gateway->notice = body;
    event_active(gateway->config.changed, 0, 0);
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &NATIVE_CODEC && client->rank != NOBODY) {
            send_reply(native_of(client), 0, body);
        }
    }
    if (gateway->mpi != NULL) {
        mpi_on_notice(gateway->mpi, notice);
    }
}

void gateway_held(struct gateway *gateway, uint32_t ms)
{
    Wire__Hold hold = WIRE__HOLD__INIT;
    hold.ms = ms;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.hold = &hold;
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &NATIVE_CODEC && native_of(client)->welcomed) {
            native_send(native_of(client), &reply);
        }
    }
}

void gateway_pinging(struct gateway *gateway, Wire__Ping *ping)
{
    ping->n_ranks = ping->n_progress = gateway->reporter_count;
    ping->ranks = gateway->reporters;
    ping->progress = gateway->progress;
}

void gateway_broken(struct gateway *gateway, const muster_error *error)
{
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &NATIVE_CODEC) {
            send_error(native_of(client), 0, error->status, "%s", error->message);
            client_free(client);
        }
    }
}
