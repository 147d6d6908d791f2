/* Reads a worker's pipe, passes whole lines to its sinks, and keeps the last ones. */
#include "run/output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/array.h"
#include "link/timer.h"
#include "proto/token_mask.h"
#include "run/output/terminal.h"

enum {
    READ_SIZE = 64 * 1024,
    LONGEST_HELD = 256 * 1024,
    LONGEST_FILTER = 1024,
    MOST_IN_TERMINAL = 128 * 1024,
    TAIL_SIZE = 4096,
    TAIL_LINES = 20,
    /* How long an unfinished line waits for its end. It may be a prompt or a progress bar. */
    TERMINAL_HOLD_MS = 10,
    PLAIN_HOLD_MS = 100,
    PREFIXED_HOLD_MS = 1000,
};

struct output {
    struct output_route route;
    struct event readable, hold_timer, resized;
    int fd;
    bool ended, has_seen_watched;
    char *held;
    size_t held_length, held_capacity;
    size_t tail_length;
    char tail[TAIL_SIZE];
};

static bool holds_any(struct span line, const char *words)
{
    while (*words != '\0') {
        char word[LONGEST_FILTER];
        size_t length = 0;
        for (; *words != '\0' && (words[0] != ',' || words[1] == ','); words++) {
            words += words[0] == ',' ? 1 : 0;
            if (length < sizeof word) {
                word[length++] = *words;
            }
        }
        if (length > 0 && memmem(line.chars, line.length, word, length) != NULL) {
            return true;
        }
        words += *words == ',' ? 1 : 0;
    }
    return false;
}

static void show(struct output *output, struct span lines)
{
    const struct output_route *route = &output->route;
    if (!route->prefixed && lines.length > 0) {
        sink_write(route->console, lines);
        return;
    }
    while (lines.length > 0) {
        const char *newline = memchr(lines.chars, '\n', lines.length);
        struct span line = {lines.chars,
                            newline != NULL ? (size_t)(newline - lines.chars) + 1 : lines.length};
        sink_write_line(route->console, route->prefix.chars, line);
        if (route->filtered != NULL && holds_any(line, route->filters)) {
            sink_write_line(route->filtered, route->prefix.chars, line);
        }
        lines = (struct span){lines.chars + line.length, lines.length - line.length};
    }
}

static void show_held(struct output *output)
{
    show(output, (struct span){output->held, output->held_length});
    output->held_length = 0;
    evtimer_del(&output->hold_timer);
}

static void hold(struct output *output, struct span bytes)
{
    size_t length = output->held_length + bytes.length;
    if (length > LONGEST_HELD || !ARRAY_RESERVE(output->held, output->held_capacity, length)) {
        show_held(output);
        show(output, bytes);
        return;
    }
    memcpy(output->held + output->held_length, bytes.chars, bytes.length);
    output->held_length = length;
}

static void start_hold_timer(struct output *output)
{
    uint32_t ms = output->route.prefixed ? PREFIXED_HOLD_MS : PLAIN_HOLD_MS;
    timer_start(&output->hold_timer, output->route.terminal ? TERMINAL_HOLD_MS : ms);
}

static void on_held_too_long(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct output *output = argument;
    int unread = 0;
    if (ioctl(output->fd, FIONREAD, &unread) == 0 && unread > 0) {
        start_hold_timer(output); /* The line's end may be in the pipe, unread. */
    } else {
        show_held(output);
    }
}

static void show_whole_lines(struct output *output, struct span bytes)
{
    const char *newline = memrchr(bytes.chars, '\n', bytes.length);
    size_t whole = newline != NULL ? (size_t)(newline - bytes.chars) + 1 : 0;
    if (whole > 0) {
        hold(output, (struct span){bytes.chars, whole});
        show_held(output);
    }
    if (whole < bytes.length) {
        hold(output, (struct span){bytes.chars + whole, bytes.length - whole});
        if (!evtimer_pending(&output->hold_timer, NULL)) {
            start_hold_timer(output);
        }
    }
}

static void keep_tail(struct output *output, struct span bytes)
{
    size_t added = MIN(bytes.length, TAIL_SIZE);
    size_t kept = MIN(output->tail_length, TAIL_SIZE - added);
    memmove(output->tail, output->tail + output->tail_length - kept, kept);
    memcpy(output->tail + kept, bytes.chars + bytes.length - added, added);
    output->tail_length = kept + added;
}

