/* `storectl status`: what each job is doing, and whom it is waiting for. */
#include <inttypes.h>
#include <stdio.h>

#include "storectl/json.h"

/* A job of any size fits one screen. */
enum {
    SHOWN_WAITS = 4,
    SHOWN_NODES = 8,
    SHOWN_GROUPS = 4,
    SHOWN_MESHES = 2
};

static struct ranks ranks_of(const Wire__Ranks *wire)
{
    struct ranks ranks;
    ranks_from_wire(wire, INT32_MAX, &ranks);
    return ranks;
}

static struct phrase list_of(const Wire__Ranks *wire)
{
    struct ranks ranks = ranks_of(wire);
    return ranks.count > 0 ? phrase_ranks(&ranks, NULL) : phrase_of("-");
}

/* The heading appears on a section's first row only. */
static void print_row(const char *heading, size_t index, const char *text)
{
    struct text line = {0};
    text_add_printable(&line, text);
    printf("  %-9s %s\n", index == 0 ? heading : "", line.chars);
}

static void print_rest(size_t shown, size_t total)
{
    if (total > shown) {
        print_row("", 0, PHRASE("and %zu more", total - shown));
    }
}

static void print_members(const Wire__Members *members)
{
    const struct {
        const char *name;
        const Wire__Ranks *ranks;
    } parts[] = {
        {"alive", members->alive},     {"left", members->left},
        {"lost", members->lost},       {"disconnected", members->disconnected},
        {"stopped", members->stopped}, {"never connected", members->never_connected},
    };
    struct text text = {0};
    for (size_t i = 0; i < LENGTH(parts); i++) {
        if (ranks_of(parts[i].ranks).count > 0) {
            text_add(&text, "%s%s %s", text.length > 0 ? "; " : "", parts[i].name,
                     list_of(parts[i].ranks).chars);
        }
    }
    print_row("ranks", 0, text.chars);
}

static void print_nodes(const char *heading, Wire__Node *const *nodes, size_t count, size_t total)
{
    size_t shown = MIN(count, SHOWN_NODES);
    size_t host_width = 0;
    size_t ranks_width = 0;
    for (size_t i = 0; i < shown; i++) {
        host_width = MAX(host_width, strlen(ESCAPED(nodes[i]->host)));
        ranks_width = MAX(ranks_width, strlen(list_of(nodes[i]->ranks).chars));
    }
    for (size_t i = 0; i < shown; i++) {
        const Wire__Node *node = nodes[i];
        struct text text = {0};
        text_add(&text, "%-*s  %-*s  %s", (int)host_width, ESCAPED(node->host), (int)ranks_width,
                 list_of(node->ranks).chars, node->state);
        if (strcmp(node->state, "disconnected") == 0) {
            text_add(&text, " for %s", DURATION(node->silent_ms));
        }
        if (node->topology[0] != '\0') {
            text_add(&text, "  (%s)", ESCAPED(node->topology));
        }
        print_row(heading, i, text.chars);
    }
    print_rest(shown, total);
}

static void print_groups(const Wire__JobStatus *job)
{
    for (size_t i = 0; i < MIN(job->n_meshes, SHOWN_MESHES); i++) {
        print_row(
            "meshes", i,
            PHRASE("%s over %s", ESCAPED(job->meshes[i]->shape), ESCAPED(job->meshes[i]->group)));
    }
    print_rest(SHOWN_MESHES, job->n_meshes);
    for (size_t i = 0; i < MIN(job->n_groups, SHOWN_GROUPS); i++) {
        print_row(
            "groups", i,
            PHRASE("%s: %s", ESCAPED(job->groups[i]->name), list_of(job->groups[i]->ranks).chars));
    }
    print_rest(SHOWN_GROUPS, job->group_count);
}

static void print_progress(const Wire__Progress *progress)
{
    struct ranks lagging = ranks_of(progress->lagging);
    struct text text = {0};
    text_add(&text, "%" PRIu64, progress->lowest);
    if (progress->highest != progress->lowest) {
        text_add(&text, " to %" PRIu64, progress->highest);
    }
    if (lagging.count > 0) {
        text_add(&text, "; %s lag%s", RANKS(&lagging), lagging.count == 1 ? "s" : "");
    }
    print_row("progress", 0, text.chars);
}

static void print_job(const Wire__JobStatus *job)
{
    printf("job %s: %s", QUOTED(job->name), ESCAPED(job->state));
    if (job->generation > 0) {
        printf(", generation %u, %u rank%s on %u node%s", job->generation, job->world_size,
               PLURAL(job->world_size), job->node_count, PLURAL(job->node_count));
    }
    if (job->restarts > 0) {
        printf(", %u restart%s", job->restarts, PLURAL(job->restarts));
    }
    putchar('\n');
    if (job->cause[0] != '\0') {
        print_row("cause", 0, job->cause);
    }
    for (size_t i = 0; i < MIN(job->n_waits, SHOWN_WAITS); i++) {
        print_row("waits", i, job->waits[i]->message);
    }
    print_rest(SHOWN_WAITS, job->wait_count);
    if (job->members != NULL) {
        print_members(job->members);
    }
    if (job->progress != NULL) {
        print_progress(job->progress);
    }
    print_nodes("nodes", job->nodes, job->n_nodes, job->node_count);
    print_nodes("outside", job->waiting, job->n_waiting, job->waiting_count);
    print_groups(job);
    print_row("keys", 0,
              PHRASE("%" PRIu64 " of the job, %" PRIu64 " of the generation", job->job_keys,
                     job->generation_keys));
}

static enum exit_status print_status(struct invocation *invocation, const Wire__Reply *reply,
                                     void *context)
{
    (void)context;
    const Wire__Status *status = reply->status;
    if (status == NULL) {
        return complain(EXIT_NO_STORE, "the store's reply has no status");
    }
    if (invocation->json) {
        return json_print(json_of_message(&status->base));
    }
    for (size_t i = 0; i < status->n_jobs; i++) {
        fputs(i > 0 ? "\n" : "", stdout);
        print_job(status->jobs[i]);
    }
    if (status->n_jobs == 0) {
        printf("no jobs (musterd %s, up for %s)\n", ESCAPED(status->version),
               DURATION(status->uptime_ms));
    }
    return EXIT_OK;
}

static enum exit_status run_status(struct invocation *invocation)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job =
        wire_string(invocation->argument_count > 0 ? invocation->arguments[0] : invocation->job);
    invocation->job = ""; /* Connecting as the job would create it. */
    return invocation_ask(invocation, REQUEST(STATUS, status, &query), print_status, NULL);
}

const struct command COMMAND_STATUS = {
    "status", "[JOB]",   "show jobs, their members and groups, and whom each wait misses", 0, 1,
    false,    run_status};
