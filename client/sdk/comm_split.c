/* Makes a communicator from another by the library's own split or shrink, if all members can. */
#include <stdlib.h>

#include "sdk/bootstrap.h"

struct split_request {
    muster_comm *parent;
    muster_group *child;  /* May be NULL. */
    muster_group *voters; /* Everyone who calls. */
    const char *name;
    uint64_t deadline_ms;
    bool able;
    struct split_args split;
};

/*
 * Leaves `able` set only if every member is able. Differing votes make the store report a mismatch.
 */
static muster_status vote(struct split_request *request, uint64_t *nonce, muster_error *error)
{
    const uint32_t slot = SLOT_NONCE;
    *nonce = nonce_new();
    muster_view value = muster_data(nonce, sizeof *nonce);
    struct exchange exchange = {
        .name = request->name,
        .terms = request->able ? "by the library" : "from fresh ids",
        .offers = &slot,
        .values = &value,
        .offer_count = request->voters->rank == 0,
        .wants = &slot,
        .want_count = 1,
    };
    muster_list received;
    muster_error cause;
    muster_status status =
        group_exchange(request->voters, &exchange, request->deadline_ms, &received, &cause);
    request->able &= status == MUSTER_OK;
    *nonce = status == MUSTER_OK ? nonce_read(received.items[0]) : 0;
    muster_list_free(&received);
    return status == MUSTER_OK || status == MUSTER_MISMATCH ? MUSTER_OK : error_copy(error, &cause);
}

static muster_status ask_library(struct split_request *request, uint64_t nonce, muster_comm **comm,
                                 muster_error *error)
{
    struct phrase task =
        phrase_of("in the %s of group %s", request->name, QUOTED(request->parent->group->name));
    struct group_watchdog watchdog =
        group_watchdog_new(request->voters, task.chars, request->deadline_ms, nonce);
    muster_error cause;
    muster_status status = MUSTER_OK;
    muster_comm *made = NULL;
    if (request->child != NULL) {
        status = comm_new(request->child, &request->parent->options, &made, &cause);
    }
    if (status == MUSTER_OK) {
        struct engine_call call = {.split = &request->split,
                                   .child = made != NULL ? made->engine : NULL,
                                   .memory = request->split.excluded};
        status = engine_run(request->parent->engine, &call, &watchdog.base, &cause);
        request->split.excluded = status == MUSTER_OK ? call.memory : NULL;
    }
    if (status == MUSTER_OK) {
        if (made != NULL) {
            comm_set_channel(made, nonce, 0);
        }
        *comm = made;
        return MUSTER_OK;
    }
    if (made != NULL) {
        engine_release(made->engine); /* The parent's engine aborts it, after itself. */
        free(made);
    }
    group_watchdog_report(&watchdog, &cause);
    return error_copy(error, &cause);
}

/* Votes on using the library, and uses it if all can. Otherwise `*comm` stays NULL. */
static muster_status try_library(struct split_request *request, muster_comm **comm,
                                 muster_error *error)
{
    uint64_t nonce = 0;
    request->able &= !engine_is_stopped(request->parent->engine);
    muster_status status = vote(request, &nonce, error);
    return status == MUSTER_OK && request->able ? ask_library(request, nonce, comm, error) : status;
}

static void discard(muster_comm **comm)
{
    muster_comm_abort(*comm);
    muster_comm_free(*comm);
    *comm = NULL;
}

/* Keeps what the library made, or else opens the child from a fresh id. */
static muster_status finish(const struct split_request *request, muster_comm **comm,
                            muster_error *error)
{
    if (request->child == NULL) {
        return MUSTER_OK;
    }
    muster_status status = MUSTER_OK;
    if (*comm == NULL) {
        status = comm_open_fresh(request->child, &request->parent->options, request->deadline_ms,
                                 comm, error);
    } else if (engine_driver((*comm)->engine)->size != muster_size(request->child)) {
        status = error_set(error, MUSTER_MISMATCH,
                           "group %s has %d members but the library counts %d; every member must "
                           "pass its own group from one and the same split",
                           QUOTED(request->child->name), muster_size(request->child),
                           engine_driver((*comm)->engine)->size);
        discard(comm);
    }
    if (*comm != NULL) {
        comm_keep(*comm);
    }
    return status;
}

/*
 * Marks which of the parent's ranks are in `child`, and finds the parent rank of its first member.
 * The caller frees `*inside`.
 */
