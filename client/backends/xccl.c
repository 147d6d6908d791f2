/* The oneCCL backend, over its C API. That header is C++, so the declarations are ours. */
#include <stdio.h>
#include <stdlib.h>

#include "backends/ccl.h"
#include "backends/library.h"
#include "base/parse.h"
#include "common/gpus.h"

struct xccl_id {
    char bytes[4096];
};

struct xccl {
    struct driver driver;
    struct ccl_calls ccl;
    int (*make_id)(void *id);
    int (*set_device)(uint32_t device);
    int (*init)(void **comm, size_t size, struct xccl_id id, int rank);
    int (*split)(void *comm, int color, int key, void **child, void *config);
    int (*destroy)(void *comm);
    int rank;
};

static const struct symbol SYMBOLS[] = {
    CCL_SYMBOLS(struct xccl, "oneccl"),
    REQUIRED_SYMBOL(struct xccl, make_id, "onecclGetUniqueId"),
    REQUIRED_SYMBOL(struct xccl, set_device, "onecclSetDevice"),
    REQUIRED_SYMBOL(struct xccl, init, "onecclCommInitRank"),
    REQUIRED_SYMBOL(struct xccl, destroy, "onecclCommDestroy"),
    OPTIONAL_SYMBOL(struct xccl, split, "onecclCommSplit"),
};

static const struct library LIBRARY = {
    .title = "oneCCL",
    .variable = "MUSTER_XCCL_LIBRARY",
    .files = {"libccl.so.2"},
    .symbols = SYMBOLS,
    .symbol_count = LENGTH(SYMBOLS),
};

static struct xccl *xccl_of(struct driver *driver)
{
    return OWNER(driver, struct xccl, driver);
}

static muster_status select_device(struct xccl *xccl, muster_error *error)
{
    int device = xccl->driver.device;
    return ccl_result(&xccl->ccl, device < 0 ? 0 : xccl->set_device((uint32_t)device),
                      PHRASE("onecclSetDevice(%d)", device), error);
}

static muster_status xccl_prepare(struct driver *driver, const struct comm_options *options,
                                  muster_error *error)
{
    struct xccl *xccl = xccl_of(driver);
    muster_status status = library_load(&LIBRARY, xccl, error);
    if (status != MUSTER_OK) {
        return status;
    }
    const char *plugin = parse_env("CCL_PLUGIN");
    if (plugin != NULL && strcmp(plugin, "ONECCL_LEGACY_CPU") == 0) {
        return MUSTER_OK; /* Its split ignores keys, and leaves a child's rank and size unset. */
    }
    driver->can_split = xccl->split != NULL;
    driver->device = options->device != MUSTER_UNSET ? options->device : options->local_rank;
    /* A mask of one is how a launcher assigns devices. */
    const char *mask = parse_env("ZE_AFFINITY_MASK");
    if (options->device == MUSTER_UNSET && mask != NULL && strchr(mask, ',') == NULL) {
        driver->device = 0;
    }
    /* oneCCL cannot count devices, and reads past its list if given one that it lacks. */
    int count = gpus_count_level_zero();
    if (count > 0 && driver->device >= count) {
        return error_set(
            error, options->device != MUSTER_UNSET ? MUSTER_INVALID : MUSTER_UNSUPPORTED,
            "there is no GPU %d; this process sees %d. Start fewer ranks on this node, "
            "or set the config's device",
            driver->device, count);
    }
    struct phrase name = gpus_intel_uuid(driver->device);
    if (name.chars[0] == '\0') {
        name = phrase_of("number %d%s%.80s", driver->device,
                         mask != NULL ? " of ZE_AFFINITY_MASK=" : "", mask != NULL ? mask : "");
    }
    snprintf(driver->device_name, sizeof driver->device_name, "%.127s", name.chars);
    muster_error cause;
    if (select_device(xccl, &cause) != MUSTER_OK) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "%s; set the config's device, or CCL_PLUGIN=ONECCL_LEGACY_CPU for the CPU",
                         cause.message);
    }
    return MUSTER_OK;
}

