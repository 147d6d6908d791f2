/* Accepts the connections of the workers' hooks, and reads their packets. */
#include "run/diagnosis/hooks.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/random.h"
#include "proto/listener.h"
#include "proto/socket_owner.h"
#include "run/os/process.h"

enum {
    LARGEST_PACKET = 128 * 1024,
    LARGEST_DUMP = 1024 * 1024,
    PACKETS_PER_TURN = 256,
};

/* A packet's first byte, as in _muster_protocol.py. */
enum {
    PACKET_SAMPLE,
    PACKET_HEARTBEAT,
    PACKET_ARRIVALS,
    PACKET_COMPLETED,
    PACKET_ENDING
};

struct hook_connection {
    struct hook_state hook;
    struct hooks *hooks;
    struct list link;
    uint32_t local_rank;
    struct event readable;
    struct arena arena; /* Holds the sample. */
};

struct hooks {
    struct event_base *base;
    const struct gateway *gateway;
    uint32_t first_rank;
    const struct hooks_handlers *handlers;
    void *owner;
    struct phrase address;
    struct listener *listener;
    struct list connections; /* Oldest first. */
    uint8_t packet[LARGEST_PACKET];
};

static void disconnect(struct hook_connection *connection)
{
    if (!connection->hook.is_closed) {
        connection->hook.is_closed = true;
        connection->hook.closed_ms = clock_now_ms();
        event_del(&connection->readable);
        close(event_get_fd(&connection->readable));
    }
}

static void connection_free(struct hook_connection *connection)
{
    disconnect(connection);
    list_remove(&connection->link);
    evbuffer_free(connection->hook.dump);
    arena_free(&connection->arena);
    free(connection);
}

static void take_sample(struct hook_connection *connection, ProtobufCBinaryData body, bool is_whole)
{
    struct hook_state *hook = &connection->hook;
    struct arena arena = {0};
    const Wire__WorkerSample *sample =
        message_decode(&wire__worker_sample__descriptor, body.data, body.len, &arena);
    if (sample != NULL) {
        hook->heard_ms = clock_now_ms();
        hook->sample.state_ms = sample->state_ms;
    }
    if (sample == NULL || !is_whole) {
        arena_free(&arena);
        return;
    }
    arena_free(&connection->arena);
    connection->arena = arena;
    hook->sample = *sample;
    hook->samples++;
    connection->hooks->handlers->sampled(connection->hooks->owner, connection->local_rank);
}

static void take_packet(struct hook_connection *connection, const uint8_t *packet, size_t size)
{
    const struct hooks *hooks = connection->hooks;
    ProtobufCBinaryData body = wire_bytes(packet + 1, size - 1);
    if (packet[0] > PACKET_ENDING) {
        if (evbuffer_get_length(connection->hook.dump) < LARGEST_DUMP) {
            evbuffer_add(connection->hook.dump, packet, size);
        }
        return;
    }
    connection->hook.packets++;
    if (packet[0] == PACKET_ARRIVALS) {
        hooks->handlers->arrived(hooks->owner, connection->local_rank, body);
    } else if (packet[0] == PACKET_COMPLETED) {
        hooks->handlers->completed(hooks->owner);
    } else if (packet[0] == PACKET_ENDING) {
        connection->hook.ending_ms = clock_now_ms();
    } else {
        take_sample(connection, body, packet[0] == PACKET_SAMPLE);
    }
}

/* A hook that has had a process group is kept after it closes, for its last sample. */
static void on_closed(struct hook_connection *connection)
{
    struct hooks *hooks = connection->hooks;
    uint32_t local_rank = connection->local_rank;
    if (connection->hook.sample.thread == 0 && connection->hook.ending_ms == 0) {
        connection_free(connection);
        return;
    }
    disconnect(connection);
    hooks->handlers->sampled(hooks->owner, local_rank);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct hook_connection *connection = argument;
    uint8_t *packet = connection->hooks->packet;
    for (int i = 0; i < PACKETS_PER_TURN; i++) {
        ssize_t size = recv(fd, packet, LARGEST_PACKET, 0);
        if (size > 0) {
            take_packet(connection, packet, (size_t)size);
        } else if (size == 0 || errno != ECONNRESET) {
            /* A reset only means that a question went unread. */
            if (size == 0 || errno != EAGAIN) {
                on_closed(connection);
            }
            return;
        }
    }
}

void hooks_forget_closed(struct hooks *hooks, uint32_t local_rank)
{
    LIST_EACH (struct hook_connection, connection, &hooks->connections, link) {
        if (connection->local_rank == local_rank && connection->hook.is_closed) {
            connection_free(connection);
        }
    }
}

