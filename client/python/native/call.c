/* Runs one call from Python: releases the GIL, raises errors, and handles signals and closing. */
#include "call.h"

#include "base/thread.h"
#include "common/error.h"
#include "sdk/binding.h"

/* The innermost call on this thread. */
static _Thread_local struct py_call *current;

static struct exception exception_take(void)
{
    struct exception exception;
    PyErr_Fetch(&exception.type, &exception.value, &exception.traceback);
    PyErr_NormalizeException(&exception.type, &exception.value, &exception.traceback);
    return exception;
}

/* Replaces the present exception; an empty one only clears it. */
static void exception_restore(struct exception exception)
{
    PyErr_Restore(exception.type, exception.value, exception.traceback);
}

static void raise_error(const muster_error *error)
{
    PyObject *errors = PyImport_ImportModule("muster._errors");
    PyObject *ranks = errors == NULL ? NULL : PyList_New(0);
    bool listed = ranks != NULL;
    for (int i = 0; listed && muster_error_rank(error, i) >= 0; i++) {
        PyObject *rank = PyLong_FromLong(muster_error_rank(error, i));
        listed = rank != NULL && PyList_Append(ranks, rank) == 0;
        Py_XDECREF(rank);
    }
    if (listed) {
        PyObject *exception =
            PyObject_CallMethod(errors, "make_error", "syOi", muster_status_name(error->status),
                                error->message, ranks, error->rank_count);
        if (exception != NULL) {
            PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
            Py_DECREF(exception);
        }
    }
    Py_XDECREF(ranks);
    Py_XDECREF(errors);
}

PyObject *call_fail(struct py_call *call, muster_status status, const char *format, ...)
{
    if (!call->failed) {
        struct text message = {0};
        va_list arguments;
        va_start(arguments, format);
        text_add_list(&message, format, arguments);
        va_end(arguments);
        error_set(&call->error, status, "%s", message.chars);
        raise_error(&call->error);
        call->failed = true;
    }
    return NULL;
}

PyObject *call_keep(struct py_call *call, PyObject *object)
{
    if (object == NULL || PyList_Append(call->temporaries, object) != 0) {
        call->failed = true;
    }
    Py_XDECREF(object);
    return call->failed ? NULL : object;
}

static void free_allocation(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

void *call_allocate(struct py_call *call, size_t count, size_t size)
{
    if (call->failed) {
        return NULL;
    }
    void *memory = calloc(MAX(count, 1), size);
    PyObject *capsule =
        memory == NULL ? PyErr_NoMemory() : PyCapsule_New(memory, NULL, free_allocation);
    if (capsule == NULL) {
        free(memory);
        call->failed = true;
        return NULL;
    }
    return call_keep(call, capsule) == NULL ? NULL : memory;
}

/* --- Without the GIL */

static void release_gil(struct py_call *call)
{
    if (call->used[0] != NULL) {
        call->used[0]->root->inside++;
    }
    call->thread = PyEval_SaveThread();
}

/* A daemon thread may never return from this, so it is counted out first. */
static void acquire_gil(struct py_call *call)
{
    if (call->used[0] != NULL) {
        call->used[0]->root->inside--;
    }
    PyEval_RestoreThread(call->thread);
    call->thread = NULL;
}

static bool is_closed(const struct py_call *call)
{
    return handle_closed(call->used[0]) != NULL || handle_closed(call->used[1]) != NULL;
}

bool call_is_interrupted(void *unused)
{
    (void)unused;
    struct py_call *call = current;
    if (call == NULL || call->thread == NULL) {
        return false; /* A thread of the library, or the freeing of an object. */
    }
    /* Only the main thread runs signal handlers, and only it is sure to get the GIL back. */
    if (call->interruption.type == NULL && thread_id() == getpid()) {
        PyThreadState *thread = call->thread;
        call->thread = NULL;
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() != 0) {
            call->interruption = exception_take();
        }
        call->thread = PyEval_SaveThread();
    }
    return call->interruption.type != NULL || is_closed(call);
}

void call_log_unreachable(void *unused, const char *why)
{
    (void)unused;
    struct py_call *call = current;
    if (call->interruption.type != NULL || !Py_IsInitialized()) {
        return; /* Taking the GIL during the shutdown would end a daemon thread in mid-call. */
    }
    acquire_gil(call);
    PyObject *logging = PyImport_ImportModule("logging");
    PyObject *logger =
        logging == NULL ? NULL : PyObject_CallMethod(logging, "getLogger", "s", "muster");
    PyObject *result = logger == NULL
                           ? NULL
                           : PyObject_CallMethod(logger, "warning", "sN",
                                                 "muster: still waiting for the store: %s",
                                                 PyUnicode_FromFormat("%s", why));
    if (result == NULL) {
        call->interruption = exception_take(); /* A signal handler may have run meanwhile. */
    }
    Py_XDECREF(result);
    Py_XDECREF(logger);
    Py_XDECREF(logging);
    release_gil(call);
}

bool call_enter(struct py_call *call)
{
    if (call->failed) {
        return false;
    }
    call->collective.group = NULL; /* From here on, the library tells the peers. */
    release_gil(call);
    return true;
}

