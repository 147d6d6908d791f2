/* storectl mesh: draws a layout, and for a live job shows which axes cross hosts. */
#include <stdio.h>
#include <stdlib.h>

#include "layout/layout.h"
#include "storectl/command.h"
#include "storectl/json.h"

enum {
    SHOWN_ROWS = 32,
    SHOWN_COLUMNS = 16
};

struct mesh_view {
    const char *shape; /* NULL to show the meshes that the job has opened. */
    const char *job;
    uint32_t world_size;
    uint32_t *hosts; /* The node of each world rank; NULL without a job. */
    bool as_json;
    json_t *meshes;
};

/* How many groups along the axis have members on more than one host. */
static uint32_t count_crossing(const struct axis_groups *along, const uint32_t *hosts)
{
    uint32_t size = axis_groups_size(along);
    uint32_t crossing = 0;
    for (uint32_t group = 0; group < along->layout->size / size; group++) {
        uint32_t first = hosts[axis_groups_member(along, group, 0)];
        uint32_t place = 1;
        while (place < size && hosts[axis_groups_member(along, group, place)] == first) {
            place++;
        }
        crossing += place < size;
    }
    return crossing;
}

/* One row for each group along the fastest axis. */
static void draw(const muster_layout *layout, const uint32_t *world_ranks)
{
    uint32_t fastest = layout->first_fastest ? 0 : layout->axis_count - 1;
    uint32_t columns = layout->axes[fastest].size;
    uint32_t rows = layout->size / columns;
    int width = (int)strlen(PHRASE("%u", world_ranks[layout_rank(layout, layout->size - 1)]));
    for (uint32_t row = 0; row < MIN(rows, SHOWN_ROWS); row++) {
        putchar(' ');
        for (uint32_t i = 0; i < layout->axis_count; i++) {
            const struct axis *axis = &layout->axes[i];
            if (i != fastest) {
                printf(" %s=%-*u", axis->name, (int)strlen(PHRASE("%u", axis->size - 1)),
                       axis_index(axis, row * columns));
            }
        }
        printf(" %s:", layout->axes[fastest].name);
        for (uint32_t column = 0; column < MIN(columns, SHOWN_COLUMNS); column++) {
            printf(" %*u", width, world_ranks[layout_rank(layout, row * columns + column)]);
        }
        puts(columns > SHOWN_COLUMNS ? PHRASE(" and %u more", columns - SHOWN_COLUMNS) : "");
    }
    if (rows > SHOWN_ROWS) {
        printf("  and %u more rows\n", rows - SHOWN_ROWS);
    }
}

/* `hosts` is by rank in the layout, or NULL. Returns the same facts as JSON. */
static json_t *describe_axis(const struct mesh_view *view, const muster_layout *layout,
                             uint32_t index, const uint32_t *hosts)
{
    const struct axis *axis = &layout->axes[index];
    uint32_t groups = layout->size / axis->size;
    struct axis_groups along = {.layout = layout, .axes = 1U << index};
    uint32_t crossing = hosts != NULL ? count_crossing(&along, hosts) : 0;
    if (!view->as_json) {
        printf("  %s: %u group%s of %u, stride %u", axis->name, groups, PLURAL(groups), axis->size,
               axis->stride);
        puts(hosts == NULL  ? ""
             : crossing > 0 ? PHRASE("; crosses hosts in %u of them", crossing)
                            : "; stays within a host");
    }
    return json_pack("{ss si si si so*}", "name", axis->name, "size", (int)axis->size, "stride",
                     (int)axis->stride, "groups", (int)groups, "groups_across_hosts",
                     hosts != NULL ? json_integer(crossing) : NULL);
}

/* `members` are the world ranks of the group that the layout is over. */
static enum exit_status show(struct mesh_view *view, const muster_layout *layout, const char *group,
                             const struct ranks *members)
{
    uint32_t *world_ranks = calloc(members->count, 2 * sizeof *world_ranks);
    if (world_ranks == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    uint32_t *hosts = view->hosts != NULL ? world_ranks + members->count : NULL;
    uint32_t count = 0;
    RANKS_EACH (each, members) {
        if (hosts != NULL) {
            hosts[count] = view->hosts[each.rank];
        }
        world_ranks[count++] = each.rank;
    }
    if (!view->as_json) {
        printf("%s%s: %u rank%s%s\n", json_array_size(view->meshes) > 0 ? "\n" : "",
               layout->shape.chars, layout->size, PLURAL(layout->size),
               group != NULL ? PHRASE(" of %s", ESCAPED(group)) : "");
        draw(layout, world_ranks);
        putchar('\n');
    }
    json_t *axes = json_array();
    bool whole = true;
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        whole &= json_array_append_new(axes, describe_axis(view, layout, i, hosts)) == 0;
    }
    free(world_ranks);
    json_t *mesh =
        json_pack("{ss so* so}", "shape", layout->shape.chars, "group",
                  group != NULL ? json_of_bytes(group, strlen(group)) : NULL, "axes", axes);
    whole &= json_array_append_new(view->meshes, mesh) == 0;
    return whole ? EXIT_OK : print_error(EXIT_FAILED, "out of memory");
}

