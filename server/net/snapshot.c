/* Forks the child that writes a backup, and reads its pieces on the event loop. */
#include "server/net/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <event2/event_struct.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "server/core/journal.h"
#include "server/journal/archive.h"

enum {
    PIECE_BYTES = 1 << 20,
    REVIEW_MS = 250,
    LEAST_ALLOWANCE = 48 << 20, /* SQLite's cache alone may change by 32 MiB. */
    EXIT_OUTGROWN = 3,
    EXIT_NO_PROC = 4,
};

/* What the child sends before each encoded reply. */
struct piece_header {
    uint64_t size, end_offset;
};

struct snapshot_writer {
    struct batch_sink sink;
    struct archive_writer archive;
    int fd;
    uint64_t offset;
    uint64_t allowance, review_ms;
    size_t largest_record; /* The buffers for this record do not count against the allowance. */
};

struct snapshot {
    snapshot_handler *handler;
    void *owner;
    pid_t child; /* 0 once it is reaped. */
    struct event readable;
    uint64_t offset; /* Where the next piece starts. */
    struct piece_header header;
    struct blob *reply; /* NULL while the header is being read. */
    size_t filled;      /* How much of the header or the reply has been read. */
};

/*
 * Exits if the child has grown too much. Each page that the store changes is copied for the child.
 */
static void check_memory(struct snapshot_writer *writer)
{
    static const char FIELD[] = "Private_Dirty:";
    if (clock_now_ms() < writer->review_ms) {
        return;
    }
    char usage[4096] = "";
    file_read("/proc/self/smaps_rollup", usage, sizeof usage - 1, &(size_t){0});
    const char *field = strstr(usage, FIELD);
    uint64_t own = field != NULL ? strtoull(field + strlen(FIELD), NULL, 10) << 10 : 0;
    if (own > writer->allowance + 2 * writer->largest_record) {
        _exit(EXIT_OUTGROWN);
    }
    writer->review_ms = clock_now_ms() + REVIEW_MS;
}

static void send_all(struct snapshot_writer *writer, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        check_memory(writer);
        poll(&(struct pollfd){.fd = writer->fd, .events = POLLOUT}, 1, REVIEW_MS);
        ssize_t sent = send(writer->fd, (const uint8_t *)bytes + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN) {
            _exit(EXIT_FAILURE);
        }
        done += (size_t)MAX(sent, 0);
    }
}

static void send_piece(struct snapshot_writer *writer, bool last)
{
    static uint8_t encoded[2 * PIECE_BYTES];
    struct batch *unread = &writer->archive.unread;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.data = wire_bytes(unread->bytes, unread->size);
    reply.flag = last;
    if (unread->incomplete) {
        _exit(EXIT_FAILURE);
    }
    writer->offset += unread->size;
    struct piece_header header = {wire__reply__pack(&reply, encoded), writer->offset};
    send_all(writer, &header, sizeof header);
    send_all(writer, encoded, header.size);
    unread->size = 0;
}

static void take_records(struct batch_sink *sink, struct batch *records)
{
    struct snapshot_writer *writer = OWNER(sink, struct snapshot_writer, sink);
    writer->largest_record = MAX(writer->largest_record, records->size);
    for (size_t done = 0; done < records->size;) {
        size_t size = MIN(records->size - done, PIECE_BYTES - writer->archive.unread.size);
        archive_add(&writer->archive, records->bytes + done, size);
        done += size;
        if (writer->archive.unread.size == PIECE_BYTES) {
            send_piece(writer, false);
        }
    }
    records->size = 0;
}

/* The store's sockets and its lock on the data folder must end with the store. */
static void close_all_but(int kept)
{
    dup2(kept, STDIN_FILENO);
    close(kept); /* That leaves a descriptor for the listing, even in a store that has run out. */
    DIR *listing = opendir("/proc/self/fd");
    if (listing == NULL) {
        _exit(EXIT_NO_PROC);
    }
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDIN_FILENO && fd != dirfd(listing)) {
            close(fd);
        }
    }
    closedir(listing);
}

