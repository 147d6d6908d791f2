/* Runs one ssh process, which carries commands to a host and brings its output back. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event_struct.h>
#include <sys/types.h>

#include "run/hostfile/remote.h"
#include "run/hostfile/remote_plan.h"
#include "run/output/output.h"

struct ssh {
    /* The caller fills these in, and zeroes the rest. */
    const struct host *host;
    void (*greeted)(void *owner);
    void *owner;

    pid_t pid; /* 0 unless it runs. */
    bool has_greeted;
    struct greeting greeting;
    struct bufferevent *input;
    struct bufferevent *early_output; /* Reads standard output until `output` takes over. */
    struct output *output, *errors;
    struct event slow_timer;
    uint32_t patience_ms; /* How much longer the login may take once it is reported as slow. */
};

/* After a failure, and once the process is reaped, call ssh_close(). */
bool ssh_start(struct ssh *ssh, struct event_base *base, const struct remote_plan *plan,
               struct text *why);

/* Passes on the rest of its output, and frees its streams. */
void ssh_close(struct ssh *ssh);

/* Forwards a signal to the host's launcher, which must have been started. */
void ssh_forward(const struct ssh *ssh, int signal);
