#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/random.h"
#include "proto/socket.h"
#include "run/relay/state.h"

struct blob *relay_encode(const Wire__Reply *reply)
{
    Wire__Reply bare = *reply;
    bare.id = 0;
    return message_encode(&bare.base);
}

static void send_reply(struct worker *worker, uint64_t id, struct blob *body)
{
    Wire__Reply head = WIRE__REPLY__INIT;
    head.id = id;
    stream_write_frame(worker->stream, &head.base, body);
}

PRINTF_LIKE(4, 5)
static void send_error(struct worker *worker, uint64_t id, muster_status status, const char *format,
                       ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = (Wire__Code)status;
    error.message = text.chars;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.error = &error;
    stream_write_frame(worker->stream, &reply.base, NULL);
}

static void errand_free(struct errand *errand)
{
    list_remove(&errand->in_worker);
    list_remove(&errand->in_batch);
    blob_drop(errand->request);
    free(errand);
}

void errand_answer(struct errand *errand, struct blob *body)
{
    if (errand->worker != NULL && body != NULL) {
        send_reply(errand->worker, errand->id, body);
    } else if (errand->worker != NULL) {
        send_error(errand->worker, errand->id, MUSTER_NO_MEMORY, "the launcher is out of memory");
    }
    errand_free(errand);
}

/* To the store each launcher is a node, but with one for each task, several share a host. */
static struct blob *encode_attached(const struct relay *relay, const Wire__Reply *reply)
{
    Wire__Joined joined = *reply->joined;
    uint32_t threads = joined.world_size / relay->world_processes;
    joined.local_rank += relay->local_rank * threads;
    joined.local_size = relay->local_size * threads;
    joined.node_rank = relay->node_rank;
    joined.node_count = relay->node_count;
    Wire__Reply placed = *reply;
    placed.joined = &joined;
    return relay_encode(&placed);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct errand *errand = context;
    struct worker *worker = errand->worker;
    struct relay *relay = worker->relay;
    bool attached = errand->op == WIRE__REQUEST__OP_JOIN && reply->joined != NULL;
    struct blob *body = attached ? encode_attached(relay, reply) : relay_encode(reply);
    errand_answer(errand, places_note(worker, reply->places) ? body : NULL);
    blob_drop(body);
    if (attached) {
        worker->attached = true;
        worker->rank = reply->joined->rank;
        relay->threads = reply->joined->world_size / relay->world_processes;
    }
    if (attached && relay->notice != NULL) {
        send_reply(worker, 0, relay->notice);
    }
}

void errand_forward(struct errand *errand, const Wire__Request *request)
{
    errand->call = link_send(errand->worker->relay->link, request, on_reply, errand);
    if (errand->call == NULL) {
        errand_answer(errand, NULL);
    }
}

static void worker_free(struct worker *worker)
{
    LIST_EACH (struct errand, errand, &worker->errands, in_worker) {
        if (errand->batch != NULL) {
            list_remove(&errand->in_worker);
            errand->worker = NULL;
            continue;
        }
        /* An arrival stands, so that the others hear of the worker's exit and not of a
         * cancellation. */
        if (errand->op != WIRE__REQUEST__OP_ARRIVE) {
            link_cancel(errand->call);
        }
        link_forget(errand->call);
        errand_free(errand);
    }
    list_remove(&worker->in_relay);
    stream_free(worker->stream);
    frame_reader_reset(&worker->reader);
    free(worker->places);
    free(worker);
}

