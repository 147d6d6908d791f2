/* Converts a call's arguments from Python's values, and its results back. */
#include "convert.h"

#include <inttypes.h>
#include <math.h>

#include "base/parse.h"
#include "buffer.h"

/* The wire's longest wait, some 49 days, stands in for infinity. */
static const double LONGEST_MS = UINT32_MAX;

static void fail_type(struct py_call *call, const char *expected, PyObject *object)
{
    PyObject *type = PyObject_GetAttrString((PyObject *)Py_TYPE(object), "__name__");
    if (type != NULL) {
        PyErr_Format(PyExc_TypeError, "expected %s, not %S", expected, type);
        Py_DECREF(type);
    }
    call->failed = true;
}

/* Notes the exception that a conversion may have left. If the value was at fault, says `fault`. */
static void check_conversion(struct py_call *call, const char *fault)
{
    if (PyErr_ExceptionMatches(PyExc_OverflowError) || PyErr_ExceptionMatches(PyExc_UnicodeError)) {
        PyErr_Clear();
        call_fail(call, MUSTER_INVALID, "%s", fault);
    }
    call->failed = PyErr_Occurred() != NULL;
}

PyObject *take_object(struct py_call *call)
{
    PyObject *object = call->failed ? NULL : PyTuple_GetItem(call->arguments, call->taken++);
    call->failed = object == NULL;
    return object;
}

bool take_none(struct py_call *call)
{
    if (take_object(call) == Py_None) {
        return true;
    }
    call->taken--;
    return false;
}

void take_from_function(struct py_call *call)
{
    PyObject *function = take_object(call);
    call->arguments = function == NULL ? NULL : call_keep(call, PyObject_CallNoArgs(function));
    call->taken = 0;
}

/* --- Handles */

static const char *describe_closed(const struct handle *closed)
{
    switch (closed->kind) {
    case HANDLE_KEYS:
        return "the connection was closed; connect again";
    case HANDLE_GROUP:
        return closed->owner == NULL ? "this rank has left its world; join again"
                                     : "the group was freed, with all that was made on it";
    case HANDLE_MESH:
        return "the mesh was freed, with its groups and communicators";
    default:
        return "the communicator was freed; open it again";
    }
}

void *take_handle(struct py_call *call, enum handle_kind kind)
{
    PyObject *capsule = take_object(call);
    struct handle *handle = capsule == NULL ? NULL : handle_of(capsule);
    if (handle == NULL) {
        call->failed = true;
        return NULL;
    }
    const struct handle *closed = handle_closed(handle);
    if (handle->kind != kind) {
        return call_fail(call, MUSTER_INVALID, "an argument is the wrong kind of Muster object");
    }
    if (closed != NULL) {
        return call_fail(call, MUSTER_INVALID, "%s", describe_closed(closed));
    }
    /* A network belongs to no world, so it may follow any other handle. */
    if (call->used[0] != NULL && call->used[0]->root != handle->root && kind != HANDLE_NETWORK) {
        return call_fail(call, MUSTER_INVALID, "the arguments belong to different worlds");
    }
    call->used[call->used[0] != NULL] = handle;
    handle_use(handle, +1);
    return handle->object;
}

void expect_collective(struct py_call *call, struct collective_ref collective)
{
    if (!call->failed) {
        call->collective = collective;
    }
}

struct collective_ref take_collective(struct py_call *call, const char *default_name)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text_or_null(call);
    expect_collective(
        call, (struct collective_ref){.group = group, .name = name == NULL ? default_name : name});
    return (struct collective_ref){.group = group, .name = name};
}

/* --- Numbers */

bool take_bool(struct py_call *call)
{
    PyObject *object = take_object(call);
    int truth = object == NULL ? -1 : PyObject_IsTrue(object);
    call->failed = truth < 0;
    return truth > 0;
}

static int64_t int64_of(struct py_call *call, PyObject *object)
{
    if (call->failed) {
        return 0;
    }
    int64_t number = PyLong_AsLongLong(object);
    check_conversion(call, "a number does not fit in 64 bits");
    return number;
}

int int_of(struct py_call *call, PyObject *object)
{
    int64_t number = int64_of(call, object);
    if (number < INT_MIN || number > INT_MAX) {
        call_fail(call, MUSTER_INVALID, "%" PRId64 " does not fit in 32 bits", number);
        return 0;
    }
    return (int)number;
}

int take_int(struct py_call *call)
{
    return int_of(call, take_object(call));
}

int take_int_or_unset(struct py_call *call)
{
    return take_none(call) ? MUSTER_UNSET : take_int(call);
}

