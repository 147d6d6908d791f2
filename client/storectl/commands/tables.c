/* The commands that show one list of a job's status as a table. */
#include <inttypes.h>
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/view.h"

#define NUMBER(value) PHRASE("%" PRIu64, (uint64_t)(value))

static enum exit_status print_groups(const Wire__JobStatus *job)
{
    struct grid grid = {0};
    GRID_ADD(&grid, BOLD, "GROUP", "SIZE", "RANKS");
    if (job->world_size > 0) {
        GRID_ADD(&grid, PLAIN, "world", NUMBER(job->world_size),
                 job->world_size > 1 ? PHRASE("0-%u", job->world_size - 1) : "0");
    }
    for (size_t i = 0; i < job->n_meshes; i++) {
        const Wire__MeshStatus *mesh = job->meshes[i];
        GRID_ADD(&grid, PLAIN, PHRASE("mesh %s", ESCAPED(mesh->shape)),
                 NUMBER(view_ranks(mesh->ranks).count), WIRE_RANKS(mesh->ranks));
    }
    for (size_t i = 0; i < job->n_groups; i++) {
        const Wire__GroupStatus *group = job->groups[i];
        GRID_ADD(&grid, PLAIN, ESCAPED(group->name), NUMBER(group->size), WIRE_RANKS(group->ranks));
    }
    return grid_print(&grid);
}

static enum exit_status run_groups(struct cli *cli)
{
    struct view view = {WIRE__STATUS_QUERY__INIT, print_groups,
                        .json_fields = FIELDS("groups", "meshes")};
    view.query.all_groups = true;
    return view_run(cli, &view);
}

const struct subcommand COMMAND_GROUPS = {
    .name = "groups",
    .usage = "[JOB]",
    .summary = "list a job's meshes and stored groups",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_groups,
};

static const char *prefix = "";
static const struct flag PREFIX_FLAG = {"prefix", "TEXT", flag_read_string, &prefix,
                                        .help = "only keys that start with this"};

static enum exit_status print_keys(const Wire__JobStatus *job)
{
    struct grid grid = {0};
    GRID_ADD(&grid, BOLD, "KEY", "SCOPE", "BYTES", "QUEUED", "WAITERS");
    for (size_t i = 0; i < job->n_keys; i++) {
        const Wire__KeyStatus *key = job->keys[i];
        GRID_ADD(&grid, key->waiters > 0 ? YELLOW : PLAIN, ESCAPED(key->key), key->scope,
                 key->exists ? NUMBER(key->size) : "-", NUMBER(key->queued), NUMBER(key->waiters));
    }
    if (job->key_count > job->n_keys) {
        GRID_ADD(&grid, PLAIN,
                 PHRASE("and %" PRIu64 " more; give a --prefix", job->key_count - job->n_keys));
    }
    return grid_print(&grid);
}

static enum exit_status run_keys(struct cli *cli)
{
    struct view view = {WIRE__STATUS_QUERY__INIT, print_keys,
                        .json_fields = FIELDS("key_count", "keys")};
    view.query.keys = true;
    view.query.key_prefix = wire_bytes(prefix, strlen(prefix));
    return view_run(cli, &view);
}

const struct subcommand COMMAND_KEYS = {
    .name = "keys",
    .usage = "[JOB]",
    .summary = "list the keys of a job and of its generation, with their waiters",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG, &PREFIX_FLAG},
    .run = run_keys,
};

static enum exit_status print_stragglers(const Wire__JobStatus *job)
{
    if (job->n_stragglers == 0) {
        puts("no collective has been timed yet");
        return EXIT_OK;
    }
    struct grid grid = {0};
    GRID_ADD(&grid, BOLD, "HOST", "LAST IN", "COST", "EACH TIME", "SLOWEST RANK");
    for (size_t i = 0; i < job->n_stragglers; i++) {
        const Wire__Straggler *node = job->stragglers[i];
        GRID_ADD(&grid, PLAIN, ESCAPED(node->host),
                 PHRASE("%" PRIu64 " of %" PRIu64, node->times, job->collectives),
                 DURATION(node->delay_ms), DURATION(node->delay_ms / MAX(node->times, 1)),
                 NUMBER(node->rank));
    }
    return grid_print(&grid);
}

static enum exit_status run_stragglers(struct cli *cli)
{
    return view_run(cli, &(struct view){WIRE__STATUS_QUERY__INIT, print_stragglers,
                                        .json_fields = FIELDS("collectives", "stragglers")});
}

const struct subcommand COMMAND_STRAGGLERS = {
    .name = "stragglers",
    .usage = "[JOB]",
    .summary = "list the hosts that are last at collectives, and what that costs",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_stragglers,
};

static void add_phase(struct grid *grid, const Wire__Phase *phase, uint64_t total_ms)
{
    static const char BAR[] = "####################";
    uint64_t width = (phase->took_ms * (sizeof BAR - 1) + total_ms / 2) / total_ms;
    GRID_ADD(grid, PLAIN, phase->name, DURATION(phase->start_ms), DURATION(phase->took_ms),
             phase->last_host[0] != '\0' ? ESCAPED(phase->last_host) : "-",
             PHRASE("%.*s", (int)MIN(width, sizeof BAR), BAR));
}

static enum exit_status print_phases(const char *heading, Wire__Phase *const *phases, size_t count)
{
    const Wire__Phase *last = phases[count - 1];
    uint64_t total_ms = MAX(last->start_ms + last->took_ms, 1);
    struct grid grid = {0};
    GRID_ADD(&grid, BOLD, heading, "FROM", "TOOK", "LAST HOST", "SHARE");
    Wire__Phase gap = WIRE__PHASE__INIT;
    gap.name = wire_string("in the workers");
    for (size_t i = 0; i < count; i++) {
        const Wire__Phase *phase = phases[i];
        gap.took_ms = phase->start_ms - MIN(gap.start_ms, phase->start_ms);
        if (gap.took_ms > total_ms / 100) {
            add_phase(&grid, &gap, total_ms);
        }
        add_phase(&grid, phase, total_ms);
        gap.start_ms = phase->start_ms + phase->took_ms;
    }
    return grid_print(&grid);
}

static enum exit_status print_bringup(const Wire__JobStatus *job)
{
    if (job->n_bringup == 0) {
        puts(job->generation == 0 ? "the job has not formed a world yet"
                                  : "the world formed before the store last started");
        return EXIT_OK;
    }
    enum exit_status status = print_phases("PHASE", job->bringup, job->n_bringup);
    if (status != EXIT_OK || job->n_recovery == 0) {
        return status;
    }
    putchar('\n');
    return print_phases("SINCE THE FAILURE", job->recovery, job->n_recovery);
}

static enum exit_status run_bringup(struct cli *cli)
{
    return view_run(cli, &(struct view){WIRE__STATUS_QUERY__INIT, print_bringup,
                                        .json_fields = FIELDS("bringup", "recovery")});
}

const struct subcommand COMMAND_BRINGUP = {
    .name = "bringup",
    .usage = "[JOB]",
    .summary = "show where a job's start-up time went",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_bringup,
};
