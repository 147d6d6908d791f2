/* `storectl status` and `jobs`: what each job is doing, and who holds it up. */
#include <inttypes.h>
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/frames.h"
#include "storectl/view.h"

/* A job of any size fits one screen, and so does a store of any size. */
enum {
    SHOWN_CULPRITS = 4,
    SHOWN_FRAMES = 4,
    SHOWN_TRACEBACK = 8,
    SHOWN_WAITS = 2,
    SHOWN_NODES = 4,
    SHOWN_NAMES = 3,
    SHOWN_JOBS = 20
};

/* From the most worrying to the least. */
enum health {
    MISMATCHED,
    DEADLOCKED,
    STUCK,
    FAILED,
    DEGRADED,
    WAITING,
    HEALTHY
};

static const struct {
    const char *kind; /* Of the diagnosis. */
    const char *verb;
    enum colour colour;
} HEALTHS[] = {
    [MISMATCHED] = {"mismatch", "has mismatched collectives", RED},
    [DEADLOCKED] = {"deadlock", "is deadlocked", RED},
    [STUCK] = {"stuck", "is stuck", RED},
    [FAILED] = {"", "", RED},
    [DEGRADED] = {"unwell", "is unwell", YELLOW},
    [WAITING] = {"waiting", "is waiting", BOLD},
    [HEALTHY] = {"", "", PLAIN},
};

/* Survivors have gone on after the failure, or a new run is forming. */
static bool cause_is_past(const Wire__JobStatus *job)
{
    return strcmp(job->state, "running") == 0 || strcmp(job->state, "paused") == 0 ||
           strcmp(job->state, "forming") == 0 || strcmp(job->state, "succeeded") == 0;
}

static enum health health_of(const Wire__JobStatus *job)
{
    bool failed = job->cause[0] != '\0' && !cause_is_past(job);
    enum health health = failed ? FAILED : HEALTHY;
    for (enum health each = MISMATCHED; each < health && job->diagnosis != NULL; each++) {
        health = strcmp(job->diagnosis->kind, HEALTHS[each].kind) == 0 ? each : health;
    }
    return health;
}

static const char *headline_of(const Wire__JobStatus *job)
{
    enum health health = health_of(job);
    return health == HEALTHY ? "" : health == FAILED ? job->cause : job->diagnosis->summary;
}

static void print_row(const char *heading, const char *text)
{
    if (text[0] != '\0') {
        printf("  %-9s ", heading);
        screen_print(PLAIN, "%s", text);
        putchar('\n');
    }
}

static struct phrase phrase_state(const Wire__JobStatus *job)
{
    struct text text = {0};
    text_add(&text, "%s", job->state);
    if (job->generation > 0) {
        text_add(&text, ", generation %u, %u rank%s on %u node%s", job->generation, job->world_size,
                 PLURAL(job->world_size), job->node_count, PLURAL(job->node_count));
    }
    if (job->restarts > 0) {
        text_add(&text, ", %u restart%s", job->restarts, PLURAL(job->restarts));
    }
    return phrase_of("%s", text.chars);
}

static struct phrase phrase_condition(const char *condition, uint64_t silent_ms)
{
    bool timed = strcmp(condition, "disconnected") == 0 || strcmp(condition, "silent") == 0;
    return timed ? phrase_of("%s for %s", condition, DURATION(silent_ms))
                 : phrase_of("%s", condition);
}

static void print_culprits(const Wire__Diagnosis *diagnosis)
{
    struct grid grid = {.heading = "look at"};
    uint32_t rest = diagnosis->rank_count;
    for (size_t i = 0; i < MIN(diagnosis->n_culprits, SHOWN_CULPRITS); i++) {
        const Wire__Culprit *culprit = diagnosis->culprits[i];
        struct ranks ranks = view_ranks(culprit->ranks);
        rest -= MIN(ranks.count, rest);
        GRID_ADD(&grid, BOLD, ESCAPED(culprit->host), RANKS(&ranks),
                 phrase_condition(culprit->condition, culprit->silent_ms).chars,
                 culprit->n_pids > 0 ? PHRASE("pid%s %s", PLURAL(culprit->n_pids),
                                              phrase_pids(culprit->pids, culprit->n_pids).chars)
                                     : "");
    }
    if (rest > 0) {
        GRID_ADD(&grid, PLAIN,
                 PHRASE("and %u more rank%s; `storectl members` has all", rest, PLURAL(rest)));
    }
    grid_print(&grid);
    if (diagnosis->stack != NULL) {
        print_row("stack", diagnosis->stack->who);
        frames_print(diagnosis->stack, NULL, SHOWN_FRAMES, (int)strlen("  stack       "));
    }
    print_row("advice", diagnosis->advice);
}

/* Prints the last lines, since they name the error. */
static void print_traceback(const Wire__JobStatus *job)
{
    size_t first = job->n_traceback - MIN(job->n_traceback, SHOWN_TRACEBACK);
    const char *heading = "traceback";
    if (first > 0) {
        print_row(heading, PHRASE("(%zu earlier line%s; --json has all)", first, PLURAL(first)));
        heading = "";
    }
    for (size_t i = first; i < job->n_traceback; i++) {
        print_row(heading, job->traceback[i]);
        heading = job->traceback[i][0] != '\0' ? "" : heading;
    }
}

