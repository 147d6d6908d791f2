/*
 * The result of a request or a collective, held once however many calls it answers.
 *
 * Constructors return NULL without memory, and whatever takes an outcome reads NULL as "out of
 * memory". Callers therefore need no check in between.
 */
#pragma once

#include "proto/message.h"
#include "server/core/records/writeback.h"

/* Numbered values, with all their bytes in one buffer. Initialise it with `= {0}`. */
struct slots {
    struct slot {
        uint32_t number, size;
        size_t offset;
    } * items;
    size_t count, capacity;
    uint8_t *bytes;
    size_t size, byte_capacity;
};

bool slots_add(struct slots *slots, uint32_t number, ProtobufCBinaryData value);
ProtobufCBinaryData slots_value(const struct slots *slots, const struct slot *slot);
size_t slots_memory(const struct slots *slots);
void slots_sort(struct slots *slots);
void slots_free(struct slots *slots);

/* Where a split put one rank. Group 0 means nowhere. */
struct group_place {
    uint64_t group;
    uint32_t rank, size;
};

/*
 * Exactly one of `body`, `slots` and `places` is set. With the last two, each call is sent only its
 * own part.
 */
struct outcome {
    size_t owners;
    Wire__Code code;
    struct blob *body;
    struct slots *slots;        /* Sorted. */
    struct group_place *places; /* By rank in the parent group. */
    size_t place_count;
    struct charge charge;

    /*
     * An outcome never changes, so it is stored once, along with the first record that refers to
     * it.
     */
    struct record record;
    struct writeback *writeback; /* NULL until it is stored. */
    uint64_t snapshot;           /* The number of the latest snapshot that holds it. */
};

struct outcome *outcome_of(const Wire__Reply *reply);

/* The outcome of a Reply that has only the given fields, as in OUTCOME(.flag = true). */
#define OUTCOME(...)                                                                               \
    outcome_of(                                                                                    \
        &(Wire__Reply){.base = PROTOBUF_C_MESSAGE_INIT(&wire__reply__descriptor), __VA_ARGS__})

struct outcome *outcome_of_encoded(Wire__Code code, ProtobufCBinaryData reply);

/* `culprits` may be NULL. */
struct outcome *outcome_failure(Wire__Code code, const struct ranks *culprits, const char *format,
                                ...) PRINTF_LIKE(3, 4);

/* These take over their argument's memory, even on failure. */
struct outcome *outcome_of_slots(struct slots *slots);
struct outcome *outcome_of_places(struct group_place *places, size_t count);

/*
 * These charge `memory` for an outcome or a body, which may be NULL, unless it is already charged.
 * A body stays charged until the last connection has sent it.
 */
void outcome_charge(struct outcome *outcome, struct memory_counter *memory);
void body_charge(struct blob *body, struct memory_counter *memory);

/* These take and drop a reference. Both accept NULL. */
struct outcome *outcome_share(struct outcome *outcome);
void outcome_drop(struct outcome *outcome);

/* Encodes the reply for a call that picked these slots or ranks. Returns NULL if out of memory. */
struct blob *outcome_render(const struct outcome *outcome, const uint32_t *picks,
                            size_t pick_count);
