#include "common/apart.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Inside a wedged driver not even SIGKILL ends a process, so a hung child is not waited for. */
static int await_child(pid_t child, unsigned patience_s)
{
    double deadline = seconds_now() + patience_s;
    int status = 0;
    pid_t ended;
    while ((ended = waitpid(child, &status, WNOHANG)) == 0) {
        if (seconds_now() >= deadline) {
            kill(child, SIGKILL);
            return APART_HUNG;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return ended == child ? status : -1;
}

int run_apart(void (*task)(void *data), void *data, size_t size, unsigned patience_s)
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
    int status = child > 0 ? await_child(child, patience_s) : -1;
    if (status >= 0) {
        memcpy(data, shared, size);
    }
    munmap(shared, size);
    return status;
}