static bool welcome(struct worker *worker, const Wire__Request *request)
{
    struct relay *relay = worker->relay;
    const Wire__Hello *hello = request->hello;
    if (request->op_case != WIRE__REQUEST__OP_HELLO || hello->min_version > PROTOCOL_VERSION ||
        hello->max_version < PROTOCOL_VERSION) {
        send_error(worker, 0, MUSTER_PROTOCOL,
                   "muster-run %s needs a hello in protocol version %d; upgrade it or libmuster",
                   MUSTER_VERSION, PROTOCOL_VERSION);
        return false;
    }
    if (hello->job[0] != '\0' && strcmp(hello->job, relay->job) != 0) {
        send_error(worker, 0, MUSTER_DENIED,
                   "MUSTER_ADDR is the launcher of job %s, which cannot serve job %s; leave the "
                   "job's name to the "
                   "launcher, or give the store's own address",
                   QUOTED(relay->job), QUOTED(hello->job));
        return false;
    }
    Wire__Welcome welcome = *link_welcome(relay->link);
    welcome.lease_ms = 0;
    welcome.hold_ms = job_clock_hold_ms(link_clock(relay->link));
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = request->id;
    reply.welcome = &welcome;
    stream_write_frame(worker->stream, &reply.base, NULL);
    worker->welcomed = true;
    return true;
}

static void note_progress(struct worker *worker, const Wire__Ping *ping)
{
    struct relay *relay = worker->relay;
    size_t i = 0;
    while (i < relay->reporter_count && relay->reporters[i] != worker->rank) {
        i++;
    }
    if (worker->attached && ping->n_progress > 0 &&
        ARRAY_RESERVE(relay->reporters, relay->reporter_capacity, i + 1) &&
        ARRAY_RESERVE(relay->progress, relay->progress_capacity, i + 1)) {
        relay->reporters[i] = worker->rank;
        relay->progress[i] = ping->progress[0];
        relay->reporter_count = MAX(relay->reporter_count, i + 1);
    }
}

/* The launcher has joined for the whole node, so a worker's join only takes up its rank. */
static void attach(struct errand *errand, const Wire__Request *request)
{
    struct worker *worker = errand->worker;
    const Wire__Join *join = request->join;
    Wire__Attach attach = WIRE__ATTACH__INIT;
    attach.threads = MAX(join->threads, 1);
    if (join->rank == NULL ||
        join->world_size != (uint64_t)worker->relay->world_processes * attach.threads) {
        send_error(worker, errand->id, MUSTER_MISMATCH,
                   "this worker declared a world of %u%s, but its launcher has one of %u; leave "
                   "RANK and WORLD_SIZE to muster-run",
                   join->world_size / attach.threads, join->rank == NULL ? " and no rank" : "",
                   worker->relay->world_processes);
        errand_free(errand);
        return;
    }
    attach.rank = join->rank->value;
    Wire__Request *forwarded = REQUEST(ATTACH, attach, &attach);
    forwarded->generation = worker->relay->generation;
    forwarded->timeout_ms = request->timeout_ms;
    errand_forward(errand, forwarded);
}

/* Returns whether the request was one that is still on its way. */
static bool cancel(struct worker *worker, uint64_t id)
{
    LIST_EACH (struct errand, errand, &worker->errands, in_worker) {
        if (errand->id == id && errand->batch != NULL) {
            merge_cancel(errand);
            return true;
        }
        if (errand->id == id) {
            link_cancel(errand->call);
            return true;
        }
    }
    return false;
}

static void pass_on(struct worker *worker, const Wire__Request *request)
{
    struct errand *errand = malloc(sizeof *errand);
    if (errand == NULL) {
        send_error(worker, request->id, MUSTER_NO_MEMORY, "the launcher is out of memory");
        return;
    }
    *errand = (struct errand){
        .worker = worker, .id = request->id, .op = request->op_case, .rank = worker->rank};
    list_init(&errand->in_batch);
    list_append(&worker->errands, &errand->in_worker);
    if (request->op_case == WIRE__REQUEST__OP_RELEASE && request->release->n_ranks > 0) {
        places_forget(worker, request->release->id);
    }
    if (request->op_case == WIRE__REQUEST__OP_JOIN) {
        attach(errand, request);
    } else if (request->op_case == WIRE__REQUEST__OP_ARRIVE) {
        merge_arrival(errand, request);
    } else {
        errand_forward(errand, request);
    }
}

