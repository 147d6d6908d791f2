/* `storectl backup`: copies the store's state to a file, whose format only the store knows. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "storectl/command.h"
#include "storectl/json.h"

enum {
    MAGIC_BYTES = 8,
    CHUNK_TIMEOUT_MS = 60 * 1000,
};

struct download {
    const char *path;
    char target[PATH_MAX]; /* What the temporary file replaces. */
    int fd;                /* -1 until the first chunk has come. */
    uint64_t size;
    bool complete;
};

/* This file replaces the old backup once it is whole and synced. Empty for a pipe or a device. */
static char temp_path[PATH_MAX];

static void on_signal(int number)
{
    unlink(temp_path);
    signal(number, SIG_DFL);
    raise(number);
}

static int open_temp_file(struct download *download)
{
    static const int SIGNALS[] = {SIGHUP, SIGINT, SIGTERM};
    if (realpath(download->path, download->target) == NULL) {
        snprintf(download->target, sizeof download->target, "%s", download->path);
    }
    errno = ENAMETOOLONG;
    int fd = snprintf(temp_path, sizeof temp_path, "%s.XXXXXX", download->target) < PATH_MAX
                 ? mkostemp(temp_path, O_CLOEXEC)
                 : -1;
    if (fd < 0) {
        temp_path[0] = '\0';
        return -1;
    }
    for (size_t i = 0; i < LENGTH(SIGNALS); i++) {
        if (signal(SIGNALS[i], on_signal) == SIG_IGN) {
            signal(SIGNALS[i], SIG_IGN);
        }
    }
    return fd;
}

/* Whether the file holds something of the user's. Every backup starts as this one does. */
static bool holds_other_data(const char *path, ProtobufCBinaryData backup)
{
    uint8_t start[MAGIC_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, start, MIN(sizeof start, backup.len));
    close(fd);
    return size < 0 || memcmp(start, backup.data, (size_t)size) != 0;
}

static enum exit_status cannot_write(const struct download *download)
{
    return print_error(EXIT_FAILED, "cannot write %s: %s", QUOTED(download->path), strerror(errno));
}

static enum exit_status open_output(struct download *download, ProtobufCBinaryData first_chunk)
{
    const char *path = download->path;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (strcmp(path, "-") == 0) {
        download->fd = dup(STDOUT_FILENO);
    } else if (exists && !S_ISREG(status.st_mode)) {
        download->fd = open(path, O_WRONLY | O_CLOEXEC);
    } else if (exists && status.st_size > 0 && holds_other_data(path, first_chunk)) {
        return print_error(EXIT_FAILED,
                           "%s exists and is no backup; remove it, or name another file",
                           QUOTED(path));
    } else {
        download->fd = open_temp_file(download);
    }
    return download->fd >= 0 ? EXIT_OK : cannot_write(download);
}

static enum exit_status write_chunk(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)cli;
    struct download *download = context;
    if (reply->data.len == 0) {
        return print_error(EXIT_FAILED, "the store sent no backup");
    }
    if (download->fd < 0 && open_output(download, reply->data) != EXIT_OK) {
        return EXIT_FAILED;
    }
    if (!file_write_all(download->fd, (const char *)reply->data.data, reply->data.len)) {
        return cannot_write(download);
    }
    download->size += reply->data.len;
    download->complete = reply->flag;
    return EXIT_OK;
}

static enum exit_status finish(struct download *download)
{
    /* A pipe or a device may have nothing to sync. */
    if ((fsync(download->fd) != 0 && errno != EINVAL) ||
        (temp_path[0] != '\0' && rename(temp_path, download->target) != 0)) {
        return cannot_write(download);
    }
    /* Syncing the folder makes the rename durable, but an unreadable folder is no failure. */
    int folder = temp_path[0] != '\0' ? open(dirname(download->target), O_RDONLY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return EXIT_OK;
}

static enum exit_status run_backup(struct cli *cli)
{
    struct download download = {.path = cli->arguments[0], .fd = -1};
    if (strcmp(download.path, "-") == 0 && (cli->json || isatty(STDOUT_FILENO) == 1)) {
        return print_error(EXIT_USAGE,
                           "a backup is binary; name a file, or pipe it without --json");
    }
    signal(SIGXFSZ, SIG_IGN);
    enum exit_status status = cli_begin_transfer(cli);
    while (status == EXIT_OK && !download.complete) {
        Wire__Backup backup = WIRE__BACKUP__INIT;
        backup.offset = download.size;
        Wire__Request *request = REQUEST(BACKUP, backup, &backup);
        request->timeout_ms = CHUNK_TIMEOUT_MS;
        status = cli_request(cli, request, write_chunk, &download);
    }
    cli_disconnect(cli);
    status = status == EXIT_OK ? finish(&download) : status;
    if (download.fd >= 0) {
        close(download.fd);
    }
    if (status != EXIT_OK) {
        unlink(temp_path);
        return status;
    }
    return cli->json ? json_print(json_pack("{sI}", "bytes", (json_int_t)download.size)) : EXIT_OK;
}

const struct subcommand COMMAND_BACKUP = {
    .name = "backup",
    .usage = "FILE",
    .summary = "save the state of every job; - is standard output",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_backup,
};
