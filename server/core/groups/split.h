/* The collectives that make groups. They fill rows of the table in collective.c. */
#pragma once

#include "server/core/groups/channel.h"

bool split_gather_colors(struct instance *instance, const Wire__Arrive *arrive,
                         struct outcome **failure);
bool split_gather_lists(struct instance *instance, const Wire__Arrive *arrive,
                        struct outcome **failure);

struct outcome *split_conclude(struct instance *instance);
struct outcome *split_conclude_shrink(struct instance *instance);
struct outcome *split_conclude_create(struct instance *instance);
