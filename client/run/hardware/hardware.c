#include "run/hardware/hardware.h"

#include <unistd.h>

#include "common/gpus.h"

static int count_cpus(void)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return known ? CPU_COUNT(&allowed) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

bool hardware_count_processes(const struct options *options, uint32_t *processes, struct text *why)
{
    int count = options->processes;
    if (count == ONE_PER_GPU || count == ONE_PER_XPU) {
        bool intel = count == ONE_PER_XPU;
        count = gpus_find(intel ? INTEL : NVIDIA_OR_AMD).count;
        if (count == 0) {
            return text_fail(why,
                             "--nproc-per-node: no %s GPU is visible here; check the driver and "
                             "%s, or give a number",
                             intel ? "Intel" : "NVIDIA or AMD",
                             intel ? "ZE_AFFINITY_MASK" : "CUDA_VISIBLE_DEVICES");
        }
    } else if (count == ONE_PER_GPU_OR_CPU) {
        count = gpus_find(ANY_VENDOR).count;
    }
    count = count > 0 ? count : count_cpus();
    *processes = (uint32_t)MIN(count, MOST_PROCESSES);
    return true;
}
