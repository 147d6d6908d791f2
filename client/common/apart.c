#include "common/apart.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int run_apart(void (*task)(void *data), void *data, size_t size)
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
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child) {
        memcpy(data, shared, size);
    }
    munmap(shared, size);
    return status;
}
