/* Finds out whether a store listens at an address, and of which kind. */
#pragma once

#include "link/credentials.h"

enum listener_kind {
    NOBODY,      /* Nothing listens there, or it has not answered yet. */
    NOT_A_STORE, /* Something else listens, or the address or the token is unusable. */
    PRIVATE_STORE,
    STANDING_STORE,
};

/* Blocks to find out what listens at `addr`. Unless it is a store, `why` says what happened. */
enum listener_kind probe(const char *addr, const struct credentials *credentials,
                         uint32_t timeout_ms, struct text *why);
