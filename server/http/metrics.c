/* Writes the metrics of the process, the journal and each job. */
#include "server/http/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

enum {
    /* Clients choose the names of jobs, so only this many get series of their own. */
    MOST_JOBS = 200,
    /*
     * Ranks of a healthy job wait for each other all the time. After this long, a culprit is named.
     */
    CULPRIT_AFTER_MS = 5000,
    MOST_STRAGGLERS = 3,
};

static const char *const JOB_STATES[] = {"idle",      "forming", "running", "paused", "restarting",
                                         "succeeded", "failed",  "aborted", "fenced", "damaged"};

struct metrics_writer {
    struct evbuffer *out;
    const char *name; /* The metric that is being written. */
    bool failed;
};

static void add(struct metrics_writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);

static void add(struct metrics_writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    writer->failed |= evbuffer_add_vprintf(writer->out, format, arguments) < 0;
    va_end(arguments);
}

static void begin(struct metrics_writer *writer, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    writer->name = name;
    add(writer, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
        strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

/* Escapes the value as the log does, which makes it valid UTF-8 and keeps names distinct. */
static void add_label(struct metrics_writer *writer, const char *name, const char *value)
{
    struct text printable = {0};
    text_add_escaped(&printable, value, strlen(value));
    add(writer, "%s=\"", name);
    const char *rest = printable.chars;
    for (size_t plain = 0; rest[plain = strcspn(rest, "\\\"")] != '\0'; rest += plain + 1) {
        add(writer, "%.*s\\%c", (int)plain, rest, rest[plain]);
    }
    add(writer, "%s\"", rest);
}

/* `labels` holds names and values in turn, and then NULL. */
static void add_sample(struct metrics_writer *writer, double value, const char *const *labels)
{
    add(writer, "%s", writer->name);
    for (const char *const *label = labels; *label != NULL; label += 2) {
        add(writer, label == labels ? "{" : ",");
        add_label(writer, label[0], label[1]);
    }
    add(writer, "%s %.15g\n", labels[0] != NULL ? "}" : "", value);
}

#define SAMPLE(writer, value, ...)                                                                 \
    add_sample(writer, (double)(value), (const char *const[]){__VA_ARGS__, NULL})

/* Prometheus keeps the label "job" for what it scrapes. */
#define JOB "muster_job"

static void add_single(struct metrics_writer *writer, const char *name, double value,
                       const char *help)
{
    begin(writer, name, help);
    add_sample(writer, value, (const char *const[]){NULL});
}

static double seconds(uint64_t ms)
{
    return (double)ms / 1e3;
}

static void write_identity(struct metrics_writer *writer, const struct server *server)
{
    begin(writer, "muster_build_info", "The version of musterd.");
    SAMPLE(writer, 1, "version", MUSTER_VERSION);
    begin(writer, "muster_store_state", "1 for the state that this musterd is in.");
    for (enum service service = SERVICE_READY; service < SERVICE_FAILED; service++) {
        SAMPLE(writer, service == server->durability.service, "state", service_name(service));
    }
}

static double resident_bytes(void)
{
    struct phrase statm = file_phrase("/proc/self/statm");
    const char *second = strchr(statm.chars, ' ');
    return second != NULL ? strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) : 0;
}

static void write_process(struct metrics_writer *writer, const struct server *server)
{
    struct timespec cpu = {0};
    struct rlimit files = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    getrlimit(RLIMIT_NOFILE, &files);
    add_single(writer, "process_cpu_seconds_total", (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9,
               "Processor time used.");
    add_single(writer, "process_resident_memory_bytes", resident_bytes(), "Resident memory.");
    add_single(writer, "process_max_fds", (double)files.rlim_cur,
               "The limit on descriptors, of which each connection takes one.");
    add_single(writer, "muster_connections", (double)server->connection_count,
               "Open connections of clients.");
    add_single(writer, "muster_connections_limit", (double)server->config.limits.connections,
               "The most connections that the store takes.");
    add_single(writer, "muster_requests_total", (double)server->request_count,
               "Requests of clients, heartbeats included.");
    add_single(writer, "muster_held_bytes", (double)core_memory(server->core),
               "Memory that counts against the store's limit.");
    add_single(writer, "muster_held_limit_bytes", (double)server->config.limits.memory_bytes,
               "That limit.");
    add_single(writer, "muster_uptime_seconds", seconds(clock_now_ms() - server->started_ms),
               "Time since musterd started.");
    add_single(writer, "muster_stalled_seconds_total",
               seconds(server->checked_ms - server->started_ms + 1 - server->now_ms),
               "Time in which the store was held up, and which counted against no lease.");
}

static void write_journal(struct metrics_writer *writer, const struct durability *durability)
{
    const struct journal_counts *counts = &durability->counts;
    add_single(writer, "muster_journal_loads_total", (double)counts->loads,
               "Loads of the state: at the start, on taking the lead, and after a failure.");
    add_single(writer, "muster_journal_commits_total", (double)counts->commits,
               "Batches committed.");
    add_single(writer, "muster_journal_failures_total", (double)counts->failures,
               "Commits that failed, and leads that were lost.");
    add_single(writer, "muster_journal_written_bytes_total", (double)counts->bytes,
               "Size of the batches committed.");
    add_single(writer, "muster_journal_commit_seconds_total", (double)counts->microseconds / 1e6,
               "Time that those commits took.");
    add_single(writer, "muster_journal_pending_seconds",
               durability->committing ? seconds(clock_now_ms() - durability->commit_began_ms) : 0,
               "Age of the commit that is under way.");
}

static void write_job_counts(struct metrics_writer *writer, const Wire__Status *status)
{
    begin(writer, "muster_jobs", "Jobs by state.");
    for (size_t state = 0; state < LENGTH(JOB_STATES); state++) {
        size_t count = 0;
        for (size_t i = 0; i < status->n_jobs; i++) {
            count += strcmp(status->jobs[i]->state, JOB_STATES[state]) == 0 ? 1 : 0;
        }
        SAMPLE(writer, count, "state", JOB_STATES[state]);
    }
    add_single(writer, "muster_jobs_omitted",
               (double)(status->n_jobs - MIN(status->n_jobs, MOST_JOBS)),
               "Jobs too many to have series of their own.");
}

static bool is_in_trouble(const Wire__JobStatus *job)
{
    const Wire__Diagnosis *diagnosis = job->diagnosis;
    return diagnosis != NULL &&
           (strcmp(diagnosis->kind, "waiting") != 0 || diagnosis->waited_ms >= CULPRIT_AFTER_MS);
}

static void write_state(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, 1, JOB, job->name, "state", job->state);
}

static void write_ranks(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    const ProtobufCMessageDescriptor *type = &wire__rank_counts__descriptor;
    for (unsigned i = 0; i < type->n_fields && job->counts != NULL; i++) {
        uint32_t count = 0;
        memcpy(&count, (const char *)job->counts + type->fields[i].offset, sizeof count);
        SAMPLE(writer, count, JOB, job->name, "state", type->fields[i].name);
    }
}

static void write_culprit(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    const Wire__Diagnosis *diagnosis = job->diagnosis;
    if (is_in_trouble(job) && diagnosis->n_culprits > 0) {
        SAMPLE(writer, 1, JOB, job->name, "diagnosis", diagnosis->kind, "host",
               diagnosis->culprits[0]->host, "condition", diagnosis->culprits[0]->condition);
    }
}

static void write_longest_wait(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, job->diagnosis != NULL ? seconds(job->diagnosis->waited_ms) : 0, JOB, job->name);
}

