/* A caller's config, completed from the environment and the defaults. */
#pragma once

#include "link/environment.h"
#include "link/link.h"
#include "muster/muster.h"

/* Its strings point into itself, the caller's config and the environment. */
struct settings {
    muster_config config;
    struct environment environment;
    struct link_config link;
    const char *host, *topology, *topology_source;
    uint32_t timeout_ms;
};

/* `config` may be NULL, or from an older or newer release. */
muster_status settings_read(const muster_config *config, struct settings *settings,
                            muster_error *error);

/* Works out the caller's place, counted in ranks rather than processes. */
muster_status settings_place(const struct settings *settings, struct placement *placement,
                             muster_error *error);

/* Converts a caller's timeout, which is negative for the default, to a request's. */
uint32_t timeout_or(int64_t given_ms, uint32_t default_ms);
