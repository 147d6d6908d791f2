/* Implements muster/world.h: joining, rejoining and leaving a job. */
#include "sdk/world.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/parse.h"
#include "link/identity.h"

enum {
    LEAVE_TIMEOUT_MS = 2000
};

Wire__Request world_request(const struct world *world, Wire__Request__OpCase op,
                            uint32_t timeout_ms)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.generation = world->generation;
    request.timeout_ms = timeout_ms;
    request.op_case = op;
    return request;
}

static void on_notice(void *owner, const Wire__Notice *notice)
{
    health_on_notice(&((struct world *)owner)->health, notice);
}

static void on_broken(void *owner, const muster_error *error)
{
    health_on_broken(&((struct world *)owner)->health, error);
}

static void on_ping(void *owner, Wire__Ping *ping)
{
    struct world *world = owner;
    uint64_t progress = atomic_load(&world->progress);
    if (progress != 0 || world->progress_reported != 0) {
        world->progress_reported = progress;
        ping->n_ranks = ping->n_progress = 1;
        ping->ranks = &world->group.rank;
        ping->progress = &world->progress_reported;
    }
}

static void world_free(struct world *world)
{
    io_thread_free(world->io);
    health_destroy(&world->health);
    pthread_mutex_destroy(&world->comms_lock);
    pthread_mutex_destroy(&world->lock);
    ranks_free(&world->group.members);
    free(world->group.name);
    ranks_free(&world->replaced);
    free(world->addr);
    free(world->job);
    free(world->host);
    free(world);
}

static struct world *world_new(const struct settings *settings)
{
    struct world *world = calloc(1, sizeof *world);
    if (world == NULL) {
        return NULL;
    }
    group_init(&world->group, world, GROUP_WORLD, 0, 0);
    world->group.name = strdup("world");
    world->job = strdup(settings->link.job);
    world->host = strdup(settings->host);
    world->addr = strdup(settings->link.addr);
    world->timeout_ms = settings->timeout_ms;
    pthread_mutex_init(&world->lock, NULL);
    list_init(&world->groups);
    pthread_mutex_init(&world->comms_lock, NULL);
    list_init(&world->comms);
    if (!health_init(&world->health) || world->group.name == NULL || world->job == NULL ||
        world->host == NULL || world->addr == NULL) {
        world_free(world);
        return NULL;
    }
    return world;
}

static muster_status read_joined(const Wire__Reply *reply, void *out, muster_error *error)
{
    struct world *world = out;
    const Wire__Joined *joined = reply->joined;
    struct ranks replaced = {0};
    world->must_ask_again = joined == NULL && reply->join_again;
    if (world->must_ask_again) {
        return MUSTER_OK;
    }
    if (joined == NULL || !ranks_from_wire(joined->replaced, INT32_MAX, &replaced) ||
        joined->rank >= joined->world_size || joined->world_size > INT32_MAX) {
        return error_set(error, MUSTER_PROTOCOL, "the store's answer to the join makes no sense");
    }
    world->generation = joined->generation;
    world->group.rank = joined->rank;
    world->group.size = joined->world_size;
    world->number = (int)joined->number;
    world->node_rank = (int)joined->node_rank;
    world->node_count = (int)joined->node_count;
    world->local_rank = (int)joined->local_rank;
    world->local_size = (int)joined->local_size;
    world->host_rank = joined->local_rank;
    world->host_size = joined->local_size;
    world->may_rejoin = joined->may_rejoin;
    world->replaced = ranks_copy(&replaced);
    return world->replaced.incomplete ? error_no_memory(error) : MUSTER_OK;
}

static Wire__Index *index_of(Wire__Index *index, int value)
{
    wire__index__init(index);
    index->value = (uint32_t)value;
    return value >= 0 ? index : NULL;
}

static muster_status join(struct world *world, struct settings *settings,
                          const struct placement *placement, uint32_t timeout_ms,
                          muster_error *error)
{
    enum {
        PROCESSES_TOLD_APART = 1 << 20
    };
    const muster_config *config = &settings->config;
    int order = placement->local_rank;
    if (order < 0 && config->threads > 1) {
        /* Keeps the threads of one process together. */
        order =
            (int)(((int64_t)getpid() % PROCESSES_TOLD_APART * config->threads + config->thread) %
                  INT32_MAX);
    }
    const struct environment *environment = &settings->environment;
    const char *restarts = parse_env("TORCHELASTIC_RESTART_COUNT");
    struct identity identity;
    identity_read(
        &identity, environment,
        (struct job_size){.tasks = (uint32_t)(placement->world_size / MAX(config->threads, 1))});
    identity.wire.name_is_derived = !environment->job_is_given;
    identity.wire.restarted = restarts != NULL && strtol(restarts, NULL, 10) > 0;

    Wire__Index pins[3];
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = world->host;
    join.topology = wire_string(settings->topology);
    join.topology_source = wire_string(settings->topology_source);
    join.count = 1;
    join.n_attempt = 1;
    join.attempt = &settings->environment.attempt;
    join.identity = &identity.wire;
    join.machine = environment->host_is_given ? 0 : identity_machine();
    join.world_size = (uint32_t)placement->world_size;
    join.rank = index_of(&pins[0], placement->rank);
    join.node_rank = index_of(&pins[1], config->node_rank);
    join.local_rank = index_of(&pins[2], order);
    join.threads = (uint32_t)MAX(config->threads, 1);
    Wire__Request request = world_request(world, WIRE__REQUEST__OP_JOIN, timeout_ms);
    request.join = &join;
    return io_call(world->io, NULL, &request, read_joined, world, error);
}

