#include "tests/support/harness.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/socket.h"

void expectation_failed(const char *file, int line, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s\n", file, line, text.chars);
    _exit(EXIT_FAILURE);
}

void expect_text(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part) == NULL) {
        expectation_failed(file, line, "expected <%s> in <%s>", part, text);
    }
}

void expect_status(muster_status got, muster_status wanted, const muster_error *error,
                   const char *file, int line)
{
    if (got != wanted) {
        expectation_failed(file, line, "expected %s, got %s: %s", muster_status_name(wanted),
                           muster_status_name(got), got != MUSTER_OK ? error->message : "");
    }
}

void expect_culprits(const muster_error *error, const char *list, const char *file, int line)
{
    struct ranks ranks = {0};
    for (int i = 0; i < error->rank_count; i++) {
        ranks_add(&ranks, (uint32_t)muster_error_rank(error, i));
    }
    if (strcmp(RANK_LIST(&ranks), list) != 0) {
        expectation_failed(file, line, "expected ranks %s, got %s: %s", list, RANK_LIST(&ranks),
                           error->message);
    }
    ranks_free(&ranks);
}

void store_start(struct store *store, const char *const *flags)
{
    store_start_program(store, MUSTERD_PATH, flags);
}

void store_start_program(struct store *store, const char *program, const char *const *flags)
{
    int fd = socket_listen_at(&(struct address){.name = "127.0.0.1"}, SOMAXCONN);
    EXPECT(fd >= 0);
    struct endpoint bound = socket_local_endpoint(fd);
    snprintf(store->addr, sizeof store->addr, "127.0.0.1:%u", endpoint_address(&bound).port);

    struct phrase descriptor = phrase_of("%d", fd);
    const char *arguments[32] = {program, "--log-level", "error", "--listen-fd", descriptor.chars};
    size_t count = 5;
    bool durable = false;
    for (; flags != NULL && *flags != NULL; flags++) {
        arguments[count++] = *flags;
        durable |= strcmp(*flags, "--data-dir") == 0;
    }
    arguments[count] = durable ? NULL : "--in-memory";
    store->pid = fork();
    if (store->pid == 0) {
        sigset_t early;
        sigemptyset(&early);
        sigaddset(&early, SIGTERM);
        sigprocmask(SIG_BLOCK, &early, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        fcntl(fd, F_SETFD, 0);
        execv(arguments[0], (char *const *)arguments);
        _exit(EXIT_FAILURE);
    }
    EXPECT(store->pid > 0);
    close(fd);
}

void store_stop(struct store *store)
{
    int status = 0;
    kill(store->pid, SIGTERM);
    EXPECT(waitpid(store->pid, &status, 0) == store->pid);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

int store_setup(void **state)
{
    static struct store store;
    store_start(&store, NULL);
    *state = &store;
    return 0;
}

int store_teardown(void **state)
{
    store_stop(*state);
    return 0;
}

struct phrase unique_job(void)
{
    static atomic_int jobs;
    return phrase_of("job-%d", atomic_fetch_add(&jobs, 1));
}

static const char *host_of(int rank)
{
    static const char *const HOSTS[] = {"n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"};
    return HOSTS[MIN((size_t)MAX(rank, 0) / 2, LENGTH(HOSTS) - 1)];
}

muster_config rank_config(const struct store *store, const char *job, int rank, int size)
{
    muster_config config = MUSTER_CONFIG_INIT;
    config.addr = store->addr;
    config.job = job;
    config.host = host_of(rank);
    config.rank = rank;
    config.world_size = size;
    config.lease_ms = config.timeout_ms = PATIENCE_MS;
    return config;
}

struct runner {
    pthread_t thread;
    struct rank rank;
    rank_body *body;
    bool joins;
};

static void *run_one(void *argument)
{
    struct runner *runner = argument;
    struct rank *self = &runner->rank;
    if (runner->joins) {
        muster_config config = rank_config(self->store, self->job, self->rank, self->size);
        EXPECT_OK(muster_join(&config, &self->world, &self->error), &self->error);
    }
    runner->body(self);
    muster_leave(self->world);
    return NULL;
}

static void run_all(const struct store *store, int size, rank_body *body, void *context, bool joins)
{
    struct phrase job = unique_job();
    struct runner *runners = calloc((size_t)size, sizeof *runners);
    EXPECT(runners != NULL);
    for (int i = 0; i < size; i++) {
        runners[i] = (struct runner){
            .rank = {.store = store, .job = job.chars, .rank = i, .size = size, .context = context},
            .body = body,
            .joins = joins};
        EXPECT(pthread_create(&runners[i].thread, NULL, run_one, &runners[i]) == 0);
    }
    for (int i = 0; i < size; i++) {
        pthread_join(runners[i].thread, NULL);
    }
    free(runners);
}

void run_threads(const struct store *store, int size, rank_body *body, void *context)
{
    run_all(store, size, body, context, false);
}

void run_ranks(const struct store *store, int size, rank_body *body, void *context)
{
    run_all(store, size, body, context, true);
}

void probe_open(struct probe *probe, const char *addr, const char *job)
{
    *probe = (struct probe){.base = loop_new()};
    const struct link_config config = {.addr = addr, .job = job, .lease_ms = PATIENCE_MS};
    muster_error error;
    EXPECT(probe->base != NULL);
    EXPECT_OK(link_new(probe->base, &config, NULL, NULL, &probe->link, &error), &error);
}

void probe_close(struct probe *probe)
{
    link_free(probe->link);
    event_base_free(probe->base);
    arena_free(&probe->arena);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct probe *probe = context;
    struct blob *copy = message_encode(&reply->base);
    EXPECT(copy != NULL);
    arena_reset(&probe->arena);
    probe->reply = message_decode(&wire__reply__descriptor, copy->data, copy->size, &probe->arena);
    blob_drop(copy);
    event_base_loopbreak(probe->base);
}

const Wire__Reply *probe_call(struct probe *probe, const Wire__Request *request)
{
    Wire__Request timed = *request;
    timed.timeout_ms = request->timeout_ms > 0 ? request->timeout_ms : PATIENCE_MS;
    EXPECT(link_send(probe->link, &timed, on_reply, probe) != NULL);
    event_base_dispatch(probe->base);
    EXPECT(probe->reply != NULL);
    return probe->reply;
}

uint64_t probe_join(struct probe *probe, int rank, int size)
{
    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = (uint32_t)rank;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = wire_string(host_of(rank));
    join.count = 1;
    join.world_size = (uint32_t)size;
    join.rank = &pin;
    const Wire__Reply *reply = probe_call(probe, REQUEST(JOIN, join, &join));
    EXPECT(reply->joined != NULL);
    return reply->joined->generation;
}

const Wire__JobStatus *
probe_until(struct probe *probe, const char *job,
            bool (*holds)(const Wire__JobStatus *status, const void *context), const void *context)
{
    enum {
        PAUSE_MS = 2
    };
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job = wire_string(job);
    for (uint64_t deadline_ms = clock_now_ms() + PATIENCE_MS;; poll(NULL, 0, PAUSE_MS)) {
        const Wire__Status *status = probe_call(probe, REQUEST(STATUS, status, &query))->status;
        if (status != NULL && holds(status->jobs[0], context)) {
            return status->jobs[0];
        }
        EXPECT(clock_now_ms() < deadline_ms);
    }
}

struct phrase phrase_wire_ranks(const Wire__Ranks *wire)
{
    struct ranks ranks;
    EXPECT(ranks_from_wire(wire, INT32_MAX, &ranks));
    return phrase_ranks(&ranks, NULL);
}

struct sought {
    const char *name, *missing;
};

static const Wire__WaitStatus *find_wait(const Wire__JobStatus *status, const struct sought *sought)
{
    for (size_t i = 0; i < status->n_waits; i++) {
        const Wire__WaitStatus *wait = status->waits[i];
        if (strcmp(wait->name, sought->name) == 0 &&
            strcmp(phrase_wire_ranks(wait->missing).chars, sought->missing) == 0) {
            return wait;
        }
    }
    return NULL;
}

static bool has_wait(const Wire__JobStatus *status, const void *sought)
{
    return find_wait(status, sought) != NULL;
}

const Wire__WaitStatus *probe_until_missing(struct probe *probe, const char *job, const char *name,
                                            const char *missing)
{
    const struct sought sought = {name, missing};
    return find_wait(probe_until(probe, job, has_wait, &sought), &sought);
}
