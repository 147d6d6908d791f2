/*
 * A stand-in for the CUDA runtime. Device memory is host memory.
 *
 *   STANDIN_GPUS        how many there are (64)
 *   STANDIN_BROKEN_GPU  one that cannot be selected
 *   STANDIN_NO_COPIES   if set, copies fail
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)

static _Thread_local int device = -1;

int cudaGetDevice(int *current)
{
    *current = device;
    return 0;
}

int cudaGetDeviceCount(int *count)
{
    const char *gpus = getenv("STANDIN_GPUS");
    *count = gpus != NULL ? (int)strtol(gpus, NULL, 10) : 64;
    return 0;
}

int cudaSetDevice(int chosen)
{
    int count = 0;
    cudaGetDeviceCount(&count);
    device = chosen;
    const char *broken = getenv("STANDIN_BROKEN_GPU");
    return chosen >= count || (broken != NULL && chosen == strtol(broken, NULL, 10));
}

int onecclSetDevice(uint32_t chosen)
{
    return cudaSetDevice((int)chosen);
}

int cudaDeviceGetPCIBusId(char *id, int size, int chosen)
{
    snprintf(id, (size_t)size, "0000:%02x:00.0", chosen);
    return 0;
}

int cudaMalloc(void **memory, size_t size)
{
    *memory = malloc(size);
    return *memory == NULL;
}

int cudaFree(void *memory)
{
    free(memory);
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction, void *stream)
{
    memcpy(to, from, size);
    return getenv("STANDIN_NO_COPIES") != NULL;
}

const char *cudaGetErrorString(int result)
{
    return "the stand-in's error";
}
