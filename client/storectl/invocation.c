#include "storectl/invocation.h"

#include <stdio.h>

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
    bool repeats = question->invocation->watch || question->invocation->follow;
    if (repeats && reply->error != NULL && reply->error->code == WIRE__CODE__STATE_LOST) {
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

static enum exit_status connect_to_store(struct invocation *invocation, bool patient)
{
    const struct link_config config = {
        .addr = invocation->addr,
        .job = invocation->job,
        .credentials = invocation->environment.credentials,
        .lease_ms = invocation->environment.lease_ms,
        .impatient = !patient,
    };
    invocation->base = loop_new();
    if (invocation->base == NULL) {
        return complain(EXIT_FAILED, "cannot make an event loop");
    }
    muster_error error;
    muster_status status =
        link_new(invocation->base, &config, NULL, NULL, &invocation->link, &error);
    return status == MUSTER_OK
               ? EXIT_OK
               : fail(invocation, status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILED,
                      error.message);
}

static enum exit_status ask(struct question *question, const Wire__Request *request)
{
    struct invocation *invocation = question->invocation;
    Wire__Request timed = *request;
    timed.timeout_ms = invocation->has_timeout ? invocation->timeout_ms : request->timeout_ms;
    enum exit_status status =
        invocation->link == NULL ? connect_to_store(invocation, timed.timeout_ms > 0) : EXIT_OK;
    if (status != EXIT_OK) {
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