static void pass_on(struct output *output, struct span bytes)
{
    keep_tail(output, bytes);
    output->has_seen_watched |=
        output->route.watched != NULL && holds_any(bytes, output->route.watched);
    if (output->route.file != NULL) {
        sink_write(output->route.file, bytes);
    }
    if (output->route.console != NULL) {
        show_whole_lines(output, bytes);
    }
}

/* Returns how many bytes there were. */
static size_t read_some(struct output *output)
{
    char chars[READ_SIZE];
    ssize_t size = read(output->fd, chars, sizeof chars);
    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
            output->ended = true;
            event_del(&output->readable);
            show_held(output);
        }
        return 0;
    }
    pass_on(output, (struct span){chars, (size_t)size});
    return (size_t)size;
}

/* Takes what the pipe holds now and no more, as a child of the worker may write for ever. */
static void catch_up(struct output *output)
{
    int unread = MOST_IN_TERMINAL; /* A terminal counts only a part of what it holds. */
    if (!output->route.terminal) {
        ioctl(output->fd, FIONREAD, &unread);
    }
    for (size_t taken = 0, size = 1; taken < (size_t)unread && size > 0; taken += size) {
        size = read_some(output);
    }
    show_held(output);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct output *output = argument;
    if (sinks_full()) {
        event_del(&output->readable);
    } else {
        read_some(output);
    }
}

static void on_resized(evutil_socket_t signal, short what, void *argument)
{
    (void)signal;
    (void)what;
    const struct output *output = argument;
    terminal_copy_size(output->fd);
}

struct output *output_adopt(struct event_base *base, const struct output_route *route, int fd)
{
    struct output *output = calloc(1, sizeof *output);
    if (output == NULL) {
        close(fd);
        return NULL;
    }
    evutil_make_socket_nonblocking(fd);
    output->route = *route;
    output->route.terminal = route->terminal && isatty(fd) != 0;
    output->fd = fd;
    event_assign(&output->readable, base, output->fd, EV_READ | EV_PERSIST, on_readable, output);
    evtimer_assign(&output->hold_timer, base, on_held_too_long, output);
    evsignal_assign(&output->resized, base, SIGWINCH, on_resized, output);
    if (output->route.terminal) {
        evsignal_add(&output->resized, NULL);
        terminal_copy_size(output->fd);
    }
    output_resume(output);
    return output;
}

struct output *output_new(struct event_base *base, const struct output_route *route, int *write_end,
                          struct text *why)
{
    int ends[2] = {-1, -1};
    bool opened = (route->terminal && terminal_open(ends)) || pipe2(ends, O_CLOEXEC) == 0;
    struct output *output = opened ? output_adopt(base, route, ends[0]) : NULL;
    if (output == NULL) {
        text_fail(why, "cannot make a pipe for its output (%s)", strerror(errno));
        close(ends[1]);
        sink_close(route->file);
        return NULL;
    }
    *write_end = ends[1];
    return output;
}

void output_free(struct output *output)
{
    if (output == NULL) {
        return;
    }
    catch_up(output);
    event_del(&output->readable);
    event_del(&output->resized);
    close(output->fd);
    sink_close(output->route.file);
    free(output->held);
    free(output);
}

void output_resume(struct output *output)
{
    if (output != NULL && !output->ended) {
        event_add(&output->readable, NULL);
    }
}

void output_insert(struct output *output, struct span bytes)
{
    if (output != NULL) {
        catch_up(output);
        pass_on(output, bytes);
    }
}

bool output_has_seen_watched(const struct output *output)
{
    return output != NULL && output->has_seen_watched;
}

struct span output_tail(struct output *output)
{
    if (output == NULL) {
        return (struct span){"", 0};
    }
    catch_up(output);
    bool cut = output->tail_length == TAIL_SIZE;
    if (output->route.terminal) {
        output->tail_length = terminal_strip_escapes(output->tail, output->tail_length);
    }
    const char *end = output->tail + output->tail_length;
    const char *start = output->tail + (cut ? token_remnant(output->tail, output->tail_length) : 0);
    size_t lines = 0;
    for (const char *at = end; at > output->tail && lines < TAIL_LINES; at--) {
        if (at < end && at[-1] == '\n') {
            lines++;
            start = cut || lines == TAIL_LINES ? at : start;
        }
    }
    return (struct span){start, (size_t)(end - start)};
}
