/* The commands that act on a job. None guesses which: it must be named on the command line. */
#include <stdio.h>

#include "base/parse.h"
#include "storectl/command.h"
#include "storectl/view.h"

static const char *reason = "";
static uint32_t hold_ms = 3600 * 1000;
static int rank = -1;
static bool force;

static bool read_rank(const char *value, void *field, struct text *why)
{
    return parse_int(value, 0, INT32_MAX - 1, field, why);
}

static const struct flag REASON_FLAG = {"reason", "TEXT", flag_read_string, &reason,
                                        .help = "why, for the job's errors and events"};
static const struct flag FOR_FLAG = {"for", "TIME", flag_read_positive_duration, &hold_ms,
                                     .help = "release it by itself after this (1h)"};
static const struct flag RANK_FLAG = {"rank", "N", read_rank, &rank,
                                      .help = "name the client by one of its ranks"};
static const struct flag FORCE_FLAG = {"force", NULL, flag_read_bool, &force,
                                       .help = "go ahead, though it ends running jobs"};

static enum exit_status print_outcome(struct cli *cli, const Wire__Reply *reply, void *context)
{
    static const char *const VERBS[] = {"held", "released", "aborted", "evicted", "removed"};
    const Wire__Intervene *intervene = context;
    const char *job = cli->job;
    const char *verb = VERBS[intervene->kind];
    struct ranks ranks = view_ranks(reply->ranks);
    if (cli->json) {
        char *list = ranks_format(&ranks);
        json_t *outcome = json_pack("{so ss ss sI}", "job", json_of_bytes(job, strlen(job)), "done",
                                    verb, "ranks", list, "hold_ms", (json_int_t)intervene->hold_ms);
        free(list);
        return json_print(outcome);
    }
    if (intervene->kind == WIRE__INTERVENE__KIND__HOLD) {
        printf("held job %s for %s, or until `storectl release`\n", QUOTED(job),
               DURATION(intervene->hold_ms));
    } else if (intervene->kind == WIRE__INTERVENE__KIND__EVICT) {
        printf("evicted %s from job %s\n",
               ranks.count > 0 ? RANKS(&ranks) : ESCAPED(intervene->host), QUOTED(job));
    } else {
        printf("%s job %s\n", verb, QUOTED(job));
    }
    return EXIT_OK;
}

static enum exit_status send_intervention(struct cli *cli, Wire__Intervene__Kind kind,
                                          Wire__Intervene intervene)
{
    const char *job = cli->argument_count > 0 ? cli->arguments[0] : cli->job;
    if (job[0] == '\0') {
        return print_error(EXIT_USAGE, "name the job; `storectl jobs` lists them");
    }
    if (cli->job[0] != '\0' && strcmp(cli->job, job) != 0) {
        return print_error(EXIT_USAGE, "the job is given as both %s and %s; name it once",
                           QUOTED(job), QUOTED(cli->job));
    }
    cli->job = job;
    intervene.kind = kind;
    intervene.reason = wire_string(reason);
    return cli_request(cli, REQUEST(INTERVENE, intervene, &intervene), print_outcome, &intervene);
}

#define ASK(cli, KIND, intervene) send_intervention(cli, WIRE__INTERVENE__KIND__##KIND, intervene)

static enum exit_status run_hold(struct cli *cli)
{
    Wire__Intervene hold = WIRE__INTERVENE__INIT;
    hold.hold_ms = hold_ms;
    return ASK(cli, HOLD, hold);
}

const struct subcommand COMMAND_HOLD = {
    .name = "hold",
    .usage = "JOB",
    .summary = "suspend a job's leases and deadlines, to debug it",
    .most_arguments = 1,
    .flags = {&FOR_FLAG, &REASON_FLAG},
    .run = run_hold,
};

static enum exit_status run_release(struct cli *cli)
{
    return ASK(cli, RELEASE, (Wire__Intervene)WIRE__INTERVENE__INIT);
}

const struct subcommand COMMAND_RELEASE = {
    .name = "release",
    .usage = "JOB",
    .summary = "end a hold; every lease and deadline starts over",
    .most_arguments = 1,
    .flags = {&REASON_FLAG},
    .run = run_release,
};

static enum exit_status run_abort(struct cli *cli)
{
    return ASK(cli, ABORT, (Wire__Intervene)WIRE__INTERVENE__INIT);
}

const struct subcommand COMMAND_ABORT = {
    .name = "abort",
    .usage = "JOB",
    .summary = "fail a job now, without a restart",
    .most_arguments = 1,
    .flags = {&REASON_FLAG},
    .run = run_abort,
};

static enum exit_status run_evict(struct cli *cli)
{
    const char *host = cli->argument_count > 1 ? cli->arguments[1] : "";
    if ((host[0] != '\0') == (rank >= 0)) {
        return print_error(EXIT_USAGE, "usage: storectl evict JOB HOST, or evict JOB --rank N");
    }
    Wire__Ranks ranks = wire_ranks(RANK_RANGE(MAX(rank, 0), 1));
    Wire__Intervene evict = WIRE__INTERVENE__INIT;
    evict.host = wire_string(host);
    evict.ranks = rank >= 0 ? &ranks : NULL;
    return ASK(cli, EVICT, evict);
}

const struct subcommand COMMAND_EVICT = {
    .name = "evict",
    .usage = "JOB [HOST]",
    .summary = "put a host out of a job, which restarts without it if it can",
    .most_arguments = 2,
    .flags = {&RANK_FLAG, &REASON_FLAG},
    .run = run_evict,
};

static enum exit_status run_rm(struct cli *cli)
{
    Wire__Intervene removal = WIRE__INTERVENE__INIT;
    removal.force = force;
    return ASK(cli, REMOVE, removal);
}

const struct subcommand COMMAND_RM = {
    .name = "rm",
    .usage = "JOB",
    .summary = "delete a job with its keys and events",
    .most_arguments = 1,
    .flags = {&FORCE_FLAG},
    .run = run_rm,
};
