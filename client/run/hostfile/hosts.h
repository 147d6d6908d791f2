/* Reads the hosts that a hostfile of DeepSpeed, ColossalAI or Open MPI lists. */
#pragma once

#include "base/text.h"

struct host {
    struct phrase name; /* HOST or USER@HOST. Neither part can pass for an option or shell code. */
    int port;           /* The port of its sshd, or 0 to leave that to ssh. */
    int slots, max_slots;
    bool is_bare; /* Its lines give no slots, so each counts as one. */
};

/* Start one with `= {0}`. */
struct hosts {
    size_t count, capacity;
    struct host *items; /* In the file's order. The caller frees them, also after a failure. */
};

/* Whether it is this machine, which needs no ssh. */
bool host_is_local(const struct host *host);

/* Fails if the file is malformed or has no host with a slot. */
bool hosts_read(struct hosts *hosts, const char *path, struct text *why);
