/* `storectl salvage`: puts a damaged job back in service, or saves a damaged data folder. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "storectl/command.h"
#include "storectl/json.h"
#include "storectl/view.h"

enum {
    SALVAGE_TIMEOUT_MS = 60 * 1000
};

static const char *data_dir;
static const struct flag DATA_DIR_FLAG = {
    "data-dir", "DIR", flag_read_string, &data_dir,
    .help = "a folder that musterd refuses, to save as the backup FILE"};

static enum exit_status print_json(const Wire__Reply *reply, uint32_t lost)
{
    json_t *names = json_array();
    for (size_t i = 0; i < reply->n_values; i++) {
        struct phrase name = phrase_escaped(reply->values[i].data, reply->values[i].len, "");
        json_array_append_new(names, json_string(name.chars));
    }
    return json_print(json_pack("{sI sI so}", "kept", (json_int_t)reply->number, "lost",
                                (json_int_t)lost, "lost_names", names));
}

static enum exit_status print_salvage(struct cli *cli, const Wire__Reply *reply, void *job)
{
    uint32_t lost = reply->lost_count;
    if (cli->json) {
        return print_json(reply, lost);
    }
    printf("job %s is salvaged: %" PRId64 " of its keys and queue items kept, %u lost\n",
           QUOTED(job), reply->number, lost);
    for (size_t i = 0; i < reply->n_values; i++) {
        printf("  lost %s\n", QUOTED_BYTES(reply->values[i].data, reply->values[i].len));
    }
    return EXIT_OK;
}

/* Only musterd knows what is in a data folder. The one beside this program is of its release. */
static enum exit_status salvage_folder(const struct cli *cli)
{
    if (cli->argument_count == 0 || cli->json) {
        return print_error(EXIT_USAGE,
                           "usage: storectl salvage --data-dir DIR FILE, without --json");
    }
    char *words[] = {"musterd",   "--data-dir",      wire_string(data_dir),
                     "--salvage", cli->arguments[0], NULL};
    char path[PATH_MAX + sizeof "musterd"] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX - 1) > 0 ? strrchr(path, '/') : NULL;
    if (slash != NULL) {
        memcpy(slash + 1, "musterd", sizeof "musterd");
        execv(path, words);
    }
    execvp(words[0], words);
    return print_error(EXIT_FAILED,
                       "cannot run musterd, which reads the folder: %s; install it here",
                       strerror(errno));
}

static enum exit_status run_salvage(struct cli *cli)
{
    if (data_dir != NULL) {
        return salvage_folder(cli);
    }
    Wire__Salvage salvage = WIRE__SALVAGE__INIT;
    salvage.job = wire_string(view_take_job(cli));
    if (salvage.job[0] == '\0') {
        return print_error(EXIT_USAGE,
                           "name the job to salvage; `storectl jobs` shows which are damaged");
    }
    Wire__Request *request = REQUEST(SALVAGE, salvage, &salvage);
    request->timeout_ms = SALVAGE_TIMEOUT_MS;
    enum exit_status status = cli_begin_transfer(cli);
    return status == EXIT_OK ? cli_request(cli, request, print_salvage, salvage.job) : status;
}

const struct subcommand COMMAND_SALVAGE = {
    .name = "salvage",
    .usage = "JOB|FILE",
    .summary = "get back what is whole of a damaged job, or of --data-dir",
    .most_arguments = 1,
    .flags = {&DATA_DIR_FLAG},
    .run = run_salvage,
};