int64_t take_int64(struct py_call *call)
{
    return int64_of(call, take_object(call));
}

uint64_t take_uint64(struct py_call *call)
{
    PyObject *object = take_object(call);
    PyObject *index = object == NULL ? NULL : call_keep(call, PyNumber_Index(object));
    if (index == NULL) {
        return 0;
    }
    uint64_t number = PyLong_AsUnsignedLongLong(index);
    check_conversion(call, "a number is negative or does not fit in 64 bits");
    return number;
}

static muster_view utf8_of(struct py_call *call, PyObject *string)
{
    Py_ssize_t size = 0;
    const char *chars = PyUnicode_AsUTF8AndSize(string, &size);
    check_conversion(call, "a str holds a lone surrogate, which UTF-8 cannot encode");
    return muster_data(chars, chars == NULL ? 0 : (size_t)size);
}

static int64_t duration_of_text(struct py_call *call, muster_view text)
{
    uint32_t ms = 0;
    struct text why;
    if (text.data != NULL && !parse_duration(text.data, &ms, &why)) {
        call_fail(call, MUSTER_INVALID, "%s", why.chars);
    }
    return ms;
}

int64_t take_duration(struct py_call *call)
{
    PyObject *object = take_object(call);
    if (object == NULL || object == Py_None) {
        return -1;
    }
    if (PyUnicode_Check(object)) {
        return duration_of_text(call, utf8_of(call, object));
    }
    if (!PyNumber_Check(object) && PyObject_HasAttrString(object, "total_seconds")) {
        object = call_keep(call, PyObject_CallMethod(object, "total_seconds", NULL));
    }
    double seconds = object != NULL ? PyFloat_AsDouble(object) : 0;
    check_conversion(call, "a time is too long; use math.inf");
    if (!(seconds >= 0)) {
        call_fail(call, MUSTER_INVALID, "a time must be 0 or more seconds, or None, not %g",
                  seconds);
        return -1;
    }
    /* Only 0 means "do not wait". */
    return (int64_t)fmin(seconds > 0 ? fmax(round(seconds * 1000), 1) : 0, LONGEST_MS);
}

/* --- Text and bytes */

const char *take_text(struct py_call *call)
{
    PyObject *object = take_object(call);
    if (object == NULL) {
        return NULL;
    }
    if (!PyUnicode_Check(object)) {
        fail_type(call, "a str", object);
        return NULL;
    }
    muster_view text = utf8_of(call, object);
    if (text.data != NULL && strlen(text.data) != text.size) {
        call_fail(call, MUSTER_INVALID, "%s has a NUL character, which only keys and values may",
                  QUOTED_BYTES(text.data, text.size));
    }
    return text.data;
}

const char *take_text_or_null(struct py_call *call)
{
    return take_none(call) ? NULL : take_text(call);
}

int take_choice(struct py_call *call, const char *choices)
{
    const char *text = take_text(call);
    if (text == NULL) {
        return 0;
    }
    const char *choice = choices;
    for (int index = 0; *choice != '\0'; index++) {
        size_t length = strcspn(choice, ",");
        if (strlen(text) == length && memcmp(text, choice, length) == 0) {
            return index;
        }
        choice += length + strspn(choice + length, ", ");
    }
    call_fail(call, MUSTER_INVALID, "%s is not one of: %s", QUOTED(text), choices);
    return 0;
}

/* Whether a struct format has Python objects, as opposed to field names with an 'O'. */
static bool holds_objects(const char *format)
{
    bool in_name = false;
    for (; *format != '\0' && (in_name || *format != 'O'); format++) {
        in_name ^= *format == ':';
    }
    return *format != '\0';
}

struct buffer buffer_of(struct py_call *call, PyObject *object, bool writable)
{
    struct buffer buffer = {.format = "", .item_size = 1};
    if (!call->failed && !PyObject_CheckBuffer(object)) {
        fail_type(call, "a bytes-like object", object);
    }
    /* While this memoryview lives, the object can neither move nor free its memory. */
    PyObject *memory = call->failed ? NULL : call_keep(call, PyMemoryView_FromObject(object));
    Py_buffer view;
    if (memory == NULL || PyObject_GetBuffer(memory, &view, PyBUF_FULL_RO) != 0) {
        call->failed = true;
        return buffer;
    }
    if (writable && view.readonly) {
        fail_type(call, "a writable buffer", object);
    } else if (!PyBuffer_IsContiguous(&view, 'C')) {
        call_fail(call, MUSTER_INVALID, "the buffer is not C-contiguous; pass a copy that is");
    } else if (holds_objects(view.format)) {
        call_fail(call, MUSTER_INVALID, "the buffer holds Python objects; pass numbers or bytes");
    } else {
        buffer = (struct buffer){view.buf, (size_t)view.len, (size_t)view.itemsize, view.format};
    }
    PyBuffer_Release(&view);
    return buffer;
}

