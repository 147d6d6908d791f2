#include "tests/starved/starvation.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long *_Atomic countdown;
static _Thread_local bool spared;

static bool must_fail(void)
{
    bool fails = countdown != NULL && !spared && atomic_fetch_sub(countdown, 1) == 1;
    if (fails) {
        errno = ENOMEM;
    }
    return fails;
}

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    __attribute__((visibility("default"))) type __wrap_##name parameters;                          \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return must_fail() ? NULL : __real_##name arguments;                                       \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, (const char *string), (string))
WRAP(char *, strndup, (const char *string, size_t size), (string, size))

atomic_long *starvation_map(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int resized = ftruncate(fd, sizeof(atomic_long));
    atomic_long *number = mmap(NULL, sizeof *number, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert(resized == 0 && number != MAP_FAILED);
    close(fd);
    return number;
}

void starve_other_threads(atomic_long *number)
{
    spared = true;
    countdown = number;
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv(STARVATION_VARIABLE);
    event_set_mem_functions(__wrap_malloc, __wrap_realloc, free);
    countdown = path != NULL ? starvation_map(path) : NULL;
}
