/*
 * Replies into the SDK. A worker goes through the API, and a stand-in store answers each request
 * with the next step of a script.
 *
 * So that runs repeat, there is one thread: the linker diverts the start of the SDK's own, and a
 * call that would wait for it runs its loop instead.
 */
#include <pthread.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

#include "muster/muster.h"
#include "proto/address.h"
#include "proto/stream.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/script.h"

enum cue {
    CUE_ANSWER,
    CUE_UNASKED, /* A frame that leaves the request to the next step. */
    CUE_LAST_BYTES = 0x55,
};

enum {
    MOST_CONNECTIONS = 3,
    LARGEST_WORLD = 4096
};

static struct store {
    struct frame script;
    struct event_base *loop;
    int fd, connections, idle_turns;
    bool sent_magic;
    struct frame_reader reader;
} store;

static void hang_up(void)
{
    if (store.fd >= 0) {
        close(store.fd);
    }
    store.fd = -1;
    store.sent_magic = false;
    frame_reader_reset(&store.reader);
}

static void put(const void *data, size_t size)
{
    send(store.fd, data, size, MSG_NOSIGNAL);
}

/* Protobuf merges `tail` into the payload. */
static void put_frame(struct frame payload, const Wire__Reply *tail)
{
    struct blob *encoded = message_encode(&tail->base);
    uint8_t frame[FRAME_MAGIC_SIZE + FRAME_PREFIX_SIZE + 2 * SCRIPT_CAPACITY];
    uint8_t *end = store.sent_magic ? frame : mempcpy(frame, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    frame_put_prefix(end, payload.size + encoded->size);
    end = mempcpy(end + FRAME_PREFIX_SIZE, payload.data, payload.size);
    end = mempcpy(end, encoded->data, encoded->size);
    put(frame, (size_t)(end - frame));
    store.sent_magic = true;
    blob_drop(encoded);
}

static void answer(uint64_t id)
{
    struct step step;
    while (store.connections <= MOST_CONNECTIONS && script_next(&store.script, &step)) {
        if (step.tag == CUE_LAST_BYTES) {
            put(step.payload.data, step.payload.size);
            shutdown(store.fd, SHUT_WR);
            return;
        }
        put_frame(step.payload, MESSAGE(Reply, reply, .id = step.tag == CUE_UNASKED ? 0 : id));
        if (step.tag != CUE_UNASKED) {
            return;
        }
    }
    Wire__Error *over = MESSAGE(Error, error, .code = WIRE__CODE__STALE, .message = "the end");
    put_frame((struct frame){FRAME_MAGIC, 0}, MESSAGE(Reply, reply, .error = over));
}

static void serve(void)
{
    uint8_t data[SCRIPT_CAPACITY];
    ssize_t size = recv(store.fd, data, sizeof data, 0);
    store.idle_turns = size > 0 ? 0 : store.idle_turns + 1;
    if (store.idle_turns > 2) {
        hang_up(); /* A payload swallowed its id, and the call would sit out its timeout. */
    }
    struct frame input = {data, (size_t)MAX(size, 0)};
    struct arena arena = {0};
    for (struct frame frame; frame_read(&store.reader, &input, &frame) == FRAME_READY;) {
        const Wire__Request *request =
            message_decode(&wire__request__descriptor, frame.data, frame.size, &arena);
        assert(request != NULL);
        if (request->op_case != WIRE__REQUEST__OP_PING) {
            answer(request->id);
        }
    }
    arena_free(&arena);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct event_base *__real_loop_new(void);
struct event_base *__wrap_loop_new(void);
int __real_event_add(struct event *event, const struct timeval *delay);
int __wrap_event_add(struct event *event, const struct timeval *delay);
int __wrap_socket_connect(const struct endpoint *endpoint);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
                          void *argument);
int __wrap_sem_wait(sem_t *served);
int __wrap_pthread_join(pthread_t thread, void **result);
int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock);

struct event_base *__wrap_loop_new(void)
{
    store.loop = __real_loop_new();
    return store.loop;
}

/* Skips the pauses before reconnects. */
int __wrap_event_add(struct event *event, const struct timeval *delay)
{
    bool brief = delay != NULL && delay->tv_sec == 0 && delay->tv_usec < 500 * 1000;
    return __real_event_add(event, brief ? &(struct timeval){0} : delay);
}

int __wrap_socket_connect(const struct endpoint *endpoint)
{
    (void)endpoint;
    int ends[2];
    hang_up();
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    store.fd = ends[1];
    store.connections++;
    store.idle_turns = 0;
    return ends[0];
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
                          void *argument)
{
    (void)how;
    (void)run;
    (void)argument;
    *thread = pthread_self();
    return 0;
}

int __wrap_sem_wait(sem_t *served)
{
    (void)served;
    return 0;
}

int __wrap_pthread_join(pthread_t thread, void **result)
{
    (void)thread;
    (void)result;
    return 0;
}

