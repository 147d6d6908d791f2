/*
 * Passes micro-batches down a pipeline, and the results back up, over pair communicators. Each
 * stage appends its number to the batch's as a digit.
 *
 *     muster-run --nproc-per-node 4 --no-python build/examples/pipeline
 */
#include <inttypes.h>

#include "check.h"

enum {
    MICRO_BATCHES = 4
};

/* Opens the pair on first use. In it, the earlier stage is rank 0. */
static void transfer(muster_group *stages, int stage, bool send, int64_t *value)
{
    if (stage < 0 || stage >= muster_size(stages)) {
        return;
    }
    muster_error error;
    muster_comm *pair = NULL;
    check(muster_comm_pair(stages, stage, NULL, MUSTER_DEFAULT_TIMEOUT, &pair, &error), &error);
    int peer = stage > muster_rank(stages) ? 1 : 0;
    check(send ? muster_comm_send(pair, value, sizeof *value, peer, MUSTER_DEFAULT_TIMEOUT, &error)
               : muster_comm_receive(pair, value, sizeof *value, peer, MUSTER_DEFAULT_TIMEOUT,
                                     &error),
          &error);
}

int main(void)
{
    muster_error error;
    muster_group *world = NULL;
    check(muster_join(NULL, &world, &error), &error);
    int stage = muster_rank(world);

    int64_t values[MICRO_BATCHES];
    for (int batch = 0; batch < MICRO_BATCHES; batch++) {
        values[batch] = batch + 1;
        transfer(world, stage - 1, false, &values[batch]);
        values[batch] = values[batch] % 1000000000 * 10 + stage % 10;
        transfer(world, stage + 1, true, &values[batch]);
    }
    for (int batch = 0; batch < MICRO_BATCHES; batch++) {
        transfer(world, stage + 1, false, &values[batch]);
        transfer(world, stage - 1, true, &values[batch]);
        muster_print_on_master(world, stdout, "batch %d came back as %" PRId64 "\n", batch + 1,
                               values[batch]);
    }
    /* A send can return before its data has left, so no stage goes until all are done. */
    check(muster_barrier(world, NULL, MUSTER_DEFAULT_TIMEOUT, &error), &error);
    muster_leave(world);
    return EXIT_SUCCESS;
}
