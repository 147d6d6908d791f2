/* A keyed hash, for hash tables and for checksums. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct hash_key {
    uint64_t words[2];
};

/* SipHash-1-3. Without the key, a client cannot choose names that collide. */
uint64_t hash_bytes(const struct hash_key *key, const void *data, size_t size);

/* Computes the same hash incrementally, for bytes that come in pieces. */
struct hasher {
    uint64_t state[4];
    uint64_t tail; /* The bytes of a word that is not full yet. */
    uint64_t size;
};

struct hasher hasher_start(const struct hash_key *key);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
uint64_t hasher_finish(struct hasher hasher);
