/* Opens and closes the gateway, and knows which worker a process belongs to. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "proto/socket.h"
#include "run/gateway/ident_requester.h"
#include "run/gateway/ident_responder.h"
#include "run/gateway/mpi.h"
#include "run/gateway/native.h"
#include "run/gateway/tcpstore_auth.h"
#include "run/os/process.h"
#include "run/output/say.h"
#include "run/store/requests.h"

enum {
    QUIET_MS = 60 * 1000
};

/* ---- Workers ---- */

static int64_t worker_with_pid(const struct gateway *gateway, pid_t pid)
{
    for (uint32_t i = 0; pid > 0 && i < gateway->config.processes; i++) {
        if (gateway->workers[i].pid == pid) {
            return gateway->config.joined->rank + i;
        }
    }
    return NOBODY;
}

/*
 * Looks at the process group and the ancestors: a worker is often a shell around the real program,
 * and a daemon keeps only its group.
 */
int64_t gateway_find_worker(const struct gateway *gateway, pid_t pid)
{
    int64_t process = pid > 0 ? worker_with_pid(gateway, getpgid(pid)) : NOBODY;
    for (; process == NOBODY && pid > 1; pid = process_parent(pid)) {
        process = worker_with_pid(gateway, pid);
    }
    return process;
}

void gateway_note_connected(struct gateway *gateway, uint32_t local_rank)
{
    struct gateway_worker *worker = &gateway->workers[local_rank];
    const Wire__Joined *joined = gateway->config.joined;
    uint32_t process = joined->rank + local_rank;
    worker->connected = worker->connected || mark_send(gateway->config.link, joined->generation,
                                                       WIRE__MARK__KIND__CONNECTED, &process);
}

int64_t gateway_note_connection(struct gateway *gateway, pid_t pid)
{
    int64_t process = gateway_find_worker(gateway, pid);
    if (process != NOBODY) {
        gateway_note_connected(gateway, (uint32_t)process - gateway->config.joined->rank);
    }
    return process;
}

bool gateway_is_local(const struct gateway *gateway, struct ip ip)
{
    return ip_is_loopback(ip) || ips_contain(&gateway->own_ips, ip);
}

void gateway_worker_started(struct gateway *gateway, uint32_t local_rank, pid_t pid)
{
    gateway->workers[local_rank].pid = pid;
}

void gateway_worker_exited(struct gateway *gateway, uint32_t local_rank)
{
    gateway->workers[local_rank].pid = 0;
    int64_t process = gateway->config.joined->rank + local_rank;
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->process == process || client->process == NOBODY) {
            client_catch_up(client);
        }
    }
    if (gateway->mpi != NULL) {
        mpi_flush_arrivals(gateway->mpi);
    }
}

/* ---- Opening and closing ---- */

static void on_unix_accepted(void *gateway, int fd)
{
    client_new(gateway, &NATIVE_CODEC, fd);
}

/* An abstract socket leaves no file behind, even when the launcher is killed. */
static int listen_for_workers(struct gateway *gateway)
{
    const struct gateway *predecessor = gateway->config.predecessor;
    if (predecessor != NULL) {
        memcpy(gateway->address, predecessor->address, sizeof gateway->address);
        return fcntl(predecessor->unix_fd, F_DUPFD_CLOEXEC, 0);
    }
    uint64_t random = 0;
    random_fill(&random, sizeof random);
    struct address name = {.is_unix = true};
    snprintf(name.name, sizeof name.name, GATEWAY_SOCKET_PREFIX "%016" PRIx64, random);
    snprintf(gateway->address, sizeof gateway->address, "unix:%.40s", name.name);
    return socket_listen_at(&name, SOMAXCONN);
}

void gateway_on_exhausted(void *owner, int error)
{
    (void)owner;
    static uint64_t quiet_until_ms;
    if (clock_now_ms() >= quiet_until_ms) {
        quiet_until_ms = clock_now_ms() + QUIET_MS;
        say("new connections of workers must wait (%s); each takes a descriptor, so raise "
            "`ulimit -Hn` on this node",
            strerror(error));
    }
}

static bool serve_native(struct gateway *gateway)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_unix_accepted,
                                                      .exhausted = gateway_on_exhausted};
    int fd = gateway->unix_fd = listen_for_workers(gateway);
    gateway->unix_listener =
        fd >= 0 ? listener_new(gateway->config.base, fd, &HANDLERS, gateway) : NULL;
    return gateway->unix_listener != NULL && merge_init(gateway);
}

