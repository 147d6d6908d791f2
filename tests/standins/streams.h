/* What the stand-in for NCCL needs of the one for CUDA. */
#pragma once

struct stream;

int cudaGetDevice(int *current);

/* Runs `kernel` on a thread, after the stream's earlier ones. Without a stream, runs it at once. */
void stream_launch(struct stream *stream, void (*kernel)(void *argument), void *argument);
