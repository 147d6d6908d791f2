/* Communicators at work, on whichever backend the environment names. */
#include <stdlib.h>

#include "scenario.h"

enum {
    MOST_RANKS = 16,
    LARGE = 50 * 1000 /* Of numbers: more than any backend moves in one piece. */
};

void expect_sum(struct rank *me, muster_comm *comm)
{
    EXPECT(comm != NULL);
    int members[MOST_RANKS];
    OK(muster_group_ranks(muster_comm_group(comm), members, WHY));
    int32_t expected = 0;
    for (int i = 0; i < muster_size(muster_comm_group(comm)); i++) {
        expected += 1 << members[i];
    }
    int32_t sum = 1 << me->rank;
    OK(muster_comm_allreduce(comm, &sum, &sum, 1, MUSTER_INT32, MUSTER_SUM, WAIT, WHY));
    EXPECT(sum == expected);
}

static muster_comm *open_comm(struct rank *me, muster_group *group)
{
    muster_comm *comm = NULL;
    OK(muster_comm_open(group, &me->comm, WAIT, &comm, WHY));
    return comm;
}

void scenario_axes(struct rank *me)
{
    muster_mesh_config config = me->mesh;
    config.comm_whole = true;
    muster_mesh *mesh = NULL;
    OK(muster_mesh_open(me->world, me->size % 4 ? "dp=*,pp=1,tp=2" : "dp=*,pp=2,tp=2", &config,
                        &mesh, WHY));
    const char *const axes[] = {"dp", "pp", "tp", NULL};
    for (size_t i = 0; i < LENGTH(axes); i++) {
        muster_comm *comm = muster_mesh_comm(mesh, axes[i]);
        expect_sum(me, comm);
        EXPECT(open_comm(me, muster_comm_group(comm)) == comm);
    }
    OK(muster_mesh_check(mesh, WAIT, WHY));
    muster_mesh_free(mesh);
}

static void check_reductions(struct rank *me, muster_comm *comm)
{
    /* The last rank gives -3, and the others 2. */
    int given = me->rank == me->size - 1 ? -3 : 2;
    const int results[] = {[MUSTER_SUM] = 2 * me->size - 5,
                           [MUSTER_PRODUCT] = -3 * (1 << (me->size - 1)),
                           [MUSTER_MAX] = 2,
                           [MUSTER_MIN] = -3};
    for (muster_reduction how = MUSTER_SUM; how <= MUSTER_MIN; how++) {
        int32_t small = given;
        int64_t large = given;
        float single = (float)given;
        double twice = given;
        OK(muster_comm_allreduce(comm, &small, &small, 1, MUSTER_INT32, how, WAIT, WHY));
        OK(muster_comm_allreduce(comm, &large, &large, 1, MUSTER_INT64, how, WAIT, WHY));
        OK(muster_comm_allreduce(comm, &single, &single, 1, MUSTER_FLOAT32, how, WAIT, WHY));
        OK(muster_comm_allreduce(comm, &twice, &twice, 1, MUSTER_FLOAT64, how, WAIT, WHY));
        EXPECT(small == results[how] && large == small && (int)single == small && twice == small);
    }
}

static void fill(int32_t *numbers, int rank)
{
    for (int i = 0; i < LARGE; i++) {
        numbers[i] = i + rank;
    }
}

static bool is_from(const int32_t *numbers, int rank)
{
    int i = 0;
    while (i < LARGE && numbers[i] == i + rank) {
        i++;
    }
    return i == LARGE;
}

void scenario_operations(struct rank *me)
{
    const size_t size = LARGE * sizeof(int32_t);
    int32_t *own = malloc(size);
    int32_t *all = malloc(size * (size_t)me->size);
    EXPECT(own != NULL && all != NULL);
    muster_comm *comm = open_comm(me, me->world);
    check_reductions(me, comm);
    OK(muster_comm_allreduce(comm, NULL, NULL, 0, MUSTER_INT32, MUSTER_SUM, WAIT, WHY));

    fill(own, me->rank);
    OK(muster_comm_allreduce(comm, own, all, LARGE, MUSTER_INT32, MUSTER_MAX, WAIT, WHY));
    EXPECT(is_from(all, me->size - 1));
    OK(muster_comm_allgather(comm, own, all, size, WAIT, WHY));
    for (int rank = 0; rank < me->size; rank++) {
        EXPECT(is_from(&all[(size_t)rank * LARGE], rank));
    }

    int before = (me->rank + me->size - 1) % me->size;
    const muster_transfer ring[] = {{false, before, all, size},
                                    {true, (me->rank + 1) % me->size, own, size}};
    OK(muster_comm_batch(comm, ring, LENGTH(ring), WAIT, WHY));
    EXPECT(is_from(all, before));

    OK(muster_comm_broadcast(comm, own, size, 1, WAIT, WHY));
    EXPECT(is_from(own, 1));
    muster_comm_free(comm);
    free(own);
    free(all);
}