int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock)
{
    (void)condition;
    pthread_mutex_unlock(lock);
    event_base_loop(store.loop, EVLOOP_NONBLOCK);
    serve();
    return pthread_mutex_lock(lock);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static muster_error error;

static bool succeeded(muster_status status)
{
    if (status != MUSTER_OK) {
        fuzz_check_message(muster_status_name(status));
        if (error.message[0] != '\0') {
            fuzz_check_message(error.message);
        }
        muster_error_rank(&error, error.rank_count - 1);
    }
    return status == MUSTER_OK;
}

/* The sanitizer checks that all of it can be read. */
static void take_list(muster_status status, muster_list *list)
{
    for (size_t i = 0; succeeded(status) && i < list->count; i++) {
        free(text_escape(list->items[i].data, list->items[i].size));
    }
    muster_list_free(list);
}

static void take_bytes(muster_status status, muster_bytes *bytes)
{
    if (succeeded(status)) {
        free(text_escape(bytes->data, bytes->size));
    }
    muster_bytes_free(bytes);
}

static void use_keys(muster_keys *keys)
{
    muster_view names[] = {muster_data("a", 1), muster_data("b", 1)};
    muster_bytes bytes;
    muster_list list;
    int64_t number = 0;
    uint64_t revision = 0;
    bool flag = false;
    take_bytes(muster_get(keys, names[0], MUSTER_DEFAULT_TIMEOUT, &bytes, &error), &bytes);
    take_list(muster_multi_get(keys, names, 2, MUSTER_DEFAULT_TIMEOUT, &list, &error), &list);
    succeeded(muster_add(keys, names[0], 1, &number, &error));
    take_bytes(muster_compare_set(keys, names[0], names, names[1], &flag, &bytes, &error), &bytes);
    take_list(muster_list_keys(keys, names[0], &list, &error), &list);
    take_bytes(muster_watch(keys, names[0], &revision, MUSTER_DEFAULT_TIMEOUT, &bytes, &error),
               &bytes);
    take_bytes(muster_queue_pop(keys, names[0], MUSTER_DEFAULT_TIMEOUT, &bytes, &error), &bytes);
}

static void use_group(muster_group *group)
{
    static int ranks[LARGEST_WORLD];
    muster_view data = muster_data("x", 1);
    muster_bytes bytes;
    muster_list list;
    muster_mesh *mesh = NULL;
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm_axes = "";
    take_list(muster_allgather(group, "a", data, MUSTER_DEFAULT_TIMEOUT, &list, &error), &list);
    take_bytes(muster_broadcast(group, "b", data, 0, MUSTER_DEFAULT_TIMEOUT, &bytes, &error),
               &bytes);
    succeeded(muster_group_ranks(group, ranks, &error));
    succeeded(muster_mesh_open(group, "dp=*,tp=2", &config, &mesh, &error));
    succeeded(muster_health(group, &error));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    store = (struct store){
        .script = {data, MIN(size, SCRIPT_CAPACITY)}, .fd = -1, .reader.max_size = UINT32_MAX};
    muster_config config = MUSTER_CONFIG_INIT;
    config.addr = "unix:@stand-in";
    config.job = config.host = "fuzz";
    config.world_size = 2;
    config.timeout_ms = 5000;
    muster_group *world = NULL;
    muster_group *half = NULL;
    if (succeeded(muster_join(&config, &world, &error)) && muster_size(world) <= LARGEST_WORLD) {
        use_group(world);
        succeeded(muster_split(world, "s", 0, 0, MUSTER_DEFAULT_TIMEOUT, &half, &error));
        if (half != NULL && muster_size(half) <= LARGEST_WORLD) {
            use_group(half);
        }
        use_keys(muster_generation_keys(world));
    }
    muster_leave(world);
    hang_up();
    return 0;
}

static const ProtobufCMessageDescriptor *type_of(struct step step)
{
    return step.tag != CUE_LAST_BYTES ? &wire__reply__descriptor : NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return script_mutate(type_of, data, size, most, seed);
}

static void seed_with(uint32_t lease_ms, Wire__Reply *news)
{
    enum {
        CALLS = 18
    };
    ProtobufCBinaryData values[] = {BYTES("v"), BYTES("w")};
    int32_t runs[] = {0, 2, 1};
    Wire__Reply *any = MESSAGE(
        Reply, reply, .values = values, .data = BYTES("ab"), .revision = 1,
        .ranks = MESSAGE(Ranks, ranks, .n_runs = LENGTH(runs), .runs = runs),
        .places = MESSAGE(Places, places, .n_groups = 1, .groups = ONE(uint64_t, 1), .n_ranks = 1,
                          .ranks = ONE(uint32_t, 0), .n_sizes = 1, .sizes = ONE(uint32_t, 2)),
        .joined = MESSAGE(Joined, joined, .generation = 7, .world_size = 2),
        .welcome = MESSAGE(Welcome, welcome, .version = PROTOCOL_VERSION, .lease_ms = lease_ms,
                           .max_frame_bytes = 1024, .max_value_bytes = 64));
    struct script script = {0};
    for (int call = 0; call < CALLS; call++) {
        any->n_values = call == 11 ? 2 : 1; /* The multi-get. */
        script_add_message(&script, CUE_ANSWER, &any->base);
        if (call == 1) {
            script_add_message(&script, news->error != NULL ? CUE_ANSWER : CUE_UNASKED,
                               &news->base);
        }
    }
    script_add(&script, CUE_LAST_BYTES, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    fuzz_seed(script.bytes, script.size);
}

void fuzz_seeds(void)
{
    int32_t runs[] = {1, 1, 1};
    Wire__Ranks *one = MESSAGE(Ranks, ranks, .n_runs = LENGTH(runs), .runs = runs);
    Wire__Reply *news[] = {
        MESSAGE(Reply, reply, ),
        MESSAGE(Reply, reply,
                .notice =
                    MESSAGE(Notice, notice, .lost = one, .culprits = one, .cause = "rank 1 died")),
        MESSAGE(Reply, reply,
                .error = MESSAGE(Error, error, .code = WIRE__CODE__TIMEOUT, .message = "late",
                                 .ranks = one)),
    };
    for (size_t i = 0; i < LENGTH(news); i++) {
        seed_with(0, news[i]);
        seed_with(10000, news[i]);
    }
}
