/*
 * One call from Python into the library. A binding takes its arguments in order, RUNs the library's
 * function, and builds the result:
 *
 *     muster_keys *keys = take_keys(call);
 *     muster_view key = take_view(call);
 *     return RUN(call, muster_delete(keys, key, &existed, &call->error)) ? ... : NULL;
 *
 * Failure is sticky: after the first exception, each step does nothing and gives an empty value.
 * What was taken stays valid until the binding returns.
 */
#pragma once

#include "handle.h"

#include "base/text.h"
#include "muster/muster.h"

struct exception {
    PyObject *type, *value, *traceback;
};

/* The collective in which peers expect a call. If an argument fails, so does the collective. */
struct collective_ref {
    muster_group *group; /* NULL if there is none. */
    enum {
        COLLECTIVE_PLAIN,
        COLLECTIVE_COMM,
        COLLECTIVE_PAIR,
        COLLECTIVE_CREATE
    } kind;
    const char *name;
    /* A pair's peer, or the tuple of a new group's members, as the caller wrote it. */
    PyObject *ranks;
};

struct py_call {
    PyObject *arguments;
    Py_ssize_t taken;
    PyObject *temporaries;
    bool failed;
    muster_error error;

    struct handle *used[2]; /* The handles that were taken, in order. */
    struct handle *pinned;
    struct collective_ref collective;

    PyThreadState *thread;         /* Set while the GIL is released. */
    struct exception interruption; /* What a signal handler raised during the wait. */
    struct py_call *outer;         /* Signal handlers and finalizers make calls within calls. */
    /* The capsules that those inner calls closed, to be freed afterwards. */
    PyObject *postponed;
};

struct binding {
    const char *name;
    PyObject *(*function)(struct py_call *call);
};

/* Each ends with an empty entry. _native.pyi gives their arguments. */
extern const struct binding WORLD_BINDINGS[], KEYS_BINDINGS[], GROUP_BINDINGS[], LAYOUT_BINDINGS[],
    MESH_BINDINGS[], COMM_BINDINGS[], PROFILE_BINDINGS[];

PyObject *call_binding(const struct binding *binding, PyObject *arguments);

/* Evaluates a muster_status without the GIL. False, with an exception, unless it is MUSTER_OK. */
#define RUN(call, status) (call_enter(call) && call_return(call, status))
bool call_enter(struct py_call *call);
bool call_return(struct py_call *call, muster_status status);

/* For muster_config.interrupted: runs signal handlers, and notices a close by another thread. */
bool call_is_interrupted(void *unused);

/* For muster_config.unreachable: warns through the logger "muster". */
void call_log_unreachable(void *unused, const char *why);

/* Fails the call with a muster.Error, unless it has failed already. Returns NULL. */
PyObject *call_fail(struct py_call *call, muster_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Takes over a new reference for the length of the call. NULL fails the call. */
PyObject *call_keep(struct py_call *call, PyObject *object);

/* Zeroed memory for the length of the call, or NULL. */
void *call_allocate(struct py_call *call, size_t count, size_t size);

/* Keeps all that `handle` owns from being freed during the call. */
void call_pin(struct py_call *call, struct handle *handle);

/* Interrupts the calls on a handle, waits for their end, and frees its object. Returns None. */
PyObject *call_close(struct py_call *call, struct handle *handle);
