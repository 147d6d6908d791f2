/* The operations of NCCL, which oneCCL's C API repeats under other names. */
#pragma once

#include "backends/backend.h"
#include "backends/library.h"

enum ccl_type {
    CCL_UINT8 = 1,
    CCL_INT32 = 2,
    CCL_INT64 = 4,
    CCL_FLOAT32 = 7,
    CCL_FLOAT64 = 8,
};

/* Each returns 0 for success. Reductions are numbered like muster_reduction. */
struct ccl_calls {
    int (*allreduce)(const void *input, void *output, size_t count, int type, int reduction,
                     void *comm, void *stream);
    int (*broadcast)(const void *input, void *output, size_t count, int type, int root, void *comm,
                     void *stream);
    int (*allgather)(const void *input, void *output, size_t count, int type, void *comm,
                     void *stream);
    int (*send)(const void *data, size_t count, int type, int peer, void *comm, void *stream);
    int (*receive)(void *data, size_t count, int type, int peer, void *comm, void *stream);
    int (*count)(void *comm, int *size);
    int (*group_start)(void);
    int (*group_end)(void);
    const char *(*error_string)(int result);
    const char *(*last_error)(void *comm);
};

/* The entries of a symbol list for a `table` that has these calls as its member `ccl`. */
#define CCL_SYMBOLS(table, prefix)                                                                 \
    REQUIRED_SYMBOL(table, ccl.allreduce, prefix "AllReduce"),                                     \
        REQUIRED_SYMBOL(table, ccl.broadcast, prefix "Broadcast"),                                 \
        REQUIRED_SYMBOL(table, ccl.allgather, prefix "AllGather"),                                 \
        REQUIRED_SYMBOL(table, ccl.send, prefix "Send"),                                           \
        REQUIRED_SYMBOL(table, ccl.receive, prefix "Recv"),                                        \
        REQUIRED_SYMBOL(table, ccl.count, prefix "CommCount"),                                     \
        REQUIRED_SYMBOL(table, ccl.group_start, prefix "GroupStart"),                              \
        REQUIRED_SYMBOL(table, ccl.group_end, prefix "GroupEnd"),                                  \
        REQUIRED_SYMBOL(table, ccl.error_string, prefix "GetErrorString"),                         \
        OPTIONAL_SYMBOL(table, ccl.last_error, prefix "GetLastError")

/* Starts the operation on `data`, which is laid out like the operation's own. */
int ccl_issue(const struct ccl_calls *ccl, const struct operation *operation, uint8_t *data,
              void *comm, void *stream);

int ccl_transfer(const struct ccl_calls *ccl, const struct transfer *transfer, uint8_t *data,
                 void *comm, void *stream);

/* MUSTER_OK for 0, and otherwise MUSTER_BACKEND_FAILED in the library's own words. */
muster_status ccl_result(const struct ccl_calls *ccl, int result, const char *call,
                         muster_error *error);
