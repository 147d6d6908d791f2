/* The NCCL backend. */
#include <limits.h>

#include "backends/ccl.h"
#include "backends/cuda.h"
#include "backends/library.h"
#include "backends/nccl_abi.h"
#include "backends/nccl_setting.h"

enum {
    LAST_CALL_MS = 25 * 1000
};

struct nccl {
    struct driver driver;
    struct ccl_calls ccl;
    int (*make_id)(void *id);
    int (*init)(void **comm, int size, struct nccl_id id, int rank, void *config);
    int (*async_error)(void *comm, int *result);
    int (*abort)(void *comm);
    int (*destroy)(void *comm);
    /* Older releases lack these. */
    int (*init_scalable)(void **comm, int size, int rank, int id_count, void *ids, void *config);
    int (*split)(void *comm, int color, int key, void **child, void *config);
    int (*shrink)(void *comm, int *excluded, int count, void **child, void *config, int flags);
    int (*revoke)(void *comm, int flags);

    struct cuda cuda;
    void *no_child; /* Where a split that gives the caller nothing may write, even later. */
    union {
        struct nccl_config head;
        size_t words[LENGTH(((struct comm_options *)0)->nccl_config)];
    } config;
};

static const struct symbol SYMBOLS[] = {
    CCL_SYMBOLS(struct nccl, "nccl"),
    REQUIRED_SYMBOL(struct nccl, make_id, "ncclGetUniqueId"),
    REQUIRED_SYMBOL(struct nccl, init, "ncclCommInitRankConfig"),
    REQUIRED_SYMBOL(struct nccl, async_error, "ncclCommGetAsyncError"),
    REQUIRED_SYMBOL(struct nccl, abort, "ncclCommAbort"),
    REQUIRED_SYMBOL(struct nccl, destroy, "ncclCommDestroy"),
    OPTIONAL_SYMBOL(struct nccl, init_scalable, "ncclCommInitRankScalable"),
    OPTIONAL_SYMBOL(struct nccl, split, "ncclCommSplit"),
    OPTIONAL_SYMBOL(struct nccl, shrink, "ncclCommShrink"),
    OPTIONAL_SYMBOL(struct nccl, revoke, "ncclCommRevoke"),
};

static const struct library LIBRARY = {
    .title = "NCCL",
    .variable = "MUSTER_NCCL_LIBRARY",
    .files = {"libnccl.so.2"},
    .wheel = "nvidia-nccl-cu12 or -cu13",
    .wheel_folders = {"nccl/lib"},
    .symbols = SYMBOLS,
    .symbol_count = LENGTH(SYMBOLS),
};

static struct nccl *nccl_of(struct driver *driver)
{
    return OWNER(driver, struct nccl, driver);
}

/*
 * Some releases copy a config by their own size, and read zero as a setting. So the room after
 * ours holds what they take for "unset", up to the first pointer.
 */
static void default_config(struct nccl *nccl)
{
    const int unset[] = {INT_MIN, INT_MIN, INT_MIN};
    nccl->config.head = (struct nccl_config){.size = sizeof(struct nccl_config),
                                             .magic = NCCL_ABI_CONFIG_MAGIC,
                                             .version = NCCL_ABI_CONFIG_VERSION};
    memcpy((char *)&nccl->config + offsetof(struct nccl_config, blocking) + sizeof(int), unset,
           sizeof unset);
}

static muster_status configure(struct nccl *nccl, const struct comm_options *options,
                               muster_error *error)
{
    if (options->nccl_config[0] != 0) {
        memcpy(nccl->config.words, options->nccl_config, sizeof nccl->config.words);
    } else {
        default_config(nccl);
    }
    if (nccl->config.head.magic != NCCL_ABI_CONFIG_MAGIC) {
        return error_set(error, MUSTER_INVALID,
                         "nccl_config is not one; start it from NCCL_CONFIG_INITIALIZER");
    }
    nccl->config.head.blocking = !options->nonblocking;
    char forced = nccl_setting("NCCL_COMM_BLOCKING").chars[0];
    nccl->driver.nonblocking = forced == '0' || (forced != '1' && options->nonblocking);
    return MUSTER_OK;
}