static void print_headline(const Wire__JobStatus *job)
{
    enum health health = health_of(job);
    if (health == HEALTHY) {
        screen_print(BOLD, "job %s: %s", QUOTED(job->name), phrase_state(job).chars);
    } else {
        screen_print(HEALTHS[health].colour, "job %s %s: %s", QUOTED(job->name),
                     health == FAILED ? PHRASE("(%s)", job->state) : HEALTHS[health].verb,
                     headline_of(job));
    }
    putchar('\n');
    if (job->diagnosis != NULL) {
        print_culprits(job->diagnosis);
    }
    print_row("state", health != HEALTHY ? phrase_state(job).chars : "");
    print_row(cause_is_past(job) ? "earlier" : "cause", health != FAILED ? job->cause : "");
    print_traceback(job);
    print_row("note", job->unavailable);
    if (job->hold_ms > 0) {
        print_row("held", PHRASE("for another %s, or until `storectl release`; no lease or "
                                 "deadline runs",
                                 DURATION(job->hold_ms)));
    }
}

static void print_waits(const Wire__JobStatus *job)
{
    if (job->n_waits == 0 ||
        (job->wait_count == 1 && strcmp(job->waits[0]->message, headline_of(job)) == 0)) {
        return;
    }
    size_t shown = MIN(job->n_waits, SHOWN_WAITS);
    for (size_t i = 0; i < shown; i++) {
        print_row(i == 0 ? "waits" : "", job->waits[i]->message);
    }
    print_row("", job->wait_count > shown ? PHRASE("and %zu more", job->wait_count - shown) : "");
}

static void print_members(const Wire__Members *members)
{
    const struct {
        const char *name;
        const Wire__Ranks *ranks;
    } parts[] = {
        {"alive", members->alive},
        {"left", members->left},
        {"lost", members->lost},
        {"disconnected", members->disconnected},
        {"silent", members->silent},
        {"stopped", members->stopped},
        {"never connected", members->never_connected},
    };
    struct text text = {0};
    for (size_t i = 0; i < LENGTH(parts); i++) {
        if (view_ranks(parts[i].ranks).count > 0) {
            text_add(&text, "%s%s %s", text.length > 0 ? "; " : "", parts[i].name,
                     WIRE_RANKS(parts[i].ranks));
        }
    }
    print_row("ranks", text.chars);
}

static void print_progress(const Wire__Progress *progress)
{
    struct ranks lagging = view_ranks(progress->lagging);
    struct text text = {0};
    text_add(&text, "%" PRIu64, progress->lowest);
    if (progress->highest != progress->lowest) {
        text_add(&text, " to %" PRIu64, progress->highest);
    }
    if (lagging.count > 0) {
        text_add(&text, "; %s lag%s", RANKS(&lagging), lagging.count == 1 ? "s" : "");
    }
    print_row("progress", text.chars);
}

/* Some node is always last, so this names one only if it is often last and far behind. */
static void print_straggler(const Wire__JobStatus *job)
{
    enum {
        LEAST_TIMES = 5,
        LEAST_DELAY_MS = 100
    };
    const Wire__Straggler *worst =
        job->n_stragglers > 0 && job->node_count > 1 ? job->stragglers[0] : NULL;
    if (worst != NULL && worst->times >= LEAST_TIMES && worst->delay_ms >= LEAST_DELAY_MS &&
        (job->n_stragglers == 1 || worst->delay_ms > 2 * job->stragglers[1]->delay_ms)) {
        print_row("slowest",
                  PHRASE("%s was last in %" PRIu64 " of %" PRIu64 " collectives, which cost %s",
                         ESCAPED(worst->host), worst->times, job->collectives,
                         DURATION(worst->delay_ms)));
    }
}

static void print_nodes(const Wire__JobStatus *job)
{
    if (job->n_nodes > SHOWN_NODES) {
        print_row("nodes", PHRASE("%s, %s and %u more", ESCAPED(job->nodes[0]->host),
                                  ESCAPED(job->nodes[1]->host), job->node_count - 2));
        return;
    }
    struct grid grid = {.heading = "nodes"};
    for (size_t i = 0; i < job->n_nodes; i++) {
        const Wire__Node *node = job->nodes[i];
        GRID_ADD(&grid, PLAIN, ESCAPED(node->host), WIRE_RANKS(node->ranks),
                 PHRASE("%s%s", phrase_condition(node->state, node->silent_ms).chars,
                        node->warm ? ", warm" : ""),
                 node->topology[0] != '\0' ? PHRASE("(%s)", ESCAPED(node->topology)) : "");
    }
    grid_print(&grid);
}

static void print_names(const char *heading, struct text *names, size_t shown, size_t total)
{
    if (total > shown) {
        text_add(names, "; and %zu more", total - shown);
    }
    print_row(heading, names->chars + MIN(names->length, strlen("; ")));
    names->length = 0;
    names->chars[0] = '\0';
}