static enum exit_status show_shape(struct mesh_view *view)
{
    muster_layout *layout = NULL;
    muster_error error;
    int size = view->hosts != NULL ? (int)view->world_size : MUSTER_UNSET;
    if (muster_layout_new(view->shape, size, NULL, &layout, &error) != MUSTER_OK) {
        return print_error(EXIT_USAGE, "%s", error.message);
    }
    enum exit_status status =
        show(view, layout, view->hosts != NULL ? "world" : NULL, RANK_RANGE(0, layout->size));
    muster_layout_free(layout);
    return status;
}

static enum exit_status show_opened(struct mesh_view *view, const Wire__MeshStatus *mesh)
{
    muster_layout *layout = NULL;
    muster_error error;
    struct ranks members;
    enum exit_status status = EXIT_OK;
    if (layout_from_terms(mesh->shape, &layout, &error) != MUSTER_OK) {
        print_error(EXIT_OK, "cannot draw the mesh %s: %s", QUOTED(mesh->shape), error.message);
    } else if (!ranks_from_wire(mesh->ranks, view->world_size, &members) ||
               members.count < layout->offset + layout->size) {
        print_error(EXIT_OK, "cannot draw the mesh %s: the store lists too few of its ranks",
                    QUOTED(mesh->shape));
    } else {
        status = show(view, layout, mesh->group, &members);
    }
    muster_layout_free(layout);
    return status;
}

static enum exit_status read_hosts(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)cli;
    struct mesh_view *view = context;
    struct ranks ranks;
    for (size_t i = 0; i < reply->n_nodes; i++) {
        view->world_size +=
            ranks_from_wire(reply->nodes[i]->ranks, INT32_MAX, &ranks) ? ranks.count : 0;
    }
    if ((view->hosts = calloc((size_t)view->world_size + 1, sizeof *view->hosts)) == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    for (uint32_t i = 0; i < reply->n_nodes; i++) {
        if (!ranks_from_wire(reply->nodes[i]->ranks, view->world_size, &ranks)) {
            return print_error(EXIT_NO_STORE, "the store's list of nodes makes no sense");
        }
        RANKS_EACH (each, &ranks) {
            view->hosts[each.rank] = i;
        }
    }
    return EXIT_OK;
}

/* Runs twice: to see that the job has a world, and then, with its hosts known, to show it. */
static enum exit_status read_job(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)cli;
    struct mesh_view *view = context;
    const Wire__JobStatus *job =
        reply->status && reply->status->n_jobs ? reply->status->jobs[0] : NULL;
    if (job == NULL || job->generation == 0) {
        return print_error(EXIT_ABSENT, "job %s has not formed a world", QUOTED(view->job));
    }
    if (view->shape == NULL && job->n_meshes == 0) {
        return print_error(EXIT_ABSENT, "job %s has opened no mesh; give a shape to try one on it",
                           QUOTED(view->job));
    }
    enum exit_status status = EXIT_OK;
    for (size_t i = 0; view->hosts != NULL && i < job->n_meshes && status == EXIT_OK; i++) {
        status = show_opened(view, job->meshes[i]);
    }
    return status;
}

static enum exit_status show_job(struct cli *cli, struct mesh_view *view)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    query.job = wire_string(view->job);
    cli->job = ""; /* Connecting as the job would create it. */
    enum exit_status status = cli_request(cli, REQUEST(STATUS, status, &query), read_job, view);
    if (status != EXIT_OK) {
        return status;
    }
    cli_disconnect(cli);
    cli->job = view->job;
    status = cli_request(cli, REQUEST(NODES, nodes, &empty), read_hosts, view);
    if (status != EXIT_OK) {
        return status;
    }
    return view->shape != NULL ? show_shape(view)
                               : cli_request(cli, REQUEST(STATUS, status, &query), read_job, view);
}

static enum exit_status run_mesh(struct cli *cli)
{
    struct mesh_view view = {.job = cli->job, .as_json = cli->json};
    view.shape = cli->argument_count > 0 ? cli->arguments[0] : NULL;
    if (view.shape == NULL && view.job[0] == '\0') {
        view.job = cli->environment.job;
    }
    if (view.shape == NULL && view.job[0] == '\0') {
        return print_error(EXIT_USAGE, "give a shape such as dp=2,tp=4, or --job JOB, or both");
    }
    view.meshes = json_array();
    enum exit_status status = view.job[0] != '\0' ? show_job(cli, &view) : show_shape(&view);
    if (status == EXIT_OK && view.as_json) {
        status = json_print(json_pack("{sO}", "meshes", view.meshes));
    }
    json_decref(view.meshes);
    free(view.hosts);
    return status;
}

const struct subcommand COMMAND_MESH = {
    .name = "mesh",
    .usage = "[SHAPE]",
    .summary = "draw a mesh; with --job, show which of its axes cross hosts",
    .most_arguments = 1,
    .run = run_mesh,
};
