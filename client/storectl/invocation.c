#include "storectl/invocation.h"

#include <stdio.h>

#include "link/control_socket.h"
#include "storectl/discovery.h"

struct question {
    struct invocation *invocation;
    reply_printer *print;
    void *context;
    enum exit_status status;
    bool store_is_new;
};

enum exit_status complain(enum exit_status status, const char *format, ...)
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

static enum exit_status fail(const struct invocation *invocation, enum exit_status status,
                             const char *message)
{
    if (invocation->trouble == NULL) {
        return complain(status, "%s", message);
    }
    text_fail(invocation->trouble, "%s", message);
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
    struct question *question = context;
    if (question->invocation->repeats && reply->error != NULL &&
        reply->error->code == WIRE__CODE__STATE_LOST) {
        question->store_is_new = true; /* One who only looks has lost nothing. */
    } else if (reply->error != NULL) {
        struct text message = {0};
        text_add_printable(&message, reply->error->message);
        enum exit_status status =
            reply->error->standby != NULL ? EXIT_STANDBY : exit_status_of(reply->error->code);
        question->status = fail(question->invocation, status, message.chars);
    } else if (question->print != NULL) {
        question->status = question->print(question->invocation, reply, question->context);
    } else {
        fputs(question->invocation->json ? "{}\n" : "", stdout);
        question->status = EXIT_OK;
    }
    event_base_loopbreak(question->invocation->base);
}

static struct link_config store_config(const struct invocation *invocation, bool patient)
{
    return (struct link_config){
        .addr = invocation->addr,
        .job = invocation->job,
        .credentials = invocation->environment.credentials,
        .lease_ms = invocation->environment.lease_ms,
        .impatient = !patient,
    };
}

static enum exit_status open_link(struct invocation *invocation, struct link_config config)
{
    muster_error error;
    muster_status status =
        link_new(invocation->base, &config, NULL, NULL, &invocation->link, &error);
    return status == MUSTER_OK
               ? EXIT_OK
               : fail(invocation, status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILED,
                      error.message);
}

/* ---- Without an address ---- */

static void warn_of_silent_launchers(const struct discovery *found)
{
    for (const struct source *each = found->sources + 1; each < found->sources + found->count;
         each++) {
        if (each->status == NULL) {
            struct text why = {0};
            text_add_printable(&why, wire_string(each->trouble));
            complain(EXIT_OK, "the launcher with pid %d does not tell its job: %s", each->launcher,
                     why.chars);
        }
    }
}

static enum exit_status refuse_to_guess(const struct discovery *found, const char *job)
{
    struct text choices = {0};
    for (const struct source *each = found->sources + 1; each < found->sources + found->count;
         each++) {
        if (source_job(each, job) != NULL) {
            text_add(&choices, "\n  --addr %s  (job %s, launcher's pid %d)", each->addr.chars,
                     QUOTED(each->status->jobs[0]->name), each->launcher);
        }
    }
    return complain(EXIT_USAGE, "several jobs%s; choose one with%s:%s",
                    job[0] != '\0' ? PHRASE(" on this node are called %s", QUOTED(job))
                                   : " are on this node",
                    job[0] != '\0' ? "" : " its name, or with", choices.chars);
}

/* A scheduler's id, which nobody typed, need not be what the launcher calls the job. */
static void adopt_only_name(struct invocation *invocation, const Wire__Status *all, const char *job)
{
    struct environment *environment = &invocation->environment;
    if (job == environment->job && !environment->job_is_given && all->n_jobs == 1) {
        snprintf(environment->job, sizeof environment->job, "%s", all->jobs[0]->name);
    }
}

