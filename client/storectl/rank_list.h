/* Parses ranks as people type or paste them: "3,6-9", "3 6-9", "ranks 3, 6-9" or "[3,6-9]". */
#pragma once

#include "base/ranks.h"

/* A flag_reader for a `struct ranks`, which gets each rank once, in ascending order. */
bool rank_list_read(const char *string, void *field, struct text *why);
