/* Reads this process's user, scheduler job and machine, by which a store tells jobs apart. */
#include "link/identity.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "proto/ip.h"

enum {
    LONGEST_ID = 200,
    UNKNOWN = 0 /* In place of a number of nodes or tasks. */
};

static uint32_t number(const char *name)
{
    return (uint32_t)strtoul(environment_trimmed(name, LONGEST_ID).chars, NULL, 10);
}

static uint64_t hash_of(const struct text *facts)
{
    return hash_bytes(&(struct hash_key){{0}}, facts->chars, facts->length) | 1;
}

/* ---- The scheduler ---- */

/* LSF lists each host with its number of slots. */
static uint32_t count_lsf_hosts(void)
{
    uint32_t words = 0;
    for (const char *at = wire_string(parse_env("LSB_MCPU_HOSTS")); *at != '\0'; at++) {
        words += *at != ' ' && (at[1] == ' ' || at[1] == '\0') ? 1 : 0;
    }
    return words / 2;
}

/* PBS lists each host once for each of its slots. */
static uint32_t count_pbs_hosts(void)
{
    const char *path = parse_env("PBS_NODEFILE");
    FILE *file = path != NULL && file_is_regular(path) ? fopen(path, "re") : NULL;
    if (file == NULL) {
        return number("PBS_NUM_NODES");
    }
    uint32_t hosts = 0;
    struct phrase last = {""};
    for (struct phrase line; fgets(line.chars, sizeof line.chars, file) != NULL; last = line) {
        hosts += strcmp(line.chars, last.chars) != 0 ? 1 : 0;
    }
    fclose(file);
    return hosts;
}

/* Returns how many nodes the job has. */
static uint32_t read_scheduler_job(struct phrase *job)
{
    *job = environment_trimmed("MUSTER_SCHEDULER_JOB", LONGEST_ID);
    if (job->chars[0] != '\0') {
        return UINT32_MAX;
    }
    if (parse_env("SLURM_JOB_ID") != NULL) {
        /* The components of a heterogeneous job have ids of their own. */
        bool mixed = parse_env("SLURM_JOB_ID_HET_GROUP_0") != NULL;
        *job = phrase_of(
            "Slurm job %s",
            environment_trimmed(mixed ? "SLURM_JOB_ID_HET_GROUP_0" : "SLURM_JOB_ID", LONGEST_ID)
                .chars);
        return number("SLURM_JOB_NUM_NODES");
    }
    if (parse_env("PBS_JOBID") != NULL) {
        *job = phrase_of("PBS job %s", environment_trimmed("PBS_JOBID", LONGEST_ID).chars);
        return count_pbs_hosts();
    }
    if (parse_env("LSB_JOBID") != NULL) {
        uint32_t element = number("LSB_JOBINDEX");
        *job = phrase_of("LSF job %s%s", environment_trimmed("LSB_JOBID", LONGEST_ID).chars,
                         element > 0 ? PHRASE("[%u]", element) : "");
        return count_lsf_hosts();
    }
    return 1;
}

/* Returns how many tasks the step has. Under Slurm, mpirun starts some of its own in a step. */
static uint32_t read_step(struct phrase *step)
{
    if (parse_env("OMPI_COMM_WORLD_SIZE") != NULL && environment_mpi_run().chars[0] != '\0') {
        *step = phrase_of("mpirun %s", environment_mpi_run().chars);
        return number("OMPI_COMM_WORLD_SIZE");
    }
    if (parse_env("PALS_APID") != NULL) {
        *step = phrase_of("application %s", environment_trimmed("PALS_APID", LONGEST_ID).chars);
        return MAX(number("PALS_SIZE"), number("PMI_SIZE"));
    }
    /* MPICH's mpiexec starts one proxy on each node in a step, and leaves out its own node. */
    if (environment_slurm_step() >= 0 && parse_env("MPI_LOCALNRANKS") == NULL) {
        *step = phrase_of("step %" PRId64, environment_slurm_step());
        return number("SLURM_STEP_NUM_TASKS");
    }
    *step = phrase_of("%s", "");
    return UNKNOWN;
}

/* ---- The machine, the process and its user ---- */

static struct phrase boot_id(void)
{
    return file_phrase("/proc/sys/kernel/random/boot_id");
}

/* Machines that were cloned while running share their boot id, but not their address. */
uint64_t identity_machine(void)
{
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    struct ips ips = ips_of_host();
    struct text facts = {0};
    text_add(&facts, "%s %ju %s", boot_id().chars, (uintmax_t)network.st_ino,
             ips.count > 0 ? IP(ips.items[0]) : "");
    free(ips.items);
    return hash_of(&facts);
}

/* Returns a hash of this process's id and start time, which no other process shares. */
static uint64_t read_process(void)
{
    enum {
        FIELDS_BEFORE_START_TIME = 19 /* Counted from the end of its name. */
    };
    struct text status = {0};
    file_read("/proc/self/stat", status.chars, sizeof status.chars - 1, &status.length);
    const char *field = strrchr(status.chars, ')');
    for (int i = 0; i <= FIELDS_BEFORE_START_TIME && field != NULL; i++) {
        field = strchr(field + 1, ' ');
    }
    struct text facts = {0};
    text_add(&facts, "%s %d %llu", boot_id().chars, getpid(),
             field != NULL ? strtoull(field, NULL, 10) : 0);
    return hash_of(&facts);
}

static struct phrase read_login_name(uid_t uid)
{
    char strings[4096];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwuid_r(uid, &entry, strings, sizeof strings, &found);
    return phrase_of("%s", found != NULL ? found->pw_name : "");
}

void identity_read(struct identity *identity, const struct environment *environment,
                   struct job_size size)
{
    Wire__Identity *wire = &identity->wire;
    wire__identity__init(wire);
    wire__index__init(&identity->uid);
    identity->uid.value = geteuid();
    identity->user = read_login_name(geteuid());
    wire->uid = &identity->uid;
    wire->user = identity->user.chars;
    wire->process = read_process();

    uint32_t nodes = read_scheduler_job(&identity->scheduler_job);
    uint32_t tasks = read_step(&identity->step);
    wire->scheduler_job = identity->scheduler_job.chars;
    wire->step = identity->step.chars;
    wire->requeues = environment->requeues;
    wire->step_suffices = tasks >= size.tasks || size.tasks == 1;
    wire->job_suffices =
        wire->step_suffices || nodes == UINT32_MAX ||
        (size.nodes > 0 && (nodes == UNKNOWN ? !size.pinned : nodes >= size.nodes));
}
