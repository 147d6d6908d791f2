/* Turns the user's command line and hostfile into an ordinary muster-run command for each host. */
#include "run/hostfile/remote_plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/random.h"
#include "run/config/flags.h"
#include "run/hostfile/exports.h"
#include "run/hostfile/remote.h"

static bool is_given(const struct options *options, const char *name)
{
    size_t i = 0;
    while (strcmp(FLAGS[i].name, name) != 0) {
        i++;
    }
    return options->flag_values[i] != NULL;
}

static bool add(struct evbuffer *out, enum remote_command command, const char *string)
{
    return evbuffer_add_printf(out, "%c%s%c", command, string, '\0') >= 0;
}

static bool add_flag(struct evbuffer *out, const char *name, const char *value)
{
    return evbuffer_add_printf(out, "%c--%s=%s%c", REMOTE_ARGUMENT, name, value, '\0') >= 0;
}

/* With --master=rank0, the port on the line is that worker's, and not the store's. */
static bool master_is_endpoint(const struct remote_plan *plan)
{
    return plan->needs_endpoint && !plan->options->master_on_rank0;
}

static bool add_users_flags(const struct remote_plan *plan)
{
    bool fine = true;
    for (size_t i = 0; i < FLAG_COUNT && fine; i++) {
        const char *name = FLAGS[i].name;
        const char *value = plan->options->flag_values[i];
        bool is_master = strcmp(name, "master-addr") == 0 || strcmp(name, "master-port") == 0;
        if (value == NULL || strcmp(name, "hostfile") == 0 || strcmp(name, "export") == 0 ||
            (is_master && master_is_endpoint(plan))) {
            continue;
        }
        if (FLAGS[i].value != NULL) {
            fine = add_flag(plan->common, name, value);
        } else if (strcmp(value, "1") == 0) {
            /* Other values came from variables, which are exported. */
            fine = add(plan->common, REMOTE_ARGUMENT, PHRASE("--%s", name));
        }
    }
    return fine;
}

static struct phrase random_hex(void)
{
    uint64_t bits[2];
    random_fill(bits, sizeof bits);
    return phrase_of("%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}

/* Makes up a job name and a token where the user gave none. A standing store has its own tokens. */
static bool add_name_and_token(const struct remote_plan *plan)
{
    const struct options *options = plan->options;
    const struct environment *environment = &options->environment;
    bool has_name = options->id != NULL || parse_env("MUSTER_JOB") != NULL;
    bool needs_token = environment->addr == NULL && environment->credentials.token == NULL &&
                       environment->credentials.token_file == NULL;
    return (has_name ||
            add_flag(plan->common, "rdzv-id", PHRASE("run-%.16s", random_hex().chars))) &&
           (!needs_token ||
            add(plan->common, REMOTE_SETENV, PHRASE("MUSTER_TOKEN=%s", random_hex().chars)));
}

static bool choose_hosts(struct remote_plan *plan, struct text *why)
{
    const struct options *options = plan->options;
    struct hosts *hosts = &plan->hosts;
    bool is_sized = is_given(options, "nnodes");
    plan->min_nodes = is_sized ? options->min_nodes : (uint32_t)hosts->count;
    plan->max_nodes = is_sized ? options->max_nodes : (uint32_t)hosts->count;
    if (hosts->count < plan->min_nodes) {
        return text_fail(why, "--nnodes needs %u hosts, but %s lists %zu; lower or drop the flag",
                         plan->min_nodes, QUOTED(options->hostfile), hosts->count);
    }
    if (options->max_restarts == 0) { /* The job could make no use of spares. */
        hosts->count = MIN(hosts->count, plan->max_nodes);
    }
    for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (options->processes > host->max_slots) {
            return text_fail(why, "--nproc-per-node is %d, but %s has max_slots=%d; change one",
                             options->processes, host->name.chars, host->max_slots);
        }
    }
    return true;
}

static bool write_common(struct remote_plan *plan, struct text *why)
{
    /* This keeps symbolic links, which may differ by host. */
    char *folder = get_current_dir_name();
    if (folder == NULL ||
        readlink("/proc/self/exe", plan->launcher, sizeof plan->launcher - 1) < 0) {
        text_fail(why, "cannot find the working folder or muster-run itself (%s)", strerror(errno));
        free(folder);
        return false;
    }
    struct evbuffer *out = plan->common = evbuffer_new();
    text_fail(why, "out of memory");
    bool fine = out != NULL && add(out, REMOTE_CHDIR, folder) &&
                add(out, REMOTE_ARGUMENT, plan->launcher) && add_users_flags(plan) &&
                add_flag(out, "nnodes", PHRASE("%u:%u", plan->min_nodes, plan->max_nodes)) &&
                exports_write(plan->options->exported, out, why) && add_name_and_token(plan);
    free(folder);
    return fine;
}

bool remote_plan_prepare(struct remote_plan *plan, const struct options *options, struct text *why)
{
    *plan = (struct remote_plan){.options = options};
    if (options->standalone || options->per_task || is_given(options, "node-rank")) {
        return text_fail(why, "--hostfile places the nodes itself; drop --standalone, --per-task "
                              "and --node-rank");
    }
    if (!hosts_read(&plan->hosts, options->hostfile, why)) {
        return text_fail(why, "--hostfile: %s", why->chars);
    }
    if (!choose_hosts(plan, why)) {
        return false;
    }
    plan->needs_endpoint =
        plan->hosts.count > 1 && options->endpoint == NULL && options->environment.addr == NULL;
    const char *master = options->master_addr;
    if (master != NULL && !address_parse(master, strlen(master), 0, &(struct address){0}, why)) {
        return text_fail(why, "--master-addr: %s", why->chars);
    }
    return write_common(plan, why);
}

void remote_plan_free(struct remote_plan *plan)
{
    free(plan->hosts.items);
    if (plan->common != NULL) {
        evbuffer_free(plan->common);
    }
}

static struct phrase choose_endpoint(const struct remote_plan *plan, struct address endpoint)
{
    const char *master = plan->options->master_addr;
    if (plan->options->master_port > 0 && master_is_endpoint(plan)) {
        endpoint.port = (uint16_t)plan->options->master_port;
    }
    if (master != NULL) {
        address_parse(master, strlen(master), endpoint.port, &endpoint, &(struct text){0});
    }
    return phrase_address(&endpoint);
}

bool remote_plan_write(const struct remote_plan *plan, size_t index, const struct address *offered,
                       struct evbuffer *out)
{
    const struct hosts *hosts = &plan->hosts;
    /* A pin would keep a job from shrinking, or a spare from taking a place. */
    bool is_pinned = plan->min_nodes == hosts->count && plan->max_nodes == hosts->count;
    const void *common = evbuffer_pullup(plan->common, -1);
    bool fine = common != NULL &&
                evbuffer_add(out, common, evbuffer_get_length(plan->common)) == 0 &&
                (!is_pinned || add_flag(out, "node-rank", PHRASE("%zu", index))) &&
                (is_given(plan->options, "nproc-per-node") ||
                 add_flag(out, "nproc-per-node", PHRASE("%d", hosts->items[index].slots))) &&
                (!plan->needs_endpoint ||
                 add_flag(out, "rdzv-endpoint", choose_endpoint(plan, *offered).chars)) &&
                add(out, REMOTE_ARGUMENT, "--");
    for (char **word = plan->options->words; *word != NULL && fine; word++) {
        fine = add(out, REMOTE_ARGUMENT, *word);
    }
    return fine && add(out, REMOTE_START, "");
}
