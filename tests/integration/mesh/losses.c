/* Jobs that lose a rank at each step of a communicator's life. They suit a real NCCL too. */
#include <dlfcn.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/ccl.h"
#include "backends/cuda.h"
#include "backends/nccl_abi.h"
#include "base/file.h"
#include "scenario.h"
#include "sdk/world.h"

enum {
    DEATH = 3,
    HEAD_START_MS = 300
};

static muster_comm *open_world(struct rank *me)
{
    muster_comm *comm = NULL;
    OK(muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY));
    return comm;
}

static muster_group *survivors_of(struct rank *me)
{
    muster_group *survivors = NULL;
    OK(muster_shrink(me->world, NULL, WAIT, &survivors, WHY));
    return survivors;
}

/* Nothing that was given up may stand in the way of a new communicator. */
static void carry_on(struct rank *me, int lost)
{
    muster_comm *comm = NULL;
    OK(muster_comm_open(survivors_of(me), &me->comm, WAIT, &comm, WHY));
    EXPECT(muster_size(muster_comm_group(comm)) == me->size - lost);
    expect_sum(me, comm);
}

static void await_alarm(struct rank *me)
{
    EXPECT(poll(&(struct pollfd){.fd = muster_alarm_fd(me->world), .events = POLLIN}, 1, -1) == 1);
}

/* Rank 1 dies without a word, once the others have had time to enter their next call. */
static void lose_rank_1(struct rank *me)
{
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    if (me->rank == 1) {
        poll(NULL, 0, HEAD_START_MS);
        _exit(DEATH);
    }
}

/* NCCL's own threads last, and inherit the name of Muster's. So only a new one shows a call. */
static glob_t old_threads;

static void list_threads(glob_t *names)
{
    glob("/proc/self/task/*/comm", 0, NULL, names);
}

