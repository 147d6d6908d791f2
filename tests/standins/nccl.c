/*
 * A stand-in for NCCL and the CUDA runtime, and for oneCCL on a GPU. It shows what Muster asks of
 * them and how it copes with faults, and nothing about the real libraries. Device memory is host
 * memory, streams are always idle, and messages are files.
 *
 *   STANDIN_FOLDER  where messages go, and a `log` of calls
 *   STANDIN_GPUS    how many there are (64)
 *   STANDIN_FAULT   "fail" or "hang" in init, "miscount" in sums, "tainted" to refuse a shrink, or
 *                   "linger" never to finish a non-blocking finalize
 *
 * With STANDIN_OLD defined it has only what NCCL 2.10 has.
 */
#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/ccl.h"
#include "backends/nccl_abi.h"
#include "base/random.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)

int cudaGetDevice(int *current);

enum {
    MOST_RANKS = 16,
    MOST_COMMS = 1024,
    SYSTEM_ERROR = 2,
    INVALID_USAGE = 5,
    REMOTE_ERROR = 6
};

struct comm {
    char name[128];
    int rank, size;
    pid_t founder; /* The thread in which NCCL would keep the state of an unfinished init. */
    bool blocking, ready, lingering;
    atomic_bool aborted;
    int sent[MOST_RANKS], received[MOST_RANKS], splits;
};

struct receipt {
    void *data;
    size_t size;
    int peer;
    struct comm *comm;
};

/* Never reused, since an abort comes while another thread is inside a call. */
static struct comm comms[MOST_COMMS];
static atomic_int comm_count;

static _Thread_local bool grouped;
static _Thread_local struct receipt deferred[4];
static _Thread_local size_t deferred_count;

static bool has_fault(const char *fault)
{
    const char *set = getenv("STANDIN_FAULT");
    return set != NULL && strcmp(set, fault) == 0;
}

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

static int put(struct comm *comm, const void *data, size_t size, int peer)
{
    struct phrase draft = phrase_of("%s", PATH("%s.%d", comm->name, comm->rank));
    write_file(draft.chars, "w", data, size);
    return rename(draft.chars,
                  PATH("%s.%d.%d.%d", comm->name, comm->rank, peer, comm->sent[peer]++));
}

static int take(struct comm *comm, void *data, size_t size, int peer)
{
    struct phrase path =
        phrase_of("%s", PATH("%s.%d.%d.%d", comm->name, peer, comm->rank, comm->received[peer]++));
    FILE *file = NULL;
    while ((file = fopen(path.chars, "r")) == NULL) {
        if (comm->aborted) {
            return SYSTEM_ERROR;
        }
        usleep(1000);
    }
    size_t got = fread(data, 1, size, file);
    fclose(file);
    unlink(path.chars);
    return got == size ? 0 : INVALID_USAGE;
}

static bool all_arrived(struct comm *comm)
{
    for (int rank = 0; rank < comm->size && !comm->ready; rank++) {
        if (access(PATH("%s.here%d", comm->name, rank), F_OK) != 0) {
            return false;
        }
    }
    return true;
}

static int found(struct comm **out, const char *name, int size, int rank, bool blocking,
                 const char *call)
{
    int device = -1;
    cudaGetDevice(&device);
    assert(device >= 0 && size <= MOST_RANKS && comm_count < MOST_COMMS);
    if (has_fault("fail")) {
        return SYSTEM_ERROR;
    }
    struct comm *comm = &comms[comm_count++];
    *comm = (struct comm){.rank = rank, .size = size, .blocking = blocking};
    snprintf(comm->name, sizeof comm->name, "%s", name);
    comm->founder = strcmp(call, "init") == 0 ? gettid() : 0;
    note(comm, call);
    if (!has_fault("hang")) {
        write_file(PATH("%s.here%d", name, rank), "w", "", 0);
    }
    while (blocking && !all_arrived(comm)) {
        usleep(1000);
    }
    *out = comm;
    return blocking ? 0 : NCCL_ABI_IN_PROGRESS;
}

int ncclGetUniqueId(struct nccl_id *id)
{
    unsigned long long number = 0;
    random_fill(&number, sizeof number);
    *id = (struct nccl_id){0};
    snprintf(id->bytes, sizeof id->bytes, "%llx", number);
    return 0;
}

int ncclCommInitRank(struct comm **comm, int size, struct nccl_id id, int rank)
{
    return found(comm, id.bytes, size, rank, true, "init");
}

int ncclCommGetAsyncError(struct comm *comm, int *result)
{
    comm->ready = all_arrived(comm);
    *result = comm->ready && !comm->lingering ? 0 : NCCL_ABI_IN_PROGRESS;
    return 0;
}

int ncclCommCount(struct comm *comm, int *size)
{
    *size = comm->size;
    return 0;
}

int ncclCommAbort(struct comm *comm)
{
    assert(comm->ready || comm->founder == 0 || comm->founder == gettid());
    note(comm, atomic_exchange(&comm->aborted, true) ? "twice" : "abort");
    return 0;
}

int ncclCommDestroy(struct comm *comm)
{
    note(comm, atomic_exchange(&comm->aborted, true) ? "twice" : "destroy");
    return 0;
}

static int queued(const struct comm *comm, int result)
{
    return result == 0 && !comm->blocking ? NCCL_ABI_IN_PROGRESS : result;
}

static int gather(struct comm *comm, const void *input, void *output, size_t size)
{
    int result = 0;
    for (int peer = 0; peer < comm->size; peer++) {
        put(comm, input, size, peer);
    }
    for (int peer = 0; peer < comm->size && result == 0; peer++) {
        result = take(comm, (char *)output + (size_t)peer * size, size, peer);
    }
    return result;
}

