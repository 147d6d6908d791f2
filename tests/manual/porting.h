/* What the trainer in the SDK guide's "Porting a trainer" takes for granted. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <muster/muster.h>

/* The stand-in for NCCL and CUDA has no headers. */
typedef struct ncclComm *ncclComm_t;
typedef struct {
    char bytes[128];
} ncclUniqueId;
int cudaSetDevice(int device);
int ncclGetUniqueId(ncclUniqueId *id);
int ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
int ncclCommDestroy(ncclComm_t comm);
int ncclAllReduce(const void *input, void *output, size_t count, int type, int reduction,
                  ncclComm_t comm, void *stream);

static inline void write_file(const char *path, const ncclUniqueId *id)
{
    FILE *file = fopen("unfinished", "w");
    if (file == NULL || fwrite(id, sizeof *id, 1, file) != 1 || fclose(file) != 0 ||
        rename("unfinished", path) != 0) {
        abort();
    }
}

static inline void wait_for_file(const char *path, ncclUniqueId *id)
{
    while (access(path, R_OK) != 0) {
        usleep(10 * 1000);
    }
    FILE *file = fopen(path, "r");
    if (file == NULL || fread(id, sizeof *id, 1, file) != 1 || fclose(file) != 0) {
        abort();
    }
}

static inline void train(ncclComm_t nccl, int rank, int size)
{
    enum {
        SUM = 0,
        FLOAT = 7
    };
    float one = 1;
    float sum = 0;
    ncclAllReduce(&one, &sum, 1, FLOAT, SUM, nccl, NULL);
    printf("rank %d of %d has the sum %g\n", rank, size, sum);
}
