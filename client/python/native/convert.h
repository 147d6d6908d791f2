/*
 * Converts between Python's values and the library's. take_*() consumes a call's next argument. A
 * wrong type raises TypeError, and any other fault raises muster.Error. give_*() frees what it
 * converts.
 */
#pragma once

#include "call.h"

/* A borrowed reference. */
PyObject *take_object(struct py_call *call);

/* Consumes the next argument only if it is None. */
bool take_none(struct py_call *call);

/*
 * Calls the next argument, and goes on with the tuple that it returns. Arguments that take Python
 * code to prepare come this way, so that a failure of that code fails the collective too.
 */
void take_from_function(struct py_call *call);

void *take_handle(struct py_call *call, enum handle_kind kind);

/* From here on, a bad argument fails the collective too. It does nothing after a failure. */
void expect_collective(struct py_call *call, struct collective_ref collective);

/* Takes a collective's group and name, which may be NULL, and calls expect_collective(). */
struct collective_ref take_collective(struct py_call *call, const char *default_name);

bool take_bool(struct py_call *call);
int take_int(struct py_call *call);
int take_int_or_unset(struct py_call *call);
int64_t take_int64(struct py_call *call);
uint64_t take_uint64(struct py_call *call);

/* Seconds, as milliseconds. None gives -1: MUSTER_DEFAULT_TIMEOUT or MUSTER_UNSET. */
int64_t take_duration(struct py_call *call);

/* The index of a str among `choices`, which has them separated by ", ". */
int take_choice(struct py_call *call, const char *choices);

const char *take_text(struct py_call *call);
const char *take_text_or_null(struct py_call *call);

/* A str as UTF-8, or a bytes-like object. */
muster_view take_view(struct py_call *call);

struct buffer {
    void *data;
    size_t size, item_size;
    const char *format; /* As in Python's struct module. */
};
struct buffer take_buffer(struct py_call *call, bool writable);
struct buffer buffer_of(struct py_call *call, PyObject *object, bool writable);
int int_of(struct py_call *call, PyObject *object);
const int *ints_of(struct py_call *call, PyObject *tuple, size_t count);

/* These take any iterable. take_items() returns a tuple. */
PyObject *take_items(struct py_call *call, size_t *count);
const int *take_ints(struct py_call *call, size_t *count);
const muster_view *take_views(struct py_call *call, size_t *count);

/* Each of these takes one argument for each field of its config. */
muster_layout_config take_layout_config(struct py_call *call);
muster_comm_config take_comm_config(struct py_call *call);

PyObject *give_none(void);
/* Returns None, or NULL for a call that failed. */
PyObject *none_if(bool succeeded);
PyObject *give_bytes(muster_bytes *bytes);
PyObject *give_bytes_or_none(muster_bytes *bytes);
PyObject *give_list(muster_list *list);

/* A list. It frees nothing. */
PyObject *give_ints(const int *numbers, size_t count);

/* Returns the handle that an object has already, or else makes one with handle_new(). */
PyObject *give_cached(enum handle_kind kind, void *object, struct handle *owner,
                      enum lifetime lifetime);

/* Returns the handle of a named object of the call's world. Fails if it is being made or freed. */
PyObject *give_found(struct py_call *call, enum handle_kind kind, const void *object);
