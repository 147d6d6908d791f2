/*
 * Calls NCCL itself, on device memory, with the handle that Muster brought up.
 *
 *     muster-run --nproc-per-node gpu --no-python build/examples/cuda_nccl
 */
#include <cuda_runtime_api.h>
#include <nccl.h>

#include "check.h"

enum {
    COUNT = 1024
};

static void must(int result, const char *call)
{
    if (result != 0) {
        fprintf(stderr, "%s failed with %d\n", call, result);
        exit(EXIT_FAILURE);
    }
}

#define MUST(call) must((int)(call), #call)

/* Ends an NCCL call that waits for a lost rank, as the first all-reduce can while it connects. */
static void on_alarm(void *mesh, const muster_error *alarm)
{
    fprintf(stderr, "%s\n", alarm->message);
    muster_mesh_abort(mesh);
}

/*
 * The alarm cannot stop every kernel: not before NCCL 2.28.7, and not one that a CUDA graph starts
 * afterwards. Freeing does, so this polls instead of calling cudaStreamSynchronize().
 */
static void synchronize(cudaStream_t stream, muster_group *world, muster_mesh *mesh)
{
    muster_error error;
    while (cudaStreamQuery(stream) == cudaErrorNotReady) {
        muster_status status = muster_health(world, &error);
        if (status != MUSTER_OK) {
            muster_on_alarm(world, NULL, NULL, NULL); /* The callback uses the mesh. */
            muster_mesh_free(mesh);
        }
        check(status, &error);
    }
}

static int sum_on_device(muster_group *world, muster_mesh *mesh, int own)
{
    ncclComm_t nccl = muster_comm_nccl(muster_mesh_comm(mesh, "dp"));
    int numbers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        numbers[i] = own;
    }
    void *buffer = NULL;
    cudaStream_t stream = NULL;
    MUST(cudaMalloc(&buffer, sizeof numbers));
    MUST(cudaStreamCreate(&stream));
    MUST(cudaMemcpy(buffer, numbers, sizeof numbers, cudaMemcpyHostToDevice));
    MUST(ncclAllReduce(buffer, buffer, COUNT, ncclInt, ncclSum, nccl, stream));
    synchronize(stream, world, mesh);
    MUST(cudaMemcpy(numbers, buffer, sizeof numbers, cudaMemcpyDeviceToHost));
    MUST(cudaStreamDestroy(stream));
    MUST(cudaFree(buffer));
    return numbers[COUNT - 1];
}

int main(void)
{
    muster_comm_config comm = MUSTER_COMM_CONFIG_INIT;
    comm.backend = "nccl";
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm = &comm;

    muster_error error;
    muster_group *world = NULL;
    muster_mesh *mesh = NULL;
    check(muster_join(NULL, &world, &error), &error);
    check(muster_mesh_open(world, "dp=*", &config, &mesh, &error), &error); /* Selects the GPU. */
    check(muster_on_alarm(world, on_alarm, mesh, &error), &error);

    int sum = sum_on_device(world, mesh, muster_rank(world) + 1);
    check(muster_health(world, &error), &error); /* An aborted all-reduce ends with no result. */

    int size = muster_size(world);
    muster_print_on_master(world, stdout, "1 to %d sum to %d\n", size, sum);
    check(muster_on_alarm(world, NULL, NULL, &error), &error);
    muster_leave(world);
    return sum == (long)size * (size + 1) / 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
