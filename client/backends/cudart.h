/* Finding the CUDA runtime that goes with an NCCL. */
#pragma once

#include "backends/cuda.h"

/* Fills in the functions and the file. Fails with MUSTER_UNSUPPORTED. */
muster_status cudart_load(struct cuda *cuda, const char *nccl_file, muster_error *error);
