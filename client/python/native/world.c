/* The bindings of muster/world.h, and of the other calls that concern the whole job. */
#include "convert.h"

#include <fcntl.h>

#include "common/gpus.h"
#include "sdk/binding.h"

static muster_config take_config(struct py_call *call)
{
    muster_config config = MUSTER_CONFIG_INIT;
    config.interrupted = call_is_interrupted;
    config.unreachable = call_log_unreachable;
    config.addr = take_text_or_null(call);
    config.job = take_text_or_null(call);
    config.token = take_text_or_null(call);
    config.token_file = take_text_or_null(call);
    config.tls_ca = take_text_or_null(call);
    config.tls_cert = take_text_or_null(call);
    config.tls_key = take_text_or_null(call);
    config.timeout_ms = take_duration(call);
    return config;
}

static PyObject *py_join(struct py_call *call)
{
    muster_config config = take_config(call);
    config.host = take_text_or_null(call);
    config.topology = take_text_or_null(call);
    config.world_size = take_int_or_unset(call);
    config.rank = take_int_or_unset(call);
    config.node_rank = take_int_or_unset(call);
    config.threads = take_int_or_unset(call);
    config.thread = take_int_or_unset(call);
    config.attempt = take_none(call) ? MUSTER_UNSET : take_int64(call);
    config.lease_ms = take_duration(call);
    muster_group *world = NULL;
    return RUN(call, muster_join(&config, &world, &call->error))
               ? handle_new(HANDLE_GROUP, world, NULL, KEPT)
               : NULL;
}

static PyObject *py_join_next(struct py_call *call)
{
    const muster_group *old = take_handle(call, HANDLE_GROUP);
    int64_t timeout_ms = take_duration(call);
    muster_group *next = NULL;
    return RUN(call, world_join_next(old, timeout_ms, &next, &call->error))
               ? handle_new(HANDLE_GROUP, next, NULL, KEPT)
               : NULL;
}

static PyObject *py_replaced(struct py_call *call)
{
    const muster_group *world = take_handle(call, HANDLE_GROUP);
    int size = call->failed ? 0 : muster_size(world);
    int *ranks = call_allocate(call, (size_t)size, sizeof *ranks);
    size_t count = 0;
    for (int rank = 0; rank < size && ranks != NULL; rank++) {
        if (muster_is_replaced(world, rank)) {
            ranks[count++] = rank;
        }
    }
    return call->failed ? NULL : give_ints(ranks, count);
}

static PyObject *py_connect(struct py_call *call)
{
    muster_config config = take_config(call);
    muster_keys *keys = NULL;
    return RUN(call, muster_connect(&config, &keys, &call->error))
               ? handle_new(HANDLE_KEYS, keys, NULL, COLLECTED)
               : NULL;
}

static PyObject *py_close(struct py_call *call)
{
    PyObject *capsule = take_object(call);
    struct handle *handle = capsule == NULL ? NULL : handle_of(capsule);
    return handle == NULL ? NULL : call_close(call, handle);
}

/*
 * Only on_exit() learns the exit code. Called from Python's own atexit, this registers after the
 * collective libraries have, and so runs while they still work.
 */
static PyObject *py_leave_at_exit(struct py_call *call)
{
    (void)call;
    return on_exit(handle_leave_all, NULL) == 0 ? give_none() : PyErr_NoMemory();
}

static PyObject *py_version(struct py_call *call)
{
    (void)call;
    return PyUnicode_FromString(muster_version());
}

/* Lists the bus ids of the visible GPUs, without integrated graphics. It starts their driver. */
static PyObject *py_gpu_bus_ids(struct py_call *call)
{
    (void)call;
    PyThreadState *thread = PyEval_SaveThread();
    struct gpus gpus = gpus_find_here(ANY_VENDOR);
    PyEval_RestoreThread(thread);
    int count = gpus.integrated ? 0 : gpus.count;
    PyObject *ids = PyList_New(count);
    for (int i = 0; i < count && ids != NULL; i++) {
        PyObject *id = PyBytes_FromString(i < MOST_GPUS ? gpus.bus_ids[i] : "");
        if (id == NULL || PyList_SetItem(ids, i, id) != 0) {
            Py_CLEAR(ids);
        }
    }
    return ids;
}

static PyObject *py_world_facts(struct py_call *call)
{
    const muster_group *world = take_handle(call, HANDLE_GROUP);
    return call->failed ? NULL
                        : Py_BuildValue("yyiiiii", muster_job(world), muster_host(world),
                                        muster_generation(world), muster_node_rank(world),
                                        muster_node_count(world), muster_local_rank(world),
                                        muster_local_size(world));
}

static PyObject *py_keys(struct py_call *call)
{
    const muster_group *world = take_handle(call, HANDLE_GROUP);
    bool of_job = take_bool(call);
    if (call->failed) {
        return NULL;
    }
    muster_keys *keys = of_job ? muster_job_keys(world) : muster_generation_keys(world);
    return handle_new(HANDLE_KEYS, keys, call->used[0]->root, BORROWED);
}

static PyObject *py_abort(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *message = take_text(call);
    return none_if(RUN(call, muster_abort(group, message, &call->error)));
}

static PyObject *py_progress(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    uint64_t progress = take_uint64(call);
    if (call->failed) {
        return NULL;
    }
    muster_progress(group, progress);
    return give_none();
}

static PyObject *py_alarm_fd(struct py_call *call)
{
    const muster_group *group = take_handle(call, HANDLE_GROUP);
    return call->failed ? NULL : PyLong_FromLong(muster_alarm_fd(group));
}

/* A thread of the library must not enter Python, which may be shutting down. */
static void write_alarm(void *context, const muster_error *alarm)
{
    (void)alarm;
    /* If the pipe is full, its reader has enough to wake for. */
    ssize_t ignored = write(*(const int *)context, "!", 1);
    (void)ignored;
}

/* Copies the non-blocking write end of a pipe, and closes the one before. -1 only closes. */
static PyObject *py_send_alarms(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    int fd = take_int(call);
    if (call->failed) {
        return NULL;
    }
    /* The GIL keeps these steps together. The callback needs none, so it cannot hold them up. */
    int *alarm_pipe = &call->used[0]->root->alarm_pipe;
    muster_status status = muster_on_alarm(group, NULL, NULL, &call->error);
    if (*alarm_pipe >= 0) {
        close(*alarm_pipe);
    }
    *alarm_pipe = -1;
    if (status == MUSTER_OK && fd >= 0) {
        *alarm_pipe = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (*alarm_pipe < 0) {
            return PyErr_SetFromErrno(PyExc_OSError);
        }
        status = muster_on_alarm(group, write_alarm, alarm_pipe, &call->error);
    }
    return none_if(RUN(call, status));
}

const struct binding WORLD_BINDINGS[] = {
    {"join", py_join},
    {"join_next", py_join_next},
    {"replaced", py_replaced},
    {"connect", py_connect},
    {"close", py_close},
    {"leave_at_exit", py_leave_at_exit},
    {"version", py_version},
    {"gpu_bus_ids", py_gpu_bus_ids},
    {"world_facts", py_world_facts},
    {"keys", py_keys},
    {"abort", py_abort},
    {"progress", py_progress},
    {"alarm_fd", py_alarm_fd},
    {"send_alarms", py_send_alarms},
    {0},
};