static void write_hold(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, seconds(job->hold_ms), JOB, job->name);
}

static void write_nodes(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, job->node_count, JOB, job->name);
}

static void write_keys(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, job->job_keys + job->generation_keys, JOB, job->name);
}

static void write_generations(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    SAMPLE(writer, job->generation, JOB, job->name);
}

static void write_progress(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    if (job->progress != NULL) {
        SAMPLE(writer, job->progress->lowest, JOB, job->name, "rank", "slowest");
        SAMPLE(writer, job->progress->highest, JOB, job->name, "rank", "fastest");
    }
}

static void write_collectives(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    if (job->totals != NULL) {
        SAMPLE(writer, job->totals->collectives_completed, JOB, job->name, "outcome", "completed");
        SAMPLE(writer, job->totals->collectives_failed, JOB, job->name, "outcome", "failed");
    }
}

static void write_stragglers(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    for (size_t i = 0; i < MIN(job->n_stragglers, MOST_STRAGGLERS); i++) {
        const Wire__Straggler *node = job->stragglers[i];
        /* Several nodes may share a host's name, and a series must not appear twice. */
        bool is_new = true;
        for (size_t before = 0; before < i; before++) {
            is_new &= strcmp(job->stragglers[before]->host, node->host) != 0;
        }
        if (is_new) {
            SAMPLE(writer, seconds(node->delay_ms), JOB, job->name, "host", node->host);
        }
    }
}

