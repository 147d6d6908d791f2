/* Asks for a store's status and prints it, once or with --watch. */
#include "storectl/view.h"

#include <stdio.h>

#include "base/clock.h"

enum {
    /* An inspection interrupts workers, so a healthy job gets none and a watched one few. */
    INSPECTED_WAIT_MS = 3000,
    INSPECTION_INTERVAL_MS = 10000
};

static bool watch;
static uint32_t interval_ms = 1000;

const struct flag WATCH_FLAG = {"watch", NULL, flag_read_bool, &watch,
                                .help = "show it again and again"};
const struct flag INTERVAL_FLAG = {"interval", "TIME", flag_read_positive_duration, &interval_ms,
                                   .help = "the pause of --watch (1s)"};

struct ranks view_ranks(const Wire__Ranks *wire)
{
    struct ranks ranks;
    ranks_from_wire(wire, INT32_MAX, &ranks);
    return ranks;
}

struct phrase phrase_wire_ranks(const Wire__Ranks *wire)
{
    struct ranks ranks = view_ranks(wire);
    return ranks.count > 0 ? phrase_ranks(&ranks, NULL) : phrase_of("-");
}

const char *view_take_job(struct cli *cli)
{
    const char *job = cli->argument_count > 0 ? cli->arguments[0] : cli->job;
    cli->job = ""; /* Connecting as the job would create it, or keep it alive. */
    return job;
}

enum exit_status view_print_json(const struct cli *cli, json_t *value)
{
    return cli->repeats ? json_print_line(value) : json_print(value);
}

json_t *view_json_of_fields(const ProtobufCMessage *message, const char *const *names)
{
    json_t *all = json_of_message(message);
    json_t *some = json_object();
    for (; some != NULL && *names != NULL; names++) {
        if (json_object_set(some, *names, json_object_get(all, *names)) != 0) {
            json_decref(some);
            some = NULL;
        }
    }
    json_decref(all);
    return some;
}

bool view_pause(struct cli *cli, enum exit_status status, uint32_t ms)
{
    bool outage = (status == EXIT_NO_STORE || status == EXIT_STANDBY) && cli->link != NULL &&
                  link_welcome(cli->link) != NULL;
    struct timeval pause = clock_timeval(ms);
    return fflush(stdout) == 0 && (status == EXIT_OK || outage) &&
           event_base_loopexit(cli->base, &pause) == 0 && event_base_dispatch(cli->base) == 0;
}

struct view_refresh {
    reply_handler *print;
    void *context;
    size_t count;
    uint64_t next_inspection_ms;
    char to_inspect[LONGEST_NAME + 1]; /* The job to inspect before printing, if any. */
};

static bool is_worth_inspecting(const Wire__Status *status)
{
    const Wire__Diagnosis *diagnosis = status->n_jobs == 1 ? status->jobs[0]->diagnosis : NULL;
    return diagnosis != NULL && diagnosis->n_culprits > 0 &&
           diagnosis->waited_ms >= INSPECTED_WAIT_MS;
}

/* A refusal, as for a read-only token, is ignored: the status then has no stacks. */
static void inspect_culprits(struct cli *cli, char *job)
{
    Wire__Inspect inspect = WIRE__INSPECT__INIT;
    inspect.job = job;
    inspect.purpose = WIRE__INSPECT__PURPOSE__CULPRITS;
    struct text refusal;
    struct text *failure = cli->failure;
    cli->failure = &refusal;
    cli_request(cli, REQUEST(INSPECT, inspect, &inspect), cli_ignore_reply, NULL);
    cli->failure = failure;
}

