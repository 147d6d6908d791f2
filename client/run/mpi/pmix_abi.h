/* The part of libpmix's server interface that Muster uses, so that the build needs no header. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    PMIX_ABI_SUCCESS = 0,
    PMIX_ABI_ERROR = -1,
    PMIX_ABI_NOT_SUPPORTED = -47,
    PMIX_ABI_DONE = -157, /* It has succeeded already, and no callback follows. */

    PMIX_ABI_BOOL = 1,
    PMIX_ABI_STRING = 3,
    PMIX_ABI_UINT32 = 14,
    PMIX_ABI_RANK = 40,
};

#define PMIX_ABI_ALL_RANKS (UINT32_MAX - 1)

struct pmix_abi_proc {
    char nspace[256];
    uint32_t rank;
};

struct pmix_abi_info {
    char key[512];
    uint32_t flags;
    struct {
        uint16_t type;
        union {
            bool flag;
            uint32_t number;
            const char *string;
            void *room[3];
        };
    } value;
};

typedef void pmix_abi_done(int status, void *context);
typedef void pmix_abi_data_ready(int status, const char *data, size_t size, void *context,
                                 void (*release)(void *), void *released);

/*
 * What the library asks of its host, from a thread of its own. It refuses what is left NULL. The
 * last parameters of a function are left out where Muster does not use them.
 */
struct pmix_abi_host {
    int (*client_connected)(const struct pmix_abi_proc *proc);
    int (*client_finalized)(const struct pmix_abi_proc *proc);
    int (*abort)(const struct pmix_abi_proc *proc, void *object, int status);
    int (*fence_nb)(const struct pmix_abi_proc *procs, size_t count, const void *infos,
                    size_t info_count, char *data, size_t size, pmix_abi_data_ready *ready,
                    void *context);
    int (*direct_modex)(const struct pmix_abi_proc *proc, const void *infos, size_t info_count,
                        pmix_abi_data_ready *ready, void *context);
    void *publishing[3];
    int (*spawn)(const struct pmix_abi_proc *proc);
    void *others[8];
    void (*log)(const struct pmix_abi_proc *proc, const struct pmix_abi_info *infos, size_t count,
                const void *directives, size_t directive_count, pmix_abi_done *done, void *context);
    void *allocate;
    int (*job_control)(void);
    void *later[64]; /* The library copies as much as its own release has. */
};

struct pmix_abi {
    int (*init)(struct pmix_abi_host *host, struct pmix_abi_info *infos, size_t count);
    int (*finalize)(void);
    int (*register_nspace)(const char *nspace, int local_size, struct pmix_abi_info *infos,
                           size_t count, pmix_abi_done *done, void *context);
    int (*register_client)(const struct pmix_abi_proc *proc, uid_t user, gid_t group, void *object,
                           pmix_abi_done *done, void *context);
    int (*setup_fork)(const struct pmix_abi_proc *proc, char ***variables);
    int (*dmodex_request)(const struct pmix_abi_proc *proc,
                          void (*ready)(int status, char *data, size_t size, void *context),
                          void *context);
    const char *(*error_string)(int status);
};
