/*
 * Implements muster_profile(). After each round, the members share what they measured through the
 * communicator. Each then runs the same search on the same figures, so the store carries none.
 */
#include <stdlib.h>

#include "base/hash.h"
#include "layout/levels.h"
#include "sdk/bootstrap.h"
#include "sdk/link_report.h"
#include "sdk/ping_pong.h"

#define OUTCOME_NAME "end of the profile"

enum {
    /*
     * The members wait at least this long for the outcome, so that the store can name a stuck rank.
     */
    LEAST_OUTCOME_MS = 2000
};

struct profiler {
    muster_group *group;
    /* The profile has its own, so that the buffers for all the pairs are freed with it. */
    muster_comm *comm;
    struct group_watchdog watchdog;
};

/* Unlike muster_comm_allgather(), it gives up when another member reports a failure. */
static muster_status share(struct profiler *profiler, const void *own, void *all, size_t size,
                           muster_error *error)
{
    size_t total = size * profiler->group->size;
    struct operation operation = {.kind = OPERATION_ALLGATHER,
                                  .count = size,
                                  .data = malloc(size + total),
                                  .input_size = size,
                                  .output_size = total};
    if (operation.data == NULL) {
        return error_no_memory(error);
    }
    memcpy(operation.data, own, size);
    struct engine_call call = {.operation = &operation, .memory = operation.data};
    profiler->watchdog.base.started_ms = 0;
    muster_status status =
        engine_run(profiler->comm->engine, &call, &profiler->watchdog.base, error);
    if (status == MUSTER_OK) {
        memcpy(all, operation.data + size, total);
        free(operation.data);
    }
    return status;
}

static muster_status measure_round(void *context, const uint32_t *partners, muster_link *links,
                                   muster_error *error)
{
    struct profiler *profiler = context;
    uint32_t partner = partners[profiler->group->rank];
    muster_link own = {0};
    muster_status status = MUSTER_OK;
    if (partner != UNPAIRED) {
        status =
            ping_pong_measure(profiler->comm, (int)partner, &profiler->watchdog.base, &own, error);
    }
    return status != MUSTER_OK ? status : share(profiler, &own, links, sizeof own, error);
}

struct rank_location {
    uint64_t host; /* The hash of the host's name, and later the lowest world rank on it. */
    uint32_t world_rank, rank;
};

static int compare_locations(const void *left, const void *right)
{
    const struct rank_location *a = left;
    const struct rank_location *b = right;
    return a->host != b->host ? COMPARE(a->host, b->host) : COMPARE(a->world_rank, b->world_rank);
}

/* Fills `hints` with the ranks in world order, which follows the topology, but host by host. */
static void order_by_location(struct rank_location *locations, uint32_t count, uint32_t *hints)
{
    qsort(locations, count, sizeof *locations, compare_locations);
    struct rank_location first = locations[0];
    for (uint32_t i = 0; i < count; i++) {
        first = locations[i].host == first.host ? first : locations[i];
        locations[i].host = first.world_rank;
    }
    qsort(locations, count, sizeof *locations, compare_locations);
    for (uint32_t i = 0; i < count; i++) {
        hints[i] = locations[i].rank;
    }
}

static muster_status measure_group(struct profiler *profiler, muster_network **network,
                                   muster_error *error)
{
    muster_group *group = profiler->group;
    const char *host = muster_host(group);
    uint64_t hash = hash_bytes(&(struct hash_key){0}, host, strlen(host));
    struct rank_location own = {hash, (uint32_t)muster_rank(muster_world(group)), group->rank};
    struct rank_location *locations = calloc(group->size, sizeof *locations);
    uint32_t *hints = calloc(group->size, sizeof *hints);
    muster_status status = MUSTER_NO_MEMORY;
    if (locations == NULL || hints == NULL) {
        error_no_memory(error);
    } else if ((status = share(profiler, &own, locations, sizeof own, error)) == MUSTER_OK) {
        order_by_location(locations, group->size, hints);
        status = levels_find(&(struct network_probe){group->size, hints, measure_round, profiler},
                             network, error);
    }
    free(locations);
    free(hints);
    return status;
}

