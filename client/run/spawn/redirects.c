/* Opens the pipes, terminals and log files of each worker's two streams. */
#include "run/spawn/redirects.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "run/output/terminal.h"

enum {
    STREAMS = 2 /* Stream 0 is descriptor 1, and bit 1 in the options. */
};

struct redirects {
    struct event_base *base;
    const struct launch *launch;
    struct sink *filtered[STREAMS];
    struct output *outputs[][STREAMS];
};

struct redirects *redirects_new(struct event_base *base, const struct launch *launch)
{
    struct redirects *redirects =
        calloc(1, sizeof *redirects + launch->processes * sizeof redirects->outputs[0]);
    if (redirects != NULL) {
        redirects->base = base;
        redirects->launch = launch;
    }
    return redirects;
}

void redirects_free(struct redirects *redirects)
{
    for (size_t stream = 0; stream < STREAMS && redirects != NULL; stream++) {
        for (uint32_t i = 0; i < redirects->launch->processes; i++) {
            output_free(redirects->outputs[i][stream]);
        }
        sink_close(redirects->filtered[stream]);
    }
    free(redirects);
}

static bool open_log(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
                     struct sink **sink, struct text *why)
{
    if (*sink != NULL || logs->discarded) {
        return true;
    }
    char path[PATH_MAX];
    logs_path(logs, attempt, local_rank, name, path);
    *sink = sink_create(path, SINK_LOG);
    return *sink != NULL || text_fail(why, "out of memory");
}

static bool choose_route(struct redirects *redirects, const struct assignment *assignment, int fd,
                         struct output_route *route, struct text *why)
{
    const struct launch *launch = redirects->launch;
    const struct options *options = launch->options;
    uint32_t place = MIN(worker_place(launch, assignment).local_rank, MOST_PROCESSES - 1);
    bool teed = (options->teed[place] & fd) != 0;
    bool redirected = (options->redirected[place] & fd) != 0;
    bool shown = !options->muted[place] && (teed || !redirected);
    const char *name = fd == STDOUT_FILENO ? "stdout.log" : "stderr.log";
    *route = (struct output_route){
        .console = shown ? sink_standard(fd) : NULL,
        .filters = fd == STDOUT_FILENO ? options->stdout_filters : options->stderr_filters,
        .watched = fd == STDERR_FILENO ? "CUDA error,HIP error" : NULL,
        .prefixed = teed,
    };
    if (teed) {
        route->prefix = worker_prefix(launch, assignment);
    }
    struct sink **filtered = &redirects->filtered[fd - 1];
    if (teed && route->filters != NULL &&
        !open_log(&launch->logs, assignment->attempt, -1, PHRASE("filtered_%s", name), filtered,
                  why)) {
        return false;
    }
    route->filtered = *filtered;
    return !(teed || redirected) || open_log(&launch->logs, assignment->attempt,
                                             (int)assignment->local_rank, name, &route->file, why);
}

/* `are_untouched` stays true while every stream opened goes only to the launcher's own. */
static bool open_stream(struct redirects *redirects, const struct assignment *assignment, int fd,
                        struct streams *streams, bool *are_untouched, struct text *why)
{
    struct output_route route;
    if (!choose_route(redirects, assignment, fd, &route, why)) {
        return false;
    }
    bool untouched = route.console != NULL && route.file == NULL && !route.prefixed;
    *are_untouched &= untouched;
    if (fd == STDOUT_FILENO && untouched) {
        /*
         * On one terminal or in one file, both streams share a pipe, and so keep their order. Not
         * if the worker may buffer its output, which would bury its error when it exits.
         */
        bool is_prompt = isatty(streams->errors) == 1 || redirects->launch->command.is_python;
        if (!*are_untouched || !is_prompt || !terminal_has_both_streams()) {
            return true;
        }
        streams->output = fcntl(streams->errors, F_DUPFD_CLOEXEC, 0);
        return streams->output >= 0 ||
               text_fail(why, "cannot pass on standard output (%s)", strerror(errno));
    }
    route.terminal = untouched && isatty(fd) == 1;
    struct output **output = &redirects->outputs[assignment->local_rank][fd - 1];
    *output = output_new(redirects->base, &route,
                         fd == STDOUT_FILENO ? &streams->output : &streams->errors, why);
    return *output != NULL;
}

bool redirects_open(struct redirects *redirects, const struct assignment *assignment,
                    struct streams *streams, struct text *why)
{
    for (size_t stream = 0; stream < STREAMS; stream++) {
        /* A replaced worker has left its outputs. */
        output_free(redirects->outputs[assignment->local_rank][stream]);
        redirects->outputs[assignment->local_rank][stream] = NULL;
    }
    *streams = NO_STREAMS;
    bool are_untouched = true;
    bool opened = open_stream(redirects, assignment, STDERR_FILENO, streams, &are_untouched, why) &&
                  open_stream(redirects, assignment, STDOUT_FILENO, streams, &are_untouched, why);
    if (!opened) {
        streams_close(*streams);
    }
    return opened;
}

struct span redirects_catch_up(struct redirects *redirects, uint32_t local_rank)
{
    output_tail(redirects->outputs[local_rank][0]);
    return output_tail(redirects->outputs[local_rank][1]);
}

bool redirects_saw_gpu_error(const struct redirects *redirects, uint32_t local_rank)
{
    return output_has_seen_watched(redirects->outputs[local_rank][1]);
}

void redirects_insert(struct redirects *redirects, uint32_t local_rank, struct span text)
{
    output_insert(redirects->outputs[local_rank][1], text);
}

void redirects_resume(struct redirects *redirects)
{
    for (uint32_t i = 0; i < redirects->launch->processes; i++) {
        output_resume(redirects->outputs[i][0]);
        output_resume(redirects->outputs[i][1]);
    }
}
