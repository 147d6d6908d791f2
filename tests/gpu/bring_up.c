/*
 * A rank of `bench`: opens the axes of a 2x2x2 mesh, sums along each, and prints the time.
 *
 *     bring_up turns|group|split GPUS
 */
#include <dlfcn.h>
#include <muster/muster.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    AXES = 3,
    NCCL_INT32 = 2,
    NCCL_SUM = 0,
    CUDA_TO_DEVICE = 1,
    CUDA_TO_HOST = 2,
    CUDA_NOT_READY = 600
};

static const char SHAPE[] = "dp=2,pp=2,tp=2";
static const char *const NAMES[AXES] = {"dp", "pp", "tp"};

struct nccl_id {
    char bytes[128];
};

static int (*ncclGetUniqueId)(struct nccl_id *id);
static int (*ncclCommInitRank)(struct ncclComm **comm, int size, struct nccl_id id, int rank);
static int (*ncclCommDestroy)(struct ncclComm *comm);
static int (*ncclGroupStart)(void);
static int (*ncclGroupEnd)(void);
static int (*ncclAllReduce)(const void *input, void *output, size_t count, int type, int reduction,
                            struct ncclComm *comm, void *stream);
static int (*cudaSetDevice)(int device);
static int (*cudaMalloc)(void **memory, size_t size);
static int (*cudaFree)(void *memory);
static int (*cudaMemcpyAsync)(void *to, const void *from, size_t size, int direction, void *stream);
static int (*cudaStreamQuery)(void *stream);

static muster_error error;

static void require(bool holds, const char *what, const char *why)
{
    if (!holds) {
        fprintf(stderr, "bring_up: %s: %s\n", what, why);
        exit(EXIT_FAILURE);
    }
}

static void require_zero(int result, const char *call)
{
    if (result != 0) {
        fprintf(stderr, "bring_up: %s returned %d\n", call, result);
        exit(EXIT_FAILURE);
    }
}