_Noreturn static void run_child(struct server *server, int fd)
{
    const struct core_limits *limits = &server->config.limits;
    struct snapshot_writer writer = {.sink = {take_records},
                                     .fd = STDIN_FILENO,
                                     .allowance = MAX(limits->memory_bytes / 10, LEAST_ALLOWANCE)};
    if (server->config.durability == CORE_SHARED) {
        /* The journal keeps a copy of the records, and replaces all of it at each fold. */
        writer.allowance += core_memory(server->core);
    }
    close_all_but(fd);
    archive_begin(&writer.archive);
    if (!core_stream(server->core, &writer.sink)) {
        _exit(EXIT_FAILURE);
    }
    archive_end(&writer.archive);
    send_piece(&writer, true);
    _exit(EXIT_SUCCESS);
}

/* Returns its exit code, or -1. */
static int reap(struct snapshot *snapshot)
{
    int status = -1;
    if (snapshot->child > 0) {
        kill(snapshot->child, SIGKILL);
        waitpid(snapshot->child, &status, 0);
        snapshot->child = 0;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static struct blob *explain_end(struct snapshot *snapshot)
{
    int code = reap(snapshot);
    if (code == EXIT_NO_PROC) {
        return message_encode_error(wire_error(
            WIRE__CODE__UNSUPPORTED, "a backup needs /proc; mount it where the store runs"));
    }
    return message_encode_error(wire_error(
        WIRE__CODE__NO_MEMORY,
        code == EXIT_OUTGROWN
            ? "the backup was given up, because the state changed by more than a tenth of the "
              "store's --max-memory while it was read; write it to a faster place, or raise that"
            : "the process that wrote the backup was killed or ran out of memory; try again"));
}

static void hand_over(struct snapshot *snapshot, struct blob *reply)
{
    event_del(&snapshot->readable);
    snapshot->handler(snapshot->owner, reply);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct snapshot *snapshot = argument;
    struct blob *reply = snapshot->reply;
    uint8_t *into = reply != NULL ? reply->data : (uint8_t *)&snapshot->header;
    size_t size = reply != NULL ? reply->size : sizeof snapshot->header;
    ssize_t got = read(fd, into + snapshot->filled, size - snapshot->filled);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        hand_over(snapshot, explain_end(snapshot));
        return;
    }
    snapshot->filled += (size_t)MAX(got, 0);
    if (snapshot->filled < size) {
        return;
    }
    snapshot->filled = 0;
    snapshot->reply = reply == NULL ? blob_new(snapshot->header.size) : NULL;
    if (snapshot->reply == NULL) {
        snapshot->offset = reply != NULL ? snapshot->header.end_offset : UINT64_MAX;
        hand_over(snapshot, reply);
    }
}

/* The store's signal handlers must never run in the child. */
static pid_t start_child(struct server *server, int fd)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = fork();
    if (child == 0) {
        run_child(server, fd);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child;
}

struct snapshot *snapshot_new(struct server *server, snapshot_handler *handler, void *owner)
{
    int fds[2];
    struct snapshot *snapshot = malloc(sizeof *snapshot);
    if (snapshot == NULL ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) != 0) {
        free(snapshot);
        return NULL;
    }
    *snapshot =
        (struct snapshot){.handler = handler, .owner = owner, .child = start_child(server, fds[1])};
    int error = errno;
    close(fds[1]);
    event_assign(&snapshot->readable, server->base, fds[0], EV_READ | EV_PERSIST, on_readable,
                 snapshot);
    if (snapshot->child < 0) {
        snapshot_free(snapshot);
        errno = error;
        return NULL;
    }
    return snapshot;
}

bool snapshot_fetch(struct snapshot *snapshot, uint64_t offset)
{
    return offset == snapshot->offset && event_add(&snapshot->readable, NULL) == 0;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (snapshot != NULL) {
        event_del(&snapshot->readable);
        close(event_get_fd(&snapshot->readable));
        reap(snapshot);
        blob_drop(snapshot->reply);
        free(snapshot);
    }
}
