/* What the user asked for, with torchrun's flags, their PET_* defaults and MUSTER_* variables. */
#pragma once

#include <signal.h>

#include "link/environment.h"
#include "proto/ip.h"

/* A MUSTER_ADDR with this name is the gateway of another launcher, and no store. */
#define GATEWAY_SOCKET_PREFIX "@muster-gateway-"

enum {
    MOST_PROCESSES = 1024,
    EXIT_USAGE = 2,
};

/* Values of options.processes that are still to be counted. */
enum {
    ONE_PER_CPU = -1,
    ONE_PER_GPU = -2,
    ONE_PER_XPU = -3,
    ONE_PER_GPU_OR_CPU = -4,
};

enum binding {
    BIND_NOTHING,
    BIND_NODE,
    BIND_SOCKET,
    BIND_EXCLUSIVE,
    BIND_CORE_COMPLEX,
};

enum mpi_flag {
    MPI_FLAG_ABSENT, /* It is on for a program that links MPI. */
    MPI_FLAG_OFF,
    MPI_FLAG_ON,
    MPI_FLAG_PMI,
    MPI_FLAG_PMIX,
};

/* Where nothing was given, a field is 0 or NULL unless options.c gives it a default. */
struct options {
    struct environment environment;
    const char *const *flag_values; /* What the line or a variable gave each of FLAGS. */

    /* The job */
    uint32_t min_nodes, max_nodes;
    int processes;
    int node_rank;
    const char *id;
    uint32_t max_restarts;
    uint32_t hang_timeout_ms; /* 0 for none. */
    bool keep_survivors;
    bool replaces_ranks; /* --restart-scope=rank */
    bool check_nodes;
    bool per_task;
    struct placement task; /* With per_task. */
    const char *hostfile;
    const char *exported; /* Patterns of variables, with commas between them. */

    /* The store */
    const char *backend;
    const char *endpoint;
    const char *master_addr;
    int master_port;
    bool standalone;
    int is_host;
    uint32_t lease_ms, join_timeout_ms, last_call_ms;

    /* The workers */
    char **words; /* The program and its arguments. */
    bool module, no_python, run_path;
    char *start_method; /* Of Python's multiprocessing, with run_path. */
    const char *role;
    bool master_on_rank0;
    bool master_chosen; /* --master was given. */
    struct networks master_allow;
    struct address local_addr; /* Its name is empty if none was given. */
    bool no_hook;
    enum mpi_flag mpi;
    bool warm;
    const char *warm_modules; /* With commas between them. */
    bool virtual_local_rank;
    enum binding binding;
    const char *signal_names;
    sigset_t terminating;
    uint32_t grace_ms;

    /* Their output. By local rank, bit 1 is standard output and bit 2 standard error. */
    const char *log_dir;
    uint8_t redirected[MOST_PROCESSES], teed[MOST_PROCESSES];
    bool muted[MOST_PROCESSES];
    const char *prefix_template;
    const char *stdout_filters, *stderr_filters;
};

/* Fills in `options`, and notes flags without effect. Ends the program for --help and --version. */
bool options_read(struct options *options, char **argv, struct text *why);

/* Whether the line is one for torchrun's static backend, where node ranks are the user's. */
bool options_are_static(const struct options *options);
