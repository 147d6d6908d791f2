/*
 * A stand-in for NCCL, and for oneCCL on a GPU. It shows what Muster asks of them and how it copes
 * with faults, and nothing about the real libraries. Messages are files.
 *
 * It blocks where NCCL's source does: in init, split and shrink, in the first collective of each
 * kind, and in finalize and destroy. It refuses to revoke those two. It ends the process if a
 * handle is freed under another thread, or used afterwards. Like NCCL, it keeps a thread that has
 * the name of the one that first called init.
 *
 *   STANDIN_FOLDER  where messages go, and a `log` of calls
 *   STANDIN_FAULT   "fail" or "hang" in init, split and shrink; "miscount" in sums; "tainted" to
 *                   refuse a shrink; "graph" for a CUDA graph that lives until a file of that name
 *                   is in the folder; "network" for an error from when one of that name is; or
 *                   "replay" to treat an operation on a revoked handle as a CUDA graph's replay
 *
 * With STANDIN_OLD defined it has only what NCCL 2.14 has.
 */
#undef NDEBUG
#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/ccl.h"
#include "backends/nccl_abi.h"
#include "base/random.h"
#include "base/thread.h"
#include "streams.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)

enum {
    MOST_RANKS = 16,
    MOST_COMMS = 1024,
    MOST_GROUPED = 8,
    SYSTEM_ERROR = 2,
    INTERNAL_ERROR = 3,
    INVALID_ARGUMENT = 4,
    INVALID_USAGE = 5,
    REMOTE_ERROR = 6
};

struct comm {
    struct comm *parent; /* While it is being made. */
    char name[128];
    int rank, size;
    pid_t founder; /* The thread in which old NCCLs keep the state of an unfinished init. */
    bool blocking;
    atomic_bool ready, stopped, revoked, finalizing, freed;
    atomic_int callers, kernels, error;
    atomic_uint connected; /* A bit for each kind of collective. */
    int sent[MOST_RANKS], received[MOST_RANKS], splits;
};

struct kernel {
    enum kernel_kind {
        ALLREDUCE,
        BROADCAST,
        ALLGATHER,
        SEND,
        RECEIVE
    } kind;
    struct comm *comm;
    struct stream *stream;
    const void *input;
    void *output;
    size_t count;
    int type, reduction, peer;
};

/* Never reused, so that a late call finds its handle poisoned. */
static struct comm comms[MOST_COMMS];
static atomic_int comm_count;

/* What waits for ncclGroupEnd(). */
static _Thread_local struct {
    bool is_open;
    struct kernel receives[MOST_GROUPED];
    struct comm *inits[MOST_GROUPED];
    size_t receive_count, init_count;
} group;

static bool has_fault(const char *fault)
{
    const char *set = getenv("STANDIN_FAULT");
    return set != NULL && strcmp(set, fault) == 0;
}

static struct comm *enter(struct comm *comm)
{
    comm->callers++;
    assert(!comm->freed);
    return comm;
}

static void leave(struct comm *const *comm)
{
    (*comm)->callers--;
}

/* The rest of the block is a call on the handle. */
#define USING(comm) __attribute__((cleanup(leave), unused)) struct comm *const in_use = enter(comm)

/* ---- Files ---- */

#define PATH(format, ...) PHRASE("%s/" format, getenv("STANDIN_FOLDER"), __VA_ARGS__)

static void write_file(const char *path, const char *mode, const void *data, size_t size)
{
    FILE *file = fopen(path, mode);
    assert(file != NULL);
    fwrite(data, 1, size, file);
    fclose(file);
}

static void note(const struct comm *comm, const char *call)
{
    struct phrase line = phrase_of("%s rank %d of %d\n", call, comm->rank, comm->size);
    write_file(PATH("%s", "log"), "a", line.chars, strlen(line.chars));
}

static void put(struct comm *comm, const void *data, size_t size, int peer)
{
    struct phrase draft = phrase_of("%s", PATH("%s.%d", comm->name, comm->rank));
    write_file(draft.chars, "w", data, size);
    rename(draft.chars, PATH("%s.%d.%d.%d", comm->name, comm->rank, peer, comm->sent[peer]++));
}

/* Returns false if it was stopped first. */
static bool take(struct comm *comm, void *data, size_t size, int peer)
{
    struct phrase path =
        phrase_of("%s", PATH("%s.%d.%d.%d", comm->name, peer, comm->rank, comm->received[peer]++));
    FILE *file = NULL;
    while ((file = fopen(path.chars, "r")) == NULL) {
        if (comm->stopped) {
            return false;
        }
        usleep(1000);
    }
    if (fread(data, 1, size, file) != size) {
        comm->error = INVALID_USAGE;
    }
    fclose(file);
    unlink(path.chars);
    return true;
}

