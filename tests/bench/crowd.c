#include "tests/bench/crowd.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/random.h"

/* More connections in the making would overflow the peer's backlog, and time TCP's retries. */
enum {
    MOST_UNGREETED = 1024
};

struct reading {
    double seconds, server_cpu, client_cpu;
    uint64_t round_trips;
    struct stream_counts bytes;
};

static struct visitor *visitor_at(const struct crowd *crowd, size_t index)
{
    return (struct visitor *)(void *)(crowd->visitors + index * crowd->driver->size);
}

static void admit(struct crowd *crowd)
{
    while (crowd->entered < crowd->count && crowd->entered - crowd->greeted < MOST_UNGREETED) {
        crowd->driver->enter(visitor_at(crowd, crowd->entered++));
    }
}

void visitor_greeted(struct visitor *visitor)
{
    visitor->crowd->greeted++;
    admit(visitor->crowd);
}

void visitor_done(struct visitor *visitor)
{
    if (++visitor->crowd->done == visitor->crowd->count) {
        event_base_loopbreak(visitor->crowd->base);
    }
}

static void await_all(struct crowd *crowd)
{
    if (crowd->done < crowd->count) {
        event_base_dispatch(crowd->base);
    }
    if (crowd->done != crowd->count) {
        die("%zu of %zu connections finished", crowd->done, crowd->count);
    }
    crowd->done = 0;
}

/* Requests leave at the end of a loop turn, so short turns let the peer start on them at once. */
static void run_step(struct crowd *crowd, visitor_step *step)
{
    enum {
        VISITORS_PER_TURN = 64
    };
    for (size_t i = 0; i < crowd->count; i++) {
        step(visitor_at(crowd, i));
        if (i % VISITORS_PER_TURN == VISITORS_PER_TURN - 1) {
            event_base_loop(crowd->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        }
    }
    await_all(crowd);
}

static double cpu_seconds(pid_t pid)
{
    clockid_t clock = 0;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
        die("cannot read the CPU time of process %d", (int)pid);
    }
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static struct reading read_meters(const struct crowd *crowd)
{
    struct reading reading = {
        .seconds = seconds_now(), .client_cpu = cpu_seconds(0), .round_trips = crowd->round_trips};
    reading.server_cpu =
        crowd->options->server_pid > 0 ? cpu_seconds(crowd->options->server_pid) : 0;
    for (size_t i = 0; i < crowd->entered; i++) {
        struct stream_counts counts = crowd->driver->counts(visitor_at(crowd, i));
        reading.bytes.sent += counts.sent;
        reading.bytes.received += counts.received;
    }
    return reading;
}

/* In each job, the adds of one round must return the next so many numbers. */
static void check_sum(struct crowd *crowd)
{
    uint64_t each = crowd->count / crowd->options->jobs;
    uint64_t expected = crowd->options->jobs * (crowd->round * each * each + each * (each + 1) / 2);
    if (strcmp(crowd->options->work, "add") == 0 && crowd->sum != expected) {
        die("the adds of round %u came back wrong", crowd->round);
    }
    crowd->sum = 0;
}

static void report_between(const struct crowd *crowd, struct reading start, struct reading end,
                           double rounds)
{
    const struct options *options = crowd->options;
    double ranks = (double)options->ranks * options->jobs * rounds;
    report(options,
           json_pack("{ss ss sI sI sf sf sf sf sf sf}", "work", options->work, "peer",
                     options->peer, "ranks", (json_int_t)options->ranks * options->jobs,
                     "connections", (json_int_t)crowd->count, "seconds",
                     (end.seconds - start.seconds) / rounds, "server_cpu_seconds",
                     (end.server_cpu - start.server_cpu) / rounds, "client_cpu_seconds",
                     (end.client_cpu - start.client_cpu) / rounds, "round_trips",
                     (double)(end.round_trips - start.round_trips) / (double)crowd->count / rounds,
                     "bytes_sent_per_rank", (double)(end.bytes.sent - start.bytes.sent) / ranks,
                     "bytes_received_per_rank",
                     (double)(end.bytes.received - start.bytes.received) / ranks));
}

static void on_input(evutil_socket_t fd, short what, void *base)
{
    (void)what;
    char ignored[64];
    if (read(fd, ignored, sizeof ignored) <= 0) {
        event_base_loopbreak(base);
    }
}

/* Keeps the connections and their leases until standard input ends. */
static void hold(struct crowd *crowd)
{
    struct event *input =
        or_die(event_new(crowd->base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, crowd->base));
    if (event_add(input, NULL) == 0) {
        event_base_dispatch(crowd->base);
    }
    event_free(input);
}

static void create_visitors(struct crowd *crowd)
{
    const struct options *options = crowd->options;
    uint32_t each = crowd->driver->shares_connections ? options->ranks_per_connection : 1;
    bool alone = options->only_rank >= 0;
    size_t per_job = alone ? 1 : (options->ranks + each - 1) / each;
    crowd->visitors = or_die(calloc(per_job * options->jobs, crowd->driver->size));
    for (uint32_t job = 0; job < options->jobs; job++) {
        for (size_t i = 0; i < per_job; i++) {
            uint32_t first = alone ? (uint32_t)options->only_rank : (uint32_t)i * each;
            *visitor_at(crowd, crowd->count++) =
                (struct visitor){crowd, job, first, MIN(each, options->ranks - first)};
        }
    }
}

void crowd_run(const struct options *options, const struct driver *driver)
{
    struct crowd crowd = {.options = options, .driver = driver, .base = or_die(loop_new())};
    random_fill(&crowd.nonce, sizeof crowd.nonce);
    workload_init(&crowd.workload, options);
    create_visitors(&crowd);
    gate_start(options);

    struct reading start = read_meters(&crowd);
    admit(&crowd);
    await_all(&crowd);
    if (driver->round != NULL) {
        start = read_meters(&crowd);
        start.seconds = seconds_now();
    }
    for (; driver->round != NULL && crowd.round < options->rounds; crowd.round++) {
        run_step(&crowd, driver->round);
        check_sum(&crowd);
        if (options->each_round) {
            report(options, json_pack("{sf}", "ended_at", seconds_now()));
        }
    }
    gate_finish(options);
    report_between(&crowd, start, read_meters(&crowd), driver->round != NULL ? options->rounds : 1);

    if (options->hold) {
        hold(&crowd);
    }
    run_step(&crowd, driver->leave);
    if (options->hold && options->each_round) {
        report(options, json_pack("{sf}", "left_at", seconds_now()));
    }
    run_step(&crowd, driver->close);
    event_base_free(crowd.base);
    workload_free(&crowd.workload);
    free(crowd.visitors);
}
