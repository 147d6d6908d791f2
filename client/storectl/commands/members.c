/* `storectl members`: every rank of a job, by host and state. */
#include <ctype.h>
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/topology_tree.h"
#include "storectl/view.h"

static const struct rank_state {
    const char *name;
    enum colour colour;
    char letter; /* In RankMap.states. */
} STATES[] = {
    {"lost", RED, 'x'},
    {"disconnected", RED, 'd'},
    {"silent", RED, 's'},
    {"stopped", YELLOW, 't'},
    {"never connected", PLAIN, 'n'},
    {"busy", PLAIN, 'b'},
    {"waiting", PLAIN, 'w'},
    {"left", PLAIN, 'l'},
};

/* Some ranks of one host that are in one state. */
struct member_row {
    const char *host, *topology, *topology_source, *state;
    enum colour colour;
    bool culprit, warm;
    struct ranks ranks;
    uint32_t *pids; /* One for each rank, if known. */
    size_t pid_count;
};

/* Returns whether to go on. */
typedef bool row_reader(const struct member_row *row, void *context);

/* Returns the pid of `rank`, or 0 if `wire` lacks it. A process may hold several ranks. */
static uint32_t pid_among(const Wire__Ranks *wire, const uint32_t *pids, size_t count,
                          uint32_t rank)
{
    struct ranks ranks = view_ranks(count > 0 ? wire : NULL);
    int32_t index = ranks_index(&ranks, rank);
    return index >= 0 ? pids[(size_t)index * count / ranks.count] : 0;
}

/* Returns 0 if unknown: a large job's status has only the pids of its first nodes and culprits. */
static uint32_t pid_of(const Wire__JobStatus *job, uint32_t rank)
{
    uint32_t pid = 0;
    for (size_t i = 0; i < job->n_nodes && pid == 0; i++) {
        const Wire__Node *node = job->nodes[i];
        pid = pid_among(node->ranks, node->pids, node->n_pids, rank);
    }
    for (size_t i = 0; job->diagnosis != NULL && i < job->diagnosis->n_culprits && pid == 0; i++) {
        const Wire__Culprit *culprit = job->diagnosis->culprits[i];
        pid = pid_among(culprit->ranks, culprit->pids, culprit->n_pids, rank);
    }
    return pid;
}

/* Returns false without memory. */
static bool add_pids(const Wire__JobStatus *job, struct member_row *row)
{
    row->pids = calloc(row->ranks.count, sizeof *row->pids);
    if (row->pids == NULL) {
        return false;
    }
    bool any = false;
    size_t count = 0;
    RANKS_EACH (each, &row->ranks) {
        row->pids[count] = pid_of(job, each.rank);
        any |= row->pids[count++] != 0;
    }
    row->pid_count = any ? count : 0;
    return true;
}

static bool read_host(const Wire__JobStatus *job, size_t host, uint32_t first, row_reader *read,
                      void *context)
{
    const Wire__RankMap *map = job->map;
    struct ranks warm = view_ranks(map->warm);
    bool ok = true;
    for (size_t i = 0; i < 2 * LENGTH(STATES) && ok; i++) {
        const struct rank_state *state = &STATES[i / 2];
        struct member_row row = {
            .host = map->hosts[host],
            .topology = host < map->n_topologies ? map->topologies[host] : "",
            .topology_source = host < map->n_topology_sources ? map->topology_sources[host] : "",
            .state = state->name,
            .colour = state->colour,
            .culprit = i % 2 == 0,
            .warm = ranks_index(&warm, first) >= 0,
        };
        int letter = row.culprit ? toupper(state->letter) : state->letter;
        for (uint32_t rank = first; rank < first + map->sizes[host]; rank++) {
            if (map->states[rank] == letter) {
                ranks_add(&row.ranks, rank);
            }
        }
        ok = !row.ranks.incomplete &&
             (row.ranks.count == 0 || (add_pids(job, &row) && read(&row, context)));
        free(row.pids);
        ranks_free(&row.ranks);
    }
    return ok;
}

