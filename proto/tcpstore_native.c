#include "proto/tcpstore_native.h"

static Wire__Set *as_set(const struct tcpstore_request *from, Wire__Set *set)
{
    *set = (Wire__Set)WIRE__SET__INIT;
    set->n_keys = set->n_values = from->key_count;
    set->keys = from->keys;
    set->values = from->values;
    return set;
}

/* The client has waited for the keys already, with a WAIT. */
static Wire__Get *as_get(const struct tcpstore_request *from, Wire__Get *get)
{
    *get = (Wire__Get)WIRE__GET__INIT;
    get->n_keys = from->key_count;
    get->keys = from->keys;
    get->or_empty = true;
    return get;
}

static Wire__Keys *as_keys(const struct tcpstore_request *from, Wire__Keys *keys)
{
    *keys = (Wire__Keys)WIRE__KEYS__INIT;
    keys->n_keys = from->key_count;
    keys->keys = from->keys;
    keys->or_queues = true;
    return keys;
}

static Wire__Key *as_key(const struct tcpstore_request *from, Wire__Key *key)
{
    *key = (Wire__Key)WIRE__KEY__INIT;
    key->key = from->keys[0];
    return key;
}

static Wire__Pair *as_pair(const struct tcpstore_request *from, Wire__Pair *pair)
{
    *pair = (Wire__Pair)WIRE__PAIR__INIT;
    pair->key = from->keys[0];
    pair->value = from->values[0];
    return pair;
}

static Wire__Add *as_add(const struct tcpstore_request *from, Wire__Add *add)
{
    *add = (Wire__Add)WIRE__ADD__INIT;
    add->key = from->keys[0];
    add->amount = from->number;
    add->lenient = true;
    return add;
}

static Wire__CompareSet *as_compare_set(const struct tcpstore_request *from, Wire__CompareSet *swap)
{
    *swap = (Wire__CompareSet)WIRE__COMPARE_SET__INIT;
    swap->key = from->keys[0];
    swap->expected = from->values[0];
    swap->desired = from->values[1];
    swap->if_equal = true;
    swap->if_missing = swap->expected.len == 0;
    return swap;
}

static Wire__List *as_list(const struct tcpstore_request *from, Wire__List *list)
{
    *list = (Wire__List)WIRE__LIST__INIT;
    list->count_only = from->op == TCPSTORE_NUM_KEYS;
    return list;
}

static Wire__Meet *as_meet(const struct tcpstore_request *from, Wire__Meet *meet)
{
    *meet = (Wire__Meet)WIRE__MEET__INIT;
    meet->key = from->keys[0];
    meet->size = from->number;
    meet->counted = true;
    return meet;
}

bool tcpstore_to_native(const struct tcpstore_request *request, struct tcpstore_native *native)
{
    Wire__Request *to = &native->request;
    *to = (Wire__Request)WIRE__REQUEST__INIT;
    to->timeout_ms = WAIT_FOREVER; /* The client keeps the time, and cancels. */
    switch (request->op) {
    case TCPSTORE_SET:
    case TCPSTORE_MULTI_SET:
        to->op_case = WIRE__REQUEST__OP_SET;
        to->set = as_set(request, &native->set);
        return true;
    case TCPSTORE_GET:
    case TCPSTORE_MULTI_GET:
        to->op_case = WIRE__REQUEST__OP_GET;
        to->get = as_get(request, &native->get);
        return true;
    case TCPSTORE_COMPARE_SET:
        to->op_case = WIRE__REQUEST__OP_COMPARE_SET;
        to->compare_set = as_compare_set(request, &native->compare_set);
        return true;
    case TCPSTORE_ADD:
        to->op_case = WIRE__REQUEST__OP_ADD;
        to->add = as_add(request, &native->add);
        return true;
    case TCPSTORE_CHECK:
        to->op_case = WIRE__REQUEST__OP_CHECK;
        to->check = as_keys(request, &native->keys);
        return true;
    case TCPSTORE_WAIT:
        to->op_case = WIRE__REQUEST__OP_WAIT;
        to->wait = as_keys(request, &native->keys);
        return true;
    case TCPSTORE_NUM_KEYS:
    case TCPSTORE_LIST_KEYS:
        to->op_case = WIRE__REQUEST__OP_LIST;
        to->list = as_list(request, &native->list);
        return true;
    case TCPSTORE_DELETE:
        to->op_case = WIRE__REQUEST__OP_REMOVE;
        to->remove = as_key(request, &native->key);
        return true;
    case TCPSTORE_APPEND:
        to->op_case = WIRE__REQUEST__OP_APPEND;
        to->append = as_pair(request, &native->pair);
        return true;
    case TCPSTORE_QUEUE_PUSH:
        to->op_case = WIRE__REQUEST__OP_PUSH;
        to->push = as_pair(request, &native->pair);
        return true;
    case TCPSTORE_QUEUE_POP:
        to->op_case = WIRE__REQUEST__OP_POP;
        to->pop = as_key(request, &native->key);
        to->timeout_ms = 0;
        return true;
    case TCPSTORE_QUEUE_LEN:
        to->op_case = WIRE__REQUEST__OP_QUEUE_LENGTH;
        to->queue_length = as_key(request, &native->key);
        return true;
    case TCPSTORE_BARRIER:
        to->op_case = WIRE__REQUEST__OP_MEET;
        to->meet = as_meet(request, &native->meet);
        return true;
    default:
        return false;
    }
}

bool tcpstore_from_native(enum tcpstore_op op, const ProtobufCBinaryData *expected,
                          const Wire__Reply *native, struct tcpstore_reply *reply)
{
    *reply = (struct tcpstore_reply){0};
    if (native->error != NULL) {
        return op == TCPSTORE_QUEUE_POP && native->error->code == WIRE__CODE__TIMEOUT;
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
