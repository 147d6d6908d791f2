/* Notices launchers on one host whose workers would take the same GPUs. */
#pragma once

#include "run/hardware/hardware.h"

/*
 * Reserves the workers' GPUs for as long as the launcher lives, and warns if another has one of
 * them. It may fork, so the caller must have one thread.
 */
void warn_of_shared_gpus(const struct options *options, const char *job, struct worker_count count);
