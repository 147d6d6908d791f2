/* Compiles only if Muster's own declarations agree with the real headers of NCCL and CUDA. */
#include "muster/muster.h"

#include <assert.h>
#include <nccl.h>

#include "backends/ccl.h"
#include "backends/cuda.h"
#include "backends/nccl_abi.h"

#define SAME(ours, theirs) static_assert((long long)(ours) == (long long)(theirs), #ours)

SAME(sizeof(struct nccl_id), sizeof(ncclUniqueId));
SAME(offsetof(struct nccl_config, magic), offsetof(ncclConfig_t, magic));
SAME(offsetof(struct nccl_config, version), offsetof(ncclConfig_t, version));
SAME(offsetof(struct nccl_config, blocking), offsetof(ncclConfig_t, blocking));
SAME(NCCL_ABI_CONFIG_VERSION, NCCL_VERSION(2, 14, 0));
SAME(NCCL_ABI_IN_PROGRESS, ncclInProgress);
#ifdef NCCL_SHRINK_ABORT
SAME(NCCL_ABI_SHRINK_ABORT, NCCL_SHRINK_ABORT);
#endif
#ifdef NCCL_SPLIT_NOCOLOR
SAME(MUSTER_NO_COLOR, NCCL_SPLIT_NOCOLOR);
#endif
#ifdef NCCL_REVOKE_DEFAULT
SAME(NCCL_ABI_REVOKE_DEFAULT, NCCL_REVOKE_DEFAULT);
#endif
SAME(CCL_UINT8, ncclUint8);
SAME(CCL_INT32, ncclInt32);
SAME(CCL_INT64, ncclInt64);
SAME(CCL_FLOAT32, ncclFloat32);
SAME(CCL_FLOAT64, ncclFloat64);
SAME(MUSTER_SUM, ncclSum);
SAME(MUSTER_PRODUCT, ncclProd);
SAME(MUSTER_MAX, ncclMax);
SAME(MUSTER_MIN, ncclMin);
SAME(CUDA_NOT_READY, cudaErrorNotReady);
SAME(CUDA_TO_DEVICE, cudaMemcpyHostToDevice);
SAME(CUDA_TO_HOST, cudaMemcpyDeviceToHost);
SAME(CUDA_STREAM_NON_BLOCKING, cudaStreamNonBlocking);
static_assert(_Generic(muster_comm_nccl(NULL), ncclComm_t : 1, default : 0), "the handle's type");
