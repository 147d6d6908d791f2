/* Sends a profile to the store, which shows it to operators. */
#pragma once

#include "layout/network.h"
#include "sdk/group.h"

/* Nothing depends on the report, so a failure is ignored. */
void link_report_send(muster_group *group, const muster_network *network, const char *backend);