static enum exit_status print_refresh(struct cli *cli, const Wire__Reply *reply, void *context)
{
    struct view_refresh *refresh = context;
    if (reply->status == NULL) {
        return print_error(EXIT_FAILED, "the store's reply has no status");
    }
    if (clock_now_ms() >= refresh->next_inspection_ms && is_worth_inspecting(reply->status)) {
        snprintf(refresh->to_inspect, sizeof refresh->to_inspect, "%s",
                 reply->status->jobs[0]->name);
        return EXIT_OK;
    }
    if (watch && !cli->json && screen_is_terminal()) {
        fputs("\033[H\033[J", stdout);
    } else if (!cli->json && refresh->count++ > 0) {
        putchar('\n');
    }
    return refresh->print(cli, reply, refresh->context);
}

static enum exit_status refresh_view(struct cli *cli, const Wire__Request *request,
                                     struct view_refresh *refresh)
{
    refresh->to_inspect[0] = '\0';
    enum exit_status status = cli_request(cli, request, print_refresh, refresh);
    if (refresh->to_inspect[0] != '\0') {
        inspect_culprits(cli, refresh->to_inspect);
        refresh->next_inspection_ms = UINT64_MAX;
        status = cli_request(cli, request, print_refresh, refresh);
        refresh->next_inspection_ms = clock_now_ms() + INSPECTION_INTERVAL_MS;
    }
    return status;
}

enum exit_status view_watch(struct cli *cli, const Wire__Request *request, reply_handler *print,
                            void *context)
{
    struct view_refresh refresh = {.print = print,
                                   .context = context,
                                   .next_inspection_ms = request->status->stacks ? 0 : UINT64_MAX};
    cli->repeats = watch;
    setvbuf(stdout, NULL, _IOFBF, 0); /* A screen that is written at once does not flicker. */
    enum exit_status status = EXIT_OK;
    do {
        status = refresh_view(cli, request, &refresh);
    } while (watch && view_pause(cli, status, interval_ms));
    return status;
}

static enum exit_status name_only_job(struct cli *cli, const Wire__Reply *reply, void *name)
{
    size_t count = reply->status != NULL ? reply->status->n_jobs : 0;
    (void)cli;
    if (count == 0) {
        return print_error(EXIT_ABSENT, "the store has no jobs");
    }
    if (count > 1) {
        return print_error(EXIT_USAGE,
                           "name one of the store's %zu jobs; `storectl jobs` lists them", count);
    }
    snprintf(name, LONGEST_NAME + 1, "%s", reply->status->jobs[0]->name);
    return EXIT_OK;
}

static enum exit_status print_view(struct cli *cli, const Wire__Reply *reply, void *context)
{
    const struct view *view = context;
    if (reply->status->n_jobs != 1) {
        return print_error(EXIT_FAILED, "the store's reply is not about one job");
    }
    const Wire__JobStatus *job = reply->status->jobs[0];
    if (!cli->json) {
        return view->print(job);
    }
    return view_print_json(cli, view->as_json != NULL
                                    ? view->as_json(job)
                                    : view_json_of_fields(&job->base, view->json_fields));
}

enum exit_status view_find_job(struct cli *cli, char **job)
{
    *job = wire_string(view_take_job(cli));
    if ((*job)[0] == '\0') {
        *job = cli->environment.job;
    }
    Wire__StatusQuery everything = WIRE__STATUS_QUERY__INIT;
    return (*job)[0] != '\0' ? EXIT_OK
                             : cli_request(cli, REQUEST(STATUS, status, &everything), name_only_job,
                                           cli->environment.job);
}

enum exit_status view_run(struct cli *cli, struct view *view)
{
    enum exit_status status = view_find_job(cli, &view->query.job);
    return status == EXIT_OK
               ? view_watch(cli, REQUEST(STATUS, status, &view->query), print_view, view)
               : status;
}

struct phrase phrase_pids(const uint32_t *pids, size_t count)
{
    enum {
        SHOWN_PIDS = 8
    };
    struct text text = {0};
    for (size_t i = 0; i < MIN(count, SHOWN_PIDS); i++) {
        text_add(&text, "%s%s", i > 0 ? "," : "", pids[i] != 0 ? PHRASE("%u", pids[i]) : "-");
    }
    return phrase_of("%s%s", text.chars, count > SHOWN_PIDS ? ",..." : "");
}