static muster_status xccl_make_id(struct driver *driver, void *id, muster_error *error)
{
    struct xccl *xccl = xccl_of(driver);
    return ccl_result(&xccl->ccl, xccl->make_id(id), "onecclGetUniqueId", error);
}

static muster_status xccl_open(struct driver *driver, const struct init_args *args,
                               struct watchdog *watchdog, muster_error *error)
{
    (void)watchdog;
    struct xccl *xccl = xccl_of(driver);
    muster_status status = select_device(xccl, error);
    if (status != MUSTER_OK) {
        return status;
    }
    xccl->rank = (int)args->rank;
    const struct xccl_id *id = args->ids;
    void *handle = NULL;
    int result = xccl->init(&handle, args->size, *id, (int)args->rank);
    driver->handle = result == 0 ? handle : NULL;
    return ccl_result(&xccl->ccl, result, "onecclCommInitRank", error);
}

static muster_status xccl_open_child(struct driver *parent, struct driver *child,
                                     const struct split_args *how, struct watchdog *watchdog,
                                     muster_error *error)
{
    (void)watchdog;
    struct xccl *xccl = xccl_of(parent);
    muster_status status = select_device(xccl, error);
    if (status != MUSTER_OK) {
        return status;
    }
    void *handle = NULL;
    int result = xccl->split(parent->handle, how->color, how->key, &handle, NULL);
    if (result == 0 && child != NULL) {
        child->handle = handle;
        result = xccl->ccl.count(handle, &child->size);
    }
    return ccl_result(&xccl->ccl, result, "onecclCommSplit", error);
}

/* Orders transfers by peer, with the lower rank's sends first, so that all members agree. */
static int compare_transfers(const void *left, const void *right, void *rank)
{
    const struct transfer *a = left;
    const struct transfer *b = right;
    if (a->peer != b->peer) {
        return a->peer - b->peer;
    }
    if (a->send != b->send) {
        return a->send == (*(int *)rank < a->peer) ? -1 : 1;
    }
    return a->offset < b->offset ? -1 : 1;
}

/* On the CPU, onecclGroupStart() fails for want of a GPU, so a batch goes one by one. */
static int transfer_one_by_one(struct xccl *xccl, const struct operation *operation)
{
    qsort_r(operation->transfers, operation->transfer_count, sizeof *operation->transfers,
            compare_transfers, &xccl->rank);
    int result = 0;
    for (size_t i = 0; i < operation->transfer_count && result == 0; i++) {
        result = ccl_transfer(&xccl->ccl, &operation->transfers[i], operation->data,
                              xccl->driver.handle, NULL);
    }
    return result;
}

static muster_status xccl_run(struct driver *driver, const struct operation *operation,
                              struct watchdog *watchdog, muster_error *error)
{
    (void)watchdog;
    if (driver->device >= 0) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "on a GPU oneCCL needs a SYCL queue, which C cannot make; "
                         "call oneCCL yourself with muster_comm_xccl()");
    }
    struct xccl *xccl = xccl_of(driver);
    int result = operation->kind == OPERATION_TRANSFERS
                     ? transfer_one_by_one(xccl, operation)
                     : ccl_issue(&xccl->ccl, operation, operation->data, driver->handle, NULL);
    return ccl_result(&xccl->ccl, result, "oneCCL's operation", error);
}

/* oneCCL has no abort, and destroying what another thread is stuck in would crash. */
static void xccl_close(struct driver *driver, bool abort)
{
    if (driver->handle != NULL && !abort) {
        xccl_of(driver)->destroy(driver->handle);
    }
}

const struct backend BACKEND_XCCL = {
    .name = "xccl",
    .driver_size = sizeof(struct xccl),
    .id_size = sizeof(struct xccl_id),
    .blocks = true,
    .serves_gpus = true,
    .prepare = xccl_prepare,
    .make_id = xccl_make_id,
    .open = xccl_open,
    .open_child = xccl_open_child,
    .run = xccl_run,
    .close = xccl_close,
};
