/* Implements SipHash-1-3, in one call or incrementally. */
#include "base/hash.h"

#include <endian.h>
#include <string.h>

static inline uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void mix(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    mix(v);
    v[0] ^= word;
}

struct hasher hasher_start(const struct hash_key *key)
{
    return (struct hasher){
        .state = {key->words[0] ^ 0x736f6d6570736575, key->words[1] ^ 0x646f72616e646f6d,
                  key->words[0] ^ 0x6c7967656e657261, key->words[1] ^ 0x7465646279746573}};
}

static inline void add_byte(struct hasher *hasher, uint64_t byte)
{
    hasher->tail |= byte << hasher->size % sizeof hasher->tail * 8;
    if (++hasher->size % sizeof hasher->tail == 0) {
        absorb(hasher->state, hasher->tail);
        hasher->tail = 0;
    }
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    /* `data` cannot alias this copy, so the copy stays in registers. */
    struct hasher now = *hasher;
    const uint8_t *bytes = data;
    size_t at = 0;
    for (; at < size && now.size % sizeof now.tail != 0; at++) {
        add_byte(&now, bytes[at]);
    }
    for (uint64_t word = 0; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        absorb(now.state, le64toh(word));
        now.size += sizeof word;
    }
    for (; at < size; at++) {
        add_byte(&now, bytes[at]);
    }
    *hasher = now;
}

uint64_t hasher_finish(struct hasher hasher)
{
    uint64_t *v = hasher.state;
    absorb(v, hasher.size << 56 | hasher.tail);
    v[2] ^= 0xff;
    mix(v);
    mix(v);
    mix(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_bytes(const struct hash_key *key, const void *data, size_t size)
{
    struct hasher hasher = hasher_start(key);
    hasher_add(&hasher, data, size);
    return hasher_finish(hasher);
}
