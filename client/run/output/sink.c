/* Buffers output in memory, and writes it from background threads. */
#include "run/output/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/list.h"
#include "base/thread.h"
#include "run/os/path.h"
#include "run/output/say.h"
#include "run/output/terminal.h"

enum {
    FULL_FROM = 1024 * 1024
};

/* Each kind of sink has its own thread, so that a stalled one does not block the others. */
enum writer_thread_id {
    THREAD_OUTPUT,
    THREAD_ERRORS,
    THREAD_FILES,
    THREAD_COUNT
};

struct writer_thread {
    pthread_t id;
    pthread_cond_t work;
    struct list due;
};

struct sink_buffer {
    char *chars;
    size_t length, capacity;
    bool incomplete; /* Bytes were dropped for lack of memory. */
};

struct sink {
    enum writer_thread_id thread;
    enum sink_kind kind;
    char *path; /* NULL for a standard stream. */
    int fd;     /* -1 until the file is open. */
    bool failed;

    bool mid_line;
    const char *line_prefix; /* The prefix of the unfinished line. */

    /* These are guarded by the writer's lock. */
    struct list link;
    struct sink_buffer buffer;
    bool due, closing;
};

static struct {
    pthread_mutex_t lock;
    struct writer_thread threads[THREAD_COUNT];
    size_t thread_count;    /* How many of `threads` have been started. */
    size_t waiting;         /* The bytes that have yet to be written. */
    size_t pending_flushes; /* How many sinks are due, or are being written. */
    bool stopping;

    struct event *drained_event; /* NULL while there are no threads. */
    int drained_fd;
    void (*drained)(void *owner);
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void report_error(struct sink *sink, int error)
{
    bool is_first = !sink->failed && error != EPIPE;
    sink->failed = true;
    if (is_first) {
        const char *stream = sink->fd == STDOUT_FILENO ? "standard output" : "standard error";
        say("cannot write to %s (%s); output is being lost",
            sink->path != NULL ? QUOTED(sink->path) : stream, strerror(error));
    }
}

static bool open_file(struct sink *sink)
{
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (sink->kind == SINK_LOG ? O_APPEND : O_TRUNC);
    if (sink->kind != SINK_LOG || path_create_folder_of(sink->path)) {
        sink->fd = open(sink->path, flags, 0666);
    }
    return sink->fd >= 0;
}

/* Does all that can block: opens, writes and closes. The caller does not hold the lock. */
static void deliver(struct sink *sink, struct sink_buffer buffer, bool closing)
{
    if ((sink->fd < 0 && !open_file(sink)) ||
        !file_write_all(sink->fd, buffer.chars, buffer.length)) {
        report_error(sink, errno);
    } else if (buffer.incomplete) {
        report_error(sink, ENOMEM);
    }
    free(buffer.chars);
    if (closing) {
        if (sink->fd >= 0 && close(sink->fd) != 0) {
            report_error(sink, errno);
        }
        free(sink->path);
        free(sink);
    }
}

/* The caller holds the lock, which is released during the write. */
static void flush_sink(struct sink *sink)
{
    struct sink_buffer taken = sink->buffer;
    bool closing = sink->closing;
    sink->buffer = (struct sink_buffer){0};
    sink->due = false;
    pthread_mutex_unlock(&writer.lock);
    deliver(sink, taken, closing);
    pthread_mutex_lock(&writer.lock);
    writer.waiting -= taken.length;
    writer.pending_flushes--;
}

static void *run_writer(void *argument)
{
    struct writer_thread *thread = argument;
    pthread_mutex_lock(&writer.lock);
    while (!writer.stopping) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that freed ones were unlinked.
        struct sink *sink = LIST_FRONT(&thread->due, struct sink, link);
        if (sink == NULL) {
            pthread_cond_wait(&thread->work, &writer.lock);
            continue;
        }
        list_remove(&sink->link);
        flush_sink(sink);
        if (list_empty(&thread->due)) {
            eventfd_write(writer.drained_fd, 1);
        }
    }
    pthread_mutex_unlock(&writer.lock);
    return NULL;
}

