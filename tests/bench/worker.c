#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "muster/muster.h"
#include "tests/bench/bench.h"

struct samples {
    double *seconds;
    size_t count, capacity;
};

static void must(muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK) {
        die("%s", error->message);
    }
}

static muster_group *join(const struct options *options)
{
    muster_config config = MUSTER_CONFIG_INIT;
    config.addr = options->addr;
    muster_group *world = NULL;
    muster_error error;
    must(muster_join(&config, &world, &error), &error);
    return world;
}

static void add_sample(struct samples *samples, double since)
{
    if (!ARRAY_RESERVE(samples->seconds, samples->capacity, samples->count + 1)) {
        die("out of memory");
    }
    samples->seconds[samples->count++] = seconds_now() - since;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void report_samples(const struct options *options, struct samples *samples)
{
    if (samples->count == 0) {
        die("there was no time for a single sample");
    }
    qsort(samples->seconds, samples->count, sizeof *samples->seconds, compare_doubles);
    report(options, json_pack("{sI sf sf sf}", "samples", (json_int_t)samples->count, "seconds",
                              samples->seconds[samples->count / 2], "p99_seconds",
                              samples->seconds[samples->count * 99 / 100], "worst_seconds",
                              samples->seconds[samples->count - 1]));
    free(samples->seconds);
}

/* Reports the time on the monotonic clock, which the caller shares. */
void worker_mesh(const struct options *options)
{
    gate_start(options);
    muster_group *world = join(options);
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    muster_comm_config comm = MUSTER_COMM_CONFIG_INIT;
    comm.backend = "store";
    config.comm = &comm;
    muster_mesh *mesh = NULL;
    muster_error error;
    must(muster_mesh_open(world, "dp=*,pp=8,tp=8", &config, &mesh, &error), &error);
    gate_finish(options);
    report(options, json_pack("{si sf}", "rank", muster_rank(world), "ready_at", seconds_now()));
    must(muster_barrier(world, NULL, MUSTER_DEFAULT_TIMEOUT, &error), &error);
    muster_leave(world);
}

void worker_latency(const struct options *options)
{
    muster_group *world = join(options);
    struct samples samples = {0};
    for (int64_t round = 1; round <= options->rounds; round++) {
        muster_error error;
        int64_t sum = 0;
        double start = seconds_now();
        must(muster_add(muster_generation_keys(world), muster_text("counter"), 1, &sum, &error),
             &error);
        add_sample(&samples, start);
        if (sum != round) {
            die("an add came back wrong");
        }
    }
    report_samples(options, &samples);
    muster_leave(world);
}

/*
 * A barrier at a fixed rate, until standard input ends. Each is timed from when it was due, so
 * that a stall counts against every probe that it delays.
 */
void worker_probe(const struct options *options)
{
    static const double PERIOD = 0.005;
    muster_group *world = join(options);
    struct samples samples = {0};
    report(options, json_pack("{sb}", "probing", true));
    double start = seconds_now();
    for (;;) {
        double due = start + (double)samples.count * PERIOD;
        double left = MAX(due - seconds_now(), 0);
        if (ppoll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1,
                  &(struct timespec){.tv_nsec = (long)(left * 1e9)}, NULL) != 0) {
            break;
        }
        muster_error error;
        must(muster_barrier(world, NULL, MUSTER_DEFAULT_TIMEOUT, &error), &error);
        add_sample(&samples, due);
    }
    report_samples(options, &samples);
    muster_leave(world);
}
