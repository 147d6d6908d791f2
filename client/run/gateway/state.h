/* The gateway's state, which its parts share. */
#pragma once

#include "base/list.h"
#include "proto/listener.h"
#include "run/gateway/dump_key.h"
#include "run/gateway/gateway.h"
#include "run/gateway/shared_reads.h"
#include "run/gateway/timeouts.h"

enum {
    NOBODY = -1 /* In place of a rank. */
};

struct gateway {
    struct gateway_config config;
    struct list clients;
    struct arena arena; /* For decoding one message. */
    struct ips own_ips;
    struct listener *unix_listener;
    int unix_fd; /* The socket of `unix_listener`. */
    char address[64];
    bool world_is_over, refuses_rejoins;
    uint16_t port;

    /* For Muster's own protocol. */
    uint32_t threads; /* Ranks in each process; 1 until a worker attaches with more. */
    struct blob *notice;
    struct list batches; /* The batches of arrivals that are gathering or at the store. */
    struct event *merge_timer;
    bool merge_timer_set;
    /* The latest progress that each rank has reported, in the form that a Ping takes. */
    uint32_t *reporters;
    uint64_t *progress;
    size_t reporter_count, reporter_capacity, progress_capacity;

    /* For PyTorch's TCPStore protocol. The first three are NULL where they are not needed. */
    struct tcpstore_auth *auth;
    struct ident_requester *requester;
    struct ident_responder *responder;
    struct dump_key dump_key, job_dump_key;
    struct shared_reads shared_reads;
    struct timeouts timeouts;

    struct mpi *mpi; /* NULL unless the workers are MPI's. */

    struct gateway_worker {
        pid_t pid; /* 0 unless it runs. */
        bool connected, has_joined;
    } workers[];
};

/* Tells the user why new connections wait. All of the gateway's listeners have this handler. */
void gateway_on_exhausted(void *owner, int error);

/* Tells the store, once, that a worker has reached the gateway. */
void gateway_note_connected(struct gateway *gateway, uint32_t local_rank);

/* The same for the worker that `pid` belongs to. Returns its RANK, or NOBODY. */
int64_t gateway_note_connection(struct gateway *gateway, pid_t pid);

/* Whether a connection from `ip` comes from this host. */
bool gateway_is_local(const struct gateway *gateway, struct ip ip);

/* The latest notice, decoded into the gateway's arena. NULL if there is none. */
const Wire__Notice *gateway_notice(struct gateway *gateway);

/* Frees all that serves PyTorch's store. */
void gateway_close_tcpstore(struct gateway *gateway);
