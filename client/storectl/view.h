/* What the commands that show a store's status share: asking for it, once or again and again. */
#pragma once

#include "base/flags.h"
#include "storectl/json.h"
#include "storectl/screen.h"

/* view_watch() and view_run() obey these. */
extern const struct flag WATCH_FLAG, INTERVAL_FLAG;

/* One part of one job's status. */
struct view {
    Wire__StatusQuery query;
    enum exit_status (*print)(const Wire__JobStatus *job);
    const char *const *json_fields; /* --json prints these fields of the job, from FIELDS(). */
    json_t *(*as_json)(const Wire__JobStatus *job); /* If set, --json prints this instead. */
};

/* Shows the view. The job is the argument, --job or MUSTER_JOB, or else the store's only one. */
enum exit_status view_run(struct cli *cli, struct view *view);

/* Takes the argument or --job, which may be empty, and keeps the session out of that job. */
const char *view_take_job(struct cli *cli);

/* The same, but falls back on MUSTER_JOB, and then on the store's only job. */
enum exit_status view_find_job(struct cli *cli, char **job);

/*
 * Asks for status and prints it. With --watch it goes on, through outages of the store, until it is
 * refused. If the request is for stacks, those who have held a job up are first asked for theirs.
 */
enum exit_status view_watch(struct cli *cli, const Wire__Request *request, reply_handler *print,
                            void *context);

/*
 * For commands that ask again and again: flushes the output and waits. False if they should stop,
 * given how the last request ended.
 */
bool view_pause(struct cli *cli, enum exit_status status, uint32_t ms);

/* Prints on one line if more values will follow. Takes over `value`. */
enum exit_status view_print_json(const struct cli *cli, json_t *value);

/* Returns an object with only these fields of the message. */
json_t *view_json_of_fields(const ProtobufCMessage *message, const char *const *names);
#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Returns a set that points into `wire`, and needs no freeing. */
struct ranks view_ranks(const Wire__Ranks *wire);

/* "3,6-9", or "-" for none. */
struct phrase phrase_wire_ranks(const Wire__Ranks *wire);
#define WIRE_RANKS(wire) (phrase_wire_ranks(wire).chars)

/* "4711,4712", with "-" for a worker that has exited. Empty for none. */
struct phrase phrase_pids(const uint32_t *pids, size_t count);
