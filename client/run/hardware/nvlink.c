/* Asks NVML, in a child process, for this node's NVLink domain. */
#include "run/hardware/nvlink.h"

#include <assert.h>
#include <dlfcn.h>

#include "common/gpus.h"
#include "common/subprocess.h"
#include "run/output/say.h"

enum {
    PATIENCE_S = 10,
    FABRIC_STATE_COMPLETED = 3
};

/* nvmlGpuFabricInfo_v2_t of nvml.h */
struct fabric_info {
    uint32_t version;
    uint8_t cluster_uuid[UUID_SIZE];
    int status;
    uint32_t clique_id;
    uint8_t state;
    uint32_t health_mask;
};
static_assert(sizeof(struct fabric_info) == 36, "NVML takes the size as part of the version");

/* The cluster's UUID and the clique, as in NVIDIA's node label nvidia.com/gpu.clique. */
static struct phrase phrase_domain(const struct fabric_info *info)
{
    /* The NVSwitches of a single node have no UUID. */
    static const uint8_t NO_CLUSTER[sizeof info->cluster_uuid];
    if (info->state != FABRIC_STATE_COMPLETED || info->status != 0 ||
        memcmp(info->cluster_uuid, NO_CLUSTER, sizeof NO_CLUSTER) == 0) {
        return (struct phrase){0};
    }
    return phrase_of("%s.%u", phrase_uuid(info->cluster_uuid).chars, info->clique_id);
}

static void ask_nvml(void *data)
{
    struct phrase *domain = data;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (library == NULL) {
        return;
    }
    int (*init)(void) = NULL;
    int (*get_count)(unsigned *count) = NULL;
    int (*get_device)(unsigned index, void **device) = NULL;
    int (*get_fabric)(void *device, struct fabric_info *info) = NULL;
    *(void **)&init = dlsym(library, "nvmlInit_v2");
    *(void **)&get_count = dlsym(library, "nvmlDeviceGetCount_v2");
    *(void **)&get_device = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
    *(void **)&get_fabric = dlsym(library, "nvmlDeviceGetGpuFabricInfoV");
    unsigned count = 0;
    if (init == NULL || get_count == NULL || get_device == NULL || get_fabric == NULL ||
        init() != 0 || get_count(&count) != 0) {
        return;
    }
    /* A GPU may be another job's, or have failed to join the fabric. */
    for (unsigned i = 0; i < count && domain->chars[0] == '\0'; i++) {
        void *device = NULL;
        struct fabric_info info = {.version = sizeof info | 2U << 24};
        if (get_device(i, &device) == 0 && get_fabric(device, &info) == 0) {
            *domain = phrase_domain(&info);
        }
    }
}

void nvlink_find_domain(struct topology *topology)
{
    struct phrase domain = {0};
    int status = run_in_child(ask_nvml, &domain, sizeof domain, PATIENCE_S);
    if (status > 0) {
        say("libnvidia-ml.so.1 %s, so ranks may not follow NVLink domains; see what nvidia-smi "
            "says, or set MUSTER_TOPOLOGY",
            status == CHILD_HUNG ? "does not answer" : "crashed");
    } else if (domain.chars[0] != '\0') {
        topology_add_nvlink(topology, domain.chars);
    }
}
