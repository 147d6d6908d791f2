/* Connects to the store, or to the launcher that has the job, and sends it a command's requests. */
#include "storectl/cli.h"

#include <stdio.h>

#include "link/control_socket.h"
#include "storectl/discovery.h"

struct cli_call {
    struct cli *cli;
    reply_handler *handle;
    void *context;
    enum exit_status status;
    bool store_restarted;
};

enum exit_status print_error(enum exit_status status, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "storectl: %s\n%s", text.chars,
            status == EXIT_USAGE ? "See `storectl --help`.\n" : "");
    return status;
}

static enum exit_status fail(const struct cli *cli, enum exit_status status, const char *message)
{
    if (cli->failure == NULL) {
        return print_error(status, "%s", message);
    }
    text_fail(cli->failure, "%s", message);
    return status == EXIT_USAGE ? EXIT_FAILED : status;
}

static enum exit_status exit_status_of(Wire__Code code)
{
    switch (code) {
    case WIRE__CODE__TIMEOUT:
    case WIRE__CODE__NOT_FOUND:
        return EXIT_ABSENT;
    case WIRE__CODE__UNAVAILABLE:
    case WIRE__CODE__OUTCOME_UNKNOWN:
    case WIRE__CODE__PROTOCOL:
        return EXIT_NO_STORE;
    case WIRE__CODE__DENIED:
        return EXIT_DENIED;
    default:
        return EXIT_FAILED;
    }
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct cli_call *call = context;
    if (call->cli->repeats && reply->error != NULL &&
        reply->error->code == WIRE__CODE__STATE_LOST) {
        call->store_restarted = true; /* A command that only reads can just reconnect. */
    } else if (reply->error != NULL) {
        struct text message = {0};
        text_add_printable(&message, reply->error->message);
        enum exit_status status =
            reply->error->standby != NULL ? EXIT_STANDBY : exit_status_of(reply->error->code);
        call->status = fail(call->cli, status, message.chars);
    } else if (call->handle != NULL) {
        call->status = call->handle(call->cli, reply, call->context);
    } else {
        fputs(call->cli->json ? "{}\n" : "", stdout);
        call->status = EXIT_OK;
    }
    event_base_loopbreak(call->cli->base);
}

static struct link_config store_config(const struct cli *cli, bool patient)
{
    return (struct link_config){
        .addr = cli->addr,
        .job = cli->job,
        .credentials = cli->environment.credentials,
        .lease_ms = cli->environment.lease_ms,
        .fail_fast = !patient,
    };
}

static enum exit_status open_link(struct cli *cli, struct link_config config)
{
    muster_error error;
    muster_status status = link_new(cli->base, &config, NULL, NULL, &cli->link, &error);
    return status == MUSTER_OK
               ? EXIT_OK
               : fail(cli, status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILED, error.message);
}

/* ---- Finding the job when no address was given ---- */

static void warn_of_silent_launchers(const struct discovery *found)
{
    for (const struct job_source *each = found->sources + 1; each < found->sources + found->count;
         each++) {
        if (each->status == NULL) {
            struct text why = {0};
            text_add_printable(&why, wire_string(each->failure));
            print_error(EXIT_OK, "the launcher with pid %d does not tell its job: %s",
                        each->launcher, why.chars);
        }
    }
}

/* Whether the request may mean a job of the store. An idle one must not hide a running namesake. */
static bool store_has_job(const struct discovery *found, const char *job)
{
    const Wire__JobStatus *stored = source_job(&found->sources[0], job);
    return stored != NULL && (stored->clients > 0 || job[0] == '\0');
}

/* A launcher that has yet to reach its store may be on its way to a job that the store has. */
static bool launcher_has_job(const struct discovery *found, const struct job_source *launcher,
                             const char *job)
{
    const Wire__JobStatus *own = source_job(launcher, job);
    return own != NULL && (launcher->store != 0 || !store_has_job(found, own->name));
}

static enum exit_status report_ambiguous_job(const struct discovery *found, const char *job)
{
    struct text choices = {0};
    if (store_has_job(found, job)) {
        text_add(&choices, "\n  --addr %s  (the store there)", found->sources[0].addr.chars);
    }
    for (const struct job_source *each = found->sources + 1; each < found->sources + found->count;
         each++) {
        if (launcher_has_job(found, each, job)) {
            text_add(&choices, "\n  --addr %s  (job %s, launcher's pid %d)", each->addr.chars,
                     QUOTED(each->status->jobs[0]->name), each->launcher);
        }
    }
    return print_error(EXIT_USAGE, "several jobs%s; choose one with%s:%s",
                       job[0] != '\0' ? PHRASE(" on this node are called %s", QUOTED(job))
                                      : " are on this node",
                       job[0] != '\0' ? "" : " its name, or with", choices.chars);
}