struct buffer take_buffer(struct py_call *call, bool writable)
{
    return buffer_of(call, take_object(call), writable);
}

static muster_view view_of(struct py_call *call, PyObject *object)
{
    if (!call->failed && PyUnicode_Check(object)) {
        return utf8_of(call, object);
    }
    struct buffer buffer = buffer_of(call, object, false);
    return muster_data(buffer.data, buffer.size);
}

muster_view take_view(struct py_call *call)
{
    return view_of(call, take_object(call));
}

/* --- Sequences */

PyObject *take_items(struct py_call *call, size_t *count)
{
    PyObject *object = take_object(call);
    if (object != NULL && (PyUnicode_Check(object) || PyBytes_Check(object))) {
        fail_type(call, "a list", object); /* Its characters are surely not meant. */
    }
    PyObject *items = call->failed ? NULL : call_keep(call, PySequence_Tuple(object));
    *count = items == NULL ? 0 : (size_t)PyTuple_Size(items);
    return items;
}

const int *ints_of(struct py_call *call, PyObject *tuple, size_t count)
{
    int *numbers = call_allocate(call, count, sizeof *numbers);
    for (size_t i = 0; numbers != NULL && i < count; i++) {
        numbers[i] = int_of(call, PyTuple_GetItem(tuple, (Py_ssize_t)i));
    }
    return numbers;
}

const int *take_ints(struct py_call *call, size_t *count)
{
    PyObject *items = take_items(call, count);
    return ints_of(call, items, *count);
}

const muster_view *take_views(struct py_call *call, size_t *count)
{
    PyObject *items = take_items(call, count);
    muster_view *views = call_allocate(call, *count, sizeof *views);
    for (size_t i = 0; views != NULL && i < *count; i++) {
        views[i] = view_of(call, PyTuple_GetItem(items, (Py_ssize_t)i));
    }
    return views;
}

/* --- Results */

/* Py_RETURN_NONE of newer headers takes no reference, which older interpreters need. */
PyObject *give_none(void)
{
    return Py_NewRef(Py_None);
}

PyObject *none_if(bool succeeded)
{
    return succeeded ? give_none() : NULL;
}

PyObject *give_bytes(muster_bytes *bytes)
{
    PyObject *result = PyBytes_FromStringAndSize(bytes->data, (Py_ssize_t)bytes->size);
    muster_bytes_free(bytes);
    return result;
}

PyObject *give_bytes_or_none(muster_bytes *bytes)
{
    return bytes->data == NULL ? give_none() : give_bytes(bytes);
}

/* Takes over both references. If `item` is NULL, so is the result. */
static PyObject *with_item(PyObject *list, size_t index, PyObject *item)
{
    if (item == NULL || PyList_SetItem(list, (Py_ssize_t)index, item) != 0) {
        Py_CLEAR(list);
    }
    return list;
}

PyObject *give_list(muster_list *list)
{
    PyObject *result = PyList_New((Py_ssize_t)list->count);
    for (size_t i = 0; result != NULL && i < list->count; i++) {
        muster_view item = list->items[i];
        result = with_item(result, i, PyBytes_FromStringAndSize(item.data, (Py_ssize_t)item.size));
    }
    muster_list_free(list);
    return result;
}

PyObject *give_ints(const int *numbers, size_t count)
{
    PyObject *result = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; result != NULL && i < count; i++) {
        result = with_item(result, i, PyLong_FromLong(numbers[i]));
    }
    return result;
}

PyObject *give_cached(enum handle_kind kind, void *object, struct handle *owner,
                      enum lifetime lifetime)
{
    const struct handle *known = handle_find(owner->root, kind, object);
    return known != NULL ? Py_NewRef(known->capsule) : handle_new(kind, object, owner, lifetime);
}

PyObject *give_found(struct py_call *call, enum handle_kind kind, const void *object)
{
    const struct handle *known = handle_find(call->used[0]->root, kind, object);
    if (known == NULL || known->lifetime != KEPT || handle_closed(known) != NULL) {
        return call_fail(call, MUSTER_NOT_FOUND, "another thread is just making or freeing it");
    }
    return Py_NewRef(known->capsule);
}