static void write_losses(struct metrics_writer *writer, const Wire__JobStatus *job)
{
    if (job->totals != NULL) {
        SAMPLE(writer, job->totals->ranks_lost, JOB, job->name);
    }
}

static const struct job_metric {
    const char *name;
    void (*write)(struct metrics_writer *writer, const Wire__JobStatus *job);
    const char *help;
} JOB_METRICS[] = {
    {"muster_job_state", write_state, "1 for the state that the job is in."},
    {"muster_job_ranks", write_ranks, "Ranks by state."},
    {"muster_job_culprit", write_culprit, "1 for the most worrying host of a job in trouble."},
    {"muster_job_wait_seconds", write_longest_wait, "Age of the wait that the diagnosis is about."},
    {"muster_job_hold_seconds", write_hold, "How much longer the job is held."},
    {"muster_job_nodes", write_nodes, "Nodes in the world."},
    {"muster_job_keys", write_keys, "Keys of the job and of its generation."},
    {"muster_job_progress", write_progress, "What ranks report with muster_progress()."},
    {"muster_job_generations_total", write_generations, "Times that the world has formed."},
    {"muster_job_collectives_total", write_collectives, "The store's collectives by outcome."},
    {"muster_job_straggler_seconds_total", write_stragglers,
     "Time that others waited for the slowest hosts at collectives; for PyTorch's, an estimate."},
    {"muster_job_lost_ranks_total", write_losses, "Ranks that were lost."},
};

/* Jobs in trouble come first, then those with clients, then the largest. */
static int compare_importance(const void *left, const void *right)
{
    const Wire__JobStatus *a = *(Wire__JobStatus *const *)left;
    const Wire__JobStatus *b = *(Wire__JobStatus *const *)right;
    int order = is_in_trouble(b) - is_in_trouble(a);
    order = order != 0 ? order : (b->clients > 0) - (a->clients > 0);
    order = order != 0 ? order : COMPARE(b->world_size, a->world_size);
    return order != 0 ? order : strcmp(a->name, b->name);
}

static void write_jobs(struct metrics_writer *writer, const Wire__Status *status)
{
    if (status->n_jobs > MOST_JOBS) {
        qsort(status->jobs, status->n_jobs, sizeof(void *), compare_importance);
    }
    for (size_t metric = 0; metric < LENGTH(JOB_METRICS); metric++) {
        begin(writer, JOB_METRICS[metric].name, JOB_METRICS[metric].help);
        for (size_t i = 0; i < MIN(status->n_jobs, MOST_JOBS); i++) {
            JOB_METRICS[metric].write(writer, status->jobs[i]);
        }
    }
}

bool metrics_write(struct evbuffer *out, const struct server *server, bool whole_store,
                   const Wire__Status *status)
{
    struct metrics_writer writer = {.out = out};
    write_identity(&writer, server);
    if (whole_store) {
        write_process(&writer, server);
        write_journal(&writer, &server->durability);
    }
    if (status != NULL) {
        write_job_counts(&writer, status);
        write_jobs(&writer, status);
    }
    return !writer.failed;
}
