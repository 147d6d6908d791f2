/* Chooses the data folder of a store that was not told where to keep its state. */
#pragma once

#include <limits.h>

#include "server/options.h"

/* The same for each start with these options on this host. Inherited sockets must be valid. */
bool default_folder(const struct options *options, char path[PATH_MAX], struct text *why);