void scenario_splits(struct rank *me)
{
    muster_comm *parent = open_comm(me, me->world);
    muster_group *child = NULL;
    int color = me->rank == 1 ? MUSTER_NO_COLOR : me->rank % 2;
    OK(muster_split(me->world, NULL, color, -me->rank, WAIT, &child, WHY));
    if (child != NULL) {
        muster_comm *fresh = open_comm(me, child);
        expect_sum(me, fresh);
        muster_comm_free(fresh);
    }
    muster_comm *derived = NULL;
    OK(muster_comm_split(parent, child, WAIT, &derived, WHY));
    EXPECT((derived == NULL) == (child == NULL));
    if (child != NULL) {
        expect_sum(me, derived);
        OK(muster_comm_check(derived, WAIT, WHY));
    }
    muster_group_free(child);
    expect_sum(me, parent);
    muster_comm_free(parent);
}

static muster_comm *open_pair(struct rank *me, int peer)
{
    muster_comm *pair = NULL;
    OK(muster_comm_pair(me->world, peer, &me->comm, WAIT, &pair, WHY));
    return pair;
}

void scenario_pairs(struct rank *me)
{
    /* Only the first and the last rank take part. */
    int peer = me->size - 1 - me->rank;
    if (me->rank == 0 || peer == 0) {
        muster_comm *pair = open_pair(me, peer);
        EXPECT(open_pair(me, peer) == pair);
        expect_sum(me, pair);
        int numbers[] = {7, 8, 0};
        if (me->rank == 0) {
            const muster_transfer batch[] = {{true, 1, &numbers[0], sizeof(int)},
                                             {true, 1, &numbers[1], sizeof(int)}};
            OK(muster_comm_batch(pair, batch, LENGTH(batch), WAIT, WHY));
            OK(muster_comm_receive(pair, &numbers[2], sizeof(int), 1, WAIT, WHY));
            EXPECT(numbers[2] == 78);
        } else {
            memset(numbers, 0, sizeof numbers);
            const muster_transfer batch[] = {{false, 0, &numbers[0], sizeof(int)},
                                             {false, 0, &numbers[1], sizeof(int)}};
            OK(muster_comm_batch(pair, batch, LENGTH(batch), WAIT, WHY));
            numbers[2] = 10 * numbers[0] + numbers[1];
            OK(muster_comm_send(pair, &numbers[2], sizeof(int), 0, WAIT, WHY));
        }
        muster_comm_free(pair);
    }
    int echo = -1;
    const muster_transfer self[] = {{false, 0, &echo, sizeof echo},
                                    {true, 0, &me->rank, sizeof echo}};
    OK(muster_comm_batch(open_pair(me, me->rank), self, LENGTH(self), WAIT, WHY));
    EXPECT(echo == me->rank);
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
}

void scenario_abort(struct rank *me)
{
    muster_comm *comm = open_comm(me, me->world);
    expect_sum(me, comm);
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    int nothing = 0;
    if (me->rank == 0) {
        FAILS(muster_comm_receive(comm, &nothing, sizeof nothing, 1, 100, WHY), MUSTER_TIMEOUT,
              "rank 1 on group \"world\"");
        EXPECT(me->error.rank_count == 1 && muster_error_rank(WHY, 0) == 1);
    }
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    muster_comm_abort(comm);
    EXPECT(muster_comm_nccl(comm) == NULL && muster_comm_ucc_team(comm) == NULL);
    FAILS(muster_comm_broadcast(comm, &nothing, sizeof nothing, 0, WAIT, WHY), MUSTER_ABORTED,
          "open a new one");
    muster_comm *again = open_comm(me, me->world);
    EXPECT(again != comm);
    expect_sum(me, again);
    muster_comm_free(again);
    muster_comm_free(comm);
}
