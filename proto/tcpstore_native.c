/* Translates TCPStore requests into Muster's, and Muster's replies back. */
#include "proto/tcpstore_native.h"

/* Starts the initializer of a message that has no string fields. */
#define HEAD(type) .base = PROTOBUF_C_MESSAGE_INIT(&wire__##type##__descriptor)

bool tcpstore_to_native(const struct tcpstore_request *request, struct tcpstore_native *native)
{
    Wire__Request *to = &native->request;
    size_t count = request->key_count;
    ProtobufCBinaryData *keys = request->keys;
    ProtobufCBinaryData *values = request->values;
    switch (request->op) {
    case TCPSTORE_SET:
    case TCPSTORE_MULTI_SET:
        native->set = (Wire__Set){HEAD(set), .n_keys = count, .keys = keys, .n_values = count,
                                  .values = values};
        *to = *REQUEST(SET, set, &native->set);
        break;
    case TCPSTORE_GET:
    case TCPSTORE_MULTI_GET:
        /* The client has waited for the keys already, with a WAIT. */
        native->get = (Wire__Get){HEAD(get), .n_keys = count, .keys = keys, .or_empty = true};
        *to = *REQUEST(GET, get, &native->get);
        break;
    case TCPSTORE_COMPARE_SET:
        native->compare_set = (Wire__CompareSet){HEAD(compare_set),
                                                 .key = keys[0],
                                                 .expected = values[0],
                                                 .desired = values[1],
                                                 .if_missing = values[0].len == 0,
                                                 .if_equal = true};
        *to = *REQUEST(COMPARE_SET, compare_set, &native->compare_set);
        break;
    case TCPSTORE_ADD:
        native->add =
            (Wire__Add){HEAD(add), .key = keys[0], .amount = request->number, .lenient = true};
        *to = *REQUEST(ADD, add, &native->add);
        break;
    case TCPSTORE_CHECK:
    case TCPSTORE_WAIT:
        native->keys = (Wire__Keys){HEAD(keys), .n_keys = count, .keys = keys, .or_queues = true};
        *to = request->op == TCPSTORE_CHECK ? *REQUEST(CHECK, check, &native->keys)
                                            : *REQUEST(WAIT, wait, &native->keys);
        break;
    case TCPSTORE_NUM_KEYS:
    case TCPSTORE_LIST_KEYS:
        native->list = (Wire__List){HEAD(list), .count_only = request->op == TCPSTORE_NUM_KEYS};
        *to = *REQUEST(LIST, list, &native->list);
        break;
    case TCPSTORE_APPEND:
    case TCPSTORE_QUEUE_PUSH:
        native->pair = (Wire__Pair){HEAD(pair), .key = keys[0], .value = values[0]};
        *to = request->op == TCPSTORE_APPEND ? *REQUEST(APPEND, append, &native->pair)
                                             : *REQUEST(PUSH, push, &native->pair);
        break;
    case TCPSTORE_DELETE:
        native->key = (Wire__Key){HEAD(key), .key = keys[0]};
        *to = *REQUEST(REMOVE, remove, &native->key);
        break;
    case TCPSTORE_QUEUE_POP:
        /* To block, the client sends a WAIT first. */
        native->key = (Wire__Key){HEAD(key), .key = keys[0], .or_empty = true};
        *to = *REQUEST(POP, pop, &native->key);
        break;
    case TCPSTORE_QUEUE_LEN:
        native->key = (Wire__Key){HEAD(key), .key = keys[0]};
        *to = *REQUEST(QUEUE_LENGTH, queue_length, &native->key);
        break;
    case TCPSTORE_BARRIER:
        native->meet =
            (Wire__Meet){HEAD(meet), .key = keys[0], .size = request->number, .counted = true};
        *to = *REQUEST(MEET, meet, &native->meet);
        break;
    default:
        return false;
    }
    to->timeout_ms = WAIT_FOREVER; /* The client times its own waits and cancels them. */
    return true;
}

bool tcpstore_from_native(enum tcpstore_op op, const ProtobufCBinaryData *expected,
                          const Wire__Reply *native, struct tcpstore_reply *reply)
{
    *reply = (struct tcpstore_reply){0};
    if (native->error != NULL) {
        return false;
    }
    reply->value_count = native->n_values;
    reply->values = native->values;
    switch (op) {
    case TCPSTORE_CHECK:
        reply->number = !native->flag;
        break;
    case TCPSTORE_DELETE:
        reply->number = native->flag;
        break;
    case TCPSTORE_COMPARE_SET:
        if (native->n_values == 0) { /* For a missing key, PyTorch echoes what was expected. */
            reply->value_count = 1;
            reply->values = expected;
        }
        break;
    case TCPSTORE_WAIT:
    case TCPSTORE_BARRIER:
        break;
    default:
        reply->number = native->number;
    }
    return true;
}
