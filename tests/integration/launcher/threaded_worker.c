/* A worker that holds two ranks, one in each thread, as InfiniTrain's do. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <muster/muster.h>

enum {
    THREADS = 2
};

static void *run_rank(void *thread)
{
    muster_config config = MUSTER_CONFIG_INIT;
    config.threads = THREADS;
    config.thread = *(const int *)thread;
    muster_group *world = NULL;
    muster_error error;
    if (muster_join(&config, &world, &error) != MUSTER_OK ||
        muster_barrier(world, "all", MUSTER_DEFAULT_TIMEOUT, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    printf("rank %d of %d, local rank %d of %d, node %d of %d\n", muster_rank(world),
           muster_size(world), muster_local_rank(world), muster_local_size(world),
           muster_node_rank(world), muster_node_count(world));
    muster_leave(world);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    int indices[THREADS];
    for (int i = 0; i < THREADS; i++) {
        indices[i] = i;
        if (pthread_create(&threads[i], NULL, run_rank, &indices[i]) != 0) {
            return EXIT_FAILURE;
        }
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    return EXIT_SUCCESS;
}