static void print_lists(const Wire__JobStatus *job)
{
    struct text names = {0};
    size_t i = 0;
    for (i = 0; i < MIN(job->n_waiting, SHOWN_NAMES); i++) {
        text_add(&names, "; %s, %s%s", ESCAPED(job->waiting[i]->host), job->waiting[i]->state,
                 job->waiting[i]->warm ? ", warm" : "");
    }
    print_names("outside", &names, i, job->waiting_count);
    for (size_t node = 0, shown = 0; node < job->n_waiting && shown < SHOWN_NAMES; node++) {
        const Wire__Node *each = job->waiting[node];
        if (each->reason[0] != '\0') {
            struct text line = {0};
            text_add(&line, "%s: %s", ESCAPED(each->host), each->reason);
            print_row(shown++ == 0 ? "set aside" : "", line.chars);
        }
    }
    for (i = 0; i < MIN(job->n_meshes, SHOWN_NAMES); i++) {
        text_add(&names, "; %s over %s", ESCAPED(job->meshes[i]->shape),
                 ESCAPED(job->meshes[i]->group));
    }
    print_names("meshes", &names, i, job->n_meshes);
    for (i = 0; i < MIN(job->n_groups, SHOWN_NAMES); i++) {
        text_add(&names, "; %s of %u", ESCAPED(job->groups[i]->name), job->groups[i]->size);
    }
    print_names("groups", &names, i, job->group_count);
}

static void print_job(const Wire__JobStatus *job)
{
    print_headline(job);
    print_waits(job);
    if (job->members != NULL) {
        print_members(job->members);
    }
    if (job->progress != NULL) {
        print_progress(job->progress);
    }
    print_straggler(job);
    print_nodes(job);
    print_lists(job);
    print_row("keys", PHRASE("%" PRIu64 " of the job, %" PRIu64 " of the generation", job->job_keys,
                             job->generation_keys));
}

/* Lists the jobs, the most worrying first. */
static enum exit_status print_jobs(const Wire__Status *status, size_t most)
{
    if (status->n_jobs == 0) {
        printf("no jobs (musterd %s, up for %s)\n", ESCAPED(status->version),
               DURATION(status->uptime_ms));
        return EXIT_OK;
    }
    struct grid grid = {0};
    size_t shown = 0;
    GRID_ADD(&grid, BOLD, "JOB", "STATE", "GEN", "RANKS", "NODES", "KEYS", "BYTES", "IDLE",
             "DIAGNOSIS");
    for (enum health health = MISMATCHED; health <= HEALTHY; health++) {
        for (size_t i = 0; i < status->n_jobs && shown < most; i++) {
            const Wire__JobStatus *job = status->jobs[i];
            if (health_of(job) == health) {
                GRID_ADD(&grid, health < WAITING ? HEALTHS[health].colour : PLAIN,
                         ESCAPED(job->name),
                         PHRASE("%s%s", job->state, job->hold_ms > 0 ? ", held" : ""),
                         PHRASE("%u", job->generation), PHRASE("%u", job->world_size),
                         PHRASE("%u", job->node_count), PHRASE("%" PRIu64, job->stored_keys),
                         PHRASE("%" PRIu64, job->stored_bytes),
                         job->clients == 0 ? DURATION(job->idle_ms) : "-", headline_of(job));
                shown++;
            }
        }
    }
    if (shown < status->n_jobs) {
        GRID_ADD(&grid, PLAIN,
                 PHRASE("and %zu more; `storectl jobs` lists all", status->n_jobs - shown));
    }
    return grid_print(&grid);
}

static enum exit_status print_status(struct cli *cli, const Wire__Reply *reply, void *as_list)
{
    const Wire__Status *status = reply->status;
    if (cli->json) {
        return view_print_json(cli, json_of_message(&status->base));
    }
    enum exit_status result = EXIT_OK;
    if (*(bool *)as_list || status->n_jobs != 1) {
        result = print_jobs(status, *(bool *)as_list ? SIZE_MAX : SHOWN_JOBS);
    } else {
        print_job(status->jobs[0]);
    }
    if (status->cannot_write[0] != '\0') {
        screen_print(RED, "the store takes no changes: %s", status->cannot_write);
        putchar('\n');
    }
    return result;
}

static enum exit_status show(struct cli *cli, bool as_list)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job = wire_string(view_take_job(cli));
    query.stacks = !as_list;
    return view_watch(cli, REQUEST(STATUS, status, &query), print_status, &as_list);
}

static enum exit_status run_status(struct cli *cli)
{
    return show(cli, false);
}

const struct subcommand COMMAND_STATUS = {
    .name = "status",
    .usage = "[JOB]",
    .summary = "say who holds a job up, or which jobs need a look",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_status,
};

static enum exit_status run_jobs(struct cli *cli)
{
    return show(cli, true);
}

const struct subcommand COMMAND_JOBS = {
    .name = "jobs",
    .usage = "",
    .summary = "list every job and what it holds, the most worrying first",
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_jobs,
};
