/*
 * Fails each allocation in turn, until a run ends before the chosen one. Leaks are for the
 * sanitizer to find. With an argument N it fails only every Nth, to be quick.
 */
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/starved/starvation.h"
#include "tests/starved/tour.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"

static long stride = 1;
static char *folder;
static atomic_long *countdown;

static bool has_failed(void)
{
    return atomic_exchange(countdown, 0) <= 0;
}

static void start_starved(struct store *store, const char *const *flags)
{
    setenv(STARVATION_VARIABLE, PHRASE("%s/countdown", folder), 1);
    store_start_program(store, STARVED_MUSTERD_PATH, flags);
    unsetenv(STARVATION_VARIABLE);
}

/* A failure may take effect late, as a reload of the journal. The next must not strike that. */
static void settle(const struct store *store)
{
    struct probe probe;
    probe_open(&probe, store->addr, "settling");
    EXPECT(probe_call(&probe, REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT))->error == NULL);
    probe_close(&probe);
}

static void starve_tours(const struct store *store)
{
    long errors = 0;
    long nth = 1;
    assert_true(tour(store));
    for (;; nth += stride) {
        settle(store);
        atomic_store(countdown, nth);
        bool finished = tour(store);
        if (!has_failed()) {
            assert_true(finished);
            break;
        }
        errors += finished ? 0 : 1;
    }
    print_message("failed %ld allocations, of which %ld ended in an error\n", nth / stride, errors);
    assert_true(errors > 0);
}

static void the_sdk_survives_each_failed_allocation(void **state)
{
    (void)state;
    struct store store;
    store_start(&store, NULL);
    starve_other_threads(countdown);
    starve_tours(&store);
    starve_other_threads(NULL);
    store_stop(&store);
}

static void the_store_survives_each_failed_allocation(void **state)
{
    (void)state;
    struct store store;
    start_starved(&store, NULL);
    starve_tours(&store);
    store_stop(&store);
}

static void a_durable_store_survives_each_failed_allocation(void **state)
{
    (void)state;
    struct store store;
    struct phrase data = phrase_of("%s/serving", folder);
    start_starved(&store, (const char *[]){"--data-dir", data.chars, "--job-ttl", "1", NULL});
    starve_tours(&store);
    store_stop(&store);
}

static void run(const char **command)
{
    pid_t pid = 0;
    int status = 0;
    EXPECT(posix_spawnp(&pid, command[0], NULL, NULL, (char **)command, environ) == 0);
    EXPECT(waitpid(pid, &status, 0) == pid && status == 0);
}

static void copy_folder(const char *from, const char *to)
{
    run((const char *[]){"rm", "-rf", to, NULL});
    run((const char *[]){"cp", "-r", from, to, NULL});
}

static bool has_exited(void *context)
{
    siginfo_t child = {0};
    waitid(P_PID, (id_t)((struct store *)context)->pid, &child, WEXITED | WNOHANG | WNOWAIT);
    return child.si_pid != 0;
}

/* Whether the store came up. If it did, it must know that this is its `nth` start. */
static bool serves(struct store *store, int64_t nth)
{
    muster_config config = rank_config(store, "kept", 0, 1);
    config.interrupted = has_exited;
    config.context = store;
    muster_error error;
    int64_t sum = 0;
    muster_status status = MUSTER_NO_MEMORY;
    while (status == MUSTER_NO_MEMORY) {
        muster_keys *keys = NULL;
        status = muster_connect(&config, &keys, &error);
        status = keys != NULL ? muster_add(keys, muster_text("starts"), 1, &sum, &error) : status;
        muster_disconnect(keys);
    }
    if (!has_exited(store)) {
        EXPECT_OK(status, &error);
        EXPECT(sum == nth);
    }
    return status == MUSTER_OK;
}

static void a_store_starts_whole_or_not_at_all(void **state)
{
    (void)state;
    struct store store;
    struct phrase first = phrase_of("%s/first", folder);
    struct phrase data = phrase_of("%s/starting", folder);
    const char *flags[] = {"--data-dir", data.chars, "--http", "127.0.0.1:0", NULL};
    copy_folder(EVERY_KIND_OF_RECORD, first.chars);
    store_start(&store, (const char *[]){"--data-dir", first.chars, NULL});
    assert_true(serves(&store, 1));
    store_stop(&store);
    long nth = 1;
    for (bool failed = true; failed; nth += stride) {
        copy_folder(first.chars, data.chars);
        atomic_store(countdown, nth);
        start_starved(&store, flags);
        bool served = serves(&store, 2);
        failed = has_failed();
        int status = 0;
        kill(store.pid, SIGTERM);
        EXPECT(waitpid(store.pid, &status, 0) == store.pid && WIFEXITED(status));
        assert_true(WEXITSTATUS(status) == 0 || (!served && WEXITSTATUS(status) <= 2));
    }
    print_message("failed %ld allocations\n", nth / stride);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sdk_survives_each_failed_allocation),
        cmocka_unit_test(the_store_survives_each_failed_allocation),
        cmocka_unit_test(a_durable_store_survives_each_failed_allocation),
        cmocka_unit_test(a_store_starts_whole_or_not_at_all),
    };
    stride = argc > 1 ? MAX(strtol(argv[1], NULL, 10), 1) : 1;
    setenv("ASAN_OPTIONS", "exitcode=99", 1); /* So that a leak is not taken for a refusal. */
    folder = scratch_folder_new();
    EXPECT(folder != NULL);
    countdown = starvation_map(PHRASE("%s/countdown", folder));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    run((const char *[]){"rm", "-r", folder, NULL});
    free(folder);
    return failed;
}
