/* Serves storectl on the launcher's control socket, and forwards its requests to the store. */
#include "run/agent/control.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/list.h"
#include "base/random.h"
#include "link/control_socket.h"
#include "proto/listener.h"
#include "proto/socket.h"
#include "proto/socket_owner.h"
#include "run/store/requests.h"

enum {
    LARGEST_REQUEST = 1024 * 1024,
    MOST_UNSENT = 1024 * 1024,
    STALL_MS = 60 * 1000
};

struct control {
    struct control_config config;
    struct listener *listener;
    struct list connections;
    struct arena arena; /* For decoding one request. */
};

struct control_connection {
    struct control *control;
    struct list in_control;
    struct stream *stream;
    struct frame_reader reader;
    struct link_call *call; /* The one request that it may have at the store, or NULL. */
    uint64_t id;            /* The id that the client gave that request. */
    bool is_acting;         /* That request is an intervention. */
    struct link *own_link;  /* The session of its last eviction, or NULL. */
};

static void end_call(struct control_connection *connection)
{
    call_forget(&connection->call);
    if (connection->is_acting) {
        connection->is_acting = false;
        event_active(connection->control->config.acted, EV_TIMEOUT, 0);
    }
}

static void connection_free(struct control_connection *connection)
{
    end_call(connection);
    link_free(connection->own_link);
    stream_free(connection->stream);
    frame_reader_reset(&connection->reader);
    list_remove(&connection->in_control);
    free(connection);
}

static void send_reply(struct control_connection *connection, uint64_t id, Wire__Reply reply)
{
    reply.id = id;
    stream_write_frame(connection->stream, &reply.base, NULL);
}

/* An error with id 0 tells the client why the connection ends. */
static void send_error(struct control_connection *connection, uint64_t id, Wire__Code code,
                       const char *message)
{
    Wire__Error error = wire_error(code, message);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    send_reply(connection, id, reply);
}

/* ---- Requests ---- */

static struct phrase describe_other_job(const struct control *control, const char *job)
{
    return phrase_of("this is the launcher of job %s, not of %s; give the store's own address",
                     QUOTED(control->config.job), QUOTED(job));
}

static bool is_own_job(const struct control *control, const char *job)
{
    return job[0] == '\0' || strcmp(job, control->config.job) == 0;
}

static bool welcome(struct control_connection *connection, const Wire__Request *request)
{
    const struct control *control = connection->control;
    if (!is_own_job(control, request->hello->job)) {
        send_error(connection, 0, WIRE__CODE__DENIED,
                   describe_other_job(control, request->hello->job).chars);
        return false;
    }
    const Wire__Welcome *of_store = link_welcome(control->config.link);
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    welcome.version = PROTOCOL_VERSION;
    welcome.store = of_store != NULL ? of_store->store : 0;
    welcome.max_frame_bytes = LARGEST_REQUEST;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.welcome = &welcome;
    send_reply(connection, request->id, reply);
    return true;
}

/* The error comes with a status, so that storectl's list of this node's jobs includes this one. */
static void report_no_store(struct control_connection *connection, uint64_t id, const char *trouble)
{
    const char *name = connection->control->config.job;
    struct text message = {0};
    text_add(&message, "this node's launcher of job %s is waiting for its store: %s", QUOTED(name),
             trouble);
    Wire__Error error = wire_error(WIRE__CODE__UNAVAILABLE, message.chars);
    Wire__JobStatus job = WIRE__JOB_STATUS__INIT;
    job.name = wire_string(name);
    job.state = wire_string("unknown");
    job.cause = message.chars;
    job.clients = 1;
    Wire__Status status = WIRE__STATUS__INIT;
    status.n_jobs = 1;
    status.jobs = &(Wire__JobStatus *){&job};
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    reply.status = &status;
    send_reply(connection, id, reply);
}

static void on_answer(void *context, const Wire__Reply *reply)
{
    struct control_connection *connection = context;
    connection->call = NULL;
    end_call(connection);
    send_reply(connection, connection->id, *reply);
}

/*
 * The store never evicts the session that asks, so an eviction gets a session of its own. The rest
 * use the launcher's, which is the only one that another node's private store may admit. Returns
 * NULL after answering with an error.
 */
static struct link *link_for(struct control_connection *connection, const Wire__Request *request)
{
    const struct control_config *config = &connection->control->config;
    if (request->op_case != WIRE__REQUEST__OP_INTERVENE ||
        request->intervene->kind != WIRE__INTERVENE__KIND__EVICT) {
        return config->link;
    }
    link_free(connection->own_link);
    connection->own_link = NULL;
    muster_error error;
    if (link_new(config->base, &config->store, NULL, NULL, &connection->own_link, &error) !=
        MUSTER_OK) {
        send_error(connection, request->id, (Wire__Code)error.status, error.message);
    }
    return connection->own_link;
}

