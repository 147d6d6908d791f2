/*
 * Inputs that are conversations. A script is a row of steps, each a tag byte, a 16-bit length and
 * a payload. Any bytes are a script: a step that overruns is cut.
 */
#pragma once

#include "proto/frame.h"
#include "tests/support/messages.h"

enum {
    SCRIPT_CAPACITY = 4096
};

#define BYTES(string) wire_bytes(string, sizeof(string) - 1)
#define ONE(type, value) ((type[]){value})

struct step {
    uint8_t tag;
    struct frame payload;
};

/* Start one with `= {0}`. */
struct script {
    size_t size;
    uint8_t bytes[SCRIPT_CAPACITY];
};

/* Takes the next step off the front of `rest`. */
bool script_next(struct frame *rest, struct step *step);

/* A step that does not fit is left out. */
void script_add(struct script *script, uint8_t tag, const void *payload, size_t size);
void script_add_message(struct script *script, uint8_t tag, const ProtobufCMessage *message);

/* The type of a step's payload, or NULL for plain bytes. */
typedef const ProtobufCMessageDescriptor *script_typing(struct step step);

/* Moves, repeats or drops a step, or changes its tag, its bytes or one field of its message. */
size_t script_mutate(script_typing *type_of, uint8_t *data, size_t size, size_t most,
                     unsigned seed);

/* A target that takes scripts defines this with script_mutate(). */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
