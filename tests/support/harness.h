/* For C tests against a real musterd: the store, ranks as threads, and a bare client. */
#pragma once

#include <sys/types.h>

#include "link/link.h"
#include "muster/muster.h"

/* cmocka's assertions cannot leave a thread, so these end the program, saying where and why. */
#define EXPECT(condition) expect_true(condition, #condition, __FILE__, __LINE__)
#define EXPECT_TEXT(text, part) expect_text(text, part, __FILE__, __LINE__)
#define EXPECT_STATUS(call, status, error) expect_status(call, status, error, __FILE__, __LINE__)
#define EXPECT_OK(call, error) EXPECT_STATUS(call, MUSTER_OK, error)
#define EXPECT_CULPRITS(error, list) expect_culprits(error, list, __FILE__, __LINE__)

_Noreturn void expectation_failed(const char *file, int line, const char *format, ...)
    PRINTF_LIKE(3, 4);
void expect_text(const char *text, const char *part, const char *file, int line);
void expect_status(muster_status got, muster_status wanted, const muster_error *error,
                   const char *file, int line);
void expect_culprits(const muster_error *error, const char *list, const char *file, int line);

static inline void expect_true(bool holds, const char *what, const char *file, int line)
{
    if (!holds) {
        expectation_failed(file, line, "expected %s", what);
    }
}

/* For waits that should succeed: long enough for a busy machine. */
enum {
    PATIENCE_MS = 60 * 1000
};

struct store {
    pid_t pid;
    char addr[64];
};

/* On a free loopback port. `flags` ends with NULL, or is NULL. It dies with the test. */
void store_start(struct store *store, const char *const *flags);
void store_start_program(struct store *store, const char *program, const char *const *flags);

/* Expects a clean exit, which under the sanitizers includes having leaked nothing. */
void store_stop(struct store *store);

/* For cmocka groups: the state is a running store. */
int store_setup(void **state);
int store_teardown(void **state);

/* A name that no other call in this program gives. */
struct phrase unique_job(void);

/* For rank `rank` of `size`, two to a host: n0, n0, n1 and so on. `job` must outlive it. */
muster_config rank_config(const struct store *store, const char *job, int rank, int size);

struct rank {
    const struct store *store;
    const char *job;
    int rank, size;
    muster_group *world; /* Left afterwards, unless the test leaves and sets it to NULL. */
    muster_error error;
    void *context;
};

typedef void rank_body(struct rank *self);

/* Runs `body` on `size` threads in a new job, and returns when all have ended. */
void run_threads(const struct store *store, int size, rank_body *body, void *context);

/* The same, but each thread has joined first. */
void run_ranks(const struct store *store, int size, rank_body *body, void *context);

/* A link with blocking calls, for what the SDK hides. One thread uses it. */
struct probe {
    struct event_base *base;
    struct link *link;
    struct arena arena;
    const Wire__Reply *reply;
};

void probe_open(struct probe *probe, const char *addr, const char *job);

/* If it has joined, its ranks are lost at once. */
void probe_close(struct probe *probe);

/* The reply lasts until the next call. A request without a timeout gets PATIENCE_MS. */
const Wire__Reply *probe_call(struct probe *probe, const Wire__Request *request);

/* Joins in the place that rank_config() would. Returns the generation's id. */
uint64_t probe_join(struct probe *probe, int rank, int size);

/* Asks for the job's status until `holds` says yes, and returns that status. */
const Wire__JobStatus *
probe_until(struct probe *probe, const char *job,
            bool (*holds)(const Wire__JobStatus *status, const void *context), const void *context);

/* Until a wait of this name misses exactly these ranks, such as "3,6". */
const Wire__WaitStatus *probe_until_missing(struct probe *probe, const char *job, const char *name,
                                            const char *missing);

struct phrase phrase_wire_ranks(const Wire__Ranks *wire);
