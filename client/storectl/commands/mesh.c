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

struct drawing {
    const char *shape; /* NULL to show the meshes that the job has opened. */
    const char *job;
    uint32_t world_size;
    uint32_t *hosts; /* The node of each world rank; NULL without a job. */
    bool as_json;
    json_t *meshes;
};

/* How many groups along the axis have members on more than one host. */
static uint32_t count_crossing(const struct family *family, const uint32_t *hosts)
{
    uint32_t size = family_group_size(family);
    uint32_t crossing = 0;
    for (uint32_t group = 0; group < family->layout->size / size; group++) {
        uint32_t first = hosts[family_member(family, group, 0)];
        uint32_t place = 1;
        while (place < size && hosts[family_member(family, group, place)] == first) {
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
static json_t *describe_axis(const struct drawing *drawing, const muster_layout *layout,
                             uint32_t index, const uint32_t *hosts)
{
    const struct axis *axis = &layout->axes[index];
    uint32_t groups = layout->size / axis->size;
    struct family family = {.layout = layout, .axes = 1U << index};
    uint32_t crossing = hosts != NULL ? count_crossing(&family, hosts) : 0;
    if (!drawing->as_json) {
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
static enum exit_status show(struct drawing *drawing, const muster_layout *layout,
                             const char *group, const struct ranks *members)
{
    uint32_t *world_ranks = calloc(members->count, 2 * sizeof *world_ranks);
    if (world_ranks == NULL) {
        return complain(EXIT_FAILED, "out of memory");
    }
    uint32_t *hosts = drawing->hosts != NULL ? world_ranks + members->count : NULL;
    uint32_t count = 0;
    RANKS_EACH (each, members) {
        if (hosts != NULL) {
            hosts[count] = drawing->hosts[each.rank];
        }
        world_ranks[count++] = each.rank;
    }
    if (!drawing->as_json) {
        printf("%s%s: %u rank%s%s\n", json_array_size(drawing->meshes) > 0 ? "\n" : "",
               layout->shape.chars, layout->size, PLURAL(layout->size),
               group != NULL ? PHRASE(" of %s", ESCAPED(group)) : "");
        draw(layout, world_ranks);
        putchar('\n');
    }
    json_t *axes = json_array();
    bool whole = true;
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        whole &= json_array_append_new(axes, describe_axis(drawing, layout, i, hosts)) == 0;
    }
    free(world_ranks);
    json_t *mesh =
        json_pack("{ss so* so}", "shape", layout->shape.chars, "group",
                  group != NULL ? json_of_bytes(group, strlen(group)) : NULL, "axes", axes);
    whole &= json_array_append_new(drawing->meshes, mesh) == 0;
    return whole ? EXIT_OK : complain(EXIT_FAILED, "out of memory");
}

static enum exit_status show_shape(struct drawing *drawing)
{
    muster_layout *layout = NULL;
    muster_error error;
    int size = drawing->hosts != NULL ? (int)drawing->world_size : MUSTER_UNSET;
    if (muster_layout_new(drawing->shape, size, NULL, &layout, &error) != MUSTER_OK) {
        return complain(EXIT_USAGE, "%s", error.message);
    }
    enum exit_status status =
        show(drawing, layout, drawing->hosts != NULL ? "world" : NULL, RANK_RANGE(0, layout->size));
    muster_layout_free(layout);
    return status;
}

static enum exit_status show_opened(struct drawing *drawing, const Wire__MeshStatus *mesh)
{
    muster_layout *layout = NULL;
    muster_error error;
    struct ranks members;
    enum exit_status status = EXIT_OK;
    if (layout_from_terms(mesh->shape, &layout, &error) != MUSTER_OK) {
        complain(EXIT_OK, "cannot draw the mesh %s: %s", QUOTED(mesh->shape), error.message);
    } else if (!ranks_from_wire(mesh->ranks, drawing->world_size, &members) ||
               members.count < layout->offset + layout->size) {
        complain(EXIT_OK, "cannot draw the mesh %s: the store lists too few of its ranks",
                 QUOTED(mesh->shape));
    } else {
        status = show(drawing, layout, mesh->group, &members);
    }
    muster_layout_free(layout);
    return status;
}

static enum exit_status read_hosts(struct invocation *invocation, const Wire__Reply *reply,
                                   void *context)
{
    (void)invocation;
    struct drawing *drawing = context;
    struct ranks ranks;
    for (size_t i = 0; i < reply->n_nodes; i++) {
        drawing->world_size +=
            ranks_from_wire(reply->nodes[i]->ranks, INT32_MAX, &ranks) ? ranks.count : 0;
    }
    if ((drawing->hosts = calloc((size_t)drawing->world_size + 1, sizeof *drawing->hosts)) ==
        NULL) {
        return complain(EXIT_FAILED, "out of memory");
    }
    for (uint32_t i = 0; i < reply->n_nodes; i++) {
        if (!ranks_from_wire(reply->nodes[i]->ranks, drawing->world_size, &ranks)) {
            return complain(EXIT_NO_STORE, "the store's list of nodes makes no sense");
        }
        RANKS_EACH (each, &ranks) {
            drawing->hosts[each.rank] = i;
        }
    }
    return EXIT_OK;
}

/* Runs twice: to see that the job has a world, and then, with its hosts known, to show it. */
static enum exit_status read_job(struct invocation *invocation, const Wire__Reply *reply,
                                 void *context)
{
    (void)invocation;
    struct drawing *drawing = context;
    const Wire__JobStatus *job =
        reply->status && reply->status->n_jobs ? reply->status->jobs[0] : NULL;
    if (job == NULL || job->generation == 0) {
        return complain(EXIT_ABSENT, "job %s has not formed a world", QUOTED(drawing->job));
    }
    if (drawing->shape == NULL && job->n_meshes == 0) {
        return complain(EXIT_ABSENT, "job %s has opened no mesh; give a shape to try one on it",
                        QUOTED(drawing->job));
    }
    enum exit_status status = EXIT_OK;
    for (size_t i = 0; drawing->hosts != NULL && i < job->n_meshes && status == EXIT_OK; i++) {
        status = show_opened(drawing, job->meshes[i]);
    }
    return status;
}

static enum exit_status show_job(struct invocation *invocation, struct drawing *drawing)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    query.job = wire_string(drawing->job);
    invocation->job = ""; /* Connecting as the job would create it. */
    enum exit_status status =
        invocation_ask(invocation, REQUEST(STATUS, status, &query), read_job, drawing);
    if (status != EXIT_OK) {
        return status;
    }
    invocation_close(invocation);
    invocation->job = drawing->job;
    status = invocation_ask(invocation, REQUEST(NODES, nodes, &empty), read_hosts, drawing);
    if (status != EXIT_OK) {
        return status;
    }
    return drawing->shape != NULL
               ? show_shape(drawing)
               : invocation_ask(invocation, REQUEST(STATUS, status, &query), read_job, drawing);
}

static enum exit_status run_mesh(struct invocation *invocation)
{
    struct drawing drawing = {.job = invocation->job, .as_json = invocation->json};
    drawing.shape = invocation->argument_count > 0 ? invocation->arguments[0] : NULL;
    if (drawing.shape == NULL && drawing.job[0] == '\0') {
        drawing.job = invocation->environment.job;
    }
    if (drawing.shape == NULL && drawing.job[0] == '\0') {
        return complain(EXIT_USAGE, "give a shape such as dp=2,tp=4, or --job JOB, or both");
    }
    drawing.meshes = json_array();
    enum exit_status status =
        drawing.job[0] != '\0' ? show_job(invocation, &drawing) : show_shape(&drawing);
    if (status == EXIT_OK && drawing.as_json) {
        status = json_print(json_pack("{sO}", "meshes", drawing.meshes));
    }
    json_decref(drawing.meshes);
    free(drawing.hosts);
    return status;
}

const struct command COMMAND_MESH = {
    .name = "mesh",
    .usage = "[SHAPE]",
    .summary = "draw a mesh; with --job, show which of its axes cross hosts",
    .most_arguments = 1,
    .run = run_mesh,
};
