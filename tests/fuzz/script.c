#include "tests/fuzz/script.h"

#include "tests/fuzz/mutation.h"

enum {
    HEAD_SIZE = 3,
    MOST_STEPS = 256
};

bool script_next(struct frame *rest, struct step *step)
{
    if (rest->size < HEAD_SIZE) {
        return false;
    }
    size_t size = MIN((size_t)rest->data[1] << 8 | rest->data[2], rest->size - HEAD_SIZE);
    *step = (struct step){rest->data[0], {rest->data + HEAD_SIZE, size}};
    *rest = (struct frame){rest->data + HEAD_SIZE + size, rest->size - HEAD_SIZE - size};
    return true;
}

void script_add(struct script *script, uint8_t tag, const void *payload, size_t size)
{
    if (script->size + HEAD_SIZE + size > sizeof script->bytes) {
        return;
    }
    uint8_t *head = script->bytes + script->size;
    head[0] = tag;
    head[1] = (uint8_t)(size >> 8);
    head[2] = (uint8_t)size;
    if (size > 0) {
        memcpy(head + HEAD_SIZE, payload, size);
    }
    script->size += HEAD_SIZE + size;
}

void script_add_message(struct script *script, uint8_t tag, const ProtobufCMessage *message)
{
    struct blob *encoded = message_encode(message);
    script_add(script, tag, encoded->data, encoded->size);
    blob_drop(encoded);
}

static struct frame mutate_payload(struct mutation *mutation,
                                   const ProtobufCMessageDescriptor *type, struct frame payload)
{
    ProtobufCMessage *message =
        type != NULL && mutation_below(mutation, 8) != 0
            ? message_decode(type, payload.data, payload.size, &mutation->arena)
            : NULL;
    if (message == NULL) {
        ProtobufCBinaryData bytes = mutate_bytes(mutation, wire_bytes(payload.data, payload.size));
        return (struct frame){bytes.data, bytes.len};
    }
    mutate_message(mutation, message);
    uint8_t *encoded = arena_alloc(&mutation->arena, protobuf_c_message_get_packed_size(message));
    return (struct frame){encoded, protobuf_c_message_pack(message, encoded)};
}

static size_t mutate_steps(struct mutation *mutation, script_typing *type_of, struct step *steps,
                           size_t count)
{
    struct step *chosen = &steps[mutation_below(mutation, count)];
    struct step *other = &steps[mutation_below(mutation, count)];
    struct step copy = *chosen;
    switch (mutation_below(mutation, 10)) {
    case 0:
        *chosen = *other;
        *other = copy;
        return count;
    case 1:
        memmove(chosen, chosen + 1, (size_t)(steps + count - chosen - 1) * sizeof *steps);
        return count - 1;
    case 2:
    case 3:
        memmove(other + 1, other, (size_t)(steps + count - other) * sizeof *steps);
        *other = copy;
        other->tag ^= (uint8_t)(mutation_below(mutation, 2) * mutation_below(mutation, 256));
        return count + 1;
    case 4:
        chosen->tag ^= (uint8_t)(1U << mutation_below(mutation, 8));
        return count;
    default:
        chosen->payload = mutate_payload(mutation, type_of(copy), copy.payload);
        return count;
    }
}

size_t script_mutate(script_typing *type_of, uint8_t *data, size_t size, size_t most, unsigned seed)
{
    struct step steps[MOST_STEPS + 1] = {0};
    size_t count = 0;
    struct frame rest = {data, size};
    while (count < MOST_STEPS && script_next(&rest, &steps[count])) {
        count++;
    }
    struct mutation mutation = {.seed = seed};
    count = mutate_steps(&mutation, type_of, steps, MAX(count, 1));
    struct script script = {0};
    for (size_t i = 0; i < count; i++) {
        script_add(&script, steps[i].tag, steps[i].payload.data, steps[i].payload.size);
    }
    arena_free(&mutation.arena);
    memcpy(data, script.bytes, MIN(script.size, most));
    return MIN(script.size, most);
}
