#include "tests/starved/tour.h"

#include <stdatomic.h>

#include "tests/support/sdk.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (!went_well(self, call, #call)) {                                                       \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

static bool went_well(struct rank *self, muster_status status, const char *call)
{
    bool explained = status == MUSTER_OK || status == MUSTER_NO_MEMORY ||
                     status == MUSTER_PEER_LOST || status == MUSTER_PEER_FAILED ||
                     status == MUSTER_INTERRUPTED;
    if (!explained || (status != MUSTER_OK && self->error.message[0] == '\0')) {
        expectation_failed(__FILE__, __LINE__, "%s gave %s: %s", call, muster_status_name(status),
                           self->error.message);
    }
    return status == MUSTER_OK;
}

static bool use_keys(struct rank *self)
{
    muster_keys *keys = muster_generation_keys(self->world);
    muster_view key = muster_text("key");
    muster_view pair[] = {key, muster_text("other")};
    muster_bytes bytes;
    muster_list list;
    int64_t number = 0;
    uint64_t revision = 0;
    bool flag = false;
    TRY(muster_add(keys, key, 5, &number, ERROR));
    EXPECT(number == 5);
    TRY(muster_append(keys, key, muster_text("0"), ERROR));
    TRY(muster_get(keys, key, FOREVER, &bytes, ERROR));
    EXPECT_BYTES(&bytes, "50");
    TRY(muster_multi_set(keys, pair, pair, 2, ERROR));
    TRY(muster_multi_get(keys, pair, 2, FOREVER, &list, ERROR));
    muster_list_free(&list);
    TRY(muster_compare_set(keys, key, &key, muster_text("new"), &flag, &bytes, ERROR));
    EXPECT_BYTES(&bytes, "new");
    TRY(muster_watch(keys, key, &revision, FOREVER, &bytes, ERROR));
    EXPECT_BYTES(&bytes, "new");
    TRY(muster_list_keys(keys, muster_text(""), &list, ERROR));
    muster_list_free(&list);
    TRY(muster_delete(keys, key, &flag, ERROR));
    EXPECT(flag);
    TRY(muster_queue_push(keys, key, key, ERROR));
    TRY(muster_queue_pop(keys, key, FOREVER, &bytes, ERROR));
    EXPECT_BYTES(&bytes, "key");
    TRY(muster_queue_length(keys, key, &number, ERROR));
    EXPECT(number == 0);
    TRY(muster_set(muster_job_keys(self->world), key, key, ERROR));
    return true;
}

static bool use_groups(struct rank *self)
{
    muster_group *world = self->world;
    muster_group *group = NULL;
    muster_bytes bytes;
    muster_list list;
    int ranks[] = {1, 0};
    TRY(muster_broadcast(world, "b", muster_text("root"), 0, FOREVER, &bytes, ERROR));
    EXPECT_BYTES(&bytes, "root");
    TRY(muster_allgather(world, "a", muster_text("mine"), FOREVER, &list, ERROR));
    muster_list_free(&list);
    TRY(muster_split_ranks(world, "r", ranks, 2, FOREVER, &group, ERROR));
    TRY(muster_group_create(world, "named", ranks, 2, FOREVER, &group, ERROR));
    TRY(muster_split_node(world, "n", FOREVER, &group, ERROR));
    TRY(muster_shrink(world, "k", FOREVER, &group, ERROR));
    TRY(muster_split(world, "s", 0, -self->rank, FOREVER, &group, ERROR));
    EXPECT(muster_rank(group) == 1 - self->rank);
    TRY(muster_group_ranks(group, ranks, ERROR));
    TRY(muster_barrier(group, NULL, FOREVER, ERROR));
    muster_group_free(group);
    TRY(muster_priority_begin(world, "p", 0, FOREVER, ERROR));
    TRY(muster_priority_end(world, "p", 0, NULL, FOREVER, ERROR));
    return true;
}

static bool use_mesh(struct rank *self)
{
    muster_comm_config comm = MUSTER_COMM_CONFIG_INIT;
    comm.backend = "store";
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm = &comm;
    config.name = "mesh";
    muster_mesh *mesh = NULL;
    muster_mesh *derived = NULL;
    muster_comm *pair = NULL;
    int32_t one = 1;
    int32_t sum = 0;
    TRY(muster_mesh_open(self->world, "dp=*,tp=1", &config, &mesh, ERROR));
    TRY(muster_comm_allreduce(muster_mesh_comm(mesh, "dp"), &one, &sum, 1, MUSTER_INT32, MUSTER_SUM,
                              FOREVER, ERROR));
    EXPECT(sum == 2);
    TRY(muster_mesh_slice(mesh, "dp", &derived, ERROR));
    TRY(muster_mesh_flatten(mesh, "dp,tp", "all", &derived, ERROR));
    TRY(muster_comm_pair(self->world, 1 - self->rank, &comm, FOREVER, &pair, ERROR));
    return true;
}

static bool peer_gave_up(void *context)
{
    return atomic_load((atomic_bool *)context);
}

static bool take_tour(struct rank *self)
{
    muster_config config = rank_config(self->store, self->job, self->rank, self->size);
    config.interrupted = peer_gave_up;
    config.context = self->context;
    TRY(muster_join(&config, &self->world, ERROR));
    if ((self->rank == 0 && !use_keys(self)) || !use_groups(self) || !use_mesh(self)) {
        return false;
    }
    TRY(muster_barrier(self->world, "end", FOREVER, ERROR));
    return true;
}

static void run(struct rank *self)
{
    if (!take_tour(self)) {
        atomic_store((atomic_bool *)self->context, true);
    }
}

bool tour(const struct store *store)
{
    atomic_bool gave_up = false;
    run_threads(store, 2, run, &gave_up);
    return !gave_up;
}
