/* The bindings of muster/keys.h. */
#include "convert.h"

typedef muster_status store_function(muster_keys *keys, muster_view key, muster_view value,
                                     muster_error *error);
typedef muster_status fetch_function(muster_keys *keys, muster_view key, int64_t timeout_ms,
                                     muster_bytes *value, muster_error *error);

static PyObject *store_with(struct py_call *call, store_function *store)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    muster_view value = take_view(call);
    return none_if(RUN(call, store(keys, key, value, &call->error)));
}

static PyObject *fetch_with(struct py_call *call, fetch_function *fetch)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    int64_t timeout_ms = take_duration(call);
    muster_bytes value;
    return RUN(call, fetch(keys, key, timeout_ms, &value, &call->error)) ? give_bytes(&value)
                                                                         : NULL;
}

static PyObject *py_set(struct py_call *call)
{
    return store_with(call, muster_set);
}

static PyObject *py_append(struct py_call *call)
{
    return store_with(call, muster_append);
}

static PyObject *py_queue_push(struct py_call *call)
{
    return store_with(call, muster_queue_push);
}

static PyObject *py_get(struct py_call *call)
{
    return fetch_with(call, muster_get);
}

static PyObject *py_queue_pop(struct py_call *call)
{
    return fetch_with(call, muster_queue_pop);
}

static PyObject *py_multi_set(struct py_call *call)
{
    size_t count, value_count;
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    const muster_view *names = take_views(call, &count);
    const muster_view *values = take_views(call, &value_count);
    if (count != value_count) {
        return call_fail(call, MUSTER_INVALID, "there are %zu keys but %zu values", count,
                         value_count);
    }
    return none_if(RUN(call, muster_multi_set(keys, names, values, count, &call->error)));
}

static PyObject *py_multi_get(struct py_call *call)
{
    size_t count;
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    const muster_view *names = take_views(call, &count);
    int64_t timeout_ms = take_duration(call);
    muster_list values;
    return RUN(call, muster_multi_get(keys, names, count, timeout_ms, &values, &call->error))
               ? give_list(&values)
               : NULL;
}

static PyObject *py_wait(struct py_call *call)
{
    size_t count;
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    const muster_view *names = take_views(call, &count);
    int64_t timeout_ms = take_duration(call);
    return none_if(RUN(call, muster_wait(keys, names, count, timeout_ms, &call->error)));
}

static PyObject *py_check(struct py_call *call)
{
    size_t count;
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    const muster_view *names = take_views(call, &count);
    bool exist;
    return RUN(call, muster_check(keys, names, count, &exist, &call->error))
               ? PyBool_FromLong(exist)
               : NULL;
}

static PyObject *py_add(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    int64_t amount = take_int64(call);
    int64_t sum;
    return RUN(call, muster_add(keys, key, amount, &sum, &call->error)) ? PyLong_FromLongLong(sum)
                                                                        : NULL;
}

static PyObject *py_compare_set(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    const muster_view *expected = take_none(call) ? NULL : (muster_view[]){take_view(call)};
    muster_view desired = take_view(call);
    bool swapped;
    muster_bytes current;
    if (!RUN(call,
             muster_compare_set(keys, key, expected, desired, &swapped, &current, &call->error))) {
        return NULL;
    }
    return Py_BuildValue("NN", PyBool_FromLong(swapped), give_bytes_or_none(&current));
}

static PyObject *py_delete(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    bool existed;
    return RUN(call, muster_delete(keys, key, &existed, &call->error)) ? PyBool_FromLong(existed)
                                                                       : NULL;
}

static PyObject *py_list_keys(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view prefix = take_view(call);
    muster_list names;
    return RUN(call, muster_list_keys(keys, prefix, &names, &call->error)) ? give_list(&names)
                                                                           : NULL;
}

static PyObject *py_watch(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view key = take_view(call);
    uint64_t revision = take_uint64(call);
    int64_t timeout_ms = take_duration(call);
    muster_bytes value;
    if (!RUN(call, muster_watch(keys, key, &revision, timeout_ms, &value, &call->error))) {
        return NULL;
    }
    return Py_BuildValue("KN", (unsigned long long)revision, give_bytes_or_none(&value));
}

static PyObject *py_queue_length(struct py_call *call)
{
    muster_keys *keys = take_handle(call, HANDLE_KEYS);
    muster_view queue = take_view(call);
    int64_t length;
    return RUN(call, muster_queue_length(keys, queue, &length, &call->error))
               ? PyLong_FromLongLong(length)
               : NULL;
}

const struct binding KEYS_BINDINGS[] = {
    {"set", py_set},
    {"append", py_append},
    {"get", py_get},
    {"multi_set", py_multi_set},
    {"multi_get", py_multi_get},
    {"wait", py_wait},
    {"check", py_check},
    {"add", py_add},
    {"compare_set", py_compare_set},
    {"delete", py_delete},
    {"list_keys", py_list_keys},
    {"watch", py_watch},
    {"queue_push", py_queue_push},
    {"queue_pop", py_queue_pop},
    {"queue_length", py_queue_length},
    {0},
};
