/* Ranks that say how they fared, for tests that bring the trouble. */
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/ccl.h"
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

static muster_group *survivors_of(struct rank *me)
{
    muster_group *survivors = NULL;
    OK(muster_shrink(me->world, NULL, WAIT, &survivors, WHY));
    return survivors;
}

void scenario_regroup(struct rank *me)
{
    muster_comm *comm = NULL;
    report(me, muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    OK(muster_comm_open(survivors_of(me), &me->comm, WAIT, &comm, WHY));
    expect_sum(me, comm);
}

/* Rank 1 dies without a word, once everyone has come this far. */
static void lose_a_rank(struct rank *me)
{
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    if (me->rank == 1) {
        _exit(3);
    }
}

void scenario_shrink(struct rank *me)
{
    muster_comm *comm = NULL;
    muster_comm *rest = NULL;
    OK(muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    lose_a_rank(me);
    EXPECT(poll(&(struct pollfd){.fd = muster_alarm_fd(me->world), .events = POLLIN}, 1, -1) == 1);
    if (me->rank == 2 && getenv("ABORT_FIRST") != NULL) {
        muster_comm_abort(comm);
    }
    OK(muster_comm_shrink(comm, survivors_of(me), WAIT, &rest, WHY));
    EXPECT(muster_size(muster_comm_group(rest)) == me->size - 1 && muster_comm_nccl(comm) == NULL);
    OK(muster_comm_check(rest, WAIT, WHY));
}

/* Rank 1 waits to be killed while the others free their communicator. */
void scenario_free(struct rank *me)
{
    muster_comm *comm = NULL;
    OK(muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    if (me->rank == 1) {
        pause();
    }
    muster_comm_free(comm);
    report(me, muster_health(me->world, WHY));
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

static void abort_mesh(void *mesh, const muster_error *alarm)
{
    muster_mesh_abort(mesh);
    printf("aborted the mesh: %s\n", alarm->message);
}

/* As a trainer would, where Muster cannot step in. The stand-in blocks where a stream would. */
static void reduce_natively(struct rank *me, void *handle)
{
    struct ccl_calls ccl;
    void *address = dlsym(dlopen(getenv("MUSTER_NCCL_LIBRARY"), RTLD_NOW), "ncclAllReduce");
    memcpy(&ccl.allreduce, &address, sizeof address);
    int32_t number = 1;
    int result = ccl.allreduce(&number, &number, 1, CCL_INT32, MUSTER_SUM, handle, NULL);
    EXPECT(result != 0 && result != NCCL_ABI_IN_PROGRESS);
}

void scenario_stuck(struct rank *me)
{
    muster_mesh *mesh = NULL;
    muster_comm *pair = NULL;
    me->mesh.comm_whole = true;
    OK(open_square(me, &mesh));
    muster_comm *whole = muster_mesh_comm(mesh, NULL);
    OK(muster_comm_pair(muster_comm_group(whole), me->size - 1 - me->rank, &me->comm, WAIT, &pair,
                        WHY));
    void *handle = muster_comm_nccl(whole);
    OK(muster_on_alarm(me->world, abort_mesh, mesh, WHY));
    lose_a_rank(me);
    int32_t number = 1;
    if (handle != NULL && getenv("STANDIN_FOLDER") != NULL) {
        reduce_natively(me, handle);
    } else {
        muster_status status =
            muster_comm_allreduce(whole, &number, &number, 1, MUSTER_INT32, MUSTER_SUM, WAIT, WHY);
        EXPECT(status != MUSTER_OK && status != MUSTER_TIMEOUT);
    }
    EXPECT(poll(&(struct pollfd){.fd = muster_alarm_fd(me->world), .events = POLLIN}, 1, -1) == 1);
    OK(muster_on_alarm(me->world, NULL, NULL, WHY));
    muster_mesh_abort(mesh);
    muster_comm *all[] = {whole, pair, muster_mesh_comm(mesh, "dp"), muster_mesh_comm(mesh, "tp")};
    for (size_t i = 0; i < LENGTH(all); i++) {
        FAILS(muster_comm_broadcast(all[i], &number, sizeof number, 0, WAIT, WHY), MUSTER_ABORTED,
              "aborted");
    }
    muster_mesh_free(mesh);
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
