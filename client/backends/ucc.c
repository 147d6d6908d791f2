/* The UCC backend, on host memory. Each communicator has a context of its own. */
#include <stdlib.h>
#include <time.h>

#include "backends/backend.h"
#include "backends/library.h"
#include "backends/ucc_abi.h"

struct ucc {
    struct driver driver;
    int (*config_read)(const char *prefix, const char *file, void **config);
    void (*config_release)(void *config);
    int (*init)(unsigned major, unsigned minor, const void *params, void *config, void **library);
    int (*finalize)(void *library);
    int (*context_config_read)(void *library, const char *file, void **config);
    void (*context_config_release)(void *config);
    int (*context_create)(void *library, const void *params, void *config, void **context);
    int (*context_progress)(void *context);
    int (*context_destroy)(void *context);
    int (*team_create)(void **contexts, uint32_t count, const void *params, void **team);
    int (*team_test)(void *team);
    int (*team_destroy)(void *team);
    int (*request_init)(struct ucc_abi_args *args, struct ucc_abi_request **request, void *team);
    int (*request_post)(struct ucc_abi_request *request);
    int (*request_finalize)(struct ucc_abi_request *request);
    const char *(*status_string)(int status);

    void *library;
    int rank;
    int32_t member_count[2];
    const struct oob *oob;
    /* For the allgathers of `open`. */
    struct watchdog *open_watchdog;
    muster_error store_error;
    /* For the barrier of `close`. */
    atomic_bool disconnected, barrier_passed;
};

static const struct symbol SYMBOLS[] = {
    REQUIRED_SYMBOL(struct ucc, config_read, "ucc_lib_config_read"),
    REQUIRED_SYMBOL(struct ucc, config_release, "ucc_lib_config_release"),
    REQUIRED_SYMBOL(struct ucc, init, "ucc_init_version"),
    REQUIRED_SYMBOL(struct ucc, finalize, "ucc_finalize"),
    REQUIRED_SYMBOL(struct ucc, context_config_read, "ucc_context_config_read"),
    REQUIRED_SYMBOL(struct ucc, context_config_release, "ucc_context_config_release"),
    REQUIRED_SYMBOL(struct ucc, context_create, "ucc_context_create"),
    REQUIRED_SYMBOL(struct ucc, context_progress, "ucc_context_progress"),
    REQUIRED_SYMBOL(struct ucc, context_destroy, "ucc_context_destroy"),
    REQUIRED_SYMBOL(struct ucc, team_create, "ucc_team_create_post"),
    REQUIRED_SYMBOL(struct ucc, team_test, "ucc_team_create_test"),
    REQUIRED_SYMBOL(struct ucc, team_destroy, "ucc_team_destroy"),
    REQUIRED_SYMBOL(struct ucc, request_init, "ucc_collective_init"),
    REQUIRED_SYMBOL(struct ucc, request_post, "ucc_collective_post"),
    REQUIRED_SYMBOL(struct ucc, request_finalize, "ucc_collective_finalize"),
    REQUIRED_SYMBOL(struct ucc, status_string, "ucc_status_string"),
};

static const struct library LIBRARY = {
    .title = "UCC",
    .variable = "MUSTER_UCC_LIBRARY",
    .files = {"libucc.so.1"},
    .symbols = SYMBOLS,
    .symbol_count = LENGTH(SYMBOLS),
};

static struct ucc *ucc_of(struct driver *driver)
{
    return OWNER(driver, struct ucc, driver);
}

static muster_status check(const struct ucc *ucc, int result, const char *step, muster_error *error)
{
    return result >= 0 ? MUSTER_OK
                       : error_set(error, MUSTER_BACKEND_FAILED,
                                   "UCC failed %s: %s; UCC_LOG_LEVEL=info makes it say more", step,
                                   ucc->status_string(result));
}

static muster_status ucc_prepare(struct driver *driver, const struct comm_options *options,
                                 muster_error *error)
{
    (void)options;
    return library_load(&LIBRARY, ucc_of(driver), error);
}

/* Blocks while opening. While closing, UCC wants only a barrier: see ucc_close_barrier(). */
static int oob_allgather(void *input, void *output, size_t size, void *info, void **request)
{
    struct ucc *ucc = info;
    *request = ucc;
    ucc->disconnected = ucc->open_watchdog == NULL;
    if (ucc->open_watchdog != NULL && ucc->store_error.status == MUSTER_OK) {
        ucc->oob->allgather(ucc->oob, input, output, size, ucc->open_watchdog, &ucc->store_error);
    }
    return 0;
}