/* Connects to whoever has the job, or else settles the question. */
static enum exit_status choose_source(struct question *question, const Wire__Request *request,
                                      struct discovery *found)
{
    struct invocation *invocation = question->invocation;
    const char *job =
        request_subject(request) != NULL ? *request_subject(request) : invocation->job;
    Wire__Reply all = WIRE__REPLY__INIT;
    all.status = discovery_merge(found);
    if (all.status == NULL) {
        return complain(EXIT_FAILED, "out of memory");
    }
    warn_of_silent_launchers(found);
    adopt_only_name(invocation, all.status, job);
    if (request->op_case == WIRE__REQUEST__OP_STATUS && job[0] == '\0' && all.status->n_jobs > 1) {
        return question->print(invocation, &all, question->context);
    }
    const struct source *launcher = NULL;
    size_t matches = 0;
    for (size_t i = 1; i < found->count; i++) {
        if (source_job(&found->sources[i], job) != NULL) {
            launcher = &found->sources[i];
            matches++;
        }
    }
    const struct source *store = &found->sources[0];
    const Wire__JobStatus *stored = source_job(store, job);
    /* The store comes first, but what it keeps of an old job must not hide a namesake that runs. */
    if ((stored != NULL && (stored->clients > 0 || job[0] == '\0')) ||
        (matches == 0 && (store->status != NULL || job[0] == '\0' || request->timeout_ms > 0))) {
        return open_link(invocation, store_config(invocation, request->timeout_ms > 0));
    }
    if (matches == 0) {
        return complain(EXIT_ABSENT,
                        "you have no job %s on this node; `storectl jobs` lists yours, and --addr "
                        "names a store",
                        QUOTED(job));
    }
    struct link_config config = {
        .addr = launcher->addr.chars, .job = invocation->job, .impatient = true};
    return matches == 1 ? open_link(invocation, config) : refuse_to_guess(found, job);
}

/* ---- Asking ---- */

/* Leaves no link if the question is settled already. */
static enum exit_status connect_for(struct question *question, const Wire__Request *request)
{
    struct invocation *invocation = question->invocation;
    invocation->base = invocation->base != NULL ? invocation->base : loop_new();
    if (invocation->base == NULL) {
        return complain(EXIT_FAILED, "cannot make an event loop");
    }
    struct link_config store = store_config(invocation, request->timeout_ms > 0);
    if (!invocation->discovers || !request_looks_at_job(request)) {
        return open_link(invocation, store);
    }
    struct discovery found = {0};
    enum exit_status status = !discovery_run(&found, invocation->base, &store)
                                  ? complain(EXIT_FAILED, "out of memory")
                              : found.count > 0 ? choose_source(question, request, &found)
                                                : open_link(invocation, store);
    discovery_free(&found);
    return status;
}

static enum exit_status ask(struct question *question, const Wire__Request *request)
{
    struct invocation *invocation = question->invocation;
    Wire__Request timed = *request;
    timed.timeout_ms = invocation->has_timeout ? invocation->timeout_ms : request->timeout_ms;
    enum exit_status status = invocation->link == NULL ? connect_for(question, &timed) : EXIT_OK;
    if (status != EXIT_OK || invocation->link == NULL) {
        return status;
    }
    if (link_send(invocation->link, &timed, on_reply, question) == NULL) {
        return complain(EXIT_FAILED, "out of memory");
    }
    event_base_dispatch(invocation->base);
    return question->status;
}

enum exit_status invocation_ask(struct invocation *invocation, const Wire__Request *request,
                                reply_printer *print, void *context)
{
    struct question question = {invocation, print, context, EXIT_FAILED, false};
    enum exit_status status = ask(&question, request);
    if (question.store_is_new) {
        invocation_close(invocation);
        status = ask(&question, request);
    }
    return status;
}

enum exit_status invocation_ignore(struct invocation *invocation, const Wire__Reply *reply,
                                   void *context)
{
    (void)invocation;
    (void)reply;
    (void)context;
    return EXIT_OK;
}

enum exit_status invocation_begin_transfer(struct invocation *invocation)
{
    enum {
        TRANSFER_LEASE_MS = 10 * 60 * 1000
    };
    invocation->environment.lease_ms = MAX(invocation->environment.lease_ms, TRANSFER_LEASE_MS);
    Wire__Ping ping = WIRE__PING__INIT;
    return invocation_ask(invocation, REQUEST(PING, ping, &ping), invocation_ignore, NULL);
}

void invocation_close(struct invocation *invocation)
{
    link_free(invocation->link);
    if (invocation->base != NULL) {
        event_base_free(invocation->base);
    }
    invocation->link = NULL;
    invocation->base = NULL;
}
