/* Creates the timers' named pipe, and parses the JSON requests in it. */
#include "run/spawn/timer_file.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parse.h"
#include "run/os/path.h"
#include "run/output/say.h"

#define VARIABLE "TORCHELASTIC_TIMER_FILE"

enum {
    PIPE_CAPACITY = 64 * 1024,
    LONGEST_REQUEST = 2 * PIPE_BUF, /* The client sends none above PIPE_BUF. */
};

/* Replaces another kind of file, as torchrun does. EWOULDBLOCK if another launcher serves it. */
static int open_pipe(const char *path)
{
    struct stat file;
    if (lstat(path, &file) == 0 && (!S_ISFIFO(file.st_mode) || file.st_uid != geteuid())) {
        bool replaceable = S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode) || S_ISLNK(file.st_mode);
        errno = EEXIST;
        if (!replaceable || unlink(path) != 0) {
            return -1;
        }
    }
    if (mkfifo(path, 0600) != 0 && errno != EEXIST) {
        return -1;
    }
    /* It is opened for writing too, or reads would see its end whenever a client has closed it. */
    int fd = open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(fd);
        return -1;
    }
    return fd;
}

int timer_file_open(const char *scratch, struct text *why)
{
    const char *path = parse_env(VARIABLE);
    int fd = path != NULL ? open_pipe(path) : -1;
    char own[PATH_MAX];
    if (path == NULL || (fd < 0 && errno == EWOULDBLOCK)) {
        if (path != NULL) {
            say("note: another launcher serves %s, so these workers get another " VARIABLE,
                QUOTED(path));
        }
        path_format(own, "%s/timers", scratch);
        path = own;
        fd = setenv(VARIABLE, path, 1) == 0 ? open_pipe(path) : -1;
    }
    if (fd < 0) {
        text_fail(why,
                  "cannot make the timers' pipe %s (%s); set " VARIABLE
                  " to a new name in a local folder",
                  QUOTED(path), strerror(errno));
    }
    return fd;
}

void timer_file_remove(int fd)
{
    const char *path = getenv(VARIABLE);
    if (fd >= 0 && path != NULL) {
        unlink(path);
        close(fd);
    }
}

static bool unpack(json_t *json, struct timer_request *request)
{
    if (json_unpack(json, "{si ss sF si}", "pid", &request->pid, "scope_id", &request->scope,
                    "expiration_time", &request->expiry, "signal", &request->signal) != 0) {
        return false;
    }
    request->signal = MAX(request->signal, 0);
    return request->pid > 0 && request->signal < NSIG;
}

void timer_file_read(int fd, struct evbuffer *input,
                     void (*handler)(void *owner, const struct timer_request *request), void *owner)
{
    char bytes[PIPE_CAPACITY];
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size <= 0 || evbuffer_add(input, bytes, (size_t)size) != 0) {
        return;
    }
    size_t length = 0;
    for (char *line; (line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF)) != NULL;) {
        json_t *json = json_loadb(line, length, 0, NULL);
        struct timer_request request;
        if (unpack(json, &request)) {
            handler(owner, &request);
        } else {
            say("ignoring %s in " VARIABLE ", which is for PyTorch's FileTimerClient alone",
                QUOTED_BYTES(line, length));
        }
        json_decref(json);
        free(line);
    }
    if (evbuffer_get_length(input) > LONGEST_REQUEST) {
        evbuffer_drain(input, evbuffer_get_length(input));
    }
}
