/*
 * Fits a linear model with each rank holding a share of the samples. However many ranks there are,
 * the loss takes the same values.
 *
 *     muster-run --nproc-per-node 4 --no-python build/examples/data_parallel
 */
#include "check.h"

enum {
    SAMPLES = 240,
    FEATURES = 4,
    STEPS = 30
};

/* The gradient and the loss travel in one all-reduce. */
struct sums {
    double gradient[FEATURES];
    double loss;
};

static double feature(int sample, int index)
{
    return (double)((sample * (2 * index + 3) + sample / (index + 2)) % 17) / 8 - 1;
}

static void add_sample(struct sums *sums, const double *weights, int sample)
{
    static const double TRUTH[FEATURES] = {2, -3, 0.5, 1};
    double miss = 0;
    for (int i = 0; i < FEATURES; i++) {
        miss += (weights[i] - TRUTH[i]) * feature(sample, i);
    }
    for (int i = 0; i < FEATURES; i++) {
        sums->gradient[i] += 2 * miss * feature(sample, i) / SAMPLES;
    }
    sums->loss += miss * miss / SAMPLES;
}

int main(void)
{
    muster_error error;
    muster_group *world = NULL;
    muster_comm *comm = NULL;
    check(muster_join(NULL, &world, &error), &error);
    check(muster_comm_open(world, NULL, MUSTER_DEFAULT_TIMEOUT, &comm, &error), &error);

    /* Every rank starts from the master's weights. */
    double weights[FEATURES] = {0.25 + muster_rank(world)};
    check(muster_comm_broadcast(comm, weights, sizeof weights, 0, MUSTER_DEFAULT_TIMEOUT, &error),
          &error);

    for (int step = 1; step <= STEPS; step++) {
        struct sums sums = {0};
        for (int sample = muster_rank(world); sample < SAMPLES; sample += muster_size(world)) {
            add_sample(&sums, weights, sample);
        }
        check(muster_comm_allreduce(comm, &sums, &sums, FEATURES + 1, MUSTER_FLOAT64, MUSTER_SUM,
                                    MUSTER_DEFAULT_TIMEOUT, &error),
              &error);
        for (int i = 0; i < FEATURES; i++) {
            weights[i] -= 0.25 * sums.gradient[i];
        }
        muster_progress(world, (uint64_t)step);
        muster_print_on_master(world, stdout, "step %d loss %.12g\n", step, sums.loss);
    }
    muster_leave(world);
    return EXIT_SUCCESS;
}
