/* What every command is given: its arguments, the common flags, and a connection to the store. */
#pragma once

#include "link/environment.h"
#include "link/link.h"

enum exit_status {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_ABSENT = 3, /* No such job or key, or the wait timed out. */
    EXIT_NO_STORE = 4,
    EXIT_DENIED = 5,
    EXIT_STANDBY = 6,
};

struct cli {
    const char *addr, *job; /* `job` may be empty. */
    const char *token_file;
    bool json;
    bool has_timeout;
    uint32_t timeout_ms;
    bool discovers; /* No address was given, so requests about a job go to wherever it is. */
    bool repeats;   /* The command prints again and again, as with --watch or --follow. */
    char **arguments;
    int argument_count;

    struct environment environment;
    struct text *failure; /* If set, it takes a request's error in place of stderr. */
    struct event_base *base;
    struct link *link;
};

/* Handles the reply to a request that succeeded. */
typedef enum exit_status reply_handler(struct cli *cli, const Wire__Reply *reply, void *context);

/*
 * Sends the request and waits for its reply, or prints the error. --timeout replaces the
 * request's; without either, a store that is down is reported at once. Without `handle`, success
 * is silent, or with --json an empty object.
 */
enum exit_status cli_request(struct cli *cli, const Wire__Request *request, reply_handler *handle,
                             void *context);

/* A `handle` that prints nothing, even with --json. */
reply_handler cli_ignore_reply;

/*
 * Connects for requests that may take long. A store that is down is reported at once, and one that
 * is up keeps the session while a slow file or pipe holds this process up.
 */
enum exit_status cli_begin_transfer(struct cli *cli);

/* Closes the connection. The next request opens a new one. */
void cli_disconnect(struct cli *cli);

/* Prints "storectl: " and the message, and returns `status`. */
enum exit_status print_error(enum exit_status status, const char *format, ...) PRINTF_LIKE(2, 3);
