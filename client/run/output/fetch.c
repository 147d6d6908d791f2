/* Copies a file into a pipe from a thread of its own. */
#include "run/output/fetch.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/thread.h"

/* The thread owns this, since it may outlast the caller. */
struct fetch {
    int pipe;
    size_t left;
    char path[];
};

static void *copy(void *argument)
{
    struct fetch *fetch = argument;
    int fd = file_is_regular(fetch->path) ? open(fetch->path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        char chars[16 * 1024];
        ssize_t size = 0;
        while ((size = read(fd, chars, MIN(sizeof chars, fetch->left))) > 0 &&
               file_write_all(fetch->pipe, chars, (size_t)size)) {
            fetch->left -= (size_t)size;
        }
        close(fd);
    }
    int pipe = fetch->pipe;
    free(fetch);
    close(pipe);
    return NULL;
}

int fetch_start(const char *path, size_t most)
{
    size_t size = strlen(path) + 1;
    struct fetch *fetch = malloc(sizeof *fetch + size);
    int ends[2];
    if (fetch == NULL || pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        free(fetch);
        return -1;
    }
    *fetch = (struct fetch){.pipe = ends[1], .left = most};
    memcpy(fetch->path, path, size);
    pthread_t thread;
    if (thread_start(&thread, "muster-fetch", copy, fetch) != 0) {
        close(ends[0]);
        close(ends[1]);
        free(fetch);
        return -1;
    }
    pthread_detach(thread);
    return ends[0];
}