static bool is_launchers_own(const Wire__Request *request)
{
    const Wire__Leave *leave = request->op_case == WIRE__REQUEST__OP_LEAVE ? request->leave : NULL;
    return request->op_case == WIRE__REQUEST__OP_HELLO ||
           request->op_case == WIRE__REQUEST__OP_ATTACH ||
           request->op_case == WIRE__REQUEST__OP_MARK ||
           (leave != NULL && (leave->all || leave->impending || leave->n_processes > 0));
}

static bool is_only(const uint32_t *ranks, size_t count, int64_t own)
{
    return count == 0 || (count == 1 && ranks[0] == own);
}

/* The worker's rank in the group, or -1. */
static int64_t place_in(const struct worker *worker, const Wire__Group *group)
{
    int64_t rank = places_rank_in(worker, group != NULL ? group->id : 0);
    struct ranks selection;
    if (rank < 0 || group == NULL || !ranks_from_wire(group->selection, INT32_MAX, &selection) ||
        selection.count == 0) {
        return rank;
    }
    return ranks_index(&selection, (uint32_t)rank);
}

/* To the store, all of the node's ranks are the launcher's, so only the relay can tell. */
static bool speaks_for_itself(const struct worker *worker, const Wire__Request *request)
{
    if (request->asker != NULL && (!worker->attached || request->asker->value != worker->rank)) {
        return false;
    }
    const Wire__Arrive *arrive = request->arrive;
    switch (request->op_case) {
    case WIRE__REQUEST__OP_LEAVE:
        return worker->attached &&
               is_only(request->leave->ranks, request->leave->n_ranks, worker->rank);
    case WIRE__REQUEST__OP_RELEASE:
        return worker->attached && is_only(request->release->ranks, request->release->n_ranks,
                                           places_rank_in(worker, request->release->id));
    case WIRE__REQUEST__OP_ARRIVE:
        return worker->attached &&
               is_only(arrive->ranks, arrive->n_ranks, place_in(worker, arrive->group));
    default:
        return true;
    }
}

/* Returns whether the connection stays. */
static bool serve(struct worker *worker, const Wire__Request *request)
{
    if (!worker->welcomed) {
        return welcome(worker, request);
    }
    if (request->op_case == WIRE__REQUEST__OP_GOODBYE) {
        return false;
    }
    if (request->cancel && (cancel(worker, request->id) || request->id <= worker->highest_id)) {
        return true; /* If it was not on its way, the reply is. */
    }
    worker->highest_id = MAX(worker->highest_id, request->id);
    if (request->op_case == WIRE__REQUEST__OP_PING) {
        note_progress(worker, request->ping);
        send_reply(worker, request->id, NULL);
    } else if (is_launchers_own(request)) {
        send_error(worker, request->id, MUSTER_DENIED, "only the launcher may send this request");
    } else if (!speaks_for_itself(worker, request)) {
        send_error(worker, request->id, MUSTER_DENIED,
                   "a worker may speak only for the rank that it has joined as");
    } else {
        pass_on(worker, request);
    }
    return true;
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct worker *worker = owner;
    struct arena *arena = &worker->relay->arena;
    struct frame input = {data, size};
    for (bool stays = true; stays; arena_reset(arena)) {
        struct frame frame;
        enum frame_result result = frame_read(&worker->reader, &input, &frame);
        if (result == FRAME_NEEDS_MORE) {
            return;
        }
        const Wire__Request *request =
            result == FRAME_READY
                ? message_decode(&wire__request__descriptor, frame.data, frame.size, arena)
                : NULL;
        if (request == NULL) {
            send_error(worker, 0, MUSTER_PROTOCOL,
                       "the launcher cannot read this request; connect with libmuster or storectl");
        }
        stays = request != NULL && serve(worker, request);
    }
    worker_free(worker);
}

static void on_closed(void *worker, int error)
{
    (void)error;
    worker_free(worker);
}