static bool gather(struct comm *comm, const void *input, void *output, size_t size)
{
    bool whole = true;
    for (int peer = 0; peer < comm->size; peer++) {
        put(comm, input, size, peer);
    }
    for (int peer = 0; peer < comm->size && whole; peer++) {
        whole = take(comm, (char *)output + (size_t)peer * size, size, peer);
    }
    return whole;
}

static void arrive(const struct comm *comm, const char *step)
{
    write_file(PATH("%s.%s.%dof%d", comm->name, step, comm->rank, comm->size), "w", "", 0);
}

static bool all_arrived(const struct comm *comm, const char *step)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (access(PATH("%s.%s.%dof%d", comm->name, step, rank, comm->size), F_OK) != 0) {
            return false;
        }
    }
    return true;
}

static int await_all(const struct comm *comm, const char *step)
{
    while (!all_arrived(comm, step)) {
        if (comm->stopped || (comm->parent != NULL && comm->parent->stopped)) {
            return INTERNAL_ERROR;
        }
        usleep(1000);
    }
    return 0;
}

/* ---- Opening ---- */

static void *idle(void *unused)
{
    pause();
    return NULL;
}

static void start_service_thread(void)
{
    pthread_t thread;
    assert(pthread_create(&thread, NULL, idle, NULL) == 0);
    pthread_detach(thread);
}

static int finish_init(struct comm *comm)
{
    int result = comm->blocking ? await_all(comm, "init") : NCCL_ABI_IN_PROGRESS;
    comm->parent = NULL;
    comm->ready = result == 0;
    return result;
}

static int start_init(struct comm **out, const struct comm *model, const char *name,
                      const char *call)
{
    int device = -1;
    cudaGetDevice(&device);
    assert(device >= 0 && model->size <= MOST_RANKS && comm_count < MOST_COMMS);
    if (has_fault("fail")) {
        return SYSTEM_ERROR;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_service_thread);
    struct comm *comm = *out = &comms[comm_count++];
    *comm = *model;
    USING(comm);
    snprintf(comm->name, sizeof comm->name, "%s", name);
    comm->founder = comm->parent == NULL ? thread_id() : 0;
    note(comm, call);
    if (!has_fault("hang")) {
        arrive(comm, "init");
    }
    if (!group.is_open) {
        return finish_init(comm);
    }
    assert(group.init_count < MOST_GROUPED);
    group.inits[group.init_count++] = comm;
    return 0;
}

int ncclGetUniqueId(struct nccl_id *id)
{
    unsigned long long number = 0;
    random_fill(&number, sizeof number);
    *id = (struct nccl_id){0};
    snprintf(id->bytes, sizeof id->bytes, "%llx", number);
    write_file(PATH("%s", "log"), "a", "id\n", 3);
    return 0;
}

int ncclCommInitRank(struct comm **comm, int size, struct nccl_id id, int rank)
{
    return start_init(comm, &(struct comm){.rank = rank, .size = size, .blocking = true}, id.bytes,
                      "init");
}

int ncclCommInitRankConfig(struct comm **comm, int size, struct nccl_id id, int rank,
                           const struct nccl_config *config)
{
    assert(config->magic == NCCL_ABI_CONFIG_MAGIC);
    bool own = config->version == NCCL_ABI_CONFIG_VERSION;
    return start_init(comm,
                      &(struct comm){.rank = rank, .size = size, .blocking = config->blocking},
                      id.bytes, own ? "init" : PHRASE("config%u", config->version));
}

int ncclCommGetAsyncError(struct comm *comm, int *result)
{
    USING(comm);
    if (!comm->ready && all_arrived(comm, "init")) {
        comm->ready = true;
    }
    if (has_fault("network") && comm->ready && access(PATH("%s", "network"), F_OK) == 0) {
        comm->error = REMOTE_ERROR;
    }
    *result = comm->ready ? comm->error : NCCL_ABI_IN_PROGRESS;
    return 0;
}

int ncclCommCount(struct comm *comm, int *size)
{
    USING(comm);
    *size = comm->size;
    return 0;
}

/* ---- Closing ---- */

static void await_kernels(const struct comm *comm)
{
    while (comm->kernels > 0) {
        usleep(1000);
    }
}

static void wind_down(struct comm *comm)
{
    if (atomic_exchange(&comm->finalizing, true)) {
        return; /* After a revocation, NCCL waits for no graph. */
    }
    await_kernels(comm);
    while (has_fault("graph") && access(PATH("%s", "graph"), F_OK) != 0) {
        usleep(1000);
    }
    if (!comm->stopped) {
        arrive(comm, "finalize");
        await_all(comm, "finalize");
    }
}