static bool read_rows(const Wire__JobStatus *job, row_reader *read, void *context)
{
    const Wire__RankMap *map = job->map;
    size_t size = map != NULL ? strlen(map->states) : 0;
    bool ok = true;
    for (size_t host = 0, first = 0; first < size && ok; first += map->sizes[host++]) {
        ok = host < MIN(map->n_hosts, map->n_sizes) && map->sizes[host] <= size - first &&
             read_host(job, host, (uint32_t)first, read, context);
    }
    for (size_t i = 0; i < job->n_waiting && ok; i++) {
        const Wire__Node *node = job->waiting[i];
        ok = read(&(struct member_row){.host = node->host,
                                       .topology = node->topology,
                                       .topology_source = node->topology_source,
                                       .state = node->state,
                                       .warm = node->warm,
                                       .ranks = view_ranks(node->ranks)},
                  context);
    }
    return ok;
}

struct member_table {
    struct grid grid;
    bool has_pids;
};

static bool add_to_table(const struct member_row *row, void *context)
{
    struct member_table *table = context;
    struct phrase topology = phrase_of("%s", ESCAPED(row->topology));
    struct phrase pids = phrase_pids(row->pids, row->pid_count);
    GRID_ADD(
        &table->grid, row->culprit && row->colour == PLAIN ? BOLD : row->colour, ESCAPED(row->host),
        row->ranks.count > 0 ? RANK_LIST(&row->ranks) : "-",
        PHRASE("%s%s%s", row->state, row->culprit ? ", culprit" : "", row->warm ? ", warm" : ""),
        table->has_pids ? pids.chars : topology.chars, table->has_pids ? topology.chars : "");
    return true;
}

static enum exit_status print_members(const Wire__JobStatus *job)
{
    struct member_table table = {0};
    for (size_t i = 0; i < job->n_nodes; i++) {
        table.has_pids |= job->nodes[i]->n_pids > 0;
    }
    const char *topology = job->map != NULL && job->map->n_topologies > 0 ? "TOPOLOGY" : "";
    GRID_ADD(&table.grid, BOLD, "HOST", "RANKS", "STATE", table.has_pids ? "PIDS" : topology,
             table.has_pids ? topology : "");
    table.grid.incomplete = !read_rows(job, add_to_table, &table) || table.grid.incomplete;
    if (job->waiting_count > job->n_waiting) {
        GRID_ADD(&table.grid, PLAIN,
                 PHRASE("and %zu more outside the world", job->waiting_count - job->n_waiting));
    }
    enum exit_status status = grid_print(&table.grid);
    return status == EXIT_OK ? topology_tree_print(job->map) : status;
}

static bool add_to_json(const struct member_row *row, void *array)
{
    char *ranks = ranks_format(&row->ranks);
    json_t *pids = json_array();
    for (size_t i = 0; i < row->pid_count && pids != NULL; i++) {
        if (json_array_append_new(pids, json_integer(row->pids[i])) != 0) {
            json_decref(pids);
            pids = NULL;
        }
    }
    json_t *object = json_pack(
        "{so so so ss so sb sb so}", "host", json_of_bytes(row->host, strlen(row->host)),
        "topology", json_of_bytes(row->topology, strlen(row->topology)), "topology_source",
        json_of_bytes(row->topology_source, strlen(row->topology_source)), "ranks", ranks, "state",
        json_of_bytes(row->state, strlen(row->state)), "culprit", row->culprit, "warm", row->warm,
        "pids", pids);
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

static enum exit_status run_members(struct cli *cli)
{
    struct view view = {WIRE__STATUS_QUERY__INIT, print_members, .as_json = json_of_members};
    view.query.map = true;
    return view_run(cli, &view);
}

const struct subcommand COMMAND_MEMBERS = {
    .name = "members",
    .usage = "[JOB]",
    .summary = "list a job's ranks by host and state",
    .most_arguments = 1,
    .flags = {&WATCH_FLAG, &INTERVAL_FLAG},
    .run = run_members,
};
