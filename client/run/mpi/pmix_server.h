/*
 * The process that runs libpmix's server for one generation. It is muster-run itself, under another
 * name, so that the library's threads, state and faults stay out of the launcher. Its standard
 * input is a socket to the gateway, and it ends when that closes.
 */
#pragma once

#include "run/mpi/plan.h"

#define PMIX_SERVER_NAME "muster-pmix"

/* The first thing that the gateway sends. A `struct mpi_node` follows for each node. */
struct pmix_job {
    uint32_t world_size, node_count, node_rank, first_rank, local_size;
    char folder[PATH_MAX];  /* For the library's files and MPI's. The server makes it. */
    char beside[PATH_MAX];  /* As in struct mpi_plan. */
    char shared_memory[64]; /* A folder in /dev/shm. The server makes it, and both remove it. */
    char nspace[64];        /* A secret: whoever knows it can connect as a rank. */
};

enum pmix_message_kind {
    /* From the server, as it starts. */
    PMIX_MESSAGE_VARIABLES, /* For a rank: "NAME=VALUE" strings with their NULs. */
    PMIX_MESSAGE_READY,
    PMIX_MESSAGE_FAILED, /* With the reason. */

    /* From the server, for what a rank has called. */
    PMIX_MESSAGE_INIT,
    PMIX_MESSAGE_FINALIZE,
    PMIX_MESSAGE_ABORT,
    PMIX_MESSAGE_SPAWN,
    PMIX_MESSAGE_PUBLISH, /* With the rank's data, for other nodes to fetch. */

    /* From the server, with a tag. */
    PMIX_MESSAGE_LOG,   /* With text for the rank's standard error. */
    PMIX_MESSAGE_FETCH, /* Asks for the data of another node's rank. */
    PMIX_MESSAGE_FENCE, /* With the members' ranks, ascending, and then this node's data. */

    /* From the gateway, with the same tag and the data. */
    PMIX_MESSAGE_ANSWER,
};

/* The header of every message after the `struct pmix_job`. `size` bytes follow it. */
struct pmix_message {
    enum pmix_message_kind kind;
    uint32_t rank;
    uint32_t member_count; /* The number of a fence's members; 0 for the whole world. */
    int32_t code;          /* An abort's exit code. In an answer, it is not 0 after a failure. */
    uint64_t size;
    void *tag;
};

_Noreturn void pmix_server_main(void);