static void on_accepted(void *owner, int fd)
{
    struct hooks *hooks = owner;
    pid_t pid = 0;
    socket_peer_owner(fd, &(uid_t){0}, &pid);
    int64_t rank = gateway_find_worker(hooks->gateway, pid);
    struct hook_connection *connection = rank >= 0 ? calloc(1, sizeof *connection) : NULL;
    struct evbuffer *dump = connection != NULL ? evbuffer_new() : NULL;
    if (dump == NULL) {
        free(connection);
        close(fd);
        return;
    }
    *connection = (struct hook_connection){
        .hook = {.pid = pid, .sample = WIRE__WORKER_SAMPLE__INIT, .dump = dump},
        .hooks = hooks,
        .local_rank = (uint32_t)rank - hooks->first_rank};
    hooks_forget_closed(hooks, connection->local_rank);
    list_append(&hooks->connections, &connection->link);
    event_assign(&connection->readable, hooks->base, fd, EV_READ | EV_PERSIST, on_readable,
                 connection);
    event_add(&connection->readable, NULL);
    hooks->handlers->connected(hooks->owner, connection->local_rank, &connection->hook);
}

/* Packets keep the hook's messages apart from faulthandler's text. */
static int listen_for_packets(const struct phrase *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name->chars);
    memcpy(address.sun_path + 1, name->chars + 1, length - 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, SOMAXCONN) != 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

struct hooks *hooks_new(struct event_base *base, const struct gateway *gateway, uint32_t first_rank,
                        const struct hooks_handlers *handlers, void *owner)
{
    static const struct listener_handlers LISTENING = {.accepted = on_accepted};
    struct hooks *hooks = calloc(1, sizeof *hooks);
    if (hooks == NULL) {
        return NULL;
    }
    uint64_t random = 0;
    random_fill(&random, sizeof random);
    hooks->base = base;
    hooks->gateway = gateway;
    hooks->first_rank = first_rank;
    hooks->handlers = handlers;
    hooks->owner = owner;
    hooks->address = phrase_of("@muster-hook-%016" PRIx64, random);
    list_init(&hooks->connections);
    int fd = listen_for_packets(&hooks->address);
    hooks->listener = fd >= 0 ? listener_new(base, fd, &LISTENING, hooks) : NULL;
    if (hooks->listener == NULL) {
        free(hooks);
        return NULL;
    }
    return hooks;
}

void hooks_free(struct hooks *hooks)
{
    if (hooks != NULL) {
        listener_free(hooks->listener);
        LIST_EACH (struct hook_connection, connection, &hooks->connections, link) {
            connection_free(connection);
        }
        free(hooks);
    }
}

void hooks_set_gateway(struct hooks *hooks, const struct gateway *gateway)
{
    hooks->gateway = gateway;
}

struct phrase hooks_address(const struct hooks *hooks)
{
    return hooks->address;
}

struct hook_state *hooks_of_worker(struct hooks *hooks, uint32_t local_rank)
{
    struct hook_state *found = NULL;
    LIST_EACH (struct hook_connection, connection, &hooks->connections, link) {
        if (connection->local_rank == local_rank &&
            (found == NULL || found->sample.thread == 0 || connection->hook.sample.thread != 0)) {
            found = &connection->hook;
        }
    }
    return found;
}

void hooks_catch_up(struct hooks *hooks, uint32_t local_rank)
{
    LIST_EACH (struct hook_connection, connection, &hooks->connections, link) {
        if (connection->local_rank == local_rank && !connection->hook.is_closed) {
            on_readable(event_get_fd(&connection->readable), EV_READ, connection);
        }
    }
}

/* Sends one of the one-byte questions that _muster_sampler.py answers. */
static void ask(struct hook_state *hook, char question)
{
    struct hook_connection *connection = OWNER(hook, struct hook_connection, hook);
    send(event_get_fd(&connection->readable), &question, 1, MSG_NOSIGNAL);
}

void hook_ask(struct hook_state *hook, bool positions)
{
    ask(hook, positions ? 'p' : 's');
}

void hook_await_collective(struct hook_state *hook, bool first_ever)
{
    ask(hook, first_ever ? 'f' : 'n');
}

void hook_signal(const struct hook_state *hook)
{
    /*
     * A running main thread gets the signal itself, so that it stands still while its frames are
     * read. A sleeping one does not, because the signal would interrupt its system call.
     */
    bool spares_main = hook->sample.thread != 0 && process_state(hook->pid) != 'R';
    pid_t thread = spares_main ? (pid_t)hook->sample.thread : hook->pid;
    syscall(SYS_tgkill, hook->pid, thread, SIGURG);
}
