/*
 * A launcher's gateway, with a real link to a core behind it. An input is a script in which workers
 * speak either protocol, another launcher greets and answers, and the one at MASTER_ADDR asks.
 */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/handover.h"
#include "proto/socket.h"
#include "run/gateway/gateway.h"
#include "run/output/say.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/script_tcpstore.h"
#include "tests/fuzz/stage.h"

/* A tag's lowest three bits are the role, and the next three the deed. */
enum role {
    WORKER,
    OTHER_WORKER,
    TORCH,
    OTHER_TORCH,
    GREETER,
    MASTER,
    CONNECTIONS,
    VOUCHER = CONNECTIONS, /* The greeter, after its greeting. */
    LAUNCHER,              /* Sees a worker exit or, with no payload, lets arrivals merge. */
    ROLES
};

enum deed {
    DEED_BYTES = 1, /* Sends the payload bare. Others frame it, if the role's wire has frames. */
    DEED_HANG_UP,
};

enum {
    PROCESSES = 2,
    TURNS = 6, /* Of the loop, for a request to reach the core and its reply to come back. */
    MERGE_MS = 2
};

static struct node {
    struct event_base *base;
    struct stage stage;
    struct stream *store; /* The core's end of the link. */
    struct link *link;
    struct arena arena;
    const Wire__Joined *joined;
    struct gateway *gateway;
    int fds[CONNECTIONS];
} node;

void say(const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    fuzz_check_message(text.chars);
}

/* ---- The store ---- */

static void on_store_closed(void *owner, int error)
{
    (void)error;
    struct actor *actor = owner;
    core_disconnect(node.stage.core, &actor->peer);
    frame_reader_reset(&actor->reader);
    stream_free(node.store);
    node.store = NULL;
}

