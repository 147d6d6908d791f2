/* What each kind of collective takes from its members, and what it gives them back. */
#pragma once

#include "server/core/groups/channel.h"

/* Returns a name such as "barrier", or NULL for a kind that this store does not know. */
const char *collective_name(Wire__Arrive__Kind kind);

/* Returns whether the arrival has the fields that its kind needs. */
bool collective_is_well_formed(const Wire__Arrive *arrive);

/* Takes in the arrival. If that fails the instance, returns false and sets `failure`. */
bool collective_gather(struct instance *instance, const Wire__Arrive *arrive,
                       struct outcome **failure);

/* Computes the outcome of an instance that every member has joined. */
struct outcome *collective_conclude(struct instance *instance);