#define MUSTER(call) require((call) == MUSTER_OK, #call, error.message)
#define VENDOR(call) require_zero(call, #call)
#define LOAD(library, name)                                                                        \
    require((*(void **)&(name) = dlsym(library, #name)) != NULL, #name, "no such symbol")

static void *open_library(const char *variable, const char *const *files)
{
    const char *chosen = getenv(variable);
    void *library = chosen != NULL ? dlopen(chosen, RTLD_NOW) : NULL;
    for (; chosen == NULL && library == NULL && *files != NULL; files++) {
        library = dlopen(*files, RTLD_NOW);
    }
    require(library != NULL, variable, dlerror());
    return library;
}

static void load_libraries(void)
{
    void *nccl = open_library("MUSTER_NCCL_LIBRARY", (const char *[]){"libnccl.so.2", NULL});
    LOAD(nccl, ncclGetUniqueId);
    LOAD(nccl, ncclCommInitRank);
    LOAD(nccl, ncclCommDestroy);
    LOAD(nccl, ncclGroupStart);
    LOAD(nccl, ncclGroupEnd);
    LOAD(nccl, ncclAllReduce);
    const char *runtimes[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", NULL};
    void *cuda = open_library("MUSTER_CUDA_LIBRARY", runtimes);
    LOAD(cuda, cudaSetDevice);
    LOAD(cuda, cudaMalloc);
    LOAD(cuda, cudaFree);
    LOAD(cuda, cudaMemcpyAsync);
    LOAD(cuda, cudaStreamQuery);
}

/* The other rank along an axis. */
static int peer_of(int rank, int axis)
{
    return rank ^ (1 << (AXES - 1 - axis));
}

static void open_in_turn(muster_group *world, const muster_comm_config *comm,
                         struct ncclComm **axes)
{
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm = comm;
    muster_mesh *mesh = NULL;
    MUSTER(muster_mesh_open(world, SHAPE, &config, &mesh, &error));
    for (int axis = 0; axis < AXES; axis++) {
        axes[axis] = muster_comm_nccl(muster_mesh_comm(mesh, NAMES[axis]));
    }
}

static struct nccl_id share_id(muster_group *group)
{
    struct nccl_id id = {0};
    if (muster_rank(group) == 0) {
        VENDOR(ncclGetUniqueId(&id));
    }
    muster_bytes shared = {0};
    MUSTER(muster_broadcast(group, "id", (muster_view){&id, sizeof id}, 0, MUSTER_DEFAULT_TIMEOUT,
                            &shared, &error));
    memcpy(&id, shared.data, sizeof id);
    muster_bytes_free(&shared);
    return id;
}

static void open_in_one_group(muster_group *world, struct ncclComm **axes)
{
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm_axes = "";
    muster_mesh *mesh = NULL;
    MUSTER(muster_mesh_open(world, SHAPE, &config, &mesh, &error));
    muster_group *groups[AXES];
    struct nccl_id ids[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        MUSTER(muster_mesh_group(mesh, NAMES[axis], &groups[axis], &error));
        ids[axis] = share_id(groups[axis]);
    }
    VENDOR(ncclGroupStart());
    for (int axis = 0; axis < AXES; axis++) {
        VENDOR(ncclCommInitRank(&axes[axis], 2, ids[axis], muster_rank(groups[axis])));
    }
    VENDOR(ncclGroupEnd());
}

static void open_by_splitting(muster_group *world, const muster_comm_config *config,
                              struct ncclComm **axes)
{
    muster_comm *whole = NULL;
    MUSTER(muster_comm_open(world, config, MUSTER_DEFAULT_TIMEOUT, &whole, &error));
    int rank = muster_rank(world);
    for (int axis = 0; axis < AXES; axis++) {
        muster_group *group = NULL;
        muster_comm *comm = NULL;
        MUSTER(muster_split(world, NAMES[axis], rank & peer_of(rank, axis), 0,
                            MUSTER_DEFAULT_TIMEOUT, &group, &error));
        MUSTER(muster_comm_split(whole, group, MUSTER_DEFAULT_TIMEOUT, &comm, &error));
        axes[axis] = muster_comm_nccl(comm);
    }
}

static int sum_over(struct ncclComm *comm, int value)
{
    void *memory = NULL;
    VENDOR(cudaMalloc(&memory, sizeof value));
    VENDOR(cudaMemcpyAsync(memory, &value, sizeof value, CUDA_TO_DEVICE, NULL));
    VENDOR(ncclAllReduce(memory, memory, 1, NCCL_INT32, NCCL_SUM, comm, NULL));
    VENDOR(cudaMemcpyAsync(&value, memory, sizeof value, CUDA_TO_HOST, NULL));
    int result = CUDA_NOT_READY;
    while (result == CUDA_NOT_READY) {
        result = cudaStreamQuery(NULL);
    }
    require_zero(result, "cudaStreamQuery()");
    VENDOR(cudaFree(memory));
    return value;
}

int main(int argc, char **argv)
{
    const char *usage = "bring_up turns|group|split GPUS";
    int gpus = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    require(gpus > 0, "usage", usage);
    load_libraries();
    muster_group *world = NULL;
    MUSTER(muster_join(NULL, &world, &error));
    require(muster_size(world) == 1 << AXES, SHAPE, "start eight ranks");
    muster_comm_config config = MUSTER_COMM_CONFIG_INIT;
    config.backend = "nccl";
    config.device = muster_local_rank(world) % gpus;
    VENDOR(cudaSetDevice(config.device));

    struct ncclComm *axes[AXES] = {0};
    bool grouped = strcmp(argv[1], "group") == 0;
    if (grouped) {
        open_in_one_group(world, axes);
    } else if (strcmp(argv[1], "split") == 0) {
        open_by_splitting(world, &config, axes);
    } else {
        require(strcmp(argv[1], "turns") == 0, "usage", usage);
        open_in_turn(world, &config, axes);
    }
    int rank = muster_rank(world);
    for (int axis = 0; axis < AXES; axis++) {
        require(sum_over(axes[axis], rank) == rank + peer_of(rank, axis), NAMES[axis], "wrong sum");
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("summed at %lld.%09ld\n", (long long)now.tv_sec, now.tv_nsec);

    /* Tearing down must not slow a rank that is still being timed. */
    MUSTER(muster_barrier(world, NULL, MUSTER_DEFAULT_TIMEOUT, &error));
    for (int axis = 0; grouped && axis < AXES; axis++) {
        VENDOR(ncclCommDestroy(axes[axis]));
    }
    muster_leave(world);
    return EXIT_SUCCESS;
}
