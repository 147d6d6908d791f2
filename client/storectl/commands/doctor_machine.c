/* Checks whether workers could run here: limits, devices and collective libraries. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/engine.h"
#include "base/parse.h"
#include "common/gpus.h"
#include "common/subprocess.h"
#include "storectl/commands/doctor.h"

enum {
    LEAST_FILES = 4096,
    PROBE_SECONDS = 30
};

static void check_descriptors(struct doctor *doctor)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    bool enough = files.rlim_max >= LEAST_FILES;
    doctor_report(doctor, "descriptors", enough ? CHECK_OK : CHECK_WARNING,
                  enough ? ""
                         : PHRASE("collective libraries open many for each peer, so raise `ulimit "
                                  "-Hn` to %d or more",
                                  LEAST_FILES),
                  "a process here may open %llu files, or %llu if it raises its own limit",
                  (unsigned long long)files.rlim_cur, (unsigned long long)files.rlim_max);
}

static size_t count_paths(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, GLOB_NOSORT, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void check_rdma(struct doctor *doctor)
{
    size_t count = count_paths("/dev/infiniband/uverbs*");
    struct rlimit locked = {0};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    bool free_to_lock = locked.rlim_cur == RLIM_INFINITY;
    if (count > 0) {
        doctor_report(doctor, "devices", free_to_lock ? CHECK_OK : CHECK_WARNING,
                      free_to_lock ? "" : "RDMA pins memory, so set `ulimit -l unlimited`",
                      "%zu RDMA device%s", count, PLURAL(count));
    }
}

static int check_gpus(struct doctor *doctor)
{
    static const char *const MASKS[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"};
    const char *const *mask = MASKS;
    while (mask < MASKS + LENGTH(MASKS) && getenv(*mask) == NULL) {
        mask++;
    }
    struct gpus gpus = gpus_find(ANY_VENDOR);
    if (gpus.count > 0) {
        doctor_report(doctor, "devices", CHECK_OK, "", "%d GPU%s visible", gpus.count,
                      PLURAL(gpus.count));
    } else if (gpus.failure.chars[0] != '\0') {
        doctor_report(doctor, "devices", CHECK_WARNING, "repair or reinstall it",
                      "the GPUs' driver fails: %s", gpus.failure.chars);
    } else if (mask < MASKS + LENGTH(MASKS)) {
        doctor_report(doctor, "devices", CHECK_WARNING,
                      "if there should be one, correct or unset that variable",
                      "no GPU is visible with %s=%s", *mask, QUOTED(wire_string(getenv(*mask))));
    } else if (count_paths("/dev/nvidia[0-9]*") + count_paths("/dev/kfd") > 0) {
        doctor_report(doctor, "devices", CHECK_WARNING,
                      "check the driver's library, and this user's rights to the devices",
                      "the machine has GPUs, but no driver shows one to this process");
    } else {
        doctor_report(doctor, "devices", CHECK_NOTE, "", "no GPU is visible");
    }
    return gpus.count;
}

struct backend_probe {
    const struct backend *backend;
    muster_error error;
    struct phrase file;
};

/* Starts the library as a worker would. It runs in a child, in case the library crashes. */
static void prepare(void *data)
{
    struct backend_probe *probe = data;
    int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(null_fd, STDOUT_FILENO);
    dup2(null_fd, STDERR_FILENO);
    const struct comm_options options = {
        .backend = probe->backend, .device = MUSTER_UNSET, .local_size = 1};
    struct engine *engine = NULL;
    probe->error.status = engine_new(&options, &engine, &probe->error);
    const char *file = engine != NULL ? engine_driver(engine)->file : NULL;
    probe->file = phrase_of("%s", file != NULL ? ESCAPED(file) : "");
}

static muster_status probe_backend(const struct backend *backend, struct phrase *file,
                                   muster_error *error)
{
    struct backend_probe probe = {.backend = backend};
    int status = run_in_child(prepare, &probe, sizeof probe, PROBE_SECONDS);
    if (status < 0) {
        return error_set(error, MUSTER_NO_MEMORY, "cannot start a process to try it: %s",
                         strerror(errno));
    }
    if (status != 0) {
        return error_set(error, MUSTER_BACKEND_FAILED,
                         "it %s while starting; check the driver and the devices",
                         status == CHILD_HUNG ? "hung" : "crashed");
    }
    *file = probe.file;
    return error_copy(error, &probe.error);
}

/* A library that is absent is a fault only if it was asked for, or there are GPUs to use it on. */
static void check_libraries(struct doctor *doctor, int gpu_count)
{
    const char *name = parse_env("MUSTER_BACKEND");
    const struct backend *chosen = NULL;
    struct text why = {0};
    if (name != NULL && !backend_find(name, &chosen, &why)) {
        doctor_report(doctor, "libraries", CHECK_FAILURE, "", "MUSTER_BACKEND: %s", why.chars);
    }
    bool gpus_served = gpu_count == 0;
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        const struct backend *backend = BACKENDS[i];
        if (backend->prepare == NULL) {
            continue; /* It needs no library. */
        }
        muster_error error;
        struct phrase file = {0};
        muster_status status = probe_backend(backend, &file, &error);
        enum check_result severity = status == MUSTER_UNSUPPORTED ? CHECK_NOTE : CHECK_WARNING;
        if (status == MUSTER_OK) {
            doctor_report(doctor, "libraries", CHECK_OK, "", "%s can run%s%s", backend->name,
                          file.chars[0] != '\0' ? ", from " : "", file.chars);
        } else {
            doctor_report(doctor, "libraries", backend == chosen ? CHECK_FAILURE : severity, "",
                          "%s: %s", backend->name, error.message);
        }
        gpus_served = gpus_served || (status == MUSTER_OK && backend->serves_gpus);
    }
    if (!gpus_served) {
        doctor_report(doctor, "libraries", CHECK_WARNING,
                      "install NCCL or oneCCL, unless the trainer brings its own, as PyTorch does",
                      "no library for the GPUs can run");
    }
}

void doctor_check_machine(struct doctor *doctor)
{
    check_descriptors(doctor);
    int gpu_count = check_gpus(doctor);
    check_rdma(doctor);
    check_libraries(doctor, gpu_count);
}
