/* Telling the store of a profile, which it shows to operators. */
#pragma once

#include "layout/network.h"
#include "sdk/group.h"

/* Nothing depends on it, so it fails in silence. */
void link_report_send(muster_group *group, const muster_network *network, const char *backend);
