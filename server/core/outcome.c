/* Builds reference-counted outcomes, and encodes each call's part of one. */
#include "server/core/outcome.h"

#include "base/array.h"
#include "server/core/budget.h"

bool slots_add(struct slots *slots, uint32_t number, ProtobufCBinaryData value)
{
    if (!ARRAY_RESERVE(slots->items, slots->capacity, slots->count + 1) ||
        !ARRAY_RESERVE(slots->bytes, slots->byte_capacity, slots->size + value.len + 1)) {
        return false;
    }
    if (value.len > 0) {
        memcpy(slots->bytes + slots->size, value.data, value.len);
    }
    slots->items[slots->count++] = (struct slot){number, (uint32_t)value.len, slots->size};
    slots->size += value.len;
    return true;
}

ProtobufCBinaryData slots_value(const struct slots *slots, const struct slot *slot)
{
    return wire_bytes(slots->bytes + slot->offset, slot->size);
}

static int compare_slots(const void *left, const void *right)
{
    const struct slot *a = left;
    const struct slot *b = right;
    return COMPARE(a->number, b->number);
}

size_t slots_memory(const struct slots *slots)
{
    return slots->capacity * sizeof *slots->items + slots->byte_capacity;
}

void slots_sort(struct slots *slots)
{
    if (slots->count > 1) {
        qsort(slots->items, slots->count, sizeof *slots->items, compare_slots);
    }
}

void slots_free(struct slots *slots)
{
    free(slots->items);
    free(slots->bytes);
    *slots = (struct slots){0};
}

static void free_parts(struct outcome *outcome)
{
    blob_drop(outcome->body);
    if (outcome->slots != NULL) {
        slots_free(outcome->slots);
    }
    free(outcome->slots);
    free(outcome->places);
}

static struct outcome *outcome_new(struct outcome parts)
{
    bool whole = parts.body != NULL || parts.slots != NULL || parts.places != NULL;
    struct outcome *outcome = whole ? malloc(sizeof *outcome) : NULL;
    if (outcome == NULL) {
        free_parts(&parts);
        return NULL;
    }
    *outcome = parts;
    outcome->owners = 1;
    outcome->record = RECORD(OUTCOME, NULL);
    return outcome;
}

struct outcome *outcome_of(const Wire__Reply *reply)
{
    return outcome_new(
        (struct outcome){.code = reply->error != NULL ? reply->error->code : WIRE__CODE__OK,
                         .body = message_encode(&reply->base)});
}

struct outcome *outcome_of_encoded(Wire__Code code, ProtobufCBinaryData reply)
{
    return outcome_new((struct outcome){.code = code, .body = blob_copy(reply.data, reply.len)});
}

struct outcome *outcome_failure(Wire__Code code, const struct ranks *culprits, const char *format,
                                ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);

    Wire__Ranks ranks = wire_ranks(culprits != NULL ? culprits : &(struct ranks){0});
    Wire__Error error = wire_error(code, text.chars);
    error.ranks = &ranks;
    return OUTCOME(.error = &error);
}

struct outcome *outcome_of_slots(struct slots *slots)
{
    struct slots *kept = malloc(sizeof *kept);
    if (kept == NULL) {
        slots_free(slots);
        return NULL;
    }
    *kept = *slots;
    *slots = (struct slots){0};
    return outcome_new((struct outcome){.slots = kept});
}

struct outcome *outcome_of_places(struct group_place *places, size_t count)
{
    return outcome_new((struct outcome){.places = places, .place_count = count});
}

void body_charge(struct blob *body, struct memory_counter *memory)
{
    if (body != NULL && body->charge.counter == NULL) {
        charge_set(&body->charge, memory, sizeof *body + body->size + OVERHEAD_BYTES);
    }
}

void outcome_charge(struct outcome *outcome, struct memory_counter *memory)
{
    if (outcome != NULL && outcome->charge.counter == NULL) {
        charge_set(&outcome->charge, memory,
                   sizeof *outcome + outcome->place_count * sizeof *outcome->places +
                       (outcome->slots != NULL ? slots_memory(outcome->slots) : 0));
        body_charge(outcome->body, memory);
    }
}

struct outcome *outcome_share(struct outcome *outcome)
{
    if (outcome != NULL) {
        outcome->owners++;
    }
    return outcome;
}

void outcome_drop(struct outcome *outcome)
{
    if (outcome != NULL && --outcome->owners == 0) {
        if (outcome->writeback != NULL) {
            record_drop(outcome->writeback, &outcome->record);
        }
        charge_clear(&outcome->charge);
        free_parts(outcome);
        free(outcome);
    }
}

static struct blob *render_slots(const struct slots *slots, const uint32_t *wants, size_t count,
                                 struct arena *arena)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.slots = arena_alloc(arena, count * sizeof *reply.slots);
    reply.values = arena_alloc(arena, count * sizeof *reply.values);
    if (arena->exhausted) {
        return NULL;
    }
    for (size_t i = 0; i < count && slots->count > 0; i++) {
        const struct slot *slot = bsearch(&(struct slot){.number = wants[i]}, slots->items,
                                          slots->count, sizeof *slot, compare_slots);
        if (slot != NULL) {
            reply.slots[reply.n_slots++] = slot->number;
            reply.values[reply.n_values++] = slots_value(slots, slot);
        }
    }
    return message_encode(&reply.base);
}

static struct blob *render_places(const struct group_place *all, const uint32_t *ranks,
                                  size_t count, struct arena *arena)
{
    Wire__Places places = WIRE__PLACES__INIT;
    places.n_groups = places.n_ranks = places.n_sizes = count;
    places.groups = arena_alloc(arena, count * sizeof *places.groups);
    places.ranks = arena_alloc(arena, count * sizeof *places.ranks);
    places.sizes = arena_alloc(arena, count * sizeof *places.sizes);
    if (arena->exhausted) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        places.groups[i] = all[ranks[i]].group;
        places.ranks[i] = all[ranks[i]].rank;
        places.sizes[i] = all[ranks[i]].size;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.places = &places;
    return message_encode(&reply.base);
}

struct blob *outcome_render(const struct outcome *outcome, const uint32_t *picks, size_t pick_count)
{
    if (outcome->body != NULL) {
        return blob_share(outcome->body);
    }
    struct arena arena = {0};
    struct blob *body = outcome->slots != NULL
                            ? render_slots(outcome->slots, picks, pick_count, &arena)
                            : render_places(outcome->places, picks, pick_count, &arena);
    arena_free(&arena);
    return body;
}
