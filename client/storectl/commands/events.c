/* `storectl events`: what has happened to jobs, and why. */
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/view.h"

enum {
    FOLLOW_PAUSE_MS = 250,
    KIND_WIDTH = 12
};

static bool follow;
static const struct flag FOLLOW_FLAG = {"follow", NULL, flag_read_bool, &follow,
                                        .help = "go on printing new events"};

static enum exit_status print_as_json(const Wire__History *history)
{
    if (!follow) {
        return json_print(json_of_history(history));
    }
    enum exit_status status = EXIT_OK;
    for (size_t i = 0; i < history->n_events && status == EXIT_OK; i++) {
        status = json_print_line(json_of_event(history->events[i]));
    }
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

static enum exit_status print_history(struct cli *cli, const Wire__Reply *reply, void *context)
{
    Wire__EventQuery *query = context;
    const Wire__History *history = reply->history;
    if (history == NULL) {
        return print_error(EXIT_FAILED, "the store's reply has no events");
    }
    query->epoch = history->epoch;
    query->after = history->latest;
    return cli->json ? print_as_json(history) : print_as_text(history, query->job[0] != '\0');
}

static enum exit_status run_events(struct cli *cli)
{
    Wire__EventQuery query = WIRE__EVENT_QUERY__INIT;
    query.job = wire_string(view_take_job(cli));
    cli->repeats = follow;
    enum exit_status status = EXIT_OK;
    do {
        status = cli_request(cli, REQUEST(EVENTS, events, &query), print_history, &query);
    } while (follow && view_pause(cli, status, FOLLOW_PAUSE_MS));
    return status;
}

const struct subcommand COMMAND_EVENTS = {
    .name = "events",
    .usage = "[JOB]",
    .summary = "print recent joins, losses and restarts, with their causes",
    .most_arguments = 1,
    .flags = {&FOLLOW_FLAG},
    .run = run_events,
};