bool call_return(struct py_call *call, muster_status status)
{
    acquire_gil(call);
    if (status == MUSTER_INTERRUPTED && is_closed(call)) {
        call_fail(call, status, "the wait ended because leave(), free() or close() was called");
    } else if (status != MUSTER_OK) {
        raise_error(&call->error);
        call->failed = true;
    }
    return status == MUSTER_OK;
}

/* --- Waiting for other threads */

/* Polling needs no lock, which a fork or a vanished daemon thread could leave held. */
static bool pause_briefly(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    usleep(1000);
    PyEval_RestoreThread(thread);
    return PyErr_CheckSignals() == 0;
}

void call_pin(struct py_call *call, struct handle *handle)
{
    while (!call->failed && handle->frees > 0 && !handle_is_inherited(handle)) {
        call->failed = !pause_briefly();
    }
    if (!call->failed) {
        handle->pins++;
        call->pinned = handle;
    }
}

static bool finish_closing(struct handle *handle)
{
    /* Another thread may be closing it too, or its owner. */
    while (handle->object == NULL ? handle->frees > 0 : !handle_is_idle(handle)) {
        if (!pause_briefly()) {
            return false;
        }
    }
    if (handle->object != NULL) {
        handle_release(handle);
    }
    return true;
}

PyObject *call_close(struct py_call *call, struct handle *handle)
{
    if (handle->lifetime == BORROWED || handle_is_inherited(handle)) {
        return Py_NewRef(Py_None);
    }
    handle->closing = true;
    /* This thread cannot wait for a call that it is itself inside. */
    while (call->outer != NULL) {
        call = call->outer;
    }
    if (call->postponed == NULL && (call->postponed = PyList_New(0)) == NULL) {
        return NULL;
    }
    return PyList_Append(call->postponed, handle->capsule) == 0 ? Py_NewRef(Py_None) : NULL;
}

/* The call's own exception outranks one that interrupts this. */
static bool close_postponed(PyObject *capsules)
{
    struct exception exception = exception_take();
    bool closed = true;
    for (Py_ssize_t i = 0; closed && i < PyList_Size(capsules); i++) {
        closed = finish_closing(handle_of(PyList_GetItem(capsules, i)));
    }
    if (exception.type != NULL) {
        exception_restore(exception);
    }
    return closed;
}

/* --- The call as a whole */

/* Returns the rank that a wrong argument such as "1" or 1.0 meant, or -1. */
static int guess_rank(PyObject *given)
{
    PyObject *number = PyNumber_Long(given);
    long rank = number == NULL ? -1 : PyLong_AsLong(number);
    Py_XDECREF(number);
    PyErr_Clear();
    return rank >= 0 && rank <= INT_MAX ? (int)rank : -1;
}

static void tell_peers(struct py_call *call, const muster_error *cause)
{
    const struct collective_ref *collective = &call->collective;
    int peer = collective->kind == COLLECTIVE_PAIR ? guess_rank(collective->ranks) : -1;
    size_t count =
        collective->kind == COLLECTIVE_CREATE ? (size_t)PyTuple_Size(collective->ranks) : 0;
    int *members = calloc(count + 1, sizeof *members);
    for (size_t i = 0; members != NULL && i < count; i++) {
        members[i] = guess_rank(PyTuple_GetItem(collective->ranks, (Py_ssize_t)i));
    }
    release_gil(call);
    if (collective->kind == COLLECTIVE_PLAIN) {
        group_fail_collective(collective->group, collective->name, cause, NULL);
    } else if (collective->kind == COLLECTIVE_COMM) {
        group_fail_comm_open(collective->group, cause);
    } else if (collective->kind == COLLECTIVE_PAIR) {
        group_fail_comm_pair(collective->group, peer, cause);
    } else if (members != NULL) {
        group_fail_create(collective->group, collective->name, members, count, cause);
    }
    acquire_gil(call);
    free(members);
}

/* Fails the collective for the peers after an argument could not be converted. */
static void fail_collective(struct py_call *call)
{
    struct exception exception = exception_take();
    PyObject *text = PyObject_Str(exception.value);
    const char *chars = text == NULL ? NULL : PyUnicode_AsUTF8AndSize(text, NULL);
    muster_error cause;
    error_set(&cause, MUSTER_INVALID, "%s", chars == NULL ? "an argument is wrong" : chars);
    Py_XDECREF(text);
    PyErr_Clear();

    tell_peers(call, &cause);
    exception_restore(exception);
}

PyObject *call_binding(const struct binding *binding, PyObject *arguments)
{
    struct py_call call = {.arguments = arguments, .temporaries = PyList_New(0), .outer = current};
    if (call.temporaries == NULL) {
        return NULL;
    }
    current = &call;
    PyObject *result = binding->function(&call);
    if (call.failed && call.collective.group != NULL) {
        fail_collective(&call);
    }
    if (call.interruption.type != NULL) {
        Py_CLEAR(result);
        exception_restore(call.interruption);
    }

    if (call.pinned != NULL) {
        call.pinned->pins--;
    }
    for (size_t i = 0; i < LENGTH(call.used); i++) {
        handle_use(call.used[i], -1);
    }
    current = call.outer;
    if (call.postponed != NULL && !close_postponed(call.postponed)) {
        Py_CLEAR(result);
    }
    Py_XDECREF(call.postponed);
    Py_DECREF(call.temporaries);
    return result;
}
