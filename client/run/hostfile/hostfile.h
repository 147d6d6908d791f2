/* --hostfile: starts a launcher on every listed host, and stands in for them all. */
#pragma once

#include "run/config/options.h"

/* Runs the job, and returns its exit code. */
int hostfile_run(const struct options *options);
