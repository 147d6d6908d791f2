/* The real keeper, with a worker whose exec takes as long as a test likes. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "link/timer.h"
#include "run/os/process.h"
#include "run/workers/keeper.h"
#include "tests/support/harness.h"
#include "tests/support/testing.h"

static struct rig {
    struct options options;
    struct launch launch;
    struct event_base *base;
    struct keeper *keeper;
    int exec[2]; /* A worker says here that it is in its exec, and waits for an answer. */
    pid_t pid;
    int status;
} rig;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_execv(const char *path, char *const arguments[]);

int __wrap_execv(const char *path, char *const arguments[])
{
    char answer = 0;
    bool answered = write(rig.exec[1], "", 1) == 1 && read(rig.exec[1], &answer, 1) == 1;
    return answered ? execve(path, arguments, environ) : -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void on_spawned(void *owner, uint32_t local_rank, pid_t pid)
{
    (void)local_rank;
    ((struct rig *)owner)->pid = pid;
}

static void on_changed(void *owner, uint32_t local_rank, int status)
{
    (void)local_rank;
    ((struct rig *)owner)->status = status;
}

static void ignore(void *owner)
{
    (void)owner;
}

#define RUN_UNTIL(condition)                                                                       \
    while (!(condition)) {                                                                         \
        event_base_loop(rig.base, EVLOOP_ONCE);                                                    \
    }

static int start_keeper(void **state)
{
    (void)state;
    static const struct keeper_handlers HANDLERS = {
        .spawned = on_spawned, .changed = on_changed, .all_exited = ignore};
    static char *words[] = {"true", NULL};
    rig = (struct rig){.options = {.role = "", .signal_names = ""},
                       .launch = {.options = &rig.options,
                                  .command = {.path = "/bin/true", .words = words},
                                  .processes = 1,
                                  .run_id = "job"},
                       .status = -1};
    struct text why;
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, rig.exec) == 0);
    EXPECT(logs_create(&rig.launch.logs, &rig.options, "job", &why));
    rig.keeper = keeper_new(&rig.launch, &why);
    rig.base = event_base_new();
    keeper_watch(rig.keeper, rig.base, &HANDLERS, &rig);
    return 0;
}

static int stop_keeper(void **state)
{
    (void)state;
    keeper_free(rig.keeper);
    event_base_free(rig.base);
    close(rig.exec[0]);
    close(rig.exec[1]);
    return 0;
}

static void start_worker(void)
{
    struct streams streams = {open("/dev/null", O_WRONLY | O_CLOEXEC), -1};
    keeper_spawn(rig.keeper, &(struct assignment){0}, streams);
    keeper_release(rig.keeper);
}

static bool is_in_exec(int flags)
{
    char sign = 0;
    return recv(rig.exec[0], &sign, 1, flags) == 1;
}

static void let_finish(void)
{
    assert_int_equal(write(rig.exec[0], "", 1), 1);
    keeper_run_until(rig.keeper, UINT64_MAX);
    RUN_UNTIL(rig.status == 0);
}

static void a_worker_does_not_start_without_a_permit(void **state)
{
    (void)state;
    keeper_run_until(rig.keeper, 0);
    start_worker();
    RUN_UNTIL(WIFSTOPPED(rig.status));
    assert_false(is_in_exec(MSG_DONTWAIT));
    let_finish();
    assert_true(is_in_exec(MSG_DONTWAIT));
}

static void a_permit_lapses_during_a_slow_exec(void **state)
{
    (void)state;
    start_worker();
    assert_true(is_in_exec(0));
    keeper_run_until(rig.keeper, clock_now_ms() + 20);
    RUN_UNTIL(WIFSTOPPED(rig.status));
    assert_true(process_is_stopped(rig.pid));
    let_finish();
}

static void orders_wait_for_a_stopped_keeper(void **state)
{
    (void)state;
    start_worker();
    assert_true(is_in_exec(0));
    RUN_UNTIL(rig.pid != 0);
    pid_t keeper = process_parent(rig.pid);
    kill(keeper, SIGSTOP);
    for (int i = 0; i < 5000; i++) {
        keeper_run_until(rig.keeper, UINT64_MAX);
    }
    keeper_kill(rig.keeper);
    kill(keeper, SIGCONT);
    RUN_UNTIL(rig.status == SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_worker_does_not_start_without_a_permit, start_keeper,
                                        stop_keeper),
        cmocka_unit_test_setup_teardown(a_permit_lapses_during_a_slow_exec, start_keeper,
                                        stop_keeper),
        cmocka_unit_test_setup_teardown(orders_wait_for_a_stopped_keeper, start_keeper,
                                        stop_keeper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