int ncclAllGather(const void *input, void *output, size_t count, int type, struct comm *comm,
                  void *stream)
{
    assert(type == CCL_UINT8);
    return queued(comm, gather(comm, input, output, count));
}

#define REDUCE(type)                                                                               \
    for (size_t i = 0; i < count * (size_t)comm->size; i++) {                                      \
        type a = ((type *)all)[i % count];                                                         \
        type b = ((type *)all)[i];                                                                 \
        type results[] = {a + b + has_fault("miscount"), reduction == MUSTER_PRODUCT ? a * b : 0,  \
                          MAX(a, b), MIN(a, b)};                                                   \
        ((type *)all)[i % count] = i < count ? b : results[reduction];                             \
    }

int ncclAllReduce(const void *input, void *output, size_t count, int type, int reduction,
                  struct comm *comm, void *stream)
{
    size_t size = count * (type == CCL_INT32 || type == CCL_FLOAT32 ? 4 : 8);
    void *all = calloc((size_t)comm->size, size);
    assert(all != NULL);
    int result = gather(comm, input, all, size);
    if (type == CCL_INT32) {
        REDUCE(int32_t)
    } else if (type == CCL_INT64) {
        REDUCE(int64_t)
    } else if (type == CCL_FLOAT32) {
        REDUCE(float)
    } else {
        REDUCE(double)
    }
    memcpy(output, all, size);
    free(all);
    return queued(comm, result);
}

int ncclBroadcast(const void *input, void *output, size_t count, int type, int root,
                  struct comm *comm, void *stream)
{
    for (int peer = 0; comm->rank == root && peer < comm->size; peer++) {
        put(comm, input, count, peer);
    }
    return queued(comm, take(comm, output, count, root));
}

int ncclSend(const void *data, size_t count, int type, int peer, struct comm *comm, void *stream)
{
    return put(comm, data, count, peer);
}

int ncclRecv(void *data, size_t count, int type, int peer, struct comm *comm, void *stream)
{
    assert(grouped && deferred_count < LENGTH(deferred));
    deferred[deferred_count++] = (struct receipt){data, count, peer, comm};
    return 0;
}

int ncclGroupStart(void)
{
    grouped = true;
    return 0;
}

int ncclGroupEnd(void)
{
    int result = 0;
    for (size_t i = 0; i < deferred_count && result == 0; i++) {
        result = take(deferred[i].comm, deferred[i].data, deferred[i].size, deferred[i].peer);
    }
    grouped = false;
    deferred_count = 0;
    return result;
}

const char *ncclGetErrorString(int result)
{
    return "the stand-in's error";
}

#ifndef STANDIN_OLD

int ncclCommInitRankConfig(struct comm **comm, int size, struct nccl_id id, int rank,
                           const struct nccl_config *config)
{
    assert(config->magic == NCCL_ABI_CONFIG_MAGIC);
    bool own = config->version == NCCL_ABI_CONFIG_VERSION;
    return found(comm, id.bytes, size, rank, config->blocking,
                 own ? "init" : PHRASE("config%u", config->version));
}

int ncclCommInitRankScalable(struct comm **comm, int size, int rank, int count,
                             const struct nccl_id *ids, const struct nccl_config *config)
{
    /* Members meet only if they have the same ids in the same order. */
    struct text name = {0};
    for (int i = 0; i < count; i++) {
        text_add(&name, "%.5s", ids[i].bytes);
    }
    return found(comm, name.chars, size, rank, config->blocking, PHRASE("scalable%d", count));
}

int ncclCommFinalize(struct comm *comm)
{
    note(comm, "finalize");
    comm->lingering = has_fault("linger");
    return queued(comm, 0);
}

int ncclCommSplit(struct comm *comm, int color, int key, struct comm **child, void *config)
{
    int all[MOST_RANKS][2] = {0};
    int result = gather(comm, (int[]){color, key}, all, sizeof all[0]);
    int rank = 0;
    int size = 0;
    for (int i = 0; i < comm->size; i++) {
        size += all[i][0] == color;
        rank += all[i][0] == color && (all[i][1] < key || (all[i][1] == key && i < comm->rank));
    }
    comm->splits++;
    *child = NULL;
    return result != 0 || color < 0
               ? result
               : found(child, PHRASE("%s-%d-%d", comm->name, comm->splits, color), size, rank,
                       comm->blocking, "split");
}

int ncclCommShrink(struct comm *comm, const int *excluded, int count, struct comm **child,
                   void *config, int flags)
{
    assert(count > 0 && !comm->aborted);
    if (has_fault("tainted")) {
        return REMOTE_ERROR;
    }
    int rank = comm->rank;
    for (int i = 0; i < count; i++) {
        rank -= excluded[i] < comm->rank;
    }
    return found(child, PHRASE("%s-less", comm->name), comm->size - count, rank, comm->blocking,
                 "shrink");
}

struct oneccl_id {
    struct nccl_id head;
    char rest[4096 - sizeof(struct nccl_id)];
};

int onecclCommInitRank(struct comm **comm, size_t size, struct oneccl_id id, int rank)
{
    return ncclCommInitRank(comm, (int)size, id.head, rank);
}

#define ONECCL(name) extern __typeof__(nccl##name) oneccl##name __attribute__((alias("nccl" #name)))
ONECCL(GetUniqueId);
ONECCL(CommCount);
ONECCL(CommSplit);
ONECCL(CommDestroy);
ONECCL(AllReduce);
ONECCL(Broadcast);
ONECCL(AllGather);
ONECCL(Send);
ONECCL(Recv);
ONECCL(GroupStart);
ONECCL(GroupEnd);
ONECCL(GetErrorString);

#endif
