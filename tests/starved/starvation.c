#include "tests/starved/starvation.h"

#include <assert.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/allocations.h"

static atomic_long *_Atomic countdown;
static _Thread_local bool spared;

bool allocation_must_fail(void)
{
    return countdown != NULL && !spared && atomic_fetch_sub(countdown, 1) == 1;
}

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
    event_set_mem_functions(malloc, realloc, free); /* The wrapped ones. */
    countdown = path != NULL ? starvation_map(path) : NULL;
}
