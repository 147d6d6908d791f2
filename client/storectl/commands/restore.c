/* `storectl restore`: uploads a backup, which replaces the store's state. */
#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/random.h"
#include "storectl/command.h"
#include "storectl/json.h"

enum {
    CHUNK_BYTES = 1 << 20,
    CHUNK_TIMEOUT_MS = 60 * 1000,
    POLL_INTERVAL_MS = 200,
};

static bool force;
static const struct flag FORCE_FLAG = {"force", NULL, flag_read_bool, &force,
                                       .help = "go ahead, though it ends running jobs"};

static enum exit_status cannot_read(const struct cli *cli)
{
    return print_error(EXIT_FAILED, "cannot read %s: %s", QUOTED(cli->arguments[0]),
                       strerror(errno));
}

static enum exit_status send_chunk(struct cli *cli, Wire__Restore *chunk, reply_handler *print,
                                   void *context)
{
    Wire__Request *request = REQUEST(RESTORE, restore, chunk);
    request->timeout_ms = CHUNK_TIMEOUT_MS;
    return cli_request(cli, request, print, context);
}

/* Sends the whole file, without marking any chunk as the last. */
static enum exit_status upload(struct cli *cli, FILE *file, Wire__Restore *chunk)
{
    static uint8_t bytes[CHUNK_BYTES];
    enum exit_status status = cli_begin_transfer(cli);
    while (status == EXIT_OK && feof(file) == 0) {
        size_t most = MIN(link_welcome(cli->link)->max_frame_bytes / 2, sizeof bytes);
        chunk->data = wire_bytes(bytes, fread(bytes, 1, most, file));
        status =
            ferror(file) == 0 ? send_chunk(cli, chunk, cli_ignore_reply, NULL) : cannot_read(cli);
        chunk->offset += chunk->data.len;
    }
    chunk->data.len = 0;
    return status;
}

static enum exit_status save_outcome(struct cli *cli, const Wire__Reply *reply, void *outcome)
{
    (void)cli;
    *(int64_t *)outcome = reply->number;
    return EXIT_OK;
}

/* Asks on new connections, for as long as the store is restoring or may be restarting. */
static int64_t poll_outcome(struct cli *cli, uint64_t store)
{
    Wire__Restore query = WIRE__RESTORE__INIT;
    query.store = store;
    query.inquire = true;
    uint32_t timeout_ms = cli->has_timeout ? cli->timeout_ms : CHUNK_TIMEOUT_MS;
    uint64_t deadline_ms = clock_now_ms() + timeout_ms;
    for (;;) {
        int64_t outcome = WIRE__RESTORE__FATE__UNKNOWN;
        cli_disconnect(cli);
        bool answered = send_chunk(cli, &query, save_outcome, &outcome) == EXIT_OK;
        if (outcome == WIRE__RESTORE__FATE__UNDER_WAY) {
            deadline_ms = clock_now_ms() + timeout_ms;
        } else if (answered || clock_now_ms() >= deadline_ms) {
            return outcome;
        }
        struct timespec pause = clock_timespec(POLL_INTERVAL_MS);
        nanosleep(&pause, NULL);
    }
}

/* A restore ends every session, this one included, so no error proves that it has failed. */
static enum exit_status commit_restore(struct cli *cli, Wire__Restore *chunk)
{
    struct text failure = {0};
    chunk->last = true;
    cli->failure = &failure;
    enum exit_status status = send_chunk(cli, chunk, cli_ignore_reply, NULL);
    struct text cause = failure;
    int64_t outcome =
        status == EXIT_OK ? WIRE__RESTORE__FATE__DONE : poll_outcome(cli, chunk->store);
    cli->failure = NULL;
    switch (outcome) {
    case WIRE__RESTORE__FATE__DONE:
        return EXIT_OK;
    case WIRE__RESTORE__FATE__NOT_DONE:
        return print_error(EXIT_FAILED, "nothing was restored: %s", cause.chars);
    default:
        return print_error(
            EXIT_NO_STORE,
            "the store has not said whether the restore took effect, which `storectl "
            "jobs` will show: %s",
            cause.chars);
    }
}

static enum exit_status run_restore(struct cli *cli)
{
    const char *path = cli->arguments[0];
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (file == NULL) {
        return cannot_read(cli);
    }
    Wire__Restore chunk = WIRE__RESTORE__INIT;
    chunk.force = force;
    random_fill(&chunk.store, sizeof chunk.store);
    chunk.store |= 1;
    enum exit_status status = upload(cli, file, &chunk);
    fclose(file);
    status = status == EXIT_OK ? commit_restore(cli, &chunk) : status;
    return status == EXIT_OK && cli->json
               ? json_print(json_pack("{sI}", "bytes", (json_int_t)chunk.offset))
               : status;
}

const struct subcommand COMMAND_RESTORE = {
    .name = "restore",
    .usage = "FILE",
    .summary = "make a backup the store's state; - is standard input",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags = {&FORCE_FLAG},
    .run = run_restore,
};