static void on_accepted(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct relay *relay = owner;
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool own_user =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
    struct worker *worker = calloc(1, sizeof *worker);
    if (worker == NULL) {
        close(fd);
        return;
    }
    worker->relay = relay;
    worker->reader.max_size = link_welcome(relay->link)->max_frame_bytes;
    list_init(&worker->errands);
    list_append(&relay->workers, &worker->in_relay);
    worker->stream = stream_new(relay->base, fd, &HANDLERS, worker);
    if (worker->stream != NULL) {
        stream_write(worker->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    }
    if (worker->stream != NULL && !own_user) {
        send_error(worker, 0, MUSTER_DENIED, "this launcher serves only the user who started it");
    }
    if (worker->stream == NULL || !own_user) {
        worker_free(worker);
    }
}

/* An abstract socket leaves no file behind, even when the launcher is killed. */
static int listen_afresh(char *address, size_t size)
{
    uint64_t random = 0;
    random_fill(&random, sizeof random);
    struct address name = {.is_unix = true};
    snprintf(name.name, sizeof name.name, RELAY_SOCKET_PREFIX "%016" PRIx64, random);
    snprintf(address, size, "unix:%.32s", name.name);
    return socket_listen_at(&name, SOMAXCONN);
}

muster_status relay_new(struct event_base *base, struct link *link, const char *job,
                        const Wire__Joined *joined, uint32_t processes, struct relay **relay,
                        muster_error *error)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted};
    *relay = NULL;
    struct relay *made = malloc(sizeof *made + strlen(job) + 1);
    if (made == NULL) {
        return error_no_memory(error);
    }
    *made = (struct relay){
        .base = base,
        .link = link,
        .generation = joined->generation,
        .first = joined->rank,
        .processes = processes,
        .world_processes = MAX(joined->world_size, 1),
        .threads = 1,
        .local_rank = joined->local_rank,
        .local_size = joined->local_size,
        .node_rank = joined->node_rank,
        .node_count = joined->node_count,
    };
    memcpy(made->job, job, strlen(job) + 1);
    list_init(&made->workers);
    list_init(&made->batches);
    int fd = listen_afresh(made->address, sizeof made->address);
    made->listener = fd >= 0 ? listener_new(base, fd, &HANDLERS, made) : NULL;
    if (made->listener == NULL || !merge_init(made)) {
        muster_status status = error_set(
            error, MUSTER_UNAVAILABLE, "cannot open a socket for the workers: %s", strerror(errno));
        relay_free(made);
        return status;
    }
    *relay = made;
    return MUSTER_OK;
}

void relay_free(struct relay *relay)
{
    if (relay == NULL) {
        return;
    }
    listener_free(relay->listener);
    LIST_EACH (struct worker, worker, &relay->workers, in_relay) {
        worker_free(worker);
    }
    merge_free(relay);
    arena_free(&relay->arena);
    blob_drop(relay->notice);
    free(relay->reporters);
    free(relay->progress);
    free(relay);
}

const char *relay_address(const struct relay *relay)
{
    return relay->address;
}

void relay_noticed(struct relay *relay, const Wire__Notice *notice)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.notice = (Wire__Notice *)notice;
    struct blob *body = notice->generation == relay->generation ? relay_encode(&reply) : NULL;
    if (body == NULL) {
        return;
    }
    blob_drop(relay->notice);
    relay->notice = body;
    LIST_EACH (struct worker, worker, &relay->workers, in_relay) {
        if (worker->attached) {
            send_reply(worker, 0, body);
        }
    }
}

void relay_held(struct relay *relay, uint32_t ms)
{
    Wire__Hold hold = WIRE__HOLD__INIT;
    hold.ms = ms;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.hold = &hold;
    LIST_EACH (struct worker, worker, &relay->workers, in_relay) {
        if (worker->welcomed) {
            stream_write_frame(worker->stream, &reply.base, NULL);
        }
    }
}

void relay_pinging(struct relay *relay, Wire__Ping *ping)
{
    ping->n_ranks = ping->n_progress = relay->reporter_count;
    ping->ranks = relay->reporters;
    ping->progress = relay->progress;
}

void relay_broken(struct relay *relay, const muster_error *error)
{
    LIST_EACH (struct worker, worker, &relay->workers, in_relay) {
        send_error(worker, 0, error->status, "%s", error->message);
        worker_free(worker);
    }
}
