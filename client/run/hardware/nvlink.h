/* Finds the NVLink domain that this node shares with others, as in a GB200 NVL72 rack. */
#pragma once

#include "link/topology.h"

/* Adds the domain, if NVIDIA's driver reports one. It forks, so the caller must have one thread. */
void nvlink_find_domain(struct topology *topology);
