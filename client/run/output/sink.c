#include "run/output/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/array.h"
#include "base/list.h"
#include "base/thread.h"

enum {
    FULL_FROM = 1024 * 1024
};

struct backlog {
    char *chars;
    size_t length, capacity;
};

struct sink {
    int fd;
    struct phrase name;
    bool failed;

    bool mid_line;
    const char *line_prefix; /* Of the unfinished line. */

    /* Under the writer's lock. */
    struct list link;
    struct backlog backlog;
    bool due, closing;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    pthread_t thread;
    struct list due;
    size_t waiting; /* Bytes. */
    bool stopping;

    struct event *drained_event; /* NULL while there is no thread. */
    int drained_fd;
    void (*drained)(void *owner);
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .work = PTHREAD_COND_INITIALIZER,
            .due = {&writer.due, &writer.due}};

static void write_out(struct sink *sink, const char *chars, size_t length)
{
    while (length > 0) {
        ssize_t written = write(sink->fd, chars, length);
        if (written >= 0) {
            chars += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            if (!sink->failed && errno != EPIPE) {
                dprintf(STDERR_FILENO, "%scannot write to %s (%s); output is being lost\n",
                        OWN_PREFIX, sink->name.chars, strerror(errno));
            }
            sink->failed = true;
            return;
        }
    }
}

static void *write_backlogs(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    while (!writer.stopping || !list_empty(&writer.due)) {
        struct sink *sink = LIST_FRONT(&writer.due, struct sink, link);
        if (sink == NULL) {
            pthread_cond_wait(&writer.work, &writer.lock);
            continue;
        }
        struct backlog taken = sink->backlog;
        bool closing = sink->closing;
        sink->backlog = (struct backlog){0};
        sink->due = false;
        list_remove(&sink->link);
        pthread_mutex_unlock(&writer.lock);

        write_out(sink, taken.chars, taken.length);
        free(taken.chars);
        if (closing) {
            close(sink->fd);
            free(sink);
        }

        pthread_mutex_lock(&writer.lock);
        writer.waiting -= taken.length;
        if (writer.waiting == 0) {
            eventfd_write(writer.drained_fd, 1);
        }
    }
    pthread_mutex_unlock(&writer.lock);
    return unused;
}

static void on_drained(evutil_socket_t fd, short what, void *owner)
{
    (void)what;
    eventfd_t count = 0;
    eventfd_read(fd, &count);
    writer.drained(owner);
}

bool sinks_start(struct event_base *base, void (*drained)(void *owner), void *owner)
{
    writer.drained = drained;
    writer.drained_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (writer.drained_fd < 0) {
        return false;
    }
    struct event *event =
        event_new(base, writer.drained_fd, EV_READ | EV_PERSIST, on_drained, owner);
    if (event != NULL && event_add(event, NULL) == 0 &&
        thread_start(&writer.thread, "muster-output", write_backlogs, NULL) == 0) {
        writer.drained_event = event;
        return true;
    }
    if (event != NULL) {
        event_free(event);
    }
    close(writer.drained_fd);
    return false;
}

void sinks_stop(void)
{
    if (writer.drained_event == NULL) {
        return;
    }
    event_free(writer.drained_event);
    writer.drained_event = NULL;
    if (sinks_empty()) {
        pthread_mutex_lock(&writer.lock);
        writer.stopping = true;
        pthread_cond_signal(&writer.work);
        pthread_mutex_unlock(&writer.lock);
        pthread_join(writer.thread, NULL);
        close(writer.drained_fd);
    }
}

static size_t bytes_waiting(void)
{
    pthread_mutex_lock(&writer.lock);
    size_t waiting = writer.waiting;
    pthread_mutex_unlock(&writer.lock);
    return waiting;
}

bool sinks_empty(void)
{
    return bytes_waiting() == 0;
}

bool sinks_full(void)
{
    return bytes_waiting() >= FULL_FROM;
}

struct sink *sink_standard(int fd)
{
    static struct sink output = {.fd = STDOUT_FILENO, .name = {"standard output"}};
    static struct sink errors = {.fd = STDERR_FILENO, .name = {"standard error"}};
    return fd == STDOUT_FILENO ? &output : &errors;
}

struct sink *sink_create(const char *path, struct text *why)
{
    struct sink *sink = calloc(1, sizeof *sink);
    int fd = sink != NULL ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (fd < 0) {
        text_fail(why, "cannot create the log %s (%s)", QUOTED(path), strerror(errno));
        free(sink);
        return NULL;
    }
    sink->fd = fd;
    sink->name = phrase_of("%s", QUOTED(path));
    return sink;
}

/* The caller holds the lock. */
static void make_due(struct sink *sink)
{
    if (!sink->due) {
        sink->due = true;
        list_append(&writer.due, &sink->link);
        pthread_cond_signal(&writer.work);
    }
}

void sink_close(struct sink *sink)
{
    if (sink != NULL) {
        pthread_mutex_lock(&writer.lock);
        sink->closing = true;
        make_due(sink);
        pthread_mutex_unlock(&writer.lock);
    }
}

static void append(struct sink *sink, const char *chars, size_t length)
{
    struct backlog *backlog = &sink->backlog;
    if (length == 0) {
        return;
    }
    sink->mid_line = chars[length - 1] != '\n';
    if (writer.drained_event == NULL ||
        !ARRAY_RESERVE(backlog->chars, backlog->capacity, backlog->length + length)) {
        write_out(sink, chars, length); /* Blocking is better than losing it. */
        return;
    }
    memcpy(backlog->chars + backlog->length, chars, length);
    backlog->length += length;
    writer.waiting += length;
    make_due(sink);
}

void sink_write(struct sink *sink, struct span bytes)
{
    pthread_mutex_lock(&writer.lock);
    append(sink, bytes.chars, bytes.length);
    sink->line_prefix = NULL;
    pthread_mutex_unlock(&writer.lock);
}

void sink_write_line(struct sink *sink, const char *prefix, struct span line)
{
    pthread_mutex_lock(&writer.lock);
    if (sink->mid_line && sink->line_prefix != prefix) {
        append(sink, "\n", 1);
    }
    if (!sink->mid_line) {
        append(sink, prefix, strlen(prefix));
    }
    append(sink, line.chars, line.length);
    sink->line_prefix = prefix;
    pthread_mutex_unlock(&writer.lock);
}