static int release(struct comm *comm, const char *call)
{
    assert(!comm->freed && comm->callers == 0);
    wind_down(comm);
    await_kernels(comm); /* Freeing device memory waits for them. */
    comm->freed = true;
    note(comm, call);
    return 0;
}

int ncclCommFinalize(struct comm *comm)
{
    USING(comm);
    wind_down(comm);
    return 0;
}

int ncclCommDestroy(struct comm *comm)
{
    return comm->error != 0 ? comm->error : release(comm, "destroy");
}

int ncclCommAbort(struct comm *comm)
{
#ifdef STANDIN_OLD
    assert(comm->ready || comm->founder == 0 || comm->founder == thread_id());
#endif
    assert(comm->callers == 0);
    comm->stopped = true;
    return release(comm, "abort");
}

/* ---- Operations ---- */

#define REDUCE(type)                                                                               \
    for (size_t i = 0; i < count * (size_t)kernel->comm->size; i++) {                              \
        type a = ((type *)all)[i % count];                                                         \
        type b = ((type *)all)[i];                                                                 \
        type results[] = {a + b + has_fault("miscount"), reduction == MUSTER_PRODUCT ? a * b : 0,  \
                          MAX(a, b), MIN(a, b)};                                                   \
        ((type *)all)[i % count] = i < count ? b : results[reduction];                             \
    }

static void allreduce(const struct kernel *kernel)
{
    size_t count = kernel->count;
    int reduction = kernel->reduction;
    size_t size = count * (kernel->type == CCL_INT32 || kernel->type == CCL_FLOAT32 ? 4 : 8);
    void *all = calloc((size_t)kernel->comm->size, size);
    assert(all != NULL);
    gather(kernel->comm, kernel->input, all, size);
    if (kernel->type == CCL_INT32) {
        REDUCE(int32_t)
    } else if (kernel->type == CCL_INT64) {
        REDUCE(int64_t)
    } else if (kernel->type == CCL_FLOAT32) {
        REDUCE(float)
    } else {
        REDUCE(double)
    }
    memcpy(kernel->output, all, size);
    free(all);
}

/* As on a GPU, one that is stopped ends with a wrong result and no error. */
static void run(void *argument)
{
    struct kernel *kernel = argument;
    struct comm *comm = kernel->comm;
    if (kernel->kind == ALLREDUCE) {
        allreduce(kernel);
    } else if (kernel->kind == ALLGATHER) {
        gather(comm, kernel->input, kernel->output, kernel->count);
    } else if (kernel->kind == SEND) {
        put(comm, kernel->input, kernel->count, kernel->peer);
    } else {
        bool is_root = kernel->kind == BROADCAST && comm->rank == kernel->peer;
        for (int peer = 0; is_root && peer < comm->size; peer++) {
            put(comm, kernel->input, kernel->count, peer);
        }
        take(comm, kernel->output, kernel->count, kernel->peer);
    }
    free(kernel);
    comm->kernels--;
}

static int connect_lazily(struct comm *comm, enum kernel_kind kind)
{
    unsigned bit = 1U << kind;
    if (kind >= SEND || !comm->blocking || (atomic_fetch_or(&comm->connected, bit) & bit) != 0) {
        return 0;
    }
    note(comm, "connect");
    arrive(comm, PHRASE("connect%d", kind));
    return await_all(comm, PHRASE("connect%d", kind));
}

static int launch(struct kernel kernel)
{
    struct comm *comm = kernel.comm;
    USING(comm);
    bool refuses = comm->stopped || (comm->revoked && !has_fault("replay"));
    int result = refuses ? INVALID_USAGE : connect_lazily(comm, kernel.kind);
    if (result != 0) {
        return result;
    }
    struct kernel *copy = malloc(sizeof *copy);
    assert(copy != NULL);
    *copy = kernel;
    comm->kernels++;
    stream_launch(kernel.stream, run, copy);
    return comm->blocking || group.is_open ? 0 : NCCL_ABI_IN_PROGRESS;
}

int ncclAllReduce(const void *input, void *output, size_t count, int type, int reduction,
                  struct comm *comm, struct stream *stream)
{
    return launch((struct kernel){ALLREDUCE, comm, stream, input, output, count, .type = type,
                                  .reduction = reduction});
}

int ncclAllGather(const void *input, void *output, size_t count, int type, struct comm *comm,
                  struct stream *stream)
{
    assert(type == CCL_UINT8);
    return launch((struct kernel){ALLGATHER, comm, stream, input, output, .count = count});
}