/*
 * Gives all members one outcome. A library that fails on a dead peer does not say who it was, and
 * may fail before the store knows. The store's error therefore wins over a member's own `cause`.
 */
static muster_status agree_on_outcome(const struct profiler *profiler, const muster_error *cause,
                                      muster_error *error)
{
    muster_group *group = profiler->group;
    if (cause != NULL) {
        group_watchdog_report(&profiler->watchdog, cause);
        muster_comm_abort(profiler->comm);
        if (cause->status == MUSTER_INTERRUPTED) {
            return group_fail_collective(group, OUTCOME_NAME, cause, error);
        }
    }
    struct exchange vote = {.name = OUTCOME_NAME, .terms = cause != NULL ? "failed" : "measured"};
    uint64_t deadline_ms =
        MAX(profiler->watchdog.base.deadline_ms, group_deadline(group, LEAST_OUTCOME_MS));
    muster_list nothing;
    muster_error outcome;
    muster_status status = group_exchange(group, &vote, deadline_ms, &nothing, &outcome);
    muster_list_free(&nothing);
    if (cause != NULL && (status == MUSTER_OK || status == MUSTER_MISMATCH)) {
        return error_copy(error, cause);
    }
    return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &outcome);
}

static muster_status open_and_measure(struct profiler *profiler, const struct comm_options *options,
                                      muster_network **network, muster_error *error)
{
    muster_group *group = profiler->group;
    muster_status status = comm_open_fresh(group, options, profiler->watchdog.base.deadline_ms,
                                           &profiler->comm, error);
    if (status != MUSTER_OK) {
        return status;
    }
    if (profiler->comm->options.backend == &BACKEND_STORE && group->size > 1) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "cannot profile group %s over the backend \"store\", which uses no link "
                         "between ranks; install NCCL or UCC, and choose it with MUSTER_BACKEND",
                         QUOTED(group->name));
    }
    return measure_group(profiler, network, error);
}

/* Agrees on a nonce. Every member that gets one must call agree_on_outcome(), whatever happens. */
static muster_status begin(muster_group *group, uint64_t deadline_ms, uint64_t *nonce,
                           muster_error *error)
{
    *nonce = nonce_new();
    muster_bytes agreed;
    muster_status status = muster_broadcast(group, PROFILE_NAME, muster_data(nonce, sizeof *nonce),
                                            0, group_left_ms(group, deadline_ms), &agreed, error);
    *nonce = nonce_read(muster_data(agreed.data, agreed.size));
    muster_bytes_free(&agreed);
    return status;
}

muster_status muster_profile(muster_group *group, const muster_comm_config *config,
                             int64_t timeout_ms, muster_network **network, muster_error *error)
{
    *network = NULL;
    muster_status status = comm_group_usable(group, error);
    if (status != MUSTER_OK) {
        return status;
    }
    struct comm_options options;
    muster_error cause;
    if (comm_read_config(group, config, &options, &cause) != MUSTER_OK) {
        return group_fail_collective(group, PROFILE_NAME, &cause, error);
    }
    uint64_t deadline_ms = group_deadline(group, timeout_ms);
    uint64_t nonce = 0;
    if ((status = begin(group, deadline_ms, &nonce, error)) != MUSTER_OK) {
        return status;
    }
    struct phrase task = phrase_of("profiling group %s", QUOTED(group->name));
    struct profiler profiler = {
        .group = group, .watchdog = group_watchdog_new(group, task.chars, deadline_ms, nonce)};
    status = open_and_measure(&profiler, &options, network, &cause);
    status = agree_on_outcome(&profiler, status != MUSTER_OK ? &cause : NULL, error);
    if (status != MUSTER_OK) {
        muster_comm_abort(profiler.comm);
        muster_network_free(*network);
        *network = NULL;
    } else if (group->rank == 0) {
        link_report_send(group, *network, muster_comm_backend(profiler.comm));
    }
    muster_comm_free(profiler.comm);
    return status;
}
