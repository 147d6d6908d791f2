/* Chooses a rank's GPU, and copies the portable operations' data to it and back. */
#include "backends/cuda.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/nccl_setting.h"
#include "common/gpus.h"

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
    return strtoll(nccl_setting("NCCL_MULTI_RANK_GPU_ENABLE").chars, NULL, 0) != 0;
}

bool cuda_has_enough(const struct comm_options *options, int count)
{
    bool shared = options->device != MUSTER_UNSET || (count == 1 && may_share());
    return gpus_suffice(NVIDIA, count, shared ? 1 : options->local_size);
}

static muster_status choose_device(const struct comm_options *options, int count, int *device,
                                   muster_error *error)
{
    /* If ranks turn out to have been handed the same GPUs, their claims conflict. */
    bool wraps = count == 1 || cuda_has_enough(options, count);
    *device = options->device != MUSTER_UNSET ? options->device
              : wraps                         ? options->local_rank % count
                                              : options->local_rank;
    if (options->device >= count) {
        return error_set(error, MUSTER_INVALID, "there is no GPU %d; this process sees %d", *device,
                         count);
    }
    if (*device >= count || (options->backend == NULL && !cuda_has_enough(options, count))) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "local rank %d has no GPU, as this node has %d ranks and %d GPU%s; start "
                         "fewer ranks on it, or set the config's device",
                         options->local_rank, options->local_size, count, PLURAL(count));
    }
    return MUSTER_OK;
}

/* Names the GPU by UUID if possible: MIG slices share a bus id, and virtual machines may too. */
static void name_device(const struct cuda *cuda, struct driver *driver)
{
    struct phrase name = gpus_nvidia_uuid(driver->device);
    if (name.chars[0] == '\0' && cuda->bus_id(name.chars, BUS_ID_SIZE, driver->device) != 0) {
        return;
    }
    /* NCCL takes ranks with different host ids to be on different GPUs. */
    struct phrase host = nccl_setting("NCCL_HOSTID");
    snprintf(driver->device_name, sizeof driver->device_name, "%.40s%s%.80s", name.chars,
             host.chars[0] != '\0' ? " of " : "", host.chars);
}

muster_status cuda_prepare(struct cuda *cuda, struct driver *driver,
                           const struct comm_options *options, muster_error *error)
{
    muster_status status = cudart_load(cuda, driver->file, error);
    if (status != MUSTER_OK) {
        return status;
    }
    int count = 0;
    int result = cuda->device_count(&count);
    if (result != 0 || count == 0) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "NCCL needs a GPU and CUDA finds none (%s); check the driver and "
                         "CUDA_VISIBLE_DEVICES, or choose another backend (loaded %s and %s)",
                         cuda->error_string(result), ESCAPED(driver->file), ESCAPED(cuda->file));
    }
    status = choose_device(options, count, &driver->device, error);
    status = status != MUSTER_OK ? status : cuda_select(cuda, driver->device, error);
    if (status == MUSTER_OK && !may_share()) {
        name_device(cuda, driver);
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
    size_t size = operation->timing == NULL ? operation->input_size : 0;
    return status != MUSTER_OK
               ? status
               : copy(cuda, cuda->buffer, operation->data, size, CUDA_TO_DEVICE, error);
}

muster_status cuda_download(struct cuda *cuda, const struct operation *operation,
                            muster_error *error)
{
    if (operation->timing != NULL) {
        return MUSTER_OK;
    }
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