/* `last` is the generation that the caller rejoins from, or 0. */
static muster_status connect_and_join(struct settings *settings, const struct placement *placement,
                                      uint64_t last, uint32_t timeout_ms, struct world **joined,
                                      muster_error *error)
{
    static const struct link_handlers HANDLERS = {
        .noticed = on_notice, .pinging = on_ping, .broken = on_broken};
    uint64_t deadline_ms = clock_now_ms() + timeout_ms;
    for (;; timeout_ms = clock_left_ms(deadline_ms)) {
        struct world *world = world_new(settings);
        if (world == NULL) {
            return error_no_memory(error);
        }
        world->generation = last;
        muster_status status =
            io_thread_new(&settings->link, &HANDLERS, world, &settings->config, &world->io, error);
        status = status != MUSTER_OK ? status : join(world, settings, placement, timeout_ms, error);
        if (status == MUSTER_OK && !world->must_ask_again) {
            *joined = world;
            return MUSTER_OK;
        }
        world_free(world);
        if (status != MUSTER_OK) {
            return status;
        }
    }
}

static void keep_config(struct world *world, const muster_config *config)
{
    int threads = MAX(config->threads, 1);
    world->config = (muster_config)MUSTER_CONFIG_INIT;
    world->config.addr = world->addr;
    world->config.job = world->job;
    world->config.host = world->host;
    world->config.world_size = (int)world->group.size / threads;
    world->config.rank = (int)world->group.rank / threads;
    world->config.threads = config->threads;
    world->config.thread = config->thread;
    world->config.timeout_ms = world->timeout_ms;
    world->config.interrupted = config->interrupted;
    world->config.unreachable = config->unreachable;
    world->config.context = config->context;
}

static muster_status open_world(const muster_config *config, uint64_t last, int64_t timeout_ms,
                                muster_group **world, muster_error *error)
{
    *world = NULL;
    struct settings settings;
    struct placement placement;
    struct world *made = NULL;
    muster_status status = settings_read(config, &settings, error);
    status = status != MUSTER_OK ? status : settings_place(&settings, &placement, error);
    if (status == MUSTER_OK) {
        status = connect_and_join(&settings, &placement, last,
                                  timeout_or(timeout_ms, settings.timeout_ms), &made, error);
    }
    if (status != MUSTER_OK) {
        return status;
    }
    keep_config(made, &settings.config);
    /* The launcher knows better than the store: two containers on a host each count from 0. */
    if (placement.local_rank >= 0) {
        made->local_rank = placement.local_rank;
        made->local_size = MAX(placement.local_size > 0 ? placement.local_size : made->local_size,
                               made->local_rank + 1);
    }
    made->job_keys = (muster_keys){
        .io = made->io, .asker = (int32_t)made->group.rank, .timeout_ms = made->timeout_ms};
    made->generation_keys = made->job_keys;
    made->generation_keys.generation = made->generation;
    *world = &made->group;
    return MUSTER_OK;
}

muster_status muster_join(const muster_config *config, muster_group **world, muster_error *error)
{
    return open_world(config, 0, MUSTER_DEFAULT_TIMEOUT, world, error);
}

muster_status world_join_next(const muster_group *old, int64_t timeout_ms, muster_group **next,
                              muster_error *error)
{
    *next = NULL;
    if (old == NULL || old != muster_world(old) || group_is_inherited(old)) {
        return error_set(error, MUSTER_INVALID,
                         "only a world that this process has joined can rejoin");
    }
    if (!old->world->may_rejoin) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "this job does not replace ranks; start it with muster-run "
                         "--restart-scope=rank, or exit so that it restarts whole");
    }
    return open_world(&old->world->config, old->world->generation, timeout_ms, next, error);
}

muster_status muster_rejoin(muster_group **world, int64_t timeout_ms, muster_error *error)
{
    muster_group *next = NULL;
    muster_status status = world_join_next(*world, timeout_ms, &next, error);
    if (status == MUSTER_OK) {
        muster_leave(*world);
        *world = next;
    }
    return status;
}

void muster_leave(muster_group *world)
{
    if (world == NULL || group_is_inherited(world)) {
        return;
    }
    struct world *owner = world->world;
    health_set_callback(&owner->health, NULL, NULL, NULL);
    owner->leaving = true;
    /* Resources go first, since those of one group may own or use another group. */
    for (struct list *link = owner->groups.prev; link != &owner->groups; link = link->prev) {
        group_release_resources(OWNER(link, muster_group, link));
    }
    group_release_resources(&owner->group);
    while (!list_empty(&owner->groups)) {
        group_destroy(OWNER(owner->groups.prev, muster_group, link));
    }
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.n_ranks = 1;
    leave.ranks = &owner->group.rank;
    Wire__Request request = world_request(owner, WIRE__REQUEST__OP_LEAVE, LEAVE_TIMEOUT_MS);
    request.leave = &leave;
    io_call(owner->io, NULL, &request, NULL, NULL, NULL);
    world_free(owner);
}

muster_group *muster_world(const muster_group *group)
{
    return &group->world->group;
}

const char *muster_job(const muster_group *group)
{
    return group->world->job;
}

const char *muster_host(const muster_group *group)
{
    return group->world->host;
}

int muster_generation(const muster_group *group)
{
    return group->world->number;
}

bool muster_is_replaced(const muster_group *group, int rank)
{
    const struct world *world = group->world;
    return rank >= 0 &&
           ranks_index(&world->replaced, (uint32_t)(rank / MAX(world->config.threads, 1))) >= 0;
}

int muster_node_rank(const muster_group *group)
{
    return group->world->node_rank;
}

int muster_node_count(const muster_group *group)
{
    return group->world->node_count;
}

int muster_local_rank(const muster_group *group)
{
    return group->world->local_rank;
}

int muster_local_size(const muster_group *group)
{
    return group->world->local_size;
}
