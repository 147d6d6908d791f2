/* The commands that read, change and wait for a job's keys. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/parse.h"
#include "storectl/command.h"
#include "storectl/json.h"

static ProtobufCBinaryData argument(const struct cli *cli, int index)
{
    const char *word = index < cli->argument_count ? cli->arguments[index] : "";
    return wire_bytes(word, strlen(word));
}

/* Bytes for a terminal are escaped, since a stranger may have chosen them. */
static enum exit_status print_bytes(ProtobufCBinaryData bytes, bool escape)
{
    char *escaped = escape ? text_escape(bytes.data, bytes.len) : NULL;
    if (escape && escaped == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    bytes = escape ? wire_bytes(escaped, strlen(escaped)) : bytes;
    if (bytes.len > 0) {
        fwrite(bytes.data, 1, bytes.len, stdout);
    }
    free(escaped);
    return EXIT_OK;
}

/* Reads standard input to its end. The caller frees `bytes`, which starts empty. Sets errno. */
static bool read_input(ProtobufCBinaryData *bytes)
{
    size_t capacity = 0;
    while (ARRAY_RESERVE(bytes->data, capacity, bytes->len + BUFSIZ)) {
        size_t size = fread(bytes->data + bytes->len, 1, capacity - bytes->len, stdin);
        if (size == 0) {
            return ferror(stdin) == 0;
        }
        bytes->len += size;
    }
    return false;
}

static enum exit_status run_set(struct cli *cli)
{
    ProtobufCBinaryData key = argument(cli, 0);
    ProtobufCBinaryData value = argument(cli, 1);
    ProtobufCBinaryData input = {0};
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = 1;
    set.keys = &key;
    set.values = cli->argument_count > 1 ? &value : &input;
    enum exit_status status =
        set.values == &input && !read_input(&input)
            ? print_error(EXIT_FAILED, "cannot read the value from standard input: %s",
                          strerror(errno))
            : cli_request(cli, REQUEST(SET, set, &set), NULL, NULL);
    free(input.data);
    return status;
}

const struct subcommand COMMAND_SET = {
    .name = "set",
    .usage = "KEY [VALUE]",
    .summary = "set a key, to standard input if no value is given",
    .least_arguments = 1,
    .most_arguments = 2,
    .needs_job = true,
    .run = run_set,
};

static bool raw;
static const struct flag RAW_FLAG = {"raw", NULL, flag_read_bool, &raw,
                                     .help = "print the exact bytes, with no newline"};

static enum exit_status print_value(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)context;
    ProtobufCBinaryData value = reply->n_values > 0 ? reply->values[0] : wire_bytes(NULL, 0);
    if (cli->json) {
        return json_print(json_pack("{so}", "value", json_of_bytes(value.data, value.len)));
    }
    enum exit_status status = print_bytes(value, !raw && isatty(STDOUT_FILENO) == 1);
    fputs(raw ? "" : "\n", stdout);
    return status;
}

static enum exit_status run_get(struct cli *cli)
{
    ProtobufCBinaryData key = argument(cli, 0);
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = &key;
    return cli_request(cli, REQUEST(GET, get, &get), print_value, NULL);
}

const struct subcommand COMMAND_GET = {
    .name = "get",
    .usage = "KEY",
    .summary = "print a value; with --timeout, wait for it",
    .least_arguments = 1,
    .most_arguments = 1,
    .needs_job = true,
    .flags = {&RAW_FLAG},
    .run = run_get,
};

static enum exit_status print_sum(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)context;
    if (cli->json) {
        return json_print(json_pack("{sI}", "value", (json_int_t)reply->number));
    }
    printf("%" PRId64 "\n", reply->number);
    return EXIT_OK;
}

static enum exit_status run_add(struct cli *cli)
{
    Wire__Add add = WIRE__ADD__INIT;
    add.key = argument(cli, 0);
    add.amount = 1;
    struct text why;
    if (cli->argument_count > 1 &&
        !parse_integer(cli->arguments[1], INT64_MIN, INT64_MAX, &add.amount, &why)) {
        return print_error(EXIT_USAGE, "the amount %s", why.chars);
    }
    return cli_request(cli, REQUEST(ADD, add, &add), print_sum, NULL);
}

