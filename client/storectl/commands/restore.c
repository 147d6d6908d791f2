/* `storectl restore`. */
#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/random.h"
#include "storectl/command.h"
#include "storectl/json.h"

enum {
    PIECE_BYTES = 1 << 20,
    PIECE_TIMEOUT_MS = 60 * 1000,
    INQUIRY_INTERVAL_MS = 200,
};

static bool force;
static const struct flag FORCE_FLAG = {"force", NULL, flag_read_bool, &force,
                                       .help = "go ahead, though it ends running jobs"};

static enum exit_status cannot_read(const struct invocation *invocation)
{
    return complain(EXIT_FAILED, "cannot read %s: %s", QUOTED(invocation->arguments[0]),
                    strerror(errno));
}

static enum exit_status send_piece(struct invocation *invocation, Wire__Restore *piece,
                                   reply_printer *print, void *context)
{
    Wire__Request *request = REQUEST(RESTORE, restore, piece);
    request->timeout_ms = PIECE_TIMEOUT_MS;
    return invocation_ask(invocation, request, print, context);
}

/* Sends all of the file, but not yet the word that it has ended. */
static enum exit_status upload(struct invocation *invocation, FILE *file, Wire__Restore *piece)
{
    static uint8_t bytes[PIECE_BYTES];
    enum exit_status status = invocation_begin_transfer(invocation);
    while (status == EXIT_OK && feof(file) == 0) {
        size_t most = MIN(link_welcome(invocation->link)->max_frame_bytes / 2, sizeof bytes);
        piece->data = wire_bytes(bytes, fread(bytes, 1, most, file));
        status = ferror(file) == 0 ? send_piece(invocation, piece, invocation_ignore, NULL)
                                   : cannot_read(invocation);
        piece->offset += piece->data.len;
    }
    piece->data.len = 0;
    return status;
}

static enum exit_status note_fate(struct invocation *invocation, const Wire__Reply *reply,
                                  void *fate)
{
    (void)invocation;
    *(int64_t *)fate = reply->number;
    return EXIT_OK;
}

/* Asks on new connections, for as long as the store is at it or may be on its way back. */
static int64_t learn_fate(struct invocation *invocation, uint64_t store)
{
    Wire__Restore inquiry = WIRE__RESTORE__INIT;
    inquiry.store = store;
    inquiry.inquire = true;
    uint32_t patience_ms = invocation->has_timeout ? invocation->timeout_ms : PIECE_TIMEOUT_MS;
    uint64_t deadline_ms = clock_now_ms() + patience_ms;
    for (;;) {
        int64_t fate = WIRE__RESTORE__FATE__UNKNOWN;
        invocation_close(invocation);
        bool answered = send_piece(invocation, &inquiry, note_fate, &fate) == EXIT_OK;
        if (fate == WIRE__RESTORE__FATE__UNDER_WAY) {
            deadline_ms = clock_now_ms() + patience_ms;
        } else if (answered || clock_now_ms() >= deadline_ms) {
            return fate;
        }
        struct timespec pause = clock_timespec(INQUIRY_INTERVAL_MS);
        nanosleep(&pause, NULL);
    }
}

/* A restore ends every session, this one included, so no error proves that it has failed. */
static enum exit_status conclude(struct invocation *invocation, Wire__Restore *piece)
{
    struct text trouble = {0};
    piece->last = true;
    invocation->trouble = &trouble;
    enum exit_status status = send_piece(invocation, piece, invocation_ignore, NULL);
    struct text cause = trouble;
    int64_t fate =
        status == EXIT_OK ? WIRE__RESTORE__FATE__DONE : learn_fate(invocation, piece->store);
    invocation->trouble = NULL;
    switch (fate) {
    case WIRE__RESTORE__FATE__DONE:
        return EXIT_OK;
    case WIRE__RESTORE__FATE__NOT_DONE:
        return complain(EXIT_FAILED, "nothing was restored: %s", cause.chars);
    default:
        return complain(EXIT_NO_STORE,
                        "the store has not said whether the restore took effect, which `storectl "
                        "jobs` will show: %s",
                        cause.chars);
    }
}

static enum exit_status run_restore(struct invocation *invocation)
{
    const char *path = invocation->arguments[0];
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (file == NULL) {
        return cannot_read(invocation);
    }
    Wire__Restore piece = WIRE__RESTORE__INIT;
    piece.force = force;
    random_fill(&piece.store, sizeof piece.store);
    piece.store |= 1;
    enum exit_status status = upload(invocation, file, &piece);
    fclose(file);
    status = status == EXIT_OK ? conclude(invocation, &piece) : status;
    return status == EXIT_OK && invocation->json
               ? json_print(json_pack("{sI}", "bytes", (json_int_t)piece.offset))
               : status;
}

const struct command COMMAND_RESTORE = {
    .name = "restore",
    .usage = "FILE",
    .summary = "make a backup the store's state; - is standard input",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags = {&FORCE_FLAG},
    .run = run_restore,
};