int ncclBroadcast(const void *input, void *output, size_t count, int type, int root,
                  struct comm *comm, struct stream *stream)
{
    return launch((struct kernel){BROADCAST, comm, stream, input, output, count, .peer = root});
}

int ncclSend(const void *data, size_t count, int type, int peer, struct comm *comm,
             struct stream *stream)
{
    return launch((struct kernel){SEND, comm, stream, data, NULL, count, .peer = peer});
}

int ncclRecv(void *data, size_t count, int type, int peer, struct comm *comm, struct stream *stream)
{
    assert(group.is_open && group.receive_count < MOST_GROUPED);
    group.receives[group.receive_count++] =
        (struct kernel){RECEIVE, comm, stream, NULL, data, count, .peer = peer};
    return 0;
}

int ncclGroupStart(void)
{
    group.is_open = true;
    return 0;
}

int ncclGroupEnd(void)
{
    int result = 0;
    for (size_t i = 0; i < group.receive_count && result == 0; i++) {
        result = launch(group.receives[i]);
    }
    for (size_t i = 0; i < group.init_count && result == 0; i++) {
        result = finish_init(group.inits[i]);
    }
    group.is_open = false;
    group.receive_count = group.init_count = 0;
    return result;
}

const char *ncclGetErrorString(int result)
{
    return "the stand-in's error";
}

#ifndef STANDIN_OLD

int ncclCommInitRankScalable(struct comm **comm, int size, int rank, int count,
                             const struct nccl_id *ids, const struct nccl_config *config)
{
    /* Members meet only if they have the same ids in the same order. */
    struct text name = {0};
    for (int i = 0; i < count; i++) {
        text_add(&name, "%.5s", ids[i].bytes);
    }
    return start_init(comm,
                      &(struct comm){.rank = rank, .size = size, .blocking = config->blocking},
                      name.chars, PHRASE("scalable%d", count));
}

int ncclCommSplit(struct comm *comm, int color, int key, struct comm **child, void *config)
{
    USING(comm);
    *child = NULL;
    int all[MOST_RANKS][2] = {0};
    if (!gather(comm, (int[]){color, key}, all, sizeof all[0])) {
        return INTERNAL_ERROR;
    }
    struct comm model = {.blocking = comm->blocking, .parent = comm};
    for (int i = 0; i < comm->size; i++) {
        model.size += all[i][0] == color;
        model.rank +=
            all[i][0] == color && (all[i][1] < key || (all[i][1] == key && i < comm->rank));
    }
    comm->splits++;
    return color < 0 ? 0
                     : start_init(child, &model,
                                  PHRASE("%s-%d-%d", comm->name, comm->splits, color), "split");
}

int ncclCommShrink(struct comm *comm, const int *excluded, int count, struct comm **child,
                   void *config, int flags)
{
    USING(comm);
    assert(count > 0);
    if (has_fault("tainted")) {
        return REMOTE_ERROR;
    }
    struct comm model = {
        .rank = comm->rank, .size = comm->size - count, .blocking = comm->blocking, .parent = comm};
    for (int i = 0; i < count; i++) {
        model.rank -= excluded[i] < comm->rank;
    }
    return start_init(child, &model, PHRASE("%s-less", comm->name), "shrink");
}

int ncclCommRevoke(struct comm *comm, int flags)
{
    USING(comm);
    assert(comm->ready); /* NCCL would use what an unfinished init has yet to make. */
    if (flags != NCCL_ABI_REVOKE_DEFAULT || atomic_exchange(&comm->finalizing, true)) {
        return INVALID_ARGUMENT;
    }
    note(comm, "revoke");
    comm->revoked = comm->stopped = true;
    while (comm->callers > 1) {
        usleep(1000);
    }
    await_kernels(comm);
    comm->stopped = false; /* NCCL clears its abort flags, so nothing stops a later kernel. */
    return 0;
}

struct oneccl_id {
    struct nccl_id head;
    char rest[4096 - sizeof(struct nccl_id)];
};

int onecclCommInitRank(struct comm **comm, size_t size, struct oneccl_id id, int rank)
{
    return ncclCommInitRank(comm, (int)size, id.head, rank);
}

int onecclCommDestroy(struct comm *comm)
{
    comm->stopped = true; /* It waits for no peer. */
    return ncclCommDestroy(comm);
}

#define ONECCL(name) extern __typeof__(nccl##name) oneccl##name __attribute__((alias("nccl" #name)))
ONECCL(GetUniqueId);
ONECCL(CommCount);
ONECCL(CommSplit);
ONECCL(AllReduce);
ONECCL(Broadcast);
ONECCL(AllGather);
ONECCL(Send);
ONECCL(Recv);
ONECCL(GroupStart);
ONECCL(GroupEnd);
ONECCL(GetErrorString);

#endif
