/* Runs a task in a child process, with a time limit. */
#include "common/subprocess.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* Not even SIGKILL ends a process that is stuck in a driver, so a hung child is not reaped. */
static int await_child(pid_t child, unsigned timeout_s)
{
    uint64_t deadline_ms = clock_now_ms() + timeout_s * 1000ULL;
    int status = 0;
    pid_t ended;
    while ((ended = waitpid(child, &status, WNOHANG)) == 0) {
        if (clock_now_ms() >= deadline_ms) {
            kill(child, SIGKILL);
            return CHILD_HUNG;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return ended == child ? status : -1;
}

int run_in_child(void (*task)(void *data), void *data, size_t size, unsigned timeout_s)
{
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        return -1;
    }
    memcpy(shared, data, size);
    pid_t child = fork();
    if (child == 0) {
        task(shared);
        _exit(0);
    }
    int status = child > 0 ? await_child(child, timeout_s) : -1;
    if (status >= 0) {
        memcpy(data, shared, size);
    }
    munmap(shared, size);
    return status;
}
