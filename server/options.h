/* musterd's settings, from its flags and their MUSTERD_* variables. */
#pragma once

#include "base/log.h"
#include "proto/address.h"
#include "server/core/core.h"
#include "server/journal/etcd/config.h"
#include "server/net/auth.h"

enum {
    MOST_LISTENERS = 16
};

struct addresses {
    struct address items[MOST_LISTENERS];
    size_t count;
};

struct descriptors {
    int items[MOST_LISTENERS];
    size_t count;
};

struct server_options {
    struct addresses listen;
    struct descriptors listen_fds;
    struct descriptors handover_fds; /* Only the last is used. */
    struct addresses torch_listen;
    struct addresses http;
    struct descriptors http_fds; /* systemd passes these. */
    uint32_t http_timeout_ms;
    const char *data_dir;
    const char *salvage;
    bool in_memory;
    struct etcd_config etcd;
    uint64_t backlog;
    uint64_t log_repeats;
    enum log_level log_level;
    enum log_format log_format;
    struct auth_config auth;
    struct core_config core;
};

/* Ends the program after --help, --version or a usage error. */
const struct server_options *options_read(char **argv);

/* Logs each limit at the debug level, since some are worked out from the system. */
void options_log_limits(void);
