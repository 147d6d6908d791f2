#pragma once

#include <stddef.h>
#include <stdint.h>

struct hash_key {
    uint64_t words[2];
};

/* SipHash-1-3. Without the key, a client cannot choose names that collide. */
uint64_t hash_bytes(const struct hash_key *key, const void *data, size_t size);
