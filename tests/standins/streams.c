/* A stand-in for CUDA's streams, whose kernels are threads. */
#include "streams.h"

#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/cuda.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    MOST_DEVICES = 64
};

struct stream {
    int device;
    atomic_int launched, finished;
};

struct launch {
    struct stream *stream;
    int turn;
    void (*kernel)(void *argument);
    void *argument;
};

static atomic_int pending[MOST_DEVICES];

static void *run_kernel(void *argument)
{
    struct launch launch = *(struct launch *)argument;
    free(argument);
    while (launch.stream->finished != launch.turn) {
        usleep(200);
    }
    launch.kernel(launch.argument);
    pending[launch.stream->device]--;
    launch.stream->finished++;
    return NULL;
}

void stream_launch(struct stream *stream, void (*kernel)(void *argument), void *argument)
{
    if (stream == NULL) {
        kernel(argument);
        return;
    }
    struct launch *launch = malloc(sizeof *launch);
    assert(launch != NULL);
    *launch = (struct launch){stream, stream->launched++, kernel, argument};
    pending[stream->device]++;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run_kernel, launch);
    assert(error == 0);
    pthread_detach(thread);
}

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int cudaStreamCreateWithFlags(struct stream **stream, unsigned flags)
{
    *stream = calloc(1, sizeof **stream);
    return *stream != NULL ? cudaGetDevice(&(*stream)->device) : 1;
}

EXPORTED int cudaStreamQuery(struct stream *stream)
{
    return stream == NULL || stream->finished == stream->launched ? 0 : CUDA_NOT_READY;
}

EXPORTED int cudaStreamSynchronize(struct stream *stream)
{
    while (cudaStreamQuery(stream) != 0) {
        usleep(200);
    }
    return 0;
}

EXPORTED int cudaStreamDestroy(struct stream *stream)
{
    cudaStreamSynchronize(stream);
    free(stream);
    return 0;
}

EXPORTED int cudaDeviceSynchronize(void)
{
    int device = 0;
    cudaGetDevice(&device);
    while (pending[device] > 0) {
        usleep(200);
    }
    return 0;
}