/* A scheduler's id, which nobody typed, need not be what the launcher calls the job. */
static void use_only_job_name(struct cli *cli, const Wire__Status *all, const char *job)
{
    struct environment *environment = &cli->environment;
    if (job == environment->job && !environment->job_is_given && all->n_jobs == 1) {
        snprintf(environment->job, sizeof environment->job, "%s", all->jobs[0]->name);
    }
}

/* Connects to the store or launcher that has the job. A listing of all jobs is answered here. */
static enum exit_status choose_source(struct cli_call *call, const Wire__Request *request,
                                      struct discovery *found)
{
    struct cli *cli = call->cli;
    const char *job = request_subject(request) != NULL ? *request_subject(request) : cli->job;
    Wire__Reply all = WIRE__REPLY__INIT;
    all.status = discovery_merge(found);
    if (all.status == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    warn_of_silent_launchers(found);
    use_only_job_name(cli, all.status, job);
    if (request->op_case == WIRE__REQUEST__OP_STATUS && job[0] == '\0' && all.status->n_jobs > 1) {
        return call->handle(cli, &all, call->context);
    }
    const struct job_source *launcher = NULL;
    size_t matches = 0;
    for (size_t i = 1; i < found->count; i++) {
        if (launcher_has_job(found, &found->sources[i], job)) {
            launcher = &found->sources[i];
            matches++;
        }
    }
    const struct job_source *store = &found->sources[0];
    if (matches + (store_has_job(found, job) ? 1 : 0) > 1) {
        return report_ambiguous_job(found, job);
    }
    if (matches == 0 && (store->status != NULL || job[0] == '\0' || request->timeout_ms > 0)) {
        return open_link(cli, store_config(cli, request->timeout_ms > 0));
    }
    if (matches == 0) {
        return print_error(
            EXIT_ABSENT,
            "you have no job %s on this node; `storectl jobs` lists yours, and --addr "
            "names a store",
            QUOTED(job));
    }
    struct link_config config = {.addr = launcher->addr.chars, .job = cli->job, .fail_fast = true};
    return open_link(cli, config);
}

/* ---- Sending requests ---- */

/* Leaves no link if discovery has already answered the request. */
static enum exit_status connect_for(struct cli_call *call, const Wire__Request *request)
{
    struct cli *cli = call->cli;
    cli->base = cli->base != NULL ? cli->base : loop_new();
    if (cli->base == NULL) {
        return print_error(EXIT_FAILED, "cannot make an event loop");
    }
    struct link_config store = store_config(cli, request->timeout_ms > 0);
    if (!cli->discovers || !request_is_forwarded(request)) {
        return open_link(cli, store);
    }
    struct discovery found = {0};
    enum exit_status status = !discovery_run(&found, cli->base, &store)
                                  ? print_error(EXIT_FAILED, "out of memory")
                              : found.count > 0 ? choose_source(call, request, &found)
                                                : open_link(cli, store);
    discovery_free(&found);
    return status;
}

static enum exit_status send_and_wait(struct cli_call *call, const Wire__Request *request)
{
    struct cli *cli = call->cli;
    Wire__Request timed = *request;
    timed.timeout_ms = cli->has_timeout ? cli->timeout_ms : request->timeout_ms;
    enum exit_status status = cli->link == NULL ? connect_for(call, &timed) : EXIT_OK;
    if (status != EXIT_OK || cli->link == NULL) {
        return status;
    }
    if (link_send(cli->link, &timed, on_reply, call) == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    event_base_dispatch(cli->base);
    return call->status;
}

enum exit_status cli_request(struct cli *cli, const Wire__Request *request, reply_handler *handle,
                             void *context)
{
    struct cli_call call = {cli, handle, context, EXIT_FAILED, false};
    enum exit_status status = send_and_wait(&call, request);
    if (call.store_restarted) {
        cli_disconnect(cli);
        status = send_and_wait(&call, request);
    }
    return status;
}

enum exit_status cli_ignore_reply(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)cli;
    (void)reply;
    (void)context;
    return EXIT_OK;
}

enum exit_status cli_begin_transfer(struct cli *cli)
{
    enum {
        TRANSFER_LEASE_MS = 10 * 60 * 1000
    };
    cli->environment.lease_ms = MAX(cli->environment.lease_ms, TRANSFER_LEASE_MS);
    Wire__Ping ping = WIRE__PING__INIT;
    return cli_request(cli, REQUEST(PING, ping, &ping), cli_ignore_reply, NULL);
}

void cli_disconnect(struct cli *cli)
{
    link_free(cli->link);
    if (cli->base != NULL) {
        event_base_free(cli->base);
    }
    cli->link = NULL;
    cli->base = NULL;
}