/* Whatever the gateway was sent, what it passes on must be a request. */
static void on_store_received(void *owner, const uint8_t *data, size_t size)
{
    struct actor *actor = owner;
    struct stage *stage = &node.stage;
    for (struct frame input = {data, size}; input.size > 0; arena_reset(&stage->arena)) {
        void *request = NULL;
        assert(message_read(&actor->reader, &input, &wire__request__descriptor, &stage->arena,
                            &request));
        if (request != NULL) {
            core_receive(stage->core, &actor->peer, request);
        }
    }
    core_end_turn(stage->core);
    for (struct core_reply reply; core_next_reply(stage->core, &reply); blob_drop(reply.body)) {
        if (reply.body != NULL) {
            stream_write_frame(node.store, &MESSAGE(Reply, reply, .id = reply.id)->base,
                               reply.body);
        }
        if (reply.last) {
            on_store_closed(actor, 0);
        }
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_socket_connect(const struct endpoint *endpoint);
int __wrap_socket_connect(const struct endpoint *endpoint);

/* The launcher dials its store by a Unix address, and otherwise only MASTER_ADDR. */
int __wrap_socket_connect(const struct endpoint *endpoint)
{
    static const struct stream_handlers HANDLERS = {.received = on_store_received,
                                                    .closed = on_store_closed};
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    if (endpoint->storage.ss_family == AF_UNIX) {
        on_store_closed(node.stage.actors, 0);
        node.store = stream_new(node.base, ends[1], &HANDLERS, node.stage.actors);
        stream_write(node.store, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    } else {
        close(node.fds[MASTER]);
        node.fds[MASTER] = ends[1];
        send(ends[1], FRAME_MAGIC, FRAME_MAGIC_SIZE, 0);
    }
    return ends[0];
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* ---- The launcher ---- */

static void on_noticed(void *owner, const Wire__Notice *notice)
{
    (void)owner;
    gateway_noticed(node.gateway, notice);
}

static void on_broken(void *owner, const muster_error *error)
{
    (void)owner;
    gateway_broken(node.gateway, error);
}

static void on_changed(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    (void)argument;
    gateway_is_needed(node.gateway);
}

static void on_joined(void *context, const Wire__Reply *reply)
{
    (void)context;
    assert(reply->joined != NULL);
    struct blob *copy = message_encode(&reply->joined->base);
    uint8_t *bytes = memcpy(arena_alloc(&node.arena, copy->size), copy->data, copy->size);
    node.joined = message_decode(&wire__joined__descriptor, bytes, copy->size, &node.arena);
    blob_drop(copy);
}

static void join(void)
{
    static const struct link_handlers HANDLERS = {.noticed = on_noticed, .broken = on_broken};
    node = (struct node){.base = loop_new()};
    memset(node.fds, -1, sizeof node.fds);
    stage_open(&node.stage, CORE_VOLATILE);
    struct link_config config = {.addr = "unix:@stand-in", .job = "fuzz"};
    assert(link_new(node.base, &config, &HANDLERS, NULL, &node.link, NULL) == MUSTER_OK);
    Wire__Join *join =
        MESSAGE(Join, join, .host = "n0", .count = PROCESSES,
                .launcher = MESSAGE(Launcher, launcher, .min_nodes = 1, .max_nodes = 1));
    link_send(node.link, REQUEST(JOIN, join, join), on_joined, NULL);
    while (node.joined == NULL) {
        event_base_loop(node.base, EVLOOP_ONCE);
    }
}

static void leave(void)
{
    link_free(node.link);
    on_store_closed(node.stage.actors, 0);
    stage_close(&node.stage);
    arena_free(&node.arena);
    event_base_free(node.base);
}

/* ---- Its callers ---- */

static void turn(void)
{
    for (int i = 0; i < TURNS; i++) {
        event_base_loop(node.base, EVLOOP_NONBLOCK);
    }
}

/* With a reset, since closed connections would soon hold every port. */
static void hang_up(int *fd)
{
    setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(*fd);
    *fd = -1;
}

static int dial(enum role role)
{
    struct phrase name = role < TORCH ? phrase_of("%s", gateway_address(node.gateway))
                                      : phrase_of("127.0.0.1:%u", gateway_port(node.gateway));
    struct address address;
    struct endpoints endpoints;
    assert(address_parse(name.chars, strlen(name.chars), 0, &address, &(struct text){0}) &&
           address_resolve_now(&address, &endpoints));
    int fd = __real_socket_connect(&endpoints.items[0]);
    if (role == GREETER) {
        send(fd, &(uint8_t){GREETING_FIRST_BYTE}, 1, MSG_NOSIGNAL);
    }
    if (role != TORCH && role != OTHER_TORCH) {
        send(fd, FRAME_MAGIC, FRAME_MAGIC_SIZE, MSG_NOSIGNAL);
    }
    return fd;
}

static const ProtobufCMessageDescriptor *type_of(struct step step)
{
    static const ProtobufCMessageDescriptor *const TYPES[ROLES] = {
        [WORKER] = &wire__request__descriptor,
        [OTHER_WORKER] = &wire__request__descriptor,
        [GREETER] = &wire__greeting__descriptor,
        [VOUCHER] = &wire__caller_info__descriptor,
        [MASTER] = &wire__caller_query__descriptor};
    return step.tag / ROLES % 8 != DEED_BYTES ? TYPES[step.tag % ROLES] : NULL;
}

static void speak(enum role role, struct step step)
{
    int *fd = &node.fds[role];
    if (step.tag / ROLES % 8 == DEED_HANG_UP) {
        hang_up(fd);
        return;
    }
    *fd = *fd < 0 && role != MASTER ? dial(role) : *fd;
    if (type_of(step) != NULL) {
        uint8_t prefix[FRAME_PREFIX_SIZE];
        frame_put_prefix(prefix, step.payload.size);
        send(*fd, prefix, sizeof prefix, MSG_NOSIGNAL);
    }
    send(*fd, step.payload.data, step.payload.size, MSG_NOSIGNAL);
}

static void play(struct step step)
{
    enum role role = step.tag % ROLES;
    if (role != LAUNCHER) {
        speak(role == VOUCHER ? GREETER : role, step);
    } else if (step.payload.size > 0) {
        gateway_worker_exited(node.gateway, step.payload.data[0] % PROCESSES);
    } else {
        poll(NULL, 0, MERGE_MS);
    }
    turn();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct options OPTIONS;
    join();
    struct master master = {.options = &OPTIONS,
                            .handover = -1,
                            .address = {.name = "127.0.0.1", .port = 1},
                            .is_ours = true};
    struct gateway_config config = {.base = node.base,
                                    .link = node.link,
                                    .job = "fuzz",
                                    .run_id = "fuzz",
                                    .processes = PROCESSES,
                                    .launchers = 2,
                                    .joined = node.joined,
                                    .master = &master,
                                    .changed = evtimer_new(node.base, on_changed, NULL)};
    node.gateway = gateway_new(&config, &(struct text){0});
    assert(node.gateway != NULL);
    gateway_worker_started(node.gateway, 0, getpid());
    turn();

    struct frame rest = {data, size};
    for (struct step step; script_next(&rest, &step);) {
        play(step);
    }
    gateway_free(node.gateway);
    event_free(config.changed);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        hang_up(&node.fds[i]);
    }
    leave();
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return script_mutate(type_of, data, size, most, seed);
}

/* ---- Seeds ---- */

static void ask(struct script *script, enum role role, uint64_t generation, Wire__Request *request)
{
    request->id = script->size + 1;
    request->generation = generation;
    request->timeout_ms = WAIT_FOREVER;
    script_add_message(script, (uint8_t)role, &request->base);
}

static void seed_workers(uint64_t generation, Wire__Arrive__Kind kind)
{
    struct script script = {0};
    for (uint32_t rank = 0; rank < PROCESSES; rank++) {
        Wire__Request *requests[] = {
            REQUEST(HELLO, hello, MESSAGE(Hello, hello, .max_version = PROTOCOL_VERSION)),
            REQUEST(JOIN, join,
                    MESSAGE(Join, join, .world_size = PROCESSES,
                            .rank = MESSAGE(Index, index, .value = rank))),
            REQUEST(PING, ping, MESSAGE(Ping, ping, .n_progress = 1, .progress = ONE(uint64_t, 1))),
            REQUEST(POP, pop, MESSAGE(Key, key, .key = BYTES("q"))),
            REQUEST(ADD, add, MESSAGE(Add, add, .key = BYTES("k"), .amount = 1)),
            REQUEST(ARRIVE, arrive,
                    MESSAGE(Arrive, arrive, .kind = kind, .n_ranks = 1, .ranks = &rank)),
        };
        for (size_t i = 0; i < LENGTH(requests); i++) {
            ask(&script, (enum role)rank, generation, requests[i]);
        }
    }
    script_add(&script, LAUNCHER, "", 0);
    ask(&script, WORKER, generation, REQUEST(ABORT, abort, MESSAGE(Abort, abort, .message = "x")));
    script_add(&script, LAUNCHER, "\1", 1);
    fuzz_seed(script.bytes, script.size);
}

static void seed_torch(enum tcpstore_op op)
{
    static const uint8_t SECRET[MASTER_SECRET_SIZE];
    struct script script = {0};
    Wire__Greeting *greeting =
        MESSAGE(Greeting, greeting, .secret = wire_bytes(SECRET, sizeof SECRET), .rank = PROCESSES,
                .count = 1);
    Wire__CallerInfo *info =
        MESSAGE(CallerInfo, caller_info, .id = 1, .process = MESSAGE(Index, index, .value = 1));
    script_add_message(&script, GREETER, &greeting->base);
    script_add_tcpstore(&script, TORCH, TCPSTORE_VALIDATE);
    script_add_tcpstore(&script, TORCH, TCPSTORE_PING);
    script_add_tcpstore(&script, TORCH, op);
    script_add_message(&script, VOUCHER, &info->base);
    script_add_tcpstore(&script, OTHER_TORCH, TCPSTORE_VALIDATE);
    script_add_tcpstore(&script, OTHER_TORCH, TCPSTORE_SET);
    script_add_message(&script, MASTER, &MESSAGE(CallerQuery, caller_query, .pid = op % 2)->base);
    fuzz_seed(script.bytes, script.size);
}

void fuzz_seeds(void)
{
    join();
    for (unsigned i = 0; i < wire__arrive__kind__descriptor.n_values; i++) {
        seed_workers(node.joined->generation,
                     (Wire__Arrive__Kind)wire__arrive__kind__descriptor.values[i].value);
    }
    leave();
    for (int op = TCPSTORE_SET; op < TCPSTORE_OP_COUNT; op++) {
        seed_torch((enum tcpstore_op)op);
    }
}
