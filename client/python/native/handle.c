/* Tracks the library's objects for Python, and frees each only when no call is using it. */
#include "handle.h"

#include "base/clock.h"
#include "muster/muster.h"

enum {
    EXIT_TIMEOUT_MS = 5000
};

static const char CAPSULE_NAME[] = "muster.handle";

/* The handles without an owner. */
static struct list roots = {&roots, &roots};

static bool is_world(const struct handle *handle)
{
    return handle->kind == HANDLE_GROUP && handle->owner == NULL;
}

static void free_object(const struct handle *handle, void *object)
{
    switch (handle->kind) {
    case HANDLE_KEYS:
        muster_disconnect(object);
        break;
    case HANDLE_GROUP:
        (is_world(handle) ? muster_leave : muster_group_free)(object);
        break;
    case HANDLE_LAYOUT:
        muster_layout_free(object);
        break;
    case HANDLE_MESH:
        muster_mesh_free(object);
        break;
    case HANDLE_NETWORK:
        muster_network_free(object);
        break;
    case HANDLE_COMM:
        muster_comm_free(object);
        break;
    }
}

static void on_last_reference(PyObject *capsule)
{
    struct handle *handle = handle_of(capsule);
    if (handle->lifetime == COLLECTED && !handle_is_inherited(handle) &&
        handle_closed(handle) == NULL) {
        handle_release(handle);
    }
    list_remove(&handle->link);
    if (handle->owner != NULL) {
        Py_DECREF(handle->owner->capsule);
    }
    free(handle);
}

PyObject *handle_new(enum handle_kind kind, void *object, struct handle *owner,
                     enum lifetime lifetime)
{
    if (object == NULL) {
        return Py_NewRef(Py_None);
    }
    struct handle *handle = malloc(sizeof *handle);
    if (handle == NULL) {
        return PyErr_NoMemory();
    }
    PyObject *capsule = PyCapsule_New(handle, CAPSULE_NAME, on_last_reference);
    if (capsule == NULL) {
        free(handle);
        return NULL;
    }
    *handle = (struct handle){
        .kind = kind,
        .lifetime = lifetime,
        .object = object,
        .capsule = capsule,
        .process = getpid(),
        .owner = owner,
        .root = owner == NULL ? handle : owner->root,
        .alarm_pipe = -1,
    };
    list_init(&handle->children);
    list_append(owner == NULL ? &roots : &owner->children, &handle->link);
    if (owner != NULL) {
        Py_INCREF(owner->capsule);
    }
    if (lifetime == KEPT) {
        Py_INCREF(capsule);
    }
    return capsule;
}

struct handle *handle_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, CAPSULE_NAME);
}

struct handle *handle_find(struct handle *top, enum handle_kind kind, const void *object)
{
    if (top->kind == kind && top->object == object) {
        return top;
    }
    LIST_EACH (struct handle, child, &top->children, link) {
        struct handle *found = handle_find(child, kind, object);
        if (found != NULL) {
            return found;
        }
    }
    return NULL;
}

const struct handle *handle_closed(const struct handle *handle)
{
    const struct handle *closed = NULL;
    for (; handle != NULL; handle = handle->owner) {
        if (handle->closing) {
            closed = handle;
        }
    }
    return closed;
}

bool handle_is_inherited(const struct handle *handle)
{
    return handle->root->process != getpid();
}

void handle_use(struct handle *handle, int change)
{
    for (; handle != NULL; handle = handle->owner) {
        handle->uses += change;
    }
}

bool handle_is_idle(const struct handle *handle)
{
    for (const struct handle *owner = handle->owner; owner != NULL; owner = owner->owner) {
        if (owner->pins > 0) {
            return false;
        }
    }
    return handle->uses == 0;
}

/* This comes before the freeing, since the library may hand out the same address right after. */
static void forget_object(struct handle *handle)
{
    handle->object = NULL;
    list_remove(&handle->link);
    struct handle *child = NULL;
    while ((child = LIST_FRONT(&handle->children, struct handle, link)) != NULL) {
        PyObject *capsule = Py_NewRef(child->capsule);
        forget_object(child);
        Py_DECREF(capsule);
    }
    if (handle->lifetime == KEPT) {
        Py_DECREF(handle->capsule); /* The caller holds another reference. */
    }
}

static void count_freeing(struct handle *handle, int change)
{
    handle_use(handle, change);
    for (; handle != NULL; handle = handle->owner) {
        handle->frees += change;
    }
}

void handle_release(struct handle *handle)
{
    void *object = handle->object;
    handle->closing = true;
    forget_object(handle);

    count_freeing(handle, +1);
    handle->root->inside++;
    PyThreadState *thread = PyEval_SaveThread();
    free_object(handle, object);
    handle->root->inside--;
    PyEval_RestoreThread(thread);
    count_freeing(handle, -1);

    if (handle->alarm_pipe >= 0) {
        close(handle->alarm_pipe);
    }
}

/* Daemon threads can never run Python again, so only those inside the library matter. */
void handle_leave_all(int exit_code, void *unused)
{
    (void)unused;
    if (exit_code != 0) {
        return;
    }
    LIST_EACH (struct handle, root, &roots, link) {
        if (!is_world(root) || handle_is_inherited(root)) {
            continue;
        }
        root->closing = true;
        uint64_t deadline_ms = clock_now_ms() + EXIT_TIMEOUT_MS;
        while (root->inside > 0 && clock_now_ms() < deadline_ms) {
            usleep(1000);
        }
        if (root->inside == 0) {
            list_remove(&root->link);
            muster_leave(root->object);
        }
    }
}