static int oob_test(void *request)
{
    struct ucc *ucc = request;
    if (ucc->disconnected && !ucc->barrier_passed) {
        nanosleep(&(struct timespec){.tv_nsec = 200L * 1000}, NULL);
        return UCC_ABI_IN_PROGRESS;
    }
    return ucc->store_error.status == MUSTER_OK ? 0 : UCC_ABI_FAILED;
}

static int oob_release(void *request)
{
    (void)request;
    return 0;
}

static int create_context(struct ucc *ucc, struct ucc_abi_oob oob)
{
    struct ucc_abi_library_params params = {.mask = UCC_ABI_LIB_THREAD_MODE,
                                            .thread_mode = UCC_ABI_THREAD_MULTIPLE};
    void *config = NULL;
    int result = ucc->config_read(NULL, NULL, &config);
    if (result == 0) {
        result = ucc->init(UCC_ABI_MAJOR, UCC_ABI_MINOR, &params, config, &ucc->library);
        ucc->config_release(config);
    }
    result = result != 0 ? result : ucc->context_config_read(ucc->library, NULL, &config);
    if (result == 0) {
        struct ucc_abi_context_params context = {.mask = UCC_ABI_CONTEXT_OOB, .oob = oob};
        result = ucc->context_create(ucc->library, &context, config, &ucc->driver.context);
        ucc->context_config_release(config);
    }
    return result;
}

static muster_status create_team(struct ucc *ucc, struct ucc_abi_oob oob, struct watchdog *watchdog,
                                 muster_error *error)
{
    struct driver *driver = &ucc->driver;
    struct ucc_abi_team_params params = {
        .mask = UCC_ABI_TEAM_EP | UCC_ABI_TEAM_EP_RANGE | UCC_ABI_TEAM_OOB,
        .rank = oob.rank,
        .oob = oob,
    };
    driver->must_leak = true; /* A team that is half made cannot be destroyed. */
    int result = ucc->team_create(&driver->context, 1, &params, &driver->handle);
    while (result >= 0 && (result = ucc->team_test(driver->handle)) == UCC_ABI_IN_PROGRESS) {
        ucc->context_progress(driver->context);
        muster_status status = watchdog_pause(watchdog, error);
        if (status != MUSTER_OK) {
            return status;
        }
    }
    driver->must_leak = result != 0;
    return check(ucc, result, "to make a team", error);
}

/* UCC's send and receive are a broadcast between two ranks. */
static struct ucc_abi_args transfer_args(const struct ucc *ucc, const struct transfer *transfer,
                                         uint8_t *data)
{
    int sender = transfer->send ? ucc->rank : transfer->peer;
    int receiver = transfer->send ? transfer->peer : ucc->rank;
    return (struct ucc_abi_args){
        .mask = UCC_ABI_ARGS_TAG | UCC_ABI_ARGS_ACTIVE_SET,
        .kind = UCC_ABI_BROADCAST,
        .input = {.data = data + transfer->offset, .count = transfer->size, .type = UCC_ABI_UINT8},
        .root = (uint64_t)sender,
        .active_set = {.start = (uint64_t)sender, .stride = receiver - sender, .size = 2},
    };
}

static struct ucc_abi_args collective_args(const struct operation *operation)
{
    static const int KINDS[] = {[OPERATION_ALLREDUCE] = UCC_ABI_ALLREDUCE,
                                [OPERATION_BROADCAST] = UCC_ABI_BROADCAST,
                                [OPERATION_ALLGATHER] = UCC_ABI_ALLGATHER};
    static const uint64_t TYPES[] = {[MUSTER_INT32] = UCC_ABI_INT32,
                                     [MUSTER_INT64] = UCC_ABI_INT64,
                                     [MUSTER_FLOAT32] = UCC_ABI_FLOAT32,
                                     [MUSTER_FLOAT64] = UCC_ABI_FLOAT64};
    bool reduces = operation->kind == OPERATION_ALLREDUCE;
    uint64_t type = reduces ? TYPES[operation->type] : UCC_ABI_UINT8;
    return (struct ucc_abi_args){
        .kind = KINDS[operation->kind],
        .input = {.data = operation->data, .count = operation->count, .type = type},
        .output = {.data = operation->data + operation->input_size,
                   .count = reduces ? operation->count : operation->output_size,
                   .type = type},
        .reduction = (int)operation->reduction,
        .root = (uint64_t)operation->root,
    };
}

