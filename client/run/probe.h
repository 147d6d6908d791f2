#pragma once

#include "base/text.h"

enum listener_kind {
    NOBODY, /* Or nobody that has answered as yet. */
    STRANGER,
    PRIVATE_STORE,
    STANDING_STORE,
};

/* Blocks to find out what listens at `addr`. Unless it is a store, `why` says what happened. */
enum listener_kind probe(const char *addr, const char *token, uint32_t timeout_ms,
                         struct text *why);
