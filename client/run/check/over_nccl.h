/* The part of a node check that runs over NCCL. */
#pragma once

#include "run/check/partner.h"

/*
 * Where both partners have NCCL and free GPUs, replaces the rate with that of the slowest pair of
 * GPUs. Both call it. The process must exit afterwards, which is what frees the communicators.
 */
bool measure_over_nccl(struct partner *partner, const struct test_request *request,
                       struct test_result *result, struct text *why);