static void pass_on(struct control_connection *connection, Wire__Request *request)
{
    const struct control *control = connection->control;
    char **job = request_subject(request);
    if (job != NULL && !is_own_job(control, *job)) {
        send_error(connection, request->id, WIRE__CODE__NOT_FOUND,
                   describe_other_job(control, *job).chars);
        return;
    }
    if (job != NULL) {
        *job = wire_string(control->config.job);
    }
    const char *trouble = link_connect_error(control->config.link);
    if (trouble != NULL) {
        report_no_store(connection, request->id, trouble);
        return;
    }
    struct link *link = link_for(connection, request);
    if (link == NULL) {
        return;
    }
    bool acts = request->op_case == WIRE__REQUEST__OP_INTERVENE;
    if (acts) {
        request->timeout_ms = 0; /* The launcher's exit waits for it. */
    }
    connection->id = request->id;
    connection->call = link_send(link, request, on_answer, connection);
    connection->is_acting = acts && connection->call != NULL;
    if (connection->call == NULL) {
        send_error(connection, request->id, WIRE__CODE__UNAVAILABLE,
                   "the launcher is out of memory");
    }
}

/* Returns whether the connection stays. */
static bool serve(struct control_connection *connection, Wire__Request *request)
{
    if (request->op_case == WIRE__REQUEST__OP_HELLO) {
        return welcome(connection, request);
    }
    if (request->op_case == WIRE__REQUEST__OP_GOODBYE) {
        return false;
    }
    if (request->cancel) {
        return true; /* The requests that a launcher forwards end soon by themselves. */
    }
    if (request->op_case == WIRE__REQUEST__OP_PING) {
        send_reply(connection, request->id, (Wire__Reply)WIRE__REPLY__INIT);
    } else if (!request_is_forwarded(request)) {
        send_error(connection, request->id, WIRE__CODE__DENIED,
                   "a launcher does not pass this on; give the store's own address");
    } else if (connection->call != NULL) {
        send_error(connection, request->id, WIRE__CODE__INVALID,
                   "a launcher takes one request at a time");
    } else {
        pass_on(connection, request);
    }
    return true;
}

/* ---- Connections ---- */

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct control_connection *connection = owner;
    struct arena *arena = &connection->control->arena;
    struct frame input = {data, size};
    bool stays = true;
    while (stays && input.size > 0) {
        void *request = NULL;
        stays = message_read(&connection->reader, &input, &wire__request__descriptor, arena,
                             &request) &&
                (request == NULL || serve(connection, request));
        arena_reset(arena);
    }
    if (!stays) {
        connection_free(connection);
    }
}

static void on_closed(void *connection, int error)
{
    (void)error;
    connection_free(connection);
}

static void on_accepted(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct control *control = owner;
    struct control_connection *connection = malloc(sizeof *connection);
    if (connection == NULL) {
        close(fd);
        return;
    }
    *connection = (struct control_connection){
        .control = control,
        .stream = stream_new(control->config.base, fd, &HANDLERS, connection),
        .reader.max_size = LARGEST_REQUEST};
    if (connection->stream == NULL) {
        free(connection);
        return;
    }
    list_append(&control->connections, &connection->in_control);
    stream_limit(connection->stream, MOST_UNSENT, STALL_MS);
    stream_write(connection->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    uid_t user = 0;
    if (!socket_peer_owner(fd, &user, &(pid_t){0}) || user != geteuid()) {
        send_error(connection, 0, WIRE__CODE__DENIED,
                   "this launcher serves only the user who started it");
        connection_free(connection);
    }
}

struct control *control_new(const struct control_config *config)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted};
    struct control *control = malloc(sizeof *control);
    if (control == NULL) {
        return NULL;
    }
    *control = (struct control){.config = *config};
    list_init(&control->connections);
    uint64_t random = 0;
    random_fill(&random, sizeof random);
    struct address name = {.is_unix = true};
    snprintf(name.name, sizeof name.name, "%.40s%016" PRIx64, control_socket_prefix().chars,
             random);
    int fd = socket_listen_at(&name, SOMAXCONN);
    control->listener = fd >= 0 ? listener_new(config->base, fd, &HANDLERS, control) : NULL;
    if (control->listener == NULL) {
        free(control);
        return NULL;
    }
    return control;
}

bool control_is_acting(const struct control *control)
{
    if (control == NULL) {
        return false;
    }
    LIST_EACH (struct control_connection, connection, &control->connections, in_control) {
        if (connection->is_acting) {
            return true;
        }
    }
    return false;
}

void control_hang_up(struct control *control)
{
    if (control == NULL) {
        return;
    }
    LIST_EACH (struct control_connection, connection, &control->connections, in_control) {
        send_error(connection, 0, WIRE__CODE__STALE,
                   PHRASE("this node's launcher has left job %s", QUOTED(control->config.job)));
        connection_free(connection);
    }
}

void control_free(struct control *control)
{
    if (control != NULL) {
        control_hang_up(control);
        listener_free(control->listener);
        arena_free(&control->arena);
        free(control);
    }
}
