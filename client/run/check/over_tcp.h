/* The part of a node check that runs over TCP. */
#pragma once

#include "run/check/partner.h"

/* Measures the latency, and the rate at which this node receives. Both partners call it. */
bool measure_over_tcp(const struct partner *partner, struct test_result *result, struct text *why);
