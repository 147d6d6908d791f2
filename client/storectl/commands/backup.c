/* backup and restore. Only the store knows what is in the file. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "storectl/command.h"
#include "storectl/input.h"
#include "storectl/json.h"

enum {
    MAGIC_BYTES = 8,
    PIECE_BYTES = 1 << 20,
    PIECE_TIMEOUT_MS = 60 * 1000,
};

struct download {
    ProtobufCBinaryData bytes;
    size_t capacity;
    bool complete;
};

static enum exit_status ignore(struct invocation *invocation, const Wire__Reply *reply,
                               void *context)
{
    (void)invocation;
    (void)reply;
    (void)context;
    return EXIT_OK;
}

/* A store that is down is reported at once, though one that is up gets time for its work. */
static enum exit_status find_store(struct invocation *invocation)
{
    Wire__Ping ping = WIRE__PING__INIT;
    return invocation_ask(invocation, REQUEST(PING, ping, &ping), ignore, NULL);
}

static enum exit_status report_size(const struct invocation *invocation, size_t size)
{
    return invocation->json ? json_print(json_pack("{sI}", "bytes", (json_int_t)size)) : EXIT_OK;
}

static enum exit_status keep_piece(struct invocation *invocation, const Wire__Reply *reply,
                                   void *context)
{
    (void)invocation;
    struct download *download = context;
    ProtobufCBinaryData *bytes = &download->bytes;
    if (reply->data.len == 0) {
        return complain(EXIT_FAILED, "the store sent no backup");
    }
    if (!ARRAY_RESERVE(bytes->data, download->capacity, bytes->len + reply->data.len)) {
        return complain(EXIT_FAILED, "out of memory");
    }
    memcpy(bytes->data + bytes->len, reply->data.data, reply->data.len);
    bytes->len += reply->data.len;
    download->complete = reply->flag;
    return EXIT_OK;
}

/* Closes `fd`. A pipe or a device may have nothing to sync. */
static bool write_and_close(int fd, ProtobufCBinaryData bytes)
{
    ssize_t size = fd;
    for (size_t done = 0; size >= 0 && done < bytes.len; done += (size_t)size) {
        size = write(fd, bytes.data + done, bytes.len - done);
    }
    bool written = size >= 0 && (fsync(fd) == 0 || errno == EINVAL);
    int error = errno;
    close(fd);
    errno = error;
    return written;
}

/* The last backup stays until the new one is whole and on the disk. */
static bool replace_file(const char *path, ProtobufCBinaryData bytes)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    if (!write_and_close(fd, bytes) || rename(draft, path) != 0) {
        int error = errno;
        unlink(draft);
        errno = error;
        return false;
    }
    /* The new name is safer with this, but a folder that cannot be read is no failure. */
    write_and_close(open(dirname(draft), O_RDONLY | O_CLOEXEC), wire_bytes(NULL, 0));
    return true;
}

static bool save(const char *path, ProtobufCBinaryData bytes)
{
    signal(SIGXFSZ, SIG_IGN);
    struct stat status;
    if (strcmp(path, "-") == 0) {
        return write_and_close(dup(STDOUT_FILENO), bytes);
    }
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        return write_and_close(open(path, O_WRONLY | O_CLOEXEC), bytes);
    }
    char target[PATH_MAX];
    return replace_file(realpath(path, target) != NULL ? target : path, bytes);
}

/* Whether `path` holds something of the user's. Every backup starts as this one does. */
static bool holds_other_data(const char *path, ProtobufCBinaryData backup)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size == 0) {
        return false;
    }
    uint8_t start[MAGIC_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, start, MIN(sizeof start, backup.len));
    close(fd);
    return size <= 0 || memcmp(start, backup.data, (size_t)size) != 0;
}

static enum exit_status run_backup(struct invocation *invocation)
{
    const char *path = invocation->arguments[0];
    if (strcmp(path, "-") == 0 && (invocation->json || isatty(STDOUT_FILENO) == 1)) {
        return complain(EXIT_USAGE, "a backup is binary; name a file, or pipe it without --json");
    }
    struct download download = {0};
    enum exit_status status = find_store(invocation);
    while (status == EXIT_OK && !download.complete) {
        Wire__Backup backup = WIRE__BACKUP__INIT;
        backup.offset = download.bytes.len;
        Wire__Request *request = REQUEST(BACKUP, backup, &backup);
        request->timeout_ms = PIECE_TIMEOUT_MS;
        status = invocation_ask(invocation, request, keep_piece, &download);
    }
    invocation_close(invocation);
    if (status == EXIT_OK && holds_other_data(path, download.bytes)) {
        status =
            complain(EXIT_FAILED, "%s exists and is no backup; remove it, or name another file",
                     QUOTED(path));
    }
    if (status == EXIT_OK) {
        status = save(path, download.bytes)
                     ? report_size(invocation, download.bytes.len)
                     : complain(EXIT_FAILED, "cannot write %s: %s", QUOTED(path), strerror(errno));
    }
    free(download.bytes.data);
    return status;
}

const struct command COMMAND_BACKUP = {
    .name = "backup",
    .usage = "FILE",
    .summary = "save the state of every job; - is standard output",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_backup,
};

static enum exit_status upload(struct invocation *invocation, ProtobufCBinaryData bytes)
{
    enum exit_status status = find_store(invocation);
    Wire__Restore piece = WIRE__RESTORE__INIT;
    piece.force = invocation->force;
    for (; status == EXIT_OK && !piece.last; piece.offset += piece.data.len) {
        size_t most = MIN(link_welcome(invocation->link)->max_frame_bytes / 2, PIECE_BYTES);
        piece.data = wire_bytes(bytes.data + piece.offset, MIN(bytes.len - piece.offset, most));
        piece.last = piece.offset + piece.data.len == bytes.len;
        Wire__Request *request = REQUEST(RESTORE, restore, &piece);
        request->timeout_ms = PIECE_TIMEOUT_MS;
        status = invocation_ask(invocation, request, ignore, NULL);
    }
    return status == EXIT_OK ? report_size(invocation, bytes.len) : status;
}

static enum exit_status run_restore(struct invocation *invocation)
{
    const char *path = invocation->arguments[0];
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    ProtobufCBinaryData bytes = {0};
    enum exit_status status =
        file != NULL && input_read(file, &bytes)
            ? upload(invocation, bytes)
            : complain(EXIT_FAILED, "cannot read %s: %s", QUOTED(path), strerror(errno));
    if (file != NULL) {
        fclose(file);
    }
    free(bytes.data);
    return status;
}

const struct command COMMAND_RESTORE = {
    .name = "restore",
    .usage = "FILE",
    .summary = "make a backup the store's state; - is standard input",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_restore,
};