static bool serve_tcpstore(struct gateway *gateway)
{
    struct master *master = gateway->config.master;
    gateway->own_ips = ips_of_host();
    gateway->auth = tcpstore_auth_new(gateway);
    int fd = gateway->auth != NULL
                 ? socket_listen_at(&(struct address){.name = "127.0.0.1"}, SOMAXCONN)
                 : -1;
    if (fd < 0) {
        return false;
    }
    struct endpoint bound = socket_local_endpoint(fd);
    gateway->port = ip_port_of(&bound).port;
    bool ready = tcpstore_auth_listen(gateway->auth, fd);
    while (ready && master->listeners.count > 0) {
        ready =
            tcpstore_auth_listen(gateway->auth, master->listeners.fds[--master->listeners.count]);
    }
    if (ready && master->is_ours && master->handover >= 0) {
        ready = tcpstore_auth_take_handovers(gateway->auth, master->handover);
    }
    if (!ready || gateway->config.launchers == 1) {
        return ready;
    }
    gateway->requester = master->is_ours ? ident_requester_new(gateway) : NULL;
    gateway->responder = ident_responder_new(gateway);
    return gateway->responder != NULL && (gateway->requester != NULL || !master->is_ours);
}

struct gateway *gateway_new(const struct gateway_config *config, struct text *why)
{
    struct gateway *gateway =
        calloc(1, sizeof *gateway + config->processes * sizeof(struct gateway_worker));
    if (gateway == NULL) {
        text_fail(why, "out of memory");
        return NULL;
    }
    gateway->config = *config;
    gateway->threads = 1;
    gateway->dump_key =
        (struct dump_key){.link = config->link, .generation = config->joined->generation};
    gateway->job_dump_key = (struct dump_key){.link = config->link};
    gateway->timeouts = (struct timeouts){.link = config->link, .job = config->job};
    list_init(&gateway->clients);
    list_init(&gateway->batches);
    shared_reads_init(gateway);
    if (!serve_native(gateway) || (config->mpi != NULL && !mpi_open(gateway)) ||
        (!config->master->options->master_on_rank0 && !serve_tcpstore(gateway))) {
        text_fail(why, "cannot open a socket for the workers: %s", strerror(errno));
        gateway_free(gateway);
        return NULL;
    }
    if (config->predecessor != NULL) {
        rejoin_adopt_clients(gateway);
    }
    return gateway;
}

void gateway_close_tcpstore(struct gateway *gateway)
{
    tcpstore_auth_free(gateway->auth);
    gateway->auth = NULL;
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &TCPSTORE_CODEC) {
            client_free(client);
        }
    }
    ident_requester_free(gateway->requester);
    ident_responder_free(gateway->responder);
    gateway->requester = NULL;
    gateway->responder = NULL;
}

void gateway_free(struct gateway *gateway)
{
    if (gateway == NULL) {
        return;
    }
    gateway->config.rejoins_changed = NULL;
    listener_free(gateway->unix_listener);
    mpi_close(gateway);
    gateway_close_tcpstore(gateway);
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        rejoin_release(native_of(client));
        client_free(client);
    }
    merge_free(gateway);
    shared_reads_free(gateway);
    dump_key_stop(&gateway->dump_key);
    dump_key_stop(&gateway->job_dump_key);
    call_forget(&gateway->timeouts.query);
    arena_free(&gateway->arena);
    blob_drop(gateway->notice);
    free(gateway->own_ips.items);
    free(gateway->reporters);
    free(gateway->progress);
    free(gateway);
}

const Wire__Notice *gateway_notice(struct gateway *gateway)
{
    const struct blob *notice = gateway->notice;
    const Wire__Reply *reply =
        notice != NULL
            ? message_decode(&wire__reply__descriptor, notice->data, notice->size, &gateway->arena)
            : NULL;
    return reply != NULL ? reply->notice : NULL;
}

bool gateway_is_needed(struct gateway *gateway)
{
    if (gateway->requester == NULL) {
        return false;
    }
    const Wire__Notice *notice = gateway_notice(gateway);
    struct ranks lost = ranks_view(notice != NULL ? notice->lost : NULL);
    bool needed = ident_requester_has_active_peer(gateway->requester, &lost);
    arena_reset(&gateway->arena);
    return needed;
}

const char *gateway_address(const struct gateway *gateway)
{
    return gateway->address;
}

uint16_t gateway_port(const struct gateway *gateway)
{
    return gateway->port;
}
