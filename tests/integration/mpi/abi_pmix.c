/* Compiles only if Muster's own declarations agree with the real header of libpmix. */
#include <assert.h>
#include <pmix_server.h>

#include "run/mpi/pmix_abi.h"

#define SAME(ours, theirs) static_assert((long long)(ours) == (long long)(theirs), #ours)
#define FIELD(ours, theirs, field) SAME(offsetof(struct ours, field), offsetof(theirs, field))

SAME(PMIX_ABI_SUCCESS, PMIX_SUCCESS);
SAME(PMIX_ABI_ERROR, PMIX_ERROR);
SAME(PMIX_ABI_NOT_SUPPORTED, PMIX_ERR_NOT_SUPPORTED);
SAME(PMIX_ABI_DONE, PMIX_OPERATION_SUCCEEDED);
SAME(PMIX_ABI_BOOL, PMIX_BOOL);
SAME(PMIX_ABI_STRING, PMIX_STRING);
SAME(PMIX_ABI_UINT32, PMIX_UINT32);
SAME(PMIX_ABI_RANK, PMIX_PROC_RANK);
SAME(PMIX_ABI_ALL_RANKS, PMIX_RANK_WILDCARD);

SAME(sizeof(struct pmix_abi_proc), sizeof(pmix_proc_t));
FIELD(pmix_abi_proc, pmix_proc_t, rank);
SAME(sizeof(struct pmix_abi_info), sizeof(pmix_info_t));
FIELD(pmix_abi_info, pmix_info_t, value.type);
SAME(offsetof(struct pmix_abi_info, value.string), offsetof(pmix_info_t, value.data));

static_assert(sizeof(struct pmix_abi_host) >= sizeof(pmix_server_module_t), "room");
FIELD(pmix_abi_host, pmix_server_module_t, client_finalized);
FIELD(pmix_abi_host, pmix_server_module_t, abort);
FIELD(pmix_abi_host, pmix_server_module_t, fence_nb);
FIELD(pmix_abi_host, pmix_server_module_t, direct_modex);
FIELD(pmix_abi_host, pmix_server_module_t, spawn);
FIELD(pmix_abi_host, pmix_server_module_t, log);
FIELD(pmix_abi_host, pmix_server_module_t, job_control);
