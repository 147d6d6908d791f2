#include "backends/cuda.h"

#include <stdio.h>

#include "backends/library.h"
#include "base/parse.h"

#define NEED(member, name)                                                                         \
    {                                                                                              \
        name, offsetof(struct cuda, member), false                                                 \
    }

static const struct symbol SYMBOLS[] = {
    NEED(device_count, "cudaGetDeviceCount"),
    NEED(set_device, "cudaSetDevice"),
    NEED(bus_id, "cudaDeviceGetPCIBusId"),
    NEED(allocate, "cudaMalloc"),
    NEED(release, "cudaFree"),
    NEED(copy, "cudaMemcpyAsync"),
    NEED(synchronize, "cudaDeviceSynchronize"),
    NEED(stream_create, "cudaStreamCreateWithFlags"),
    NEED(stream_query, "cudaStreamQuery"),
    NEED(stream_destroy, "cudaStreamDestroy"),
    NEED(error_string, "cudaGetErrorString"),
};

static const struct library RUNTIME = {
    .title = "the CUDA runtime",
    .variable = "MUSTER_CUDA_LIBRARY",
    .files = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcudart.so"},
    .symbols = SYMBOLS,
    .symbol_count = LENGTH(SYMBOLS),
};

static muster_status check(const struct cuda *cuda, int result, const char *call,
                           muster_error *error)
{
    return result == 0 ? MUSTER_OK
                       : error_set(error, MUSTER_BACKEND_FAILED, "%s failed: %s", call,
                                   cuda->error_string(result));
}

muster_status cuda_select(const struct cuda *cuda, int device, muster_error *error)
{
    return check(cuda, cuda->set_device(device), PHRASE("cudaSetDevice(%d)", device), error);
}

static bool may_share(void)
{
    const char *allowed = parse_env("NCCL_MULTI_RANK_GPU_ENABLE");
    return allowed != NULL && strcmp(allowed, "0") != 0;
}

static muster_status choose_device(const struct wish *wish, int count, int *device,
                                   muster_error *error)
{
    *device = wish->device != MUSTER_UNSET ? wish->device : count == 1 ? 0 : wish->local_rank;
    if (wish->device >= count) {
        return error_set(error, MUSTER_INVALID, "there is no GPU %d; this process sees %d", *device,
                         count);
    }
    /* A lone GPU is the caller's own if someone chose it for this process. */
    bool assigned = wish->device != MUSTER_UNSET ||
                    (count == 1 && (parse_env("CUDA_VISIBLE_DEVICES") != NULL || may_share()));
    if (*device >= count || (wish->backend == NULL && count < wish->local_size && !assigned)) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "local rank %d has no GPU, as this node has %d ranks and %d GPU%s; start "
                         "fewer ranks on it, or set the config's device",
                         wish->local_rank, wish->local_size, count, PLURAL(count));
    }
    return MUSTER_OK;
}

muster_status cuda_prepare(struct cuda *cuda, struct driver *driver, const struct wish *wish,
                           muster_error *error)
{
    muster_status status = library_load(&RUNTIME, cuda, error);
    if (status != MUSTER_OK) {
        return status;
    }
    int count = 0;
    int result = cuda->device_count(&count);
    if (result != 0 || count == 0) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "NCCL needs a GPU and CUDA finds none (%s); check the driver and "
                         "CUDA_VISIBLE_DEVICES, or choose another backend",
                         cuda->error_string(result));
    }
    status = choose_device(wish, count, &driver->device, error);
    status = status != MUSTER_OK ? status : cuda_select(cuda, driver->device, error);

    /* NCCL takes ranks with different host ids to be on different GPUs. */
    char bus[32] = "";
    const char *host = parse_env("NCCL_HOSTID");
    if (status == MUSTER_OK && !may_share() && cuda->bus_id(bus, sizeof bus, driver->device) == 0) {
        snprintf(driver->device_name, sizeof driver->device_name, "%s%s%.90s", bus,
                 host != NULL ? " of " : "", host != NULL ? host : "");
    }
    return status;
}

static muster_status reserve(struct cuda *cuda, size_t size, muster_error *error)
{
    enum {
        LEAST = 64 * 1024 /* Growing waits for the whole device, so small sizes should not. */
    };
    if (size <= cuda->buffer_size) {
        return MUSTER_OK;
    }
    if (cuda->buffer != NULL) {
        cuda->release(cuda->buffer);
        cuda->buffer = NULL;
    }
    int result = cuda->allocate(&cuda->buffer, MAX(size, LEAST));
    cuda->buffer_size = result == 0 ? MAX(size, LEAST) : 0;
    return check(cuda, result, "cudaMalloc", error);
}

static muster_status copy(struct cuda *cuda, void *to, const void *from, size_t size, int direction,
                          muster_error *error)
{
    int result = size > 0 ? cuda->copy(to, from, size, direction, cuda->stream) : 0;
    return check(cuda, result, "cudaMemcpyAsync", error);
}

muster_status cuda_upload(struct cuda *cuda, const struct operation *operation, muster_error *error)
{
    muster_status status = reserve(cuda, operation->input_size + operation->output_size, error);
    if (status == MUSTER_OK && cuda->stream == NULL) {
        status = check(cuda, cuda->stream_create(&cuda->stream, CUDA_STREAM_NON_BLOCKING),
                       "cudaStreamCreateWithFlags", error);
    }
    return status != MUSTER_OK ? status
                               : copy(cuda, cuda->buffer, operation->data, operation->input_size,
                                      CUDA_TO_DEVICE, error);
}

muster_status cuda_download(struct cuda *cuda, const struct operation *operation,
                            muster_error *error)
{
    size_t start = operation->input_size;
    return copy(cuda, operation->data + start, (uint8_t *)cuda->buffer + start,
                operation->output_size, CUDA_TO_HOST, error);
}

muster_status cuda_is_idle(const struct cuda *cuda, bool *idle, muster_error *error)
{
    int result = cuda->stream_query(cuda->stream);
    *idle = result == 0;
    return check(cuda, result == CUDA_NOT_READY ? 0 : result, "cudaStreamQuery", error);
}

void cuda_close(struct cuda *cuda)
{
    if (cuda->stream != NULL) {
        cuda->stream_destroy(cuda->stream);
    }
    if (cuda->buffer != NULL) {
        cuda->release(cuda->buffer);
    }
}
