/* Reads a communicator's config, opens it, and caches it on its group. */
#include "sdk/comm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "common/sized.h"
#include "sdk/bootstrap.h"
#include "sdk/world.h"

enum {
    DEFAULT_RANKS_PER_ID = 128
};

static muster_status copy_nccl_config(const void *config, struct comm_options *options,
                                      muster_error *error)
{
    size_t size = *(const size_t *)config;
    if (size <= 2 * sizeof size || size > sizeof options->nccl_config) {
        return error_set(error, MUSTER_INVALID,
                         "nccl_config has size %zu; start it from NCCL_CONFIG_INITIALIZER", size);
    }
    memcpy(options->nccl_config, config, size);
    return MUSTER_OK;
}

muster_status comm_read_config(const muster_group *group, const muster_comm_config *config,
                               struct comm_options *options, muster_error *error)
{
    muster_comm_config given = MUSTER_COMM_CONFIG_INIT;
    muster_status status = sized_read(&given, config, offsetof(muster_comm_config, nccl_config),
                                      "MUSTER_COMM_CONFIG_INIT", error);
    *options = (struct comm_options){
        .device = given.device,
        .local_rank = muster_local_rank(group),
        .local_size = muster_local_size(group),
        .nonblocking = given.nonblocking,
        .ranks_per_id =
            given.ranks_per_id > 0 ? (uint32_t)given.ranks_per_id : DEFAULT_RANKS_PER_ID,
    };
    if (status != MUSTER_OK) {
        return status;
    }
    bool named = given.backend != NULL && given.backend[0] != '\0';
    const char *backend = named ? given.backend : parse_env("MUSTER_BACKEND");
    struct text why = {0};
    if (backend != NULL && !backend_find(backend, &options->backend, &why)) {
        return error_set(error, MUSTER_INVALID, "%s%s", named ? "" : "MUSTER_BACKEND: ", why.chars);
    }
    if (given.device < MUSTER_UNSET) {
        return error_set(error, MUSTER_INVALID, "device is %d; give 0 or more", given.device);
    }
    if (given.ranks_per_id < 1 && given.ranks_per_id != MUSTER_UNSET) {
        return error_set(error, MUSTER_INVALID, "ranks_per_id is %d; give 1 or more",
                         given.ranks_per_id);
    }
    return given.nccl_config ? copy_nccl_config(given.nccl_config, options, error) : MUSTER_OK;
}

static void release(struct resource *resource)
{
    muster_comm_free(OWNER(resource, muster_comm, resource));
}

/* Returns NULL for another kind of resource. */
static muster_comm *comm_of(struct resource *resource)
{
    return resource->release == release ? OWNER(resource, muster_comm, resource) : NULL;
}

