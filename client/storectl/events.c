/* `storectl events`: what has happened to jobs, and why. */
#include <stdio.h>
#include <time.h>

#include "storectl/view.h"

enum {
    FOLLOW_PAUSE_MS = 250,
    KIND_WIDTH = 12
};

/* The store knows only ages, so the times are those of this machine's clock. */
static struct phrase phrase_time(uint64_t age_ms, bool utc)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000 - (int64_t)(age_ms & INT64_MAX);
    time_t seconds = (time_t)(MAX(ms, 0) / 1000);
    struct tm parts = {0};
    char date[64] = "";
    strftime(date, sizeof date, utc ? "%FT%T" : "%F %T",
             (utc ? gmtime_r : localtime_r)(&seconds, &parts));
    return phrase_of("%s.%03d%s", date, (int)(MAX(ms, 0) % 1000), utc ? "Z" : "");
}

static json_t *json_of_event(const Wire__Event *event)
{
    json_t *object = json_of_message(&event->base);
    if (json_object_set_new(object, "time", json_string(phrase_time(event->age_ms, true).chars))) {
        json_decref(object);
        return NULL;
    }
    return object;
}

static enum exit_status print_as_json(const struct invocation *invocation,
                                      const Wire__History *history)
{
    enum exit_status status = EXIT_OK;
    if (invocation->follow) {
        for (size_t i = 0; i < history->n_events && status == EXIT_OK; i++) {
            status = json_print_line(json_of_event(history->events[i]));
        }
        return status;
    }
    json_t *events = json_array();
    bool whole = true;
    for (size_t i = 0; i < history->n_events && whole; i++) {
        whole = json_array_append_new(events, json_of_event(history->events[i])) == 0;
    }
    status = json_print(whole ? json_pack("{sb sO}", "cut", history->cut, "events", events) : NULL);
    json_decref(events);
    return status;
}

static enum exit_status print_as_text(const Wire__History *history, bool one_job)
{
    struct grid grid = {0};
    if (history->cut) {
        GRID_ADD(&grid, PLAIN, "(the store no longer has some earlier events)");
    }
    for (size_t i = 0; i < history->n_events; i++) {
        const Wire__Event *event = history->events[i];
        /* Kinds are padded to the longest, so that rows which follow later are in line. */
        struct phrase head =
            phrase_of("%s  %-*s", phrase_time(event->age_ms, false).chars, KIND_WIDTH, event->kind);
        enum colour colour = event->bad_news ? RED : PLAIN;
        if (one_job) {
            GRID_ADD(&grid, colour, head.chars, event->message);
        } else {
            GRID_ADD(&grid, colour, head.chars, ESCAPED(event->job), event->message);
        }
    }
    return grid_print(&grid);
}

static enum exit_status print_history(struct invocation *invocation, const Wire__Reply *reply,
                                      void *context)
{
    Wire__EventQuery *query = context;
    const Wire__History *history = reply->history;
    if (history == NULL) {
        return complain(EXIT_FAILED, "the store's reply has no events");
    }
    query->epoch = history->epoch;
    query->after = history->latest;
    return invocation->json ? print_as_json(invocation, history)
                            : print_as_text(history, query->job[0] != '\0');
}

static enum exit_status run_events(struct invocation *invocation)
{
    Wire__EventQuery query = WIRE__EVENT_QUERY__INIT;
    query.job = wire_string(view_take_job(invocation));
    enum exit_status status = EXIT_OK;
    do {
        status = invocation_ask(invocation, REQUEST(EVENTS, events, &query), print_history, &query);
    } while (invocation->follow && view_pause(invocation, status, FOLLOW_PAUSE_MS));
    return status;
}

const struct command COMMAND_EVENTS = {
    "events", "[JOB]",   "print recent joins, losses and restarts, with their causes", 0, 1,
    false,    run_events};
