/* Serves the named pipe through which PyTorch's FileTimerClient starts and stops its timers. */
#pragma once

#include <event2/buffer.h>
#include <sys/types.h>

#include "base/text.h"

struct timer_request {
    pid_t pid;
    const char *scope; /* Names the timer, together with `pid`. */
    double expiry;     /* Seconds since the epoch. A negative one stops the timer. */
    int signal;        /* 0 for none. */
};

/*
 * Makes the pipe at TORCHELASTIC_TIMER_FILE, or else in `scratch`, and sets that variable for the
 * workers. Returns its descriptor, or -1.
 */
int timer_file_open(const char *scratch, struct text *why);

/* Accepts -1. */
void timer_file_remove(int fd);

/* Hands each request that is waiting to `handler`. `input` keeps an unfinished one. */
void timer_file_read(int fd, struct evbuffer *input,
                     void (*handler)(void *owner, const struct timer_request *request),
                     void *owner);