const struct subcommand COMMAND_ADD = {
    .name = "add",
    .usage = "KEY [AMOUNT]",
    .summary = "add to a counter (1 by default) and print the sum",
    .least_arguments = 1,
    .most_arguments = 2,
    .needs_job = true,
    .run = run_add,
};

static enum exit_status print_existed(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)context;
    return cli->json ? json_print(json_pack("{sb}", "existed", reply->flag)) : EXIT_OK;
}

static enum exit_status run_del(struct cli *cli)
{
    Wire__Key key = WIRE__KEY__INIT;
    key.key = argument(cli, 0);
    return cli_request(cli, REQUEST(REMOVE, remove, &key), print_existed, NULL);
}

const struct subcommand COMMAND_DEL = {
    .name = "del",
    .usage = "KEY",
    .summary = "delete a key, if it exists",
    .least_arguments = 1,
    .most_arguments = 1,
    .needs_job = true,
    .run = run_del,
};

static enum exit_status print_keys(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)context;
    enum exit_status status = EXIT_OK;
    if (cli->json) {
        json_t *keys = json_array();
        bool whole = true;
        for (size_t i = 0; i < reply->n_values && whole; i++) {
            whole = json_array_append_new(
                        keys, json_of_bytes(reply->values[i].data, reply->values[i].len)) == 0;
        }
        status = json_print(whole ? json_pack("{sO}", "keys", keys) : NULL);
        json_decref(keys);
        return status;
    }
    for (size_t i = 0; i < reply->n_values && status == EXIT_OK; i++) {
        status = print_bytes(reply->values[i], true); /* Even in a pipe, a key must be one line. */
        putchar('\n');
    }
    return status;
}

static enum exit_status run_list(struct cli *cli)
{
    Wire__List list = WIRE__LIST__INIT;
    list.prefix = argument(cli, 0);
    return cli_request(cli, REQUEST(LIST, list, &list), print_keys, NULL);
}

const struct subcommand COMMAND_LIST = {
    .name = "list",
    .usage = "[PREFIX]",
    .summary = "print the keys, one a line",
    .most_arguments = 1,
    .needs_job = true,
    .run = run_list,
};

static enum exit_status run_wait(struct cli *cli)
{
    Wire__Keys wait = WIRE__KEYS__INIT;
    wait.keys = calloc((size_t)cli->argument_count, sizeof *wait.keys);
    if (wait.keys == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    for (int i = 0; i < cli->argument_count; i++) {
        wait.keys[wait.n_keys++] = argument(cli, i);
    }
    Wire__Request *request = REQUEST(WAIT, wait, &wait);
    request->timeout_ms = cli->environment.timeout_ms;
    enum exit_status status = cli_request(cli, request, NULL, NULL);
    free(wait.keys);
    return status;
}

const struct subcommand COMMAND_WAIT = {
    .name = "wait",
    .usage = "KEY...",
    .summary = "wait until the keys exist (MUSTER_TIMEOUT, else 10m)",
    .least_arguments = 1,
    .most_arguments = INT_MAX,
    .needs_job = true,
    .run = run_wait,
};

static enum exit_status run_barrier(struct cli *cli)
{
    Wire__Meet meet = WIRE__MEET__INIT;
    meet.key = argument(cli, 0);
    struct text why;
    if (!parse_integer(cli->arguments[1], 1, INT32_MAX, &meet.size, &why)) {
        return print_error(EXIT_USAGE, "the number of callers %s", why.chars);
    }
    Wire__Request *request = REQUEST(MEET, meet, &meet);
    request->timeout_ms = cli->environment.timeout_ms;
    return cli_request(cli, request, NULL, NULL);
}

const struct subcommand COMMAND_BARRIER = {
    .name = "barrier",
    .usage = "NAME COUNT",
    .summary = "wait until COUNT callers are waiting under NAME",
    .least_arguments = 2,
    .most_arguments = 2,
    .needs_job = true,
    .run = run_barrier,
};
