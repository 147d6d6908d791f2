/* `storectl members`: every rank of a job, by host and condition. */
#include <ctype.h>
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/view.h"

static const struct condition {
    const char *name;
    enum colour colour;
    char letter; /* In RankMap.states. */
} CONDITIONS[] = {
    {"lost", RED, 'x'},
    {"disconnected", RED, 'd'},
    {"silent", RED, 's'},
    {"stopped", YELLOW, 't'},
    {"never connected", PLAIN, 'n'},
    {"busy", PLAIN, 'b'},
    {"waiting", PLAIN, 'w'},
    {"left", PLAIN, 'l'},
};

/* Some ranks of one host that are in one condition. */
struct row {
    const char *host, *topology, *condition;
    enum colour colour;
    bool culprit;
    struct ranks ranks;
};

/* Returns whether to go on. */
typedef bool row_reader(const struct row *row, void *context);

static bool read_host(const Wire__RankMap *map, size_t host, uint32_t first, row_reader *read,
                      void *context)
{
    bool going = true;
    for (size_t i = 0; i < 2 * LENGTH(CONDITIONS) && going; i++) {
        const struct condition *condition = &CONDITIONS[i / 2];
        struct row row = {
            .host = map->hosts[host],
            .topology = host < map->n_topologies ? map->topologies[host] : "",
            .condition = condition->name,
            .colour = condition->colour,
            .culprit = i % 2 == 0,
        };
        int letter = row.culprit ? toupper(condition->letter) : condition->letter;
        for (uint32_t rank = first; rank < first + map->sizes[host]; rank++) {
            if (map->states[rank] == letter) {
                ranks_add(&row.ranks, rank);
            }
        }
        going = !row.ranks.incomplete && (row.ranks.count == 0 || read(&row, context));
        ranks_free(&row.ranks);
    }
    return going;
}

static bool read_rows(const Wire__JobStatus *job, row_reader *read, void *context)
{
    const Wire__RankMap *map = job->map;
    size_t size = map != NULL ? strlen(map->states) : 0;
    bool going = true;
    for (size_t host = 0, first = 0; first < size && going; first += map->sizes[host++]) {
        going = host < MIN(map->n_hosts, map->n_sizes) && map->sizes[host] <= size - first &&
                read_host(map, host, (uint32_t)first, read, context);
    }
    for (size_t i = 0; i < job->n_waiting && going; i++) {
        const Wire__Node *node = job->waiting[i];
        going = read(&(struct row){.host = node->host,
                                   .topology = node->topology,
                                   .condition = node->state,
                                   .ranks = view_ranks(node->ranks)},
                     context);
    }
    return going;
}

static bool add_to_grid(const struct row *row, void *grid)
{
    GRID_ADD(grid, row->culprit && row->colour == PLAIN ? BOLD : row->colour, ESCAPED(row->host),
             row->ranks.count > 0 ? RANK_LIST(&row->ranks) : "-",
             PHRASE("%s%s", row->condition, row->culprit ? ", culprit" : ""),
             ESCAPED(row->topology));
    return true;
}

static enum exit_status print_members(const Wire__JobStatus *job)
{
    struct grid grid = {0};
    bool labelled = job->map != NULL && job->map->n_topologies > 0;
    GRID_ADD(&grid, BOLD, "HOST", "RANKS", "STATE", labelled ? "TOPOLOGY" : "");
    grid.incomplete = !read_rows(job, add_to_grid, &grid) || grid.incomplete;
    if (job->waiting_count > job->n_waiting) {
        GRID_ADD(&grid, PLAIN,
                 PHRASE("and %zu more outside the world", job->waiting_count - job->n_waiting));
    }
    return grid_print(&grid);
}

static bool add_to_json(const struct row *row, void *array)
{
    char *ranks = ranks_format(&row->ranks);
    json_t *object = json_pack(
        "{so so ss so sb}", "host", json_of_bytes(row->host, strlen(row->host)), "topology",
        json_of_bytes(row->topology, strlen(row->topology)), "ranks", ranks, "state",
        json_of_bytes(row->condition, strlen(row->condition)), "culprit", row->culprit);
    free(ranks);
    return json_array_append_new(array, object) == 0;
}

static json_t *json_of_members(const Wire__JobStatus *job)
{
    json_t *rows = json_array();
    json_t *all = read_rows(job, add_to_json, rows) ? json_pack("{sO}", "members", rows) : NULL;
    json_decref(rows);
    return all;
}

static enum exit_status run_members(struct invocation *invocation)
{
    struct view view = {WIRE__STATUS_QUERY__INIT, print_members, json_of_members};
    view.query.map = true;
    return view_run(invocation, &view);
}

const struct command COMMAND_MEMBERS = {
    .name = "members",
    .usage = "[JOB]",
    .summary = "list a job's ranks by host and state",
    .most_arguments = 1,
    .run = run_members,
};
