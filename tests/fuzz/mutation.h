/* Changes to a decoded message that leave it encodable, led by its descriptor. */
#pragma once

#include "base/macros.h"
#include "proto/message.h"

/* Start one with its seed, and free its arena, which holds all that the changes add. */
struct mutation {
    unsigned seed;
    struct arena arena;
};

size_t mutation_below(struct mutation *mutation, size_t bound);

ProtobufCBinaryData mutate_bytes(struct mutation *mutation, ProtobufCBinaryData bytes);

/* Sets, changes or clears one field, at any depth. */
void mutate_message(struct mutation *mutation, ProtobufCMessage *message);
