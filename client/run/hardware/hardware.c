/* Counts the workers of --nproc-per-node=cpu, gpu, xpu and auto. */
#include "run/hardware/hardware.h"

#include <unistd.h>

#include "base/cgroup.h"
#include "base/parse.h"
#include "common/gpus.h"
#include "run/output/say.h"

static int count_cpus(void)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long cpus = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_cpu_limit();
    return (int)MIN((uint64_t)cpus, quota);
}

/* Finding no GPU is an error, except for `auto`. */
static bool count_gpus(int wanted, int *count, struct text *why)
{
    bool intel = wanted == ONE_PER_XPU;
    bool any = wanted == ONE_PER_GPU_OR_CPU;
    struct gpus gpus = gpus_find(any ? ANY_VENDOR : intel ? INTEL : NVIDIA_OR_AMD);
    *count = gpus.count;
    if (gpus.failure.chars[0] != '\0') {
        return text_fail(why,
                         "--nproc-per-node: the GPU driver is installed but fails: %s; see what "
                         "nvidia-smi, rocm-smi or xpu-smi says and repair the driver, or give "
                         "\"cpu\" or a number",
                         gpus.failure.chars);
    }
    /* This is no error, since the GPU may be only a CPU's graphics. */
    if (gpus.count == 0 && !intel && (gpus.asked & AMD) == 0 &&
        access("/dev/kfd", R_OK | W_OK) == 0) {
        say("warning: --nproc-per-node cannot count this node's AMD GPUs, as it finds no "
            "libamdhip64.so; add its folder, such as torch/lib, to LD_LIBRARY_PATH, or give "
            "\"cpu\" or a number");
    }
    return gpus.count > 0 || any ||
           text_fail(why,
                     "--nproc-per-node: no %s GPU is visible here; check the driver and %s, or "
                     "give a number",
                     intel ? "Intel" : "NVIDIA or AMD",
                     intel ? "ZE_AFFINITY_MASK" : "CUDA_VISIBLE_DEVICES");
}

bool hardware_count_workers(const struct options *options, struct worker_count *count,
                            struct text *why)
{
    int wanted = options->processes;
    int gpus = 0;
    if (wanted < 0 && wanted != ONE_PER_CPU && !count_gpus(wanted, &gpus, why)) {
        return false;
    }
    int workers = wanted > 0 ? wanted : gpus > 0 ? gpus : count_cpus();
    *count = (struct worker_count){(uint32_t)MIN(workers, MOST_PROCESSES), gpus > 0};
    return true;
}

struct phrase hardware_device_at(const char *list, uint32_t index)
{
    for (uint32_t i = 0; i < index && *list != '\0'; i++) {
        list = strchrnul(list, ',');
        list += *list == ',' ? 1 : 0;
    }
    struct span entry = span_trimmed(list, strcspn(list, ","));
    return phrase_of("%.*s", (int)entry.length, entry.chars);
}
