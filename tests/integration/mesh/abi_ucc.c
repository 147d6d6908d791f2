/* Compiles only if Muster's own declarations agree with the real header of UCC. */
#include <assert.h>
#include <ucc/api/ucc.h>

#include "backends/ucc_abi.h"
#include "muster/muster.h"

#define SAME(ours, theirs) static_assert((long long)(ours) == (long long)(theirs), #ours)
#define FIELD(ours, field, theirs, other)                                                          \
    SAME(offsetof(struct ours, field), offsetof(theirs, other))
#define ROOM(ours, theirs) static_assert(sizeof(struct ours) >= sizeof(theirs), #ours)

SAME(UCC_ABI_MAJOR, UCC_API_MAJOR);
SAME(UCC_ABI_IN_PROGRESS, UCC_INPROGRESS);
SAME(UCC_ABI_FAILED, UCC_ERR_NO_MESSAGE);
SAME(UCC_ABI_LIB_THREAD_MODE, UCC_LIB_PARAM_FIELD_THREAD_MODE);
SAME(UCC_ABI_THREAD_MULTIPLE, UCC_THREAD_MULTIPLE);
SAME(UCC_ABI_CONTEXT_OOB, UCC_CONTEXT_PARAM_FIELD_OOB);
SAME(UCC_ABI_TEAM_EP, UCC_TEAM_PARAM_FIELD_EP);
SAME(UCC_ABI_TEAM_EP_RANGE, UCC_TEAM_PARAM_FIELD_EP_RANGE);
SAME(UCC_ABI_TEAM_OOB, UCC_TEAM_PARAM_FIELD_OOB);
SAME(UCC_ABI_ARGS_TAG, UCC_COLL_ARGS_FIELD_TAG);
SAME(UCC_ABI_ARGS_ACTIVE_SET, UCC_COLL_ARGS_FIELD_ACTIVE_SET);
SAME(UCC_ABI_ALLGATHER, UCC_COLL_TYPE_ALLGATHER);
SAME(UCC_ABI_ALLREDUCE, UCC_COLL_TYPE_ALLREDUCE);
SAME(UCC_ABI_BROADCAST, UCC_COLL_TYPE_BCAST);
SAME(UCC_ABI_INT32, UCC_DT_INT32);
SAME(UCC_ABI_INT64, UCC_DT_INT64);
SAME(UCC_ABI_UINT8, UCC_DT_UINT8);
SAME(UCC_ABI_FLOAT32, UCC_DT_FLOAT32);
SAME(UCC_ABI_FLOAT64, UCC_DT_FLOAT64);
SAME(MUSTER_SUM, UCC_OP_SUM);
SAME(MUSTER_PRODUCT, UCC_OP_PROD);
SAME(MUSTER_MAX, UCC_OP_MAX);
SAME(MUSTER_MIN, UCC_OP_MIN);
SAME(0, UCC_MEMORY_TYPE_HOST);
SAME(0, UCC_COLLECTIVE_EP_RANGE_CONTIG);

ROOM(ucc_abi_library_params, ucc_lib_params_t);
ROOM(ucc_abi_context_params, ucc_context_params_t);
ROOM(ucc_abi_team_params, ucc_team_params_t);
ROOM(ucc_abi_args, ucc_coll_args_t);
FIELD(ucc_abi_library_params, thread_mode, ucc_lib_params_t, thread_mode);
FIELD(ucc_abi_context_params, oob, ucc_context_params_t, oob);
FIELD(ucc_abi_team_params, rank, ucc_team_params_t, ep);
FIELD(ucc_abi_team_params, oob.allgather, ucc_team_params_t, oob.allgather);
FIELD(ucc_abi_team_params, oob.info, ucc_team_params_t, oob.coll_info);
FIELD(ucc_abi_team_params, oob.rank, ucc_team_params_t, oob.oob_ep);
FIELD(ucc_abi_args, kind, ucc_coll_args_t, coll_type);
FIELD(ucc_abi_args, input.type, ucc_coll_args_t, src.info.datatype);
FIELD(ucc_abi_args, output.count, ucc_coll_args_t, dst.info.count);
FIELD(ucc_abi_args, reduction, ucc_coll_args_t, op);
FIELD(ucc_abi_args, root, ucc_coll_args_t, root);
FIELD(ucc_abi_args, tag, ucc_coll_args_t, tag);
FIELD(ucc_abi_args, active_set.stride, ucc_coll_args_t, active_set.stride);
static_assert(_Generic(muster_comm_ucc_team(NULL), ucc_team_h : 1, default : 0), "the team's type");
