/* The few parts of the CUDA runtime that NCCL communicators need. */
#pragma once

#include "backends/backend.h"

enum {
    CUDA_NOT_READY = 600,
    CUDA_TO_DEVICE = 1,
    CUDA_TO_HOST = 2,
    CUDA_STREAM_NON_BLOCKING = 1
};

/* Start one with `= {0}`. */
struct cuda {
    int (*device_count)(int *count);
    int (*synchronize)(void);
    int (*set_device)(int device);
    int (*bus_id)(char *id, int size, int device);
    int (*allocate)(void **memory, size_t size);
    int (*release)(void *memory);
    int (*copy)(void *to, const void *from, size_t size, int direction, void *stream);
    int (*stream_create)(void **stream, unsigned flags);
    int (*stream_query)(void *stream);
    int (*stream_destroy)(void *stream);
    const char *(*error_string)(int result);
    const char *file;

    /* For portable operations, made on first use. */
    void *stream, *buffer;
    size_t buffer_size;
};

/* Fills in the functions and `file` from the runtime for this NCCL, or gives MUSTER_UNSUPPORTED. */
muster_status cudart_load(struct cuda *cuda, const char *nccl_file, muster_error *error);

/* Whether a rank that sees so many GPUs can expect each rank of its node to get one. */
bool cuda_has_enough(const struct comm_options *options, int count);

/* Loads the runtime for the driver's file, chooses and names its device, and makes it current. */
muster_status cuda_prepare(struct cuda *cuda, struct driver *driver,
                           const struct comm_options *options, muster_error *error);

muster_status cuda_select(const struct cuda *cuda, int device, muster_error *error);

/* Queue copies of the operation's input to `buffer`, and of its output back, on `stream`. */
muster_status cuda_upload(struct cuda *cuda, const struct operation *operation,
                          muster_error *error);
muster_status cuda_download(struct cuda *cuda, const struct operation *operation,
                            muster_error *error);

muster_status cuda_is_idle(const struct cuda *cuda, bool *idle, muster_error *error);
void cuda_close(struct cuda *cuda);