static bool is_old(const char *thread)
{
    for (size_t i = 0; i < old_threads.gl_pathc; i++) {
        if (strcmp(old_threads.gl_pathv[i], thread) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_inside_library(void)
{
    glob_t names = {0};
    list_threads(&names);
    bool found = false;
    for (size_t i = 0; i < names.gl_pathc; i++) {
        const char *thread = names.gl_pathv[i];
        found |= !is_old(thread) && strcmp(file_phrase(thread).chars, "muster-backend\n") == 0;
    }
    globfree(&names);
    return found;
}

static void *die_inside_library(void *unused)
{
    (void)unused;
    while (!is_inside_library()) {
        poll(NULL, 0, 1);
    }
    _exit(DEATH);
}

static void die_in_next_call(struct rank *me)
{
    list_threads(&old_threads);
    setenv("STANDIN_FAULT", "hang", true); /* The stand-in would be done before that. */
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, die_inside_library, NULL) == 0);
}

void scenario_loss_in_init(struct rank *me)
{
    if (me->rank == 1) {
        die_in_next_call(me);
    }
    muster_comm *comm = NULL;
    muster_status status = muster_comm_open(me->world, &me->comm, WAIT, &comm, WHY);
    EXPECT(status != MUSTER_OK && status != MUSTER_TIMEOUT);
    await_alarm(me);
    carry_on(me, 1);
}

void scenario_loss_in_connect(struct rank *me)
{
    muster_comm *comm = open_world(me);
    lose_rank_1(me);
    int32_t number = 1;
    muster_status status =
        muster_comm_allreduce(comm, &number, &number, 1, MUSTER_INT32, MUSTER_SUM, WAIT, WHY);
    EXPECT(status != MUSTER_OK && status != MUSTER_TIMEOUT);
    await_alarm(me);
    muster_comm_free(comm);
    carry_on(me, 1);
}

void scenario_loss_in_free(struct rank *me)
{
    muster_comm *comm = open_world(me);
    expect_sum(me, comm);
    lose_rank_1(me);
    muster_comm_free(comm);
    FAILS(muster_health(me->world, WHY), MUSTER_PEER_LOST, "rank 1");
    carry_on(me, 1);
}

void scenario_shrink(struct rank *me)
{
    muster_comm *comm = open_world(me);
    lose_rank_1(me);
    await_alarm(me);
    if (me->rank == 2 && getenv("ABORT_FIRST") != NULL) {
        muster_comm_abort(comm);
    }
    muster_comm *rest = NULL;
    OK(muster_comm_shrink(comm, survivors_of(me), WAIT, &rest, WHY));
    EXPECT(muster_size(muster_comm_group(rest)) == me->size - 1 && muster_comm_nccl(comm) == NULL);
    OK(muster_comm_check(rest, WAIT, WHY));
}

void scenario_loss_in_shrink(struct rank *me)
{
    muster_comm *comm = open_world(me);
    lose_rank_1(me);
    await_alarm(me);
    muster_group *survivors = survivors_of(me);
    if (me->rank == 2) {
        die_in_next_call(me);
    }
    muster_comm *rest = NULL;
    FAILS(muster_comm_shrink(comm, survivors, WAIT, &rest, WHY), MUSTER_PEER_LOST, "2");
    muster_comm_free(comm);
    carry_on(me, 2);
}

/* ---- A trainer that calls NCCL itself ---- */

struct trainer {
    struct ccl_calls ccl;
    struct cuda cuda;
    void *handle;
};

/* Looks in the copy that Muster has loaded, which is on no search path if pip installed it. */
static void *find(const char *variable, const char *const *files, const char *name)
{
    const char *chosen = getenv(variable);
    void *library = NULL;
    for (; *files != NULL && library == NULL; files++) {
        library = dlopen(chosen != NULL ? chosen : *files, RTLD_NOW | RTLD_NOLOAD);
    }
    return library != NULL ? dlsym(library, name) : NULL;
}

static void *find_in_nccl(const char *name)
{
    return find("MUSTER_NCCL_LIBRARY", (const char *[]){"libnccl.so.2", NULL}, name);
}

static void *find_in_cuda(const char *name)
{
    const char *files[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0",
                           "libcudart.so", NULL};
    return find("MUSTER_CUDA_LIBRARY", files, name);
}

#define BIND(member, address) EXPECT((*(void **)&trainer.member = (address)) != NULL)

static struct trainer trainer_new(struct rank *me, muster_comm *comm)
{
    struct trainer trainer = {.handle = muster_comm_nccl(comm)};
    BIND(ccl.allreduce, find_in_nccl("ncclAllReduce"));
    BIND(cuda.allocate, find_in_cuda("cudaMalloc"));
    BIND(cuda.release, find_in_cuda("cudaFree"));
    BIND(cuda.stream_create, find_in_cuda("cudaStreamCreateWithFlags"));
    BIND(cuda.stream_query, find_in_cuda("cudaStreamQuery"));
    BIND(cuda.stream_destroy, find_in_cuda("cudaStreamDestroy"));
    EXPECT(trainer.cuda.allocate(&trainer.cuda.buffer, sizeof(float)) == 0);
    EXPECT(trainer.cuda.stream_create(&trainer.cuda.stream, CUDA_STREAM_NON_BLOCKING) == 0);
    return trainer;
}

static bool start_allreduce(const struct trainer *trainer)
{
    void *data = trainer->cuda.buffer;
    int result = trainer->ccl.allreduce(data, data, 1, CCL_FLOAT32, MUSTER_MAX, trainer->handle,
                                        trainer->cuda.stream);
    return result == 0 || result == NCCL_ABI_IN_PROGRESS;
}

static bool is_busy(const struct trainer *trainer)
{
    return poll(NULL, 0, 1) == 0 &&
           trainer->cuda.stream_query(trainer->cuda.stream) == CUDA_NOT_READY;
}

static void trainer_free(struct trainer *trainer)
{
    while (is_busy(trainer)) {
    }
    trainer->cuda.stream_destroy(trainer->cuda.stream);
    trainer->cuda.release(trainer->cuda.buffer);
}

static void abort_mesh(void *mesh, const muster_error *alarm)
{
    muster_mesh_abort(mesh);
    printf("aborted the mesh: %s\n", alarm->message);
}

/* The alarm comes while the trainer is inside NCCL, connecting, and it then calls once more. */
static void train_until_revoked(struct rank *me, muster_comm *comm)
{
    struct trainer trainer = trainer_new(me, comm);
    lose_rank_1(me);
    while (start_allreduce(&trainer)) {
        while (is_busy(&trainer)) {
        }
    }
    await_alarm(me);
    OK(muster_on_alarm(me->world, NULL, NULL, WHY));
    EXPECT(!start_allreduce(&trainer));
    trainer_free(&trainer);
}

void scenario_alarm(struct rank *me)
{
    muster_mesh *mesh = NULL;
    muster_comm *pair = NULL;
    me->mesh.comm_whole = true;
    OK(muster_mesh_open(me->world, "dp=*,tp=2", &me->mesh, &mesh, WHY));
    muster_comm *whole = muster_mesh_comm(mesh, NULL);
    OK(muster_comm_pair(muster_comm_group(whole), me->size - 1 - me->rank, &me->comm, WAIT, &pair,
                        WHY));
    OK(muster_on_alarm(me->world, abort_mesh, mesh, WHY));
    int32_t number = 1;
    if (strcmp(muster_comm_backend(whole), "nccl") == 0 && find_in_nccl("ncclCommRevoke") != NULL) {
        train_until_revoked(me, whole);
    } else {
        lose_rank_1(me);
        muster_status status =
            muster_comm_allreduce(whole, &number, &number, 1, MUSTER_INT32, MUSTER_SUM, WAIT, WHY);
        EXPECT(status != MUSTER_OK && status != MUSTER_TIMEOUT);
        await_alarm(me);
        OK(muster_on_alarm(me->world, NULL, NULL, WHY));
    }
    muster_mesh_abort(mesh);
    muster_comm *all[] = {whole, pair, muster_mesh_comm(mesh, "dp"), muster_mesh_comm(mesh, "tp")};
    for (size_t i = 0; i < LENGTH(all); i++) {
        FAILS(muster_comm_broadcast(all[i], &number, sizeof number, 0, WAIT, WHY), MUSTER_ABORTED,
              "aborted");
    }
    muster_mesh_free(mesh);
}

static void abort_comm(void *comm, const muster_error *alarm)
{
    (void)alarm;
    muster_comm_abort(comm);
}

/* What works with every release: the thread that has the handle aborts too. */
void scenario_loss_in_allreduce(struct rank *me)
{
    muster_comm *comm = open_world(me);
    expect_sum(me, comm);
    struct trainer trainer = trainer_new(me, comm);
    lose_rank_1(me);
    EXPECT(start_allreduce(&trainer));
    OK(muster_on_alarm(me->world, abort_comm, comm, WHY));
    while (muster_comm_nccl(comm) != NULL) {
        is_busy(&trainer);
    }
    OK(muster_on_alarm(me->world, NULL, NULL, WHY));
    if (!me->comm.nonblocking) {
        start_allreduce(&trainer); /* Whatever the release, the alarm has not freed the handle. */
    }
    muster_comm_abort(comm);
    trainer_free(&trainer);
    muster_comm_free(comm);
    carry_on(me, 1);
}

/* Only for the stand-in's fault "replay". A revocation does not stop what a graph starts later. */
void scenario_replay(struct rank *me)
{
    muster_comm *comm = open_world(me);
    expect_sum(me, comm);
    struct trainer trainer = trainer_new(me, comm);
    lose_rank_1(me);
    await_alarm(me);
    muster_comm_abort(comm);
    EXPECT(start_allreduce(&trainer));
    muster_comm_abort(comm);
    EXPECT(is_busy(&trainer));
    muster_comm_free(comm);
    trainer_free(&trainer);
}

/* Only rank 0 starts an all-reduce, and it frees the communicator at once. */
void scenario_unmatched(struct rank *me)
{
    muster_comm *comm = open_world(me);
    expect_sum(me, comm);
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    if (me->rank == 0) {
        struct trainer trainer = trainer_new(me, comm);
        EXPECT(start_allreduce(&trainer));
        me->world->world->timeout_ms = 1000; /* In the config, it would hurry the join too. */
        muster_comm_free(comm);
        trainer_free(&trainer);
    } else {
        await_alarm(me);
    }
    FAILS(muster_health(me->world, WHY), MUSTER_ABORTED, "work on the GPU was still pending");
}

static muster_comm *open_part(struct rank *me, int color)
{
    muster_group *part = NULL;
    muster_comm *comm = NULL;
    OK(muster_split(me->world, NULL, color, 0, WAIT, &part, WHY));
    OK(muster_comm_open(part, &me->comm, WAIT, &comm, WHY));
    expect_sum(me, comm);
    return comm;
}

/* Rank 3 has work stuck on rank 1 when it frees what it shares with rank 2, or when it leaves. */
void scenario_loss_elsewhere(struct rank *me)
{
    muster_comm *dp = open_part(me, me->rank % 2);
    muster_comm *tp = open_part(me, me->rank / 2);
    if (me->rank == 3) {
        static struct trainer trainer; /* Its work is pending until the process ends. */
        trainer = trainer_new(me, dp);
        EXPECT(start_allreduce(&trainer));
    }
    lose_rank_1(me);
    if (getenv("FREE_FIRST") != NULL) {
        muster_comm_free(tp);
    }
    await_alarm(me);
}

/* Rank 2 hears of the loss, and never joins rank 0's all-reduce. The job must be able to go on. */
void scenario_given_up(struct rank *me)
{
    muster_comm *dp = open_part(me, me->rank % 2);
    lose_rank_1(me);
    await_alarm(me);
    if (me->rank == 0) {
        struct trainer trainer = trainer_new(me, dp);
        EXPECT(start_allreduce(&trainer));
        OK(muster_health(muster_comm_group(dp), WHY));
        uint32_t *timeout_ms = &me->world->world->timeout_ms;
        uint32_t usual_ms = *timeout_ms;
        *timeout_ms = 1000;
        muster_comm_free(dp);
        *timeout_ms = usual_ms;
        trainer_free(&trainer);
    }
    carry_on(me, 1);
}
