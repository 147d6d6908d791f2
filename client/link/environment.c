/* Reads the job, the host and the rank from the variables of Muster, launchers and schedulers. */
#include "link/environment.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/parse.h"
#include "base/variables.h"

/* Slurm gives its batch script and interactive shell step ids from here up. */
static const int64_t FIRST_PSEUDO_STEP = 0xfffffff0;

static muster_status read_name(const char *variable, const char *prefix,
                               char name[LONGEST_NAME + 1], muster_error *error)
{
    const char *value = parse_env(variable);
    if (value == NULL || name[0] != '\0') {
        return MUSTER_OK;
    }
    struct span span = span_trimmed(value, strlen(value));
    if (snprintf(name, LONGEST_NAME + 1, "%s%.*s", prefix, (int)span.length, span.chars) >
        LONGEST_NAME) {
        return error_set(error, MUSTER_INVALID,
                         "%s is too long; the most is %d bytes, and it is %s", variable,
                         LONGEST_NAME, QUOTED(value));
    }
    return MUSTER_OK;
}

/* Leaves `number` alone if the variable is unset. */
static muster_status read_number(const char *variable, int64_t least, int64_t most, int64_t *number,
                                 muster_error *error)
{
    const char *value = variable != NULL ? parse_env(variable) : NULL;
    struct text why;
    if (value != NULL && !parse_integer(value, least, most, number, &why)) {
        return error_set(error, MUSTER_INVALID, "%s: %s", variable, why.chars);
    }
    return MUSTER_OK;
}

static muster_status read_duration(const char *variable, uint32_t *ms, muster_error *error)
{
    const char *value = parse_env(variable);
    struct text why;
    if (value != NULL && !parse_duration(value, ms, &why)) {
        return error_set(error, MUSTER_INVALID, "%s: %s", variable, why.chars);
    }
    return MUSTER_OK;
}

struct phrase environment_trimmed(const char *variable, size_t longest)
{
    const char *value = wire_string(parse_env(variable));
    struct span span = span_trimmed(value, strlen(value));
    return phrase_of("%.*s", (int)MIN(span.length, longest), span.chars);
}

int64_t environment_slurm_step(void)
{
    int64_t step = -1;
    read_number("SLURM_STEPID", 0, FIRST_PSEUDO_STEP - 1, &step, NULL);
    read_number("SLURM_STEP_ID", 0, FIRST_PSEUDO_STEP - 1, &step, NULL);
    return step;
}

struct phrase environment_mpi_run(void)
{
    /* Open MPI 4 numbers jobs in 16 bits, but the address of its mpirun is unique. */
    const char *mpirun = parse_env("OMPI_MCA_orte_hnp_uri");
    if (mpirun != NULL) {
        return phrase_of("%016" PRIx64,
                         hash_bytes(&(struct hash_key){{0}}, mpirun, strlen(mpirun)));
    }
    return environment_trimmed("PMIX_NAMESPACE", 240);
}

static muster_status read_job(struct environment *environment, muster_error *error)
{
    static const struct {
        const char *variable, *prefix; /* A scheduler's id has a prefix. */
    } SOURCES[] = {
        {"MUSTER_JOB", ""},         {"TORCHELASTIC_RUN_ID", ""}, {"INFINI_RUN_ID", ""},
        {"SLURM_JOB_ID", "slurm-"}, {"PBS_JOBID", "pbs-"},       {"LSB_JOBID", "lsf-"},
        {"PALS_APID", "pals-"},
    };
    char *job = environment->job;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < LENGTH(SOURCES) && status == MUSTER_OK && job[0] == '\0'; i++) {
        status = read_name(SOURCES[i].variable, SOURCES[i].prefix, job, error);
        if (i > 0 && strcmp(job, "none") == 0) {
            job[0] = '\0'; /* torchrun's default, which every unnamed job shares. */
        }
        environment->job_is_given = job[0] != '\0' && SOURCES[i].prefix[0] == '\0';
    }
    /* The elements of an LSF array share their job's id. */
    int64_t element = 0;
    read_number("LSB_JOBINDEX", 0, INT64_MAX, &element, NULL);
    if (!environment->job_is_given && strncmp(job, "lsf-", strlen("lsf-")) == 0 && element > 0) {
        snprintf(job, LONGEST_NAME + 1, "%s", PHRASE("%.200s.%" PRId64, job, element));
    }
    if (job[0] == '\0' && environment_mpi_run().chars[0] != '\0') {
        snprintf(job, LONGEST_NAME + 1, "mpi-%.240s", environment_mpi_run().chars);
    }
    return status;
}

static muster_status read_attempt(struct environment *environment, muster_error *error)
{
    bool given = parse_env("MUSTER_ATTEMPT") != NULL;
    int64_t count = 0;
    muster_status status =
        read_number(given ? "MUSTER_ATTEMPT" : "SLURM_RESTART_COUNT", 0, INT64_MAX, &count, error);
    *(given ? &environment->attempt : &environment->requeues) = (uint64_t)count;
    return status;
}

static muster_status check_variables(muster_error *error)
{
    /* A launcher sets both of these to its --rdzv-id, which may be any text. */
    const char *job = parse_env("MUSTER_JOB");
    const char *run_id = parse_env("TORCHELASTIC_RUN_ID");
    bool launched = job != NULL && run_id != NULL && strcmp(job, run_id) == 0;
    struct text why;
    return variables_check("MUSTER_", launched ? "MUSTER_JOB" : NULL, &why)
               ? MUSTER_OK
               : error_set(error, MUSTER_INVALID, "%s", why.chars);
}

