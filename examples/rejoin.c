/*
 * Goes on after a crash without a checkpoint: the new process takes its state from a peer.
 * Rank 0 crashes once, to show it.
 *
 *     muster-run --nproc-per-node 4 --max-restarts 1 --restart-scope rank \
 *         --no-python build/examples/rejoin
 */
#include <inttypes.h>
#include <signal.h>

#include "check.h"

enum {
    STEPS = 30,
    CRASH_STEP = 10
};

/* The same on every rank that has finished `step`. */
struct state {
    int64_t step, sum;
};

/* A loss can leave survivors a step apart, so all follow the rank that got furthest. */
static muster_status catch_up(muster_group *world, muster_comm *comm, struct state *state,
                              muster_error *error)
{
    int64_t furthest = state->step * muster_size(world) + muster_rank(world);
    muster_status status = muster_comm_allreduce(comm, &furthest, &furthest, 1, MUSTER_INT64,
                                                 MUSTER_MAX, MUSTER_DEFAULT_TIMEOUT, error);
    int source = (int)(furthest % muster_size(world));
    struct state received = *state;
    if (status == MUSTER_OK) {
        status = muster_comm_broadcast(comm, &received, sizeof received, source,
                                       MUSTER_DEFAULT_TIMEOUT, error);
    }
    if (status == MUSTER_OK) {
        *state = received;
    }
    return status;
}

static muster_status take_step(muster_group *world, muster_comm *comm, struct state *state,
                               muster_error *error)
{
    if (state->step == CRASH_STEP && muster_rank(world) == 0 && muster_generation(world) == 1) {
        raise(SIGKILL);
    }
    int64_t share = (state->step + 1) * (muster_rank(world) + 1);
    muster_status status = muster_comm_allreduce(comm, &share, &share, 1, MUSTER_INT64, MUSTER_SUM,
                                                 MUSTER_DEFAULT_TIMEOUT, error);
    if (status == MUSTER_OK) {
        *state = (struct state){state->step + 1, state->sum + share};
    }
    return status;
}

static muster_status train(muster_group *world, struct state *state, muster_error *error)
{
    muster_comm *comm = NULL;
    muster_status status = muster_comm_open(world, NULL, MUSTER_DEFAULT_TIMEOUT, &comm, error);
    status = status != MUSTER_OK ? status : catch_up(world, comm, state, error);
    if (status == MUSTER_OK && muster_is_replaced(world, muster_rank(world))) {
        printf("rank %d is new, and goes on from step %" PRId64 "\n", muster_rank(world),
               state->step);
    }
    while (status == MUSTER_OK && state->step < STEPS) {
        status = take_step(world, comm, state, error);
    }
    return status;
}

int main(void)
{
    muster_error error;
    muster_group *world = NULL;
    check(muster_join(NULL, &world, &error), &error);

    struct state state = {0};
    muster_status status;
    while ((status = train(world, &state, &error)) == MUSTER_PEER_LOST) {
        check(muster_rejoin(&world, MUSTER_DEFAULT_TIMEOUT, &error), &error);
    }
    check(status, &error);
    muster_print_on_master(world, stdout, "the sum is %" PRId64 "\n", state.sum);
    muster_leave(world);
    return EXIT_SUCCESS;
}
