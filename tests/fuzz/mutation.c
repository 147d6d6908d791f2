#include "tests/fuzz/mutation.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t mutation_below(struct mutation *mutation, size_t bound)
{
    return (size_t)rand_r(&mutation->seed) % bound;
}

ProtobufCBinaryData mutate_bytes(struct mutation *mutation, ProtobufCBinaryData bytes)
{
    enum {
        GROWTH = 300
    };
    uint8_t *copy = arena_alloc(&mutation->arena, bytes.len + GROWTH + 1);
    if (bytes.len > 0) {
        memcpy(copy, bytes.data, bytes.len);
    }
    size_t size = LLVMFuzzerMutate(copy, bytes.len, bytes.len + GROWTH);
    copy[size] = '\0';
    return wire_bytes(copy, size);
}

static size_t element_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

/* Ranks, ids and counts are small, and their faults lie at the edges. */
static void mutate_number(struct mutation *mutation, void *number, size_t size)
{
    static const int64_t EDGES[] = {-1, -2, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1 << 30};
    if (mutation_below(mutation, 4) == 0) {
        LLVMFuzzerMutate(number, size, size);
        return;
    }
    int64_t wide = mutation_below(mutation, 4) == 0 ? EDGES[mutation_below(mutation, LENGTH(EDGES))]
                                                    : (int64_t)mutation_below(mutation, 9);
    int32_t narrow = (int32_t)wide;
    memcpy(number, size == sizeof wide ? (void *)&wide : &narrow, size);
}

static void mutate_element(struct mutation *mutation, const ProtobufCFieldDescriptor *field,
                           void *element)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **message = element;
        *message = *message != NULL ? *message : message_new(field->descriptor, &mutation->arena);
        mutate_message(mutation, *message);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char **string = element;
        *string = wire_string(*string);
        *string = (char *)mutate_bytes(mutation, wire_bytes(*string, strlen(*string))).data;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = element;
        *bytes = mutate_bytes(mutation, *bytes);
    } else {
        mutate_number(mutation, element, element_size(field));
    }
}

static void mutate_list(struct mutation *mutation, const ProtobufCFieldDescriptor *field,
                        uint8_t **items, size_t *count)
{
    size_t size = element_size(field);
    size_t index = mutation_below(mutation, *count + 1);
    if (index < *count && mutation_below(mutation, 4) == 0) {
        --*count;
        return;
    }
    if (index == *count) {
        uint8_t *longer = arena_alloc(&mutation->arena, (*count + 1) * size);
        memset(longer + *count * size, 0, size);
        *items = *count > 0 ? memcpy(longer, *items, *count * size) : longer;
        ++*count;
    }
    mutate_element(mutation, field, *items + index * size);
}

static void *member(ProtobufCMessage *message, unsigned offset)
{
    return (char *)message + offset;
}

/* Mostly keeps to the choice that a oneof has made, or a request would seldom stay what it is. */
static const ProtobufCFieldDescriptor *choose_field(struct mutation *mutation,
                                                    ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const ProtobufCFieldDescriptor *field = &type->fields[mutation_below(mutation, type->n_fields)];
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) == 0) {
        return field;
    }
    uint32_t *choice = member(message, field->quantifier_offset);
    if (*choice == 0 || mutation_below(mutation, 16) == 0) {
        *choice = field->id;
        memset(member(message, field->offset), 0, element_size(field));
    }
    return protobuf_c_message_descriptor_get_field(type, *choice);
}

void mutate_message(struct mutation *mutation, ProtobufCMessage *message)
{
    if (message->descriptor->n_fields == 0) {
        return;
    }
    const ProtobufCFieldDescriptor *field = choose_field(mutation, message);
    void *value = member(message, field->offset);
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        mutate_list(mutation, field, value, member(message, field->quantifier_offset));
    } else if (mutation_below(mutation, 8) == 0) {
        memset(value, 0, element_size(field));
    } else {
        mutate_element(mutation, field, value);
    }
}
