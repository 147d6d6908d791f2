/* Ranks that say how they fared, for tests that bring the trouble. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/nccl_abi.h"
#include "scenario.h"

static void report(const struct rank *me, muster_status status)
{
    printf("%s, blaming [", muster_status_name(status));
    for (int i = 0; status != MUSTER_OK && i < me->error.rank_count; i++) {
        printf("%s%d", i > 0 ? "," : "", muster_error_rank(&me->error, i));
    }
    printf("]: %s\n", status != MUSTER_OK ? me->error.message : "");
}

static muster_status open_square(struct rank *me, muster_mesh **mesh)
{
    return muster_mesh_open(me->world, "dp=*,tp=2", &me->mesh, mesh, WHY);
}

void scenario_report(struct rank *me)
{
    muster_mesh *mesh = NULL;
    muster_status status = open_square(me, &mesh);
    if (status == MUSTER_OK) {
        muster_comm *comm = muster_mesh_comm(mesh, "tp");
        printf("%s on device %d\n", muster_comm_backend(comm), muster_comm_device(comm));
        status = muster_mesh_check(mesh, WAIT, WHY);
    }
    report(me, status);
    muster_barrier(me->world, "reported", WAIT, NULL); /* Leaving early would change the news. */
}

void scenario_idle(struct rank *me)
{
    muster_barrier(me->world, "reported", WAIT, NULL);
}

/* Rank 1 stays away, so that every try times out. */
void scenario_retry(struct rank *me)
{
    for (int i = 0; i < 5 && me->rank != 1; i++) {
        muster_comm *comm = NULL;
        FAILS(muster_comm_open(me->world, &me->comm, 50, &comm, WHY), MUSTER_TIMEOUT, "rank 1");
        glob_t files;
        EXPECT(glob("/proc/self/fd/*", 0, NULL, &files) == 0);
        printf("%zu files\n", files.gl_pathc);
        globfree(&files);
    }
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
}

void scenario_free(struct rank *me)
{
    muster_comm *comm = NULL;
    OK(muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    if (me->rank == 1 && getenv("ABORT_FIRST") != NULL) {
        muster_comm_abort(comm);
    }
    EXPECT(muster_comm_nccl(comm) != NULL || me->rank == 1);
    const char *to_touch = getenv("THEN_TOUCH");
    if (to_touch != NULL) {
        close(creat(to_touch, 0600));
    }
    muster_comm_free(comm);
    printf("freed\n");
    muster_bytes value; /* A test sets it when it has seen enough. */
    OK(muster_get(muster_job_keys(me->world), muster_text("end"), WAIT, &value, WHY));
    muster_bytes_free(&value);
}

/* The last rank withholds its group. */
void scenario_stray(struct rank *me)
{
    muster_comm *comm = NULL;
    muster_comm *child = NULL;
    muster_group *half = NULL;
    OK(muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    OK(muster_split(me->world, NULL, me->rank % 2, 0, WAIT, &half, WHY));
    report(me, muster_comm_split(comm, me->rank < me->size - 1 ? half : NULL, WAIT, &child, WHY));
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
}

/* Passes a config, and splits, without any portable operation. */
void scenario_handles(struct rank *me)
{
    struct nccl_config native = {sizeof native, NCCL_ABI_CONFIG_MAGIC, 21401, 0};
    muster_comm_config config = me->comm;
    config.nccl_config = &native;
    muster_comm *comm = NULL;
    muster_comm *child = NULL;
    muster_group *half = NULL;
    OK(muster_comm_open(me->world, &config, WAIT, &comm, WHY));
    OK(muster_split(me->world, NULL, me->rank % 2, 0, WAIT, &half, WHY));
    OK(muster_comm_split(comm, half, WAIT, &child, WHY));
    EXPECT((muster_comm_nccl(child) != NULL) + (muster_comm_xccl(child) != NULL) == 1);
    report(me, muster_comm_check(child, WAIT, WHY));
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
}