muster_status environment_read(struct environment *environment, muster_error *error)
{
    *environment = (struct environment){
        .addr = parse_env("MUSTER_ADDR"),
        .credentials = {.token = parse_env("MUSTER_TOKEN"),
                        .token_file = parse_env("MUSTER_TOKEN_FILE"),
                        .tls = {.ca = parse_env("MUSTER_TLS_CA"),
                                .cert = parse_env("MUSTER_TLS_CERT"),
                                .key = parse_env("MUSTER_TLS_KEY")}},
        .lease_ms = DEFAULT_LEASE_MS,
        .timeout_ms = DEFAULT_TIMEOUT_MS,
    };
    muster_status status = check_variables(error);
    status = status != MUSTER_OK ? status : read_job(environment, error);
    status = status != MUSTER_OK ? status : read_name("MUSTER_HOST", "", environment->host, error);
    status = status != MUSTER_OK
                 ? status
                 : read_name("MUSTER_TOPOLOGY", "", environment->topology.labels, error);
    status = status != MUSTER_OK ? status : read_attempt(environment, error);
    status =
        status != MUSTER_OK ? status : read_duration("MUSTER_LEASE", &environment->lease_ms, error);
    status = status != MUSTER_OK ? status
                                 : read_duration("MUSTER_TIMEOUT", &environment->timeout_ms, error);
    topology_read(&environment->topology);
    environment->host_is_given = environment->host[0] != '\0';
    if (!environment->host_is_given) {
        gethostname(environment->host, LONGEST_NAME);
    }
    return status;
}

struct rank_source {
    const char *launcher;
    const char *kind; /* The value of MUSTER_RANK_SOURCE that selects it. */
    const char *rank, *sizes[4], *local_rank, *local_size;
};

/* Innermost first: a torchrun under mpirun or srun inherits the outer launcher's variables. */
static const struct rank_source SOURCES[] = {
    {"torchcomms", "torchcomms", "TORCHCOMM_RANK", {"TORCHCOMM_SIZE"}, NULL, NULL},
    {"torchrun or muster-run",
     "torchrun",
     "RANK",
     {"WORLD_SIZE"},
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE"},
    {"Open MPI",
     "mpi",
     "OMPI_COMM_WORLD_RANK",
     {"OMPI_COMM_WORLD_SIZE"},
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI", "mpi", "PMI_RANK", {"PMI_SIZE"}, "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"PALS",
     "pals",
     "PALS_RANKID",
     {"PALS_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"},
     "PALS_LOCAL_RANKID",
     "PALS_LOCAL_SIZE"},
    {"Slurm",
     "slurm",
     "SLURM_PROCID",
     {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
     "SLURM_LOCALID",
     NULL},
    /* A size alone leaves the ranks to the store. */
    {"WORLD_SIZE", "torchrun", NULL, {"WORLD_SIZE"}, NULL, NULL},
};

/* The variable that holds the source's world size, if the source is complete. */
static const char *size_variable(const struct rank_source *source)
{
    if ((source->rank != NULL && parse_env(source->rank) == NULL) ||
        (strcmp(source->kind, "slurm") == 0 && environment_slurm_step() < 0)) {
        return NULL;
    }
    for (size_t i = 0; i < LENGTH(source->sizes) && source->sizes[i] != NULL; i++) {
        if (parse_env(source->sizes[i]) != NULL) {
            return source->sizes[i];
        }
    }
    return NULL;
}

static muster_status read_source(const struct rank_source *source, struct placement *placement,
                                 muster_error *error)
{
    int64_t size = -1;
    int64_t rank = -1;
    int64_t local_size = -1;
    int64_t local_rank = -1;
    muster_status status = read_number(size_variable(source), 1, INT32_MAX, &size, error);
    status = status != MUSTER_OK ? status : read_number(source->rank, 0, size - 1, &rank, error);
    status =
        status != MUSTER_OK ? status : read_number(source->local_size, 1, size, &local_size, error);
    status = status != MUSTER_OK
                 ? status
                 : read_number(source->local_rank, 0, INT32_MAX, &local_rank, error);
    *placement = (struct placement){(int)rank, (int)size, (int)local_rank, (int)local_size,
                                    source->launcher};
    return status;
}

muster_status environment_placement(struct placement *placement, muster_error *error)
{
    *placement = (struct placement){-1, -1, -1, -1, NULL};
    char only[LONGEST_NAME + 1] = "";
    read_name("MUSTER_RANK_SOURCE", "", only, NULL);
    bool any = only[0] == '\0' || strcasecmp(only, "auto") == 0;
    bool known = any;
    for (const struct rank_source *source = SOURCES; source < SOURCES + LENGTH(SOURCES); source++) {
        bool allowed = any || strcasecmp(only, source->kind) == 0;
        known = known || allowed;
        if (allowed && size_variable(source) != NULL) {
            return read_source(source, placement, error);
        }
    }
    return known
               ? MUSTER_OK
               : error_set(
                     error, MUSTER_INVALID,
                     "MUSTER_RANK_SOURCE is %s; use auto, torchcomms, torchrun, mpi, pals or slurm",
                     QUOTED(only));
}