static bool start_threads(void)
{
    for (; writer.thread_count < THREAD_COUNT; writer.thread_count++) {
        struct writer_thread *thread = &writer.threads[writer.thread_count];
        list_init(&thread->due);
        pthread_cond_init(&thread->work, NULL);
        if (thread_start(&thread->id, "muster-output", run_writer, thread) != 0) {
            return false;
        }
    }
    return true;
}

static void stop_threads(void)
{
    pthread_mutex_lock(&writer.lock);
    writer.stopping = true;
    pthread_mutex_unlock(&writer.lock);
    while (writer.thread_count > 0) {
        struct writer_thread *thread = &writer.threads[--writer.thread_count];
        pthread_cond_signal(&thread->work);
        pthread_join(thread->id, NULL);
    }
    close(writer.drained_fd);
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
    if (terminal_has_both_streams()) {
        sink_standard(STDOUT_FILENO)->thread = THREAD_ERRORS; /* One thread keeps their order. */
    }
    struct event *event =
        event_new(base, writer.drained_fd, EV_READ | EV_PERSIST, on_drained, owner);
    if (event != NULL && event_add(event, NULL) == 0 && start_threads()) {
        writer.drained_event = event;
        return true;
    }
    if (event != NULL) {
        event_free(event);
    }
    stop_threads();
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
        stop_threads();
    }
}

bool sinks_empty(void)
{
    pthread_mutex_lock(&writer.lock);
    bool empty = writer.pending_flushes == 0;
    pthread_mutex_unlock(&writer.lock);
    return empty;
}

bool sinks_full(void)
{
    pthread_mutex_lock(&writer.lock);
    bool full = writer.waiting >= FULL_FROM;
    pthread_mutex_unlock(&writer.lock);
    return full;
}

struct sink *sink_standard(int fd)
{
    static struct sink output = {.thread = THREAD_OUTPUT, .fd = STDOUT_FILENO};
    static struct sink errors = {.thread = THREAD_ERRORS, .fd = STDERR_FILENO};
    return fd == STDOUT_FILENO ? &output : &errors;
}

/* Queues the sink for its thread, or writes it now if there are none. Releases the lock. */
static void submit(struct sink *sink)
{
    if (!sink->due) {
        sink->due = true;
        writer.pending_flushes++;
        if (writer.thread_count > 0) {
            list_append(&writer.threads[sink->thread].due, &sink->link);
            pthread_cond_signal(&writer.threads[sink->thread].work);
        } else {
            flush_sink(sink);
        }
    }
    pthread_mutex_unlock(&writer.lock);
}

struct sink *sink_create(const char *path, enum sink_kind kind)
{
    struct sink *sink = malloc(sizeof *sink);
    char *copy = strdup(path);
    if (sink == NULL || copy == NULL) {
        free(copy);
        free(sink);
        return NULL;
    }
    *sink = (struct sink){.thread = THREAD_FILES, .kind = kind, .path = copy, .fd = -1};
    sink_write(sink, (struct span){"", 0}); /* This creates the file at once. */
    return sink;
}

void sink_close(struct sink *sink)
{
    if (sink != NULL) {
        pthread_mutex_lock(&writer.lock);
        sink->closing = true;
        submit(sink);
    }
}

static void append(struct sink *sink, const char *chars, size_t length)
{
    struct sink_buffer *buffer = &sink->buffer;
    if (length == 0) {
        return;
    }
    if (!ARRAY_RESERVE(buffer->chars, buffer->capacity, buffer->length + length)) {
        buffer->incomplete = true;
        return;
    }
    sink->mid_line = chars[length - 1] != '\n';
    memcpy(buffer->chars + buffer->length, chars, length);
    buffer->length += length;
    writer.waiting += length;
}

void sink_write(struct sink *sink, struct span bytes)
{
    pthread_mutex_lock(&writer.lock);
    append(sink, bytes.chars, bytes.length);
    sink->line_prefix = NULL;
    submit(sink);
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
    submit(sink);
}