muster_status comm_new(muster_group *group, const struct comm_options *options, muster_comm **comm,
                       muster_error *error)
{
    *comm = NULL;
    muster_comm *made = malloc(sizeof *made);
    if (made == NULL) {
        return error_no_memory(error);
    }
    *made = (muster_comm){.resource.release = release,
                          .group = group,
                          .owner = group,
                          .peer = NO_PEER,
                          .options = *options,
                          .alarms_before = health_alarm_count(&group->world->health)};
    list_init(&made->resource.link);
    list_init(&made->in_world);
    muster_status status = engine_new(options, &made->engine, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    *comm = made;
    return MUSTER_OK;
}

void comm_set_channel(muster_comm *comm, uint64_t nonce, uint32_t number)
{
    const char *backend = engine_backend(comm->engine)->name;
    comm->channel =
        store_oob_new(comm->group, phrase_of("%s/%016" PRIx64 "/%u", backend, nonce, number));
}

void comm_keep(muster_comm *comm)
{
    struct world *world = comm->group->world;
    comm->opened_ns = clock_now_ns();
    group_add_resource(comm->owner, &comm->resource);
    pthread_mutex_lock(&world->comms_lock);
    list_append(&world->comms, &comm->in_world);
    pthread_mutex_unlock(&world->comms_lock);
}

muster_comm *comm_find(muster_group *owner, int peer, const struct backend *backend)
{
    muster_comm *found = NULL;
    group_lock(owner);
    LIST_EACH (struct resource, resource, &owner->resources, link) {
        muster_comm *comm = comm_of(resource);
        if (comm != NULL && comm->peer == peer && (!backend || comm->options.backend == backend) &&
            (found == NULL || engine_is_stopped(found->engine))) {
            found = comm;
        }
    }
    group_unlock(owner);
    return found;
}

muster_comm *comm_newest(muster_group *owner)
{
    muster_comm *newest = NULL;
    group_lock(owner);
    LIST_EACH (struct resource, resource, &owner->resources, link) {
        newest = comm_of(resource) != NULL ? comm_of(resource) : newest;
    }
    group_unlock(owner);
    return newest;
}

void comm_abort_all(muster_group *owner)
{
    group_lock(owner);
    LIST_EACH (struct resource, resource, &owner->resources, link) {
        if (comm_of(resource) != NULL) {
            engine_abort(comm_of(resource)->engine);
        }
    }
    group_unlock(owner);
}

/* Returns a reference to an engine that is still closing, to be waited for without the lock. */
static struct engine *find_closing(muster_group *owner)
{
    struct engine *closing = NULL;
    group_lock(owner);
    LIST_EACH (struct resource, resource, &owner->resources, link) {
        muster_comm *comm = comm_of(resource);
        if (closing == NULL && comm != NULL && engine_is_stopped(comm->engine) &&
            !engine_await_idle(comm->engine, 0)) {
            closing = engine_share(comm->engine);
        }
    }
    group_unlock(owner);
    return closing;
}

void comm_await_all(muster_group *owner, uint64_t deadline_ms)
{
    struct engine *engine = NULL;
    for (bool in_time = true; in_time && (engine = find_closing(owner)) != NULL;) {
        in_time = engine_await_idle(engine, deadline_ms);
        engine_release(engine);
    }
}

muster_status comm_group_usable(muster_group *group, muster_error *error)
{
    if (group == NULL) {
        error_set(error, MUSTER_INVALID,
                  "the group is NULL; a rank that a split or a choice of indices leaves out "
                  "has none, and must skip this call");
        return MUSTER_INVALID;
    }
    return group_is_inherited(group) ? muster_health(group, error) : MUSTER_OK;
}

muster_status comm_usable(const muster_comm *comm, muster_error *error)
{
    if (comm == NULL) {
        return error_set(error, MUSTER_INVALID,
                         "the communicator is NULL; if it is from muster_mesh_comm(), check that "
                         "the mesh has those axes and opened a communicator on them");
    }
    return comm_group_usable(comm->group, error);
}

muster_status comm_open_fresh(muster_group *group, const struct comm_options *options,
                              uint64_t deadline_ms, muster_comm **comm, muster_error *error)
{
    muster_layout line = {
        .axes = {{.size = group->size, .stride = 1}}, .axis_count = 1, .size = group->size};
    struct bootstrap bootstrap = {
        .parent = group,
        .name = COMM_OPEN_NAME,
        .deadline_ms = deadline_ms,
        .options = *options,
        .layout = &line,
        .wanted = 1,
        .groups = {group},
    };
    muster_status status = bootstrap_run(&bootstrap, error);
    *comm = status == MUSTER_OK ? bootstrap.comms[0] : NULL;
    return status;
}

/* Returns the working communicator that opening would return without a collective, or NULL. */
static muster_comm *find_open(muster_group *owner, int peer, const struct backend *backend)
{
    muster_comm *comm = comm_find(owner, peer, backend);
    return comm != NULL && !engine_is_stopped(comm->engine) ? comm : NULL;
}

/* `group` is `owner`, or the pair that `peer` makes in it. */
static muster_status find_or_open(muster_group *owner, int peer, muster_group *group,
                                  const muster_comm_config *config, int64_t timeout_ms,
                                  muster_comm **comm, muster_error *error)
{
    struct comm_options options;
    muster_error cause;
    if (comm_read_config(group, config, &options, &cause) != MUSTER_OK) {
        return find_open(owner, peer, options.backend) != NULL
                   ? error_copy(error, &cause)
                   : group_fail_collective(group, COMM_OPEN_NAME, &cause, error);
    }
    *comm = find_open(owner, peer, options.backend);
    if (*comm != NULL) {
        return MUSTER_OK;
    }
    muster_status status =
        comm_open_fresh(group, &options, group_deadline(group, timeout_ms), comm, error);
    if (*comm != NULL) {
        (*comm)->owner = owner;
        (*comm)->peer = peer;
        comm_keep(*comm);
    }
    return status;
}

muster_status muster_comm_open(muster_group *group, const muster_comm_config *config,
                               int64_t timeout_ms, muster_comm **comm, muster_error *error)
{
    *comm = NULL;
    muster_status status = comm_group_usable(group, error);
    return status != MUSTER_OK
               ? status
               : find_or_open(group, NO_PEER, group, config, timeout_ms, comm, error);
}

static muster_status select_pair(muster_group *group, int peer, muster_group **pair,
                                 muster_error *error)
{
    if (peer < 0 || peer >= muster_size(group)) {
        return error_set(error, MUSTER_INVALID,
                         "peer %d is out of range for group %s; give 0 to %d", peer,
                         QUOTED(group->name), muster_size(group) - 1);
    }
    int low = MIN(peer, muster_rank(group));
    int high = MAX(peer, muster_rank(group));
    struct run run = {.first = low, .count = low < high ? 2 : 1, .stride = MAX(high - low, 1)};
    struct ranks both = {.runs = &run, .run_count = 1, .count = (uint32_t)run.count};
    return group_select(group, &both, PHRASE("%s(%d:%d)", group->name, low, high), pair, error);
}

void group_fail_comm_open(muster_group *group, const muster_error *cause)
{
    if (find_open(group, NO_PEER, NULL) == NULL) {
        group_fail_collective(group, COMM_OPEN_NAME, cause, NULL);
    }
}

void group_fail_comm_pair(muster_group *group, int peer, const muster_error *cause)
{
    muster_group *pair = NULL;
    if (find_open(group, peer, NULL) == NULL) {
        select_pair(group, peer, &pair, NULL);
    }
    if (pair != NULL) {
        group_fail_collective(pair, COMM_OPEN_NAME, cause, NULL);
        group_destroy(pair);
    }
}

muster_status muster_comm_pair(muster_group *group, int peer, const muster_comm_config *config,
                               int64_t timeout_ms, muster_comm **comm, muster_error *error)
{
    *comm = NULL;
    muster_status status = comm_group_usable(group, error);
    if (status != MUSTER_OK) {
        return status;
    }
    muster_group *pair = NULL;
    status = select_pair(group, peer, &pair, error);
    if (pair != NULL) {
        status = find_or_open(group, peer, pair, config, timeout_ms, comm, error);
    }
    if (*comm == NULL || (*comm)->group != pair) {
        group_destroy(pair);
    }
    return status;
}

muster_group *muster_comm_group(const muster_comm *comm)
{
    return comm->group;
}

const char *muster_comm_backend(const muster_comm *comm)
{
    return comm->options.backend->name;
}

int muster_comm_device(const muster_comm *comm)
{
    return engine_driver(comm->engine)->device;
}

static const struct driver *borrow_driver(const muster_comm *comm, const struct backend *backend)
{
    static const struct driver NONE = {0};
    bool suits = comm != NULL && comm->options.backend == backend;
    const struct driver *driver = suits ? engine_lend(comm->engine) : NULL;
    return driver != NULL ? driver : &NONE;
}

struct ncclComm *muster_comm_nccl(const muster_comm *comm)
{
    return borrow_driver(comm, &BACKEND_NCCL)->handle;
}

struct onecclComm *muster_comm_xccl(const muster_comm *comm)
{
    return borrow_driver(comm, &BACKEND_XCCL)->handle;
}

struct ucc_team *muster_comm_ucc_team(const muster_comm *comm)
{
    return borrow_driver(comm, &BACKEND_UCC)->handle;
}

struct ucc_context *muster_comm_ucc_context(const muster_comm *comm)
{
    return borrow_driver(comm, &BACKEND_UCC)->context;
}