static muster_status locate(muster_group *parent, muster_group *child, bool **inside, int *first,
                            muster_error *error)
{
    const struct ranks *all = NULL;
    const struct ranks *some = NULL;
    *inside = calloc(parent->size, sizeof **inside);
    if (*inside == NULL) {
        return error_no_memory(error);
    }
    muster_status status = group_members(parent, &all, error);
    status = status != MUSTER_OK ? status : group_members(child, &some, error);
    if (status != MUSTER_OK) {
        return status;
    }
    RANKS_EACH (each, some) {
        int32_t rank = parent->world == child->world ? ranks_index(all, each.rank) : -1;
        if (rank < 0) {
            return error_set(error, MUSTER_INVALID,
                             "group %s has rank %u, which is not in group %s; pass a part of it",
                             QUOTED(child->name), each.rank, QUOTED(parent->name));
        }
        (*inside)[rank] = true;
    }
    *first = ranks_index(all, ranks_at(some, 0));
    return MUSTER_OK;
}

muster_status muster_comm_split(muster_comm *parent, muster_group *child, int64_t timeout_ms,
                                muster_comm **comm, muster_error *error)
{
    *comm = NULL;
    muster_status status = comm_usable(parent, error);
    if (status != MUSTER_OK) {
        return status;
    }
    struct split_request request = {
        .parent = parent,
        .child = child,
        .voters = parent->group,
        .name = COMM_SPLIT_NAME,
        .deadline_ms = group_deadline(parent->group, timeout_ms),
        .able = engine_driver(parent->engine)->can_split,
        .split = {.color = MUSTER_NO_COLOR, .key = child != NULL ? muster_rank(child) : 0},
    };
    muster_error cause;
    bool *inside = NULL;
    if (child != NULL) {
        status = locate(parent->group, child, &inside, &request.split.color, &cause);
    }
    free(inside);
    if (status != MUSTER_OK) {
        return group_fail_collective(request.voters, request.name, &cause, error);
    }
    status = try_library(&request, comm, error);
    return status != MUSTER_OK ? status : finish(&request, comm, error);
}

static muster_status list_excluded(struct split_request *request, muster_error *error)
{
    muster_group *parent = request->parent->group;
    struct split_args *split = &request->split;
    split->excluded = calloc(parent->size, sizeof *split->excluded);
    if (split->excluded == NULL) {
        return error_no_memory(error);
    }
    bool *inside = NULL;
    int first = 0;
    muster_status status = locate(parent, request->child, &inside, &first, error);
    uint32_t place = 0;
    for (uint32_t rank = 0; status == MUSTER_OK && rank < parent->size; rank++) {
        if (inside[rank]) {
            place += rank < parent->rank;
        } else {
            split->excluded[split->excluded_count++] = (int)rank;
        }
    }
    free(inside);
    /* NCCL needs someone to exclude, and keeps the order of the rest. */
    request->able &= split->excluded_count > 0 && place == request->child->rank;
    return status;
}

/*
 * NCCL refuses to shrink a communicator on which it has seen an error, and a loss can cause one on
 * any survivor at any moment. So they vote again on how it went, and can still use a fresh id.
 */
static muster_status try_library_shrink(struct split_request *request, muster_comm **comm,
                                        muster_error *error)
{
    muster_error cause;
    muster_status status = try_library(request, comm, &cause);
    if (!request->able) {
        return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &cause);
    }
    if (status != MUSTER_OK && status != MUSTER_BACKEND_FAILED && status != MUSTER_PEER_FAILED &&
        status != MUSTER_ABORTED) {
        return group_fail_collective(request->voters, request->name, &cause, error);
    }
    uint64_t unused = 0;
    request->able = status == MUSTER_OK;
    status = vote(request, &unused, error);
    if (!request->able) {
        discard(comm);
    }
    return status;
}

muster_status muster_comm_shrink(muster_comm *parent, muster_group *survivors, int64_t timeout_ms,
                                 muster_comm **comm, muster_error *error)
{
    *comm = NULL;
    muster_status status = comm_group_usable(survivors, error);
    if (status != MUSTER_OK) {
        return status;
    }
    struct split_request request = {
        .parent = parent,
        .child = survivors,
        .voters = survivors,
        .name = COMM_SHRINK_NAME,
        .deadline_ms = group_deadline(survivors, timeout_ms),
    };
    muster_error cause;
    status = comm_usable(parent, &cause);
    if (status == MUSTER_OK) {
        request.able = engine_driver(parent->engine)->can_shrink;
        status = list_excluded(&request, &cause);
    }
    if (status == MUSTER_OK) {
        status = try_library_shrink(&request, comm, error);
        /*
         * The abort comes first, since an init would wait for a kernel that is stuck on the parent.
         */
        muster_comm_abort(parent);
        status = status != MUSTER_OK ? status : finish(&request, comm, error);
    } else {
        group_fail_collective(survivors, request.name, &cause, error);
    }
    free(request.split.excluded);
    return status;
}
