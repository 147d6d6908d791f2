/* Runs an operation through NCCL's calls, or through oneCCL's copies of them. */
#include "backends/ccl.h"

int ccl_transfer(const struct ccl_calls *ccl, const struct transfer *transfer, uint8_t *data,
                 void *comm, void *stream)
{
    data += transfer->offset;
    return transfer->send
               ? ccl->send(data, transfer->size, CCL_UINT8, transfer->peer, comm, stream)
               : ccl->receive(data, transfer->size, CCL_UINT8, transfer->peer, comm, stream);
}

static int issue_transfers(const struct ccl_calls *ccl, const struct operation *operation,
                           uint8_t *data, void *comm, void *stream)
{
    int result = ccl->group_start();
    if (result != 0) {
        return result;
    }
    for (size_t i = 0; i < operation->transfer_count && result == 0; i++) {
        result = ccl_transfer(ccl, &operation->transfers[i], data, comm, stream);
    }
    int ended = ccl->group_end();
    return result != 0 ? result : ended;
}

int ccl_issue(const struct ccl_calls *ccl, const struct operation *operation, uint8_t *data,
              void *comm, void *stream)
{
    static const int TYPES[] = {[MUSTER_INT32] = CCL_INT32,
                                [MUSTER_INT64] = CCL_INT64,
                                [MUSTER_FLOAT32] = CCL_FLOAT32,
                                [MUSTER_FLOAT64] = CCL_FLOAT64};
    uint8_t *output = data + operation->input_size;
    switch (operation->kind) {
    case OPERATION_ALLREDUCE:
        return ccl->allreduce(data, output, operation->count, TYPES[operation->type],
                              (int)operation->reduction, comm, stream);
    case OPERATION_BROADCAST:
        return ccl->broadcast(data, data, operation->count, CCL_UINT8, operation->root, comm,
                              stream);
    case OPERATION_ALLGATHER:
        return ccl->allgather(data, output, operation->count, CCL_UINT8, comm, stream);
    default:
        return issue_transfers(ccl, operation, data, comm, stream);
    }
}

muster_status ccl_result(const struct ccl_calls *ccl, int result, const char *call,
                         muster_error *error)
{
    if (result == 0) {
        return MUSTER_OK;
    }
    const char *kind = ccl->error_string(result);
    const char *detail = ccl->last_error != NULL ? ccl->last_error(NULL) : NULL;
    bool detailed = detail != NULL && detail[0] != '\0';
    return error_set(error, MUSTER_BACKEND_FAILED, "%s failed: %s%s%s", call,
                     kind != NULL ? ESCAPED(kind) : PHRASE("error %d", result),
                     detailed ? ": " : "", detailed ? ESCAPED(detail) : "");
}
