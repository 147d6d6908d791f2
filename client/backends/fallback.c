/* Keeps "auto" from using the CPU on a node whose GPUs should have worked. */
#include "backends/fallback.h"

#include "backends/cuda.h"
#include "common/gpus.h"

#define OR_THE_CPU "To use the CPU instead, set MUSTER_BACKEND to ucc or store"

static muster_status check(enum vendors vendor, const char *name,
                           const struct comm_options *options, const char *why, muster_error *error)
{
    struct gpus gpus = gpus_find_here(vendor);
    if (gpus.failure.chars[0] != '\0') {
        return error_set(
            error, MUSTER_UNSUPPORTED,
            "the driver of this node's %s GPUs fails: %s; repair or reinstall it. " OR_THE_CPU,
            name, gpus.failure.chars);
    }
    int ranks = options->device != MUSTER_UNSET ? 1 : options->local_size;
    bool enough = vendor == NVIDIA ? cuda_has_enough(options, gpus.count)
                                   : gpus_suffice(vendor, gpus.count, ranks);
    if (enough && !gpus.integrated) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "this rank sees %d %s GPU%s, but %s. " OR_THE_CPU, gpus.count, name,
                         PLURAL(gpus.count), why);
    }
    return MUSTER_OK;
}

muster_status fallback_check(const struct backend *backend, const struct comm_options *options,
                             const char *why, muster_error *error)
{
    if (backend == &BACKEND_XCCL) {
        return check(INTEL, "Intel", options, why, error);
    }
    if (backend != &BACKEND_NCCL) {
        return MUSTER_OK;
    }
    muster_status status = check(NVIDIA, "NVIDIA", options, why, error);
    return status != MUSTER_OK
               ? status
               : check(AMD, "AMD", options, "Muster has no backend for RCCL", error);
}
