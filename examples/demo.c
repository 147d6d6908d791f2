/*
 * Forms a mesh, and all-reduces along each axis on the best backend there is.
 *
 *     muster-run --nproc-per-node 8 --no-python build/examples/demo [SHAPE [KEY]]
 *
 * With KEY, the job then stays up until someone sets that key of the job.
 */
#include "check.h"

/* What the sum of world ranks along an axis should be, by arithmetic alone. */
static int32_t expected_sum(muster_group *group)
{
    muster_error error;
    int32_t sum = 0;
    for (int i = 0; i < muster_size(group); i++) {
        int rank = 0;
        check(muster_translate_rank(group, i, muster_world(group), &rank, &error), &error);
        sum += rank;
    }
    return sum;
}

static void reduce_along(muster_mesh *mesh, const char *axis)
{
    muster_error error;
    muster_comm *comm = muster_mesh_comm(mesh, axis);
    muster_group *group = muster_comm_group(comm);
    int32_t rank = muster_rank(muster_world(group));
    int32_t sum = 0;
    check(muster_comm_allreduce(comm, &rank, &sum, 1, MUSTER_INT32, MUSTER_SUM,
                                MUSTER_DEFAULT_TIMEOUT, &error),
          &error);
    if (sum != expected_sum(group)) {
        fprintf(stderr, "rank %d got the wrong sum along %s: %d\n", rank, axis, sum);
        exit(EXIT_FAILURE);
    }
    muster_print_on_master(group, stdout, "%s: the ranks of %s sum to %d\n", axis,
                           muster_group_name(group), sum);
    check(muster_barrier(muster_world(group), axis, MUSTER_DEFAULT_TIMEOUT, &error), &error);
}

int main(int argc, char **argv)
{
    muster_error error;
    muster_group *world = NULL;
    muster_mesh *mesh = NULL;
    check(muster_join(NULL, &world, &error), &error);
    check(muster_mesh_open(world, argc > 1 ? argv[1] : "dp=*,pp=2,tp=2", NULL, &mesh, &error),
          &error);

    const muster_layout *layout = muster_mesh_layout(mesh);
    for (int axis = 0; axis < muster_layout_axis_count(layout); axis++) {
        reduce_along(mesh, muster_layout_axis_name(layout, axis));
    }
    const char *backend = muster_comm_backend(muster_mesh_comm(mesh, "0"));
    muster_print_on_master(world, stdout, "Every sum on the mesh %s is right. Backend: %s%s\n",
                           muster_layout_shape(layout), backend,
                           strcmp(backend, "store") == 0
                               ? " (no collective library: the sums went through the store)"
                               : "");
    if (argc > 2) {
        muster_view key = muster_text(argv[2]);
        check(muster_wait(muster_job_keys(world), &key, 1, MUSTER_DEFAULT_TIMEOUT, &error), &error);
    }
    muster_leave(world);
    return EXIT_SUCCESS;
}
