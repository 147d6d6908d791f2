/*
 * Reserves the workers' GPUs by name. Worker N takes the Nth visible GPU. Drivers are slow to
 * start, so a GPU is named by the device files that may be opened, and its entry in
 * CUDA_VISIBLE_DEVICES.
 */
#include "run/hardware/sharing.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/gpus.h"
#include "run/os/reservation.h"
#include "run/output/say.h"

/* A control group may give each task other devices, which all of them then count from 0. */
static void add_device_files(struct text *name)
{
    glob_t files;
    if (glob("/dev/{nvidia[0-9]*,dri/renderD*}", GLOB_BRACE, NULL, &files) != 0) {
        return;
    }
    for (size_t i = 0; i < files.gl_pathc; i++) {
        if (access(files.gl_pathv[i], R_OK) == 0) {
            text_add(name, " %s", basename(files.gl_pathv[i]));
        }
    }
    globfree(&files);
}

/* The GPU that a local rank takes. Empty if none is left for it. */
static struct phrase gpu_of(uint32_t local_rank)
{
    static const char *const MASKS[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"};
    const char *list = NULL;
    for (size_t i = 0; i < LENGTH(MASKS) && list == NULL; i++) {
        list = getenv(MASKS[i]);
    }
    return list != NULL ? hardware_device_at(list, local_rank) : phrase_of("%u", local_rank);
}

/* Returns whether another launcher in the same `scope` had reserved any of them. */
static bool reserve_gpus(const struct options *options, const char *scope, uint32_t workers)
{
    struct text stem = {0};
    text_add(&stem, "gpu %s %s", scope, options->environment.host);
    add_device_files(&stem);
    bool taken = false;
    for (uint32_t i = 0; i < MIN(workers, MOST_GPUS); i++) {
        struct phrase gpu = gpu_of(i);
        struct text name = stem;
        text_add(&name, " %s", gpu.chars);
        if (gpu.chars[0] != '\0' && reserve(name.chars) < 0 && errno == EADDRINUSE) {
            taken = true;
        }
    }
    return taken;
}

static const char *variable(const char *name)
{
    return wire_string(getenv(name));
}

static bool slurm_has_several_tasks_a_node(void)
{
    return strtol(variable("SLURM_STEP_NUM_TASKS"), NULL, 10) >
           strtol(variable("SLURM_STEP_NUM_NODES"), NULL, 10);
}

void warn_of_shared_gpus(const struct options *options, const char *job, struct worker_count count)
{
    if (options->per_task) {
        return;
    }
    if (slurm_has_several_tasks_a_node() &&
        reserve_gpus(options, PHRASE("%s.%s", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID")),
                     count.workers)) {
        say("warning: Slurm has started several launchers on the same host, whose workers would "
            "share GPUs; give srun --ntasks-per-node=1, or muster-run --per-task");
        return;
    }
    /* With a plain number of workers, they may not use GPUs, so only this job's launchers count. */
    if (count.per_gpu ? reserve_gpus(options, "", count.workers)
                      : options->max_nodes > 1 &&
                            reserve_gpus(options, PHRASE("job %s", job), count.workers) &&
                            gpus_find(ANY_VENDOR).count > 0) {
        say("warning: another launcher on the same host gives its workers the same GPUs; start one "
            "launcher on each host, or give each its own CUDA_VISIBLE_DEVICES");
    }
}
