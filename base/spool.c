/* A ring buffer of lines, and the thread that writes them to standard error. */
#include "base/spool.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

enum {
    CAPACITY = 1024 * 1024,
    LONGEST_LINE = 3 * TEXT_CAPACITY,
    EXIT_FLUSH_MS = 2000,
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    spool_notice *notice; /* NULL while there is no thread. */
    bool writing;
    uint64_t dropped;
    size_t start, length;
} spool = {.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER};

static char ring[CAPACITY];

/* Removes the oldest line, and returns its length. */
static size_t take(char line[LONGEST_LINE])
{
    size_t length = 0;
    do {
        line[length] = ring[(spool.start + length) % CAPACITY];
    } while (line[length++] != '\n');
    spool.length -= length;
    spool.start = spool.length > 0 ? (spool.start + length) % CAPACITY : 0;
    return length;
}

static bool write_notice(uint64_t dropped)
{
    struct phrase line = phrase_of("%s\n", spool.notice(dropped).chars);
    return file_write_all(STDERR_FILENO, line.chars, strlen(line.chars));
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&spool.lock);
    for (;;) {
        while (spool.length == 0) {
            spool.writing = false;
            pthread_cond_signal(&spool.emptied);
            pthread_cond_wait(&spool.filled, &spool.lock);
        }
        char line[LONGEST_LINE];
        size_t length = take(line);
        uint64_t dropped = spool.dropped;
        pthread_mutex_unlock(&spool.lock);

        bool noticed = dropped == 0 || write_notice(dropped);
        bool written = noticed && file_write_all(STDERR_FILENO, line, length);

        pthread_mutex_lock(&spool.lock);
        spool.dropped -= noticed ? dropped : 0;
        spool.dropped += written ? 0 : 1;
    }
    return unused;
}

static void flush_at_exit(void)
{
    uint64_t deadline_ms = clock_now_ms() + EXIT_FLUSH_MS;
    pthread_mutex_lock(&spool.lock);
    while (spool.writing && condition_wait_until(&spool.emptied, &spool.lock, deadline_ms)) {
    }
    pthread_mutex_unlock(&spool.lock);
}

void spool_start(spool_notice *notice)
{
    pthread_t thread;
    condition_init(&spool.emptied);
    pthread_mutex_lock(&spool.lock);
    if (atexit(flush_at_exit) == 0 && thread_start(&thread, "muster-log", write_lines, NULL) == 0) {
        pthread_detach(thread);
        spool.notice = notice;
    }
    pthread_mutex_unlock(&spool.lock);
}

void spool_add(const char *format, ...)
{
    char line[LONGEST_LINE] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t length = strlen(line);
    line[length++] = '\n';
    if (spool.notice == NULL) {
        file_write_all(STDERR_FILENO, line, length);
        return;
    }
    pthread_mutex_lock(&spool.lock);
    for (char oldest[LONGEST_LINE]; spool.length + length > CAPACITY; spool.dropped++) {
        take(oldest);
    }
    for (size_t i = 0; i < length; i++) {
        ring[(spool.start + spool.length++) % CAPACITY] = line[i];
    }
    spool.writing = true;
    pthread_cond_signal(&spool.filled);
    pthread_mutex_unlock(&spool.lock);
}