static muster_status complete(struct ucc *ucc, struct ucc_abi_request *request,
                              struct watchdog *watchdog, muster_error *error)
{
    enum {
        POLLS = 64 /* Polls between pauses, since each moves only a fragment. */
    };
    muster_status status = MUSTER_OK;
    for (unsigned poll = 1; status == MUSTER_OK && request->status > 0; poll++) {
        ucc->context_progress(ucc->driver.context);
        status = poll % POLLS == 0 ? watchdog_pause(watchdog, error) : MUSTER_OK;
    }
    status = status != MUSTER_OK ? status : check(ucc, request->status, "in an operation", error);
    if (status == MUSTER_OK) {
        ucc->request_finalize(request);
    }
    return status;
}

static muster_status ucc_run(struct driver *driver, const struct operation *operation,
                             struct watchdog *watchdog, muster_error *error)
{
    struct ucc *ucc = ucc_of(driver);
    size_t count = MAX(operation->transfer_count, 1);
    struct ucc_abi_request **requests = calloc(count, sizeof(struct ucc_abi_request *));
    if (requests == NULL) {
        return error_no_memory(error);
    }
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < count && status == MUSTER_OK; i++) {
        struct ucc_abi_args args =
            operation->kind == OPERATION_TRANSFERS
                ? transfer_args(ucc, &operation->transfers[i], operation->data)
                : collective_args(operation);
        int result = ucc->request_init(&args, &requests[i], driver->handle);
        result = result != 0 ? result : ucc->request_post(requests[i]);
        status = check(ucc, result, "to start an operation", error);
    }
    for (size_t i = 0; i < count && status == MUSTER_OK; i++) {
        status = complete(ucc, requests[i], watchdog, error);
    }
    driver->must_leak = status != MUSTER_OK; /* UCC cannot cancel a request. */
    free(requests);
    return status;
}

/* Where UCC cannot connect two ranks, it logs that and then reports success with wrong sums. */
static muster_status count_members(struct ucc *ucc, uint32_t size, struct watchdog *watchdog,
                                   muster_error *error)
{
    ucc->member_count[0] = 1;
    struct operation sum = {.kind = OPERATION_ALLREDUCE,
                            .type = MUSTER_INT32,
                            .count = 1,
                            .data = (uint8_t *)ucc->member_count,
                            .input_size = sizeof(int32_t),
                            .output_size = sizeof(int32_t)};
    muster_status status = ucc_run(&ucc->driver, &sum, watchdog, error);
    return status != MUSTER_OK || ucc->member_count[1] == (int32_t)size
               ? status
               : error_set(error, MUSTER_BACKEND_FAILED,
                           "UCC cannot reach every member; check UCX_TLS and UCX_NET_DEVICES");
}

static muster_status ucc_open(struct driver *driver, const struct init_args *args,
                              struct watchdog *watchdog, muster_error *error)
{
    struct ucc *ucc = ucc_of(driver);
    struct ucc_abi_oob oob = {oob_allgather, oob_test, oob_release, ucc, args->size, args->rank};
    ucc->oob = args->oob;
    ucc->open_watchdog = watchdog;
    ucc->rank = (int)args->rank;
    muster_status status = check(ucc, create_context(ucc, oob), "to make a context", error);
    status = status != MUSTER_OK ? status : create_team(ucc, oob, watchdog, error);
    ucc->open_watchdog = NULL;
    if (ucc->store_error.status != MUSTER_OK) {
        return error_copy(error, &ucc->store_error);
    }
    return status != MUSTER_OK ? status : count_members(ucc, args->size, watchdog, error);
}

/* After an abort, a thread of the program may still be polling the context. */
static void ucc_close(struct driver *driver, bool abort)
{
    struct ucc *ucc = ucc_of(driver);
    if (driver->must_leak || (abort && driver->handle != NULL)) {
        return;
    }
    while (driver->handle != NULL && ucc->team_destroy(driver->handle) == UCC_ABI_IN_PROGRESS) {
        ucc->context_progress(driver->context);
    }
    if (driver->context != NULL) {
        ucc->context_destroy(driver->context);
    }
    ucc->disconnected = true;
    if (ucc->library != NULL) {
        ucc->finalize(ucc->library);
    }
}

/* A rank must keep answering until the others have closed their connections to it. */
static void ucc_close_barrier(struct driver *driver, struct watchdog *watchdog)
{
    struct ucc *ucc = ucc_of(driver);
    while (!ucc->disconnected && watchdog_pause(watchdog, NULL) == MUSTER_OK) {
    }
    ucc->oob->closing_barrier(ucc->oob, watchdog, NULL);
    ucc->barrier_passed = true;
}

const struct backend BACKEND_UCC = {
    .name = "ucc",
    .driver_size = sizeof(struct ucc),
    .opens_out_of_band = true,
    .prepare = ucc_prepare,
    .open = ucc_open,
    .run = ucc_run,
    .close = ucc_close,
    .close_barrier = ucc_close_barrier,
};
