/*
 * Encodes the core's state as the records of records.proto. If memory runs out, the batch is marked
 * incomplete.
 */
#pragma once

#include "server/core/state.h"

/* Fills an empty batch with what has been touched or dropped since the last time. */
void save_changed(struct core *core, struct batch *changes);

/* Adds every record but the store's own, in no order. `sink`, if any, gets each at once. */
void save_all(struct core *core, struct batch *records, struct batch_sink *sink);
