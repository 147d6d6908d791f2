/*
 * Shared by the parts of the gateway that serve MPI. mpi.c follows each rank from MPI_Init to
 * MPI_Finalize and talks to the store. pmi.c is the codec for a worker's own socket, and pmix.c the
 * codec for the process that runs libpmix.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/table.h"
#include "proto/backlog.h"
#include "run/gateway/client.h"

/* The collectives at which ranks arrive one by one. */
enum mpi_collective {
    MPI_COLLECTIVE_INIT,
    MPI_COLLECTIVE_PMI_BARRIER,
    MPI_COLLECTIVES
};

struct mpi_call;

/* Takes the store's reply. A failure has been reported by then. */
typedef void mpi_reply_handler(struct mpi_call *call, const Wire__Reply *reply);

/* A request at the store. */
struct mpi_call {
    struct mpi *mpi;
    struct list in_mpi;
    struct link_call *sent;
    const char *name; /* The name for messages, such as "MPI_Init". */
    mpi_reply_handler *replied;
    void *tag;
};

struct mpi_rank {
    struct client *client; /* Its socket, until that closes. */
    enum {
        MPI_RANK_NEW,
        MPI_RANK_INITIALIZED,
        MPI_RANK_FINALIZED,
    } state;
    struct mpi_call *arrivals[MPI_COLLECTIVES]; /* Each is set until the store answers it. */
    struct backlog variables; /* The variables that the worker has yet to receive. */
    struct backlog puts;      /* Keys and values with their NULs, until the next PMI barrier. */
};

struct mpi {
    struct gateway *gateway;
    struct listener *listener;
    bool is_ready; /* The workers' variables are complete, and may be sent. */
    bool is_closing;

    struct list calls;
    struct mpi_call *gathering[MPI_COLLECTIVES]; /* Arrivals that wait for the node's others. */
    struct event gather_timer;

    struct table pairs;      /* PMI-1's keys and values. */
    struct list pair_list;   /* The same pairs, for freeing. */
    struct client *server;   /* The PMIx server's socket, or NULL. */
    struct text no_server;   /* Why the PMIx server did not start, if the job may do without it. */
    struct mpi_rank ranks[]; /* By local rank. */
};

extern const struct codec PMI_CODEC, PMIX_CODEC;

/* mpi.c */

/* False, with errno set, on failure. Even then mpi_close() must follow. */
bool mpi_open(struct gateway *gateway);

/* Also frees the clients of the two codecs. It does nothing for a gateway without MPI. */
void mpi_close(struct gateway *gateway);

static inline uint32_t mpi_world_rank(const struct mpi *mpi, uint32_t local_rank)
{
    return mpi->gateway->config.joined->rank + local_rank;
}

/*
 * These return a number for the generation, and its name in a protocol. All its launchers get the
 * same, and nobody else can guess it.
 */
uint64_t mpi_job_key(const struct mpi *mpi, const char *purpose);
struct phrase mpi_job_name(const struct mpi *mpi, const char *protocol);

/* Sends the request in this generation. `replied` may be NULL. */
void mpi_send(struct mpi *mpi, Wire__Request *request, const char *name, mpi_reply_handler *replied,
              void *tag);

/* Sends the rank's arrival together with those of the node's other ranks, or soon without them. */
void mpi_arrive(struct mpi *mpi, uint32_t local_rank, enum mpi_collective collective);
void mpi_flush_arrivals(struct mpi *mpi);

/* These note what a rank has called. */
void mpi_on_init(struct mpi *mpi, uint32_t local_rank);
void mpi_on_abort(struct mpi *mpi, uint32_t local_rank, int code);
void mpi_on_spawn(const struct mpi *mpi, uint32_t local_rank);

/* Fails a job that keeps its survivors, if it has lost a rank while others are using MPI. */
void mpi_on_notice(struct mpi *mpi, const Wire__Notice *notice);

/* Fails the generation, because the launcher can no longer serve MPI. */
void mpi_fail(struct mpi *mpi, const char *reason);

/* Adds one or more "NAME=VALUE" strings, each with its NUL, to a worker's variables. */
void mpi_add_variables(struct mpi *mpi, uint32_t local_rank, struct frame variables);
void mpi_add_variable(struct mpi *mpi, uint32_t local_rank, const char *variable);

/* Notes that every worker's variables are complete, and sends them. */
void mpi_become_ready(struct mpi *mpi);

/* Sends a worker its variables, if it has connected and they are complete. */
void mpi_greet(struct mpi *mpi, uint32_t local_rank);

/* pmi.c */
void pmi_start(struct mpi *mpi, const struct mpi_node *nodes);
void pmi_on_barrier(struct mpi_call *call, const Wire__Reply *reply);
void pmi_free_pairs(struct mpi *mpi);

/* pmix.c. It calls mpi_become_ready() once the server runs. */
void pmix_start(struct mpi *mpi, const struct mpi_node *nodes);