static muster_status nccl_prepare(struct driver *driver, const struct comm_options *options,
                                  muster_error *error)
{
    struct nccl *nccl = nccl_of(driver);
    muster_status status = library_load(&LIBRARY, nccl, error);
    driver->file = status == MUSTER_OK ? library_file(&LIBRARY, nccl) : NULL;
    status = status != MUSTER_OK ? status : cuda_prepare(&nccl->cuda, driver, options, error);
    if (status == MUSTER_OK && nccl_setting("NCCL_COMM_ID").chars[0] != '\0') {
        return error_set(error, MUSTER_INVALID,
                         "NCCL_COMM_ID would give every communicator the same id; unset it, and "
                         "remove it from NCCL_CONF_FILE, ~/.nccl.conf and /etc/nccl.conf");
    }
    driver->takes_many_ids = nccl->init_scalable != NULL;
    driver->can_split = nccl->split != NULL;
    driver->can_shrink = nccl->shrink != NULL;
    driver->can_revoke = nccl->revoke != NULL;
    return status != MUSTER_OK ? status : configure(nccl, options, error);
}

static muster_status nccl_make_id(struct driver *driver, void *id, muster_error *error)
{
    struct nccl *nccl = nccl_of(driver);
    return ccl_result(&nccl->ccl, nccl->make_id(id), "ncclGetUniqueId", error);
}

/* Waits for the end of a call that returned `result`. Even a success may be early. */
static muster_status await_call(struct nccl *nccl, int result, const char *call,
                                struct watchdog *watchdog, muster_error *error)
{
    while (result == 0 || result == NCCL_ABI_IN_PROGRESS) {
        int asked = nccl->async_error(nccl->driver.handle, &result);
        result = asked != 0 ? asked : result;
        if (result != NCCL_ABI_IN_PROGRESS) {
            break;
        }
        muster_status status = watchdog_pause(watchdog, error);
        if (status != MUSTER_OK) {
            return status;
        }
    }
    /* Some releases finish with this thread's state only at the communicator's next use. */
    result = result != 0 ? result : nccl->ccl.count(nccl->driver.handle, &nccl->driver.size);
    return ccl_result(&nccl->ccl, result, call, error);
}

static int start_init(struct nccl *nccl, const struct init_args *args)
{
    void **handle = &nccl->driver.handle;
    const struct nccl_id *id = args->ids;
    int size = (int)args->size;
    int rank = (int)args->rank;
    if (args->id_count > 1) {
        return nccl->init_scalable(handle, size, rank, (int)args->id_count, args->ids,
                                   &nccl->config);
    }
    return nccl->init(handle, size, *id, rank, &nccl->config);
}

static muster_status nccl_open(struct driver *driver, const struct init_args *args,
                               struct watchdog *watchdog, muster_error *error)
{
    struct nccl *nccl = nccl_of(driver);
    muster_status status = cuda_select(&nccl->cuda, driver->device, error);
    return status != MUSTER_OK
               ? status
               : await_call(nccl, start_init(nccl, args), "NCCL's init", watchdog, error);
}

static muster_status nccl_open_child(struct driver *parent, struct driver *child,
                                     const struct split_args *how, struct watchdog *watchdog,
                                     muster_error *error)
{
    struct nccl *nccl = nccl_of(parent);
    muster_status status = cuda_select(&nccl->cuda, parent->device, error);
    if (status != MUSTER_OK) {
        return status;
    }
    void **handle = child != NULL ? &child->handle : &nccl->no_child;
    bool shrinks = how->excluded_count > 0;
    const char *call = shrinks ? "ncclCommShrink" : "ncclCommSplit";
    int result = shrinks ? nccl->shrink(parent->handle, how->excluded, how->excluded_count, handle,
                                        NULL, NCCL_ABI_SHRINK_ABORT)
                         : nccl->split(parent->handle, how->color, how->key, handle, NULL);
    status = await_call(nccl, result, call, watchdog, error);
    return status != MUSTER_OK || child == NULL
               ? status
               : await_call(nccl_of(child), 0, call, watchdog, error);
}

