/* Merges several ranks' Arrive requests into one, and looks up the slots of a reply. */
#include "link/arrival.h"

#include "base/array.h"

enum {
    MOST_MERGED_BYTES = 1 << 20
};

enum {
    RANKS_FIELD,
    PAYLOADS_FIELD,
    COLORS_FIELD,
    KEYS_FIELD,
    OFFERS_FIELD,
    WANTS_FIELD
};

static bool same_group(const Wire__Group *left, const Wire__Group *right)
{
    static const Wire__Group WORLD = WIRE__GROUP__INIT;
    static const Wire__Ranks ALL = WIRE__RANKS__INIT;
    left = left != NULL ? left : &WORLD;
    right = right != NULL ? right : &WORLD;
    const Wire__Ranks *a = left->selection != NULL ? left->selection : &ALL;
    const Wire__Ranks *b = right->selection != NULL ? right->selection : &ALL;
    return left->id == right->id &&
           wire_bytes_equal(wire_bytes(a->runs, a->n_runs * sizeof *a->runs),
                            wire_bytes(b->runs, b->n_runs * sizeof *b->runs));
}

static size_t payload_bytes(const Wire__Arrive *arrive)
{
    size_t bytes = 0;
    for (size_t i = 0; i < arrive->n_payloads; i++) {
        bytes += arrive->payloads[i].len;
    }
    return bytes;
}

bool arrivals_match(const struct arrivals *arrivals, const Wire__Request *request)
{
    return arrivals->request.generation == request->generation &&
           strcmp(arrivals->arrive.name, request->arrive->name) == 0 &&
           same_group(arrivals->arrive.group, request->arrive->group);
}

bool arrivals_accept(const struct arrivals *arrivals, const Wire__Request *request)
{
    const Wire__Arrive *held = &arrivals->arrive;
    const Wire__Arrive *arrive = request->arrive;
    if (!arrivals_match(arrivals, request) || held->kind != arrive->kind ||
        strcmp(held->terms, arrive->terms) != 0 ||
        arrivals->bytes + payload_bytes(arrive) > MOST_MERGED_BYTES) {
        return false;
    }
    for (size_t i = 0; i < held->n_ranks; i++) {
        for (size_t j = 0; j < arrive->n_ranks; j++) {
            if (held->ranks[i] == arrive->ranks[j]) {
                return false;
            }
        }
    }
    return true;
}

static void start(struct arrivals *arrivals, const Wire__Request *request)
{
    const Wire__Arrive *arrive = request->arrive;
    struct arena *arena = &arrivals->arena;
    wire__request__init(&arrivals->request);
    arrivals->request.generation = request->generation;
    arrivals->request.timeout_ms = request->timeout_ms;
    arrivals->request.op_case = WIRE__REQUEST__OP_ARRIVE;
    arrivals->request.arrive = &arrivals->arrive;
    wire__arrive__init(&arrivals->arrive);
    arrivals->arrive.kind = arrive->kind;
    arrivals->arrive.name = arena_string(arena, arrive->name);
    arrivals->arrive.terms = arena_string(arena, arrive->terms);
    if (arrive->group != NULL) {
        struct blob *group = message_encode(&arrive->group->base);
        arrivals->arrive.group = group != NULL ? message_decode(&wire__group__descriptor,
                                                                group->data, group->size, arena)
                                               : NULL;
        arena->exhausted = arrivals->arrive.group == NULL;
        blob_drop(group);
    }
}

/* Appends to the array of 32-bit numbers that `items` points to. Returns false without memory. */
static bool append(void *items, size_t *count, size_t *capacity, const void *more,
                   size_t more_count)
{
    if (more_count == 0) {
        return true;
    }
    if (!array_reserve(items, capacity, *count + more_count, sizeof(uint32_t))) {
        return false;
    }
    uint32_t *array = NULL;
    memcpy(&array, items, sizeof array);
    memcpy(array + *count, more, more_count * sizeof *array);
    *count += more_count;
    return true;
}

/* Neighbours want mostly the same slots. Keeping them sorted finds the repeats. */
static bool add_want(struct arrivals *arrivals, uint32_t slot)
{
    Wire__Arrive *held = &arrivals->arrive;
    size_t low = 0;
    for (size_t high = held->n_wants; low < high;) {
        size_t middle = (low + high) / 2;
        if (held->wants[middle] == slot) {
            return true;
        }
        low = held->wants[middle] < slot ? middle + 1 : low;
        high = held->wants[middle] < slot ? high : middle;
    }
    if (!ARRAY_RESERVE(held->wants, arrivals->capacities[WANTS_FIELD], held->n_wants + 1)) {
        return false;
    }
    memmove(held->wants + low + 1, held->wants + low,
            (held->n_wants++ - low) * sizeof *held->wants);
    held->wants[low] = slot;
    return true;
}

bool arrivals_add(struct arrivals *arrivals, const Wire__Request *request)
{
    if (arrivals->request.arrive == NULL) {
        start(arrivals, request);
    }
    const Wire__Arrive *arrive = request->arrive;
    Wire__Arrive *held = &arrivals->arrive;
    size_t *capacities = arrivals->capacities;
    arrivals->request.timeout_ms = MIN(arrivals->request.timeout_ms, request->timeout_ms);
    bool added =
        append(&held->ranks, &held->n_ranks, &capacities[RANKS_FIELD], arrive->ranks,
               arrive->n_ranks) &&
        append(&held->colors, &held->n_colors, &capacities[COLORS_FIELD], arrive->colors,
               arrive->n_colors) &&
        append(&held->keys, &held->n_keys, &capacities[KEYS_FIELD], arrive->keys, arrive->n_keys) &&
        append(&held->offers, &held->n_offers, &capacities[OFFERS_FIELD], arrive->offers,
               arrive->n_offers) &&
        ARRAY_RESERVE(held->payloads, capacities[PAYLOADS_FIELD],
                      held->n_payloads + arrive->n_payloads);
    for (size_t i = 0; i < arrive->n_payloads && added; i++) {
        ProtobufCBinaryData payload = arrive->payloads[i];
        held->payloads[held->n_payloads++] =
            wire_bytes(arena_copy(&arrivals->arena, payload.data, payload.len), payload.len);
        arrivals->bytes += payload.len;
    }
    for (size_t i = 0; i < arrive->n_wants && added; i++) {
        added = add_want(arrivals, arrive->wants[i]);
    }
    return added && !arrivals->arena.exhausted;
}

void arrivals_free(struct arrivals *arrivals)
{
    Wire__Arrive *held = &arrivals->arrive;
    free(held->ranks);
    free(held->payloads);
    free(held->colors);
    free(held->keys);
    free(held->offers);
    free(held->wants);
    arena_free(&arrivals->arena);
    *arrivals = (struct arrivals){0};
}

const ProtobufCBinaryData *reply_slot(const Wire__Reply *reply, uint32_t slot)
{
    size_t count = MIN(reply->n_slots, reply->n_values);
    const uint32_t *found =
        count > 0 ? bsearch(&slot, reply->slots, count, sizeof slot, compare_uint32) : NULL;
    return found != NULL ? &reply->values[found - reply->slots] : NULL;
}