static muster_status await_stream(struct nccl *nccl, struct watchdog *watchdog, muster_error *error)
{
    for (;;) {
        bool idle = false;
        muster_status status = cuda_is_idle(&nccl->cuda, &idle, error);
        status =
            status != MUSTER_OK ? status : await_call(nccl, 0, "NCCL's operation", watchdog, error);
        if (status != MUSTER_OK || idle ||
            (status = watchdog_pause(watchdog, error)) != MUSTER_OK) {
            return status;
        }
    }
}

static muster_status nccl_run(struct driver *driver, const struct operation *operation,
                              struct watchdog *watchdog, muster_error *error)
{
    struct nccl *nccl = nccl_of(driver);
    struct cuda *cuda = &nccl->cuda;
    muster_status status = cuda_select(cuda, driver->device, error);
    status = status != MUSTER_OK ? status : cuda_upload(cuda, operation, error);
    if (status == MUSTER_OK) {
        int result = ccl_issue(&nccl->ccl, operation, cuda->buffer, driver->handle, cuda->stream);
        status = await_call(nccl, result, "NCCL's operation", watchdog, error);
    }
    /* A copy to pageable memory blocks, so it must not be queued behind work that may hang. */
    status = status != MUSTER_OK ? status : await_stream(nccl, watchdog, error);
    status = status != MUSTER_OK ? status : cuda_download(cuda, operation, error);
    return status != MUSTER_OK ? status : await_stream(nccl, watchdog, error);
}

static void nccl_revoke(struct driver *driver)
{
    struct nccl *nccl = nccl_of(driver);
    cuda_select(&nccl->cuda, driver->device, NULL);
    int result = nccl->revoke(driver->handle, NCCL_ABI_REVOKE_DEFAULT);
    await_call(nccl, result, "ncclCommRevoke", &(struct watchdog){0}, NULL);
}

/*
 * ncclCommDestroy() and ncclCommFinalize() wait for pending kernels and for the node's other ranks,
 * and NCCL refuses to revoke them. So both waits are made beforehand, where they can be given up.
 */
static void nccl_drain(struct driver *driver)
{
    struct cuda *cuda = &nccl_of(driver)->cuda;
    if (cuda_select(cuda, driver->device, NULL) == MUSTER_OK) {
        cuda->synchronize();
    }
}

/* ncclCommDestroy() frees nothing while the handle has an error, or a call in progress. */
static bool can_destroy(struct nccl *nccl)
{
    struct watchdog watchdog = watchdog_for("closing", LAST_CALL_MS);
    return await_call(nccl, 0, "", &watchdog, NULL) == MUSTER_OK;
}

static void nccl_close(struct driver *driver, bool abort)
{
    struct nccl *nccl = nccl_of(driver);
    if (driver->handle != NULL) {
        cuda_select(&nccl->cuda, driver->device, NULL);
        (!abort && can_destroy(nccl) ? nccl->destroy : nccl->abort)(driver->handle);
        cuda_close(&nccl->cuda);
    }
}

const struct backend BACKEND_NCCL = {
    .name = "nccl",
    .driver_size = sizeof(struct nccl),
    .id_size = sizeof(struct nccl_id),
    .ids_listen = true,
    .blocks = true,
    .serves_gpus = true,
    .prepare = nccl_prepare,
    .make_id = nccl_make_id,
    .open = nccl_open,
    .open_child = nccl_open_child,
    .run = nccl_run,
    .revoke = nccl_revoke,
    .drain = nccl_drain,
    .close = nccl_close,
};
