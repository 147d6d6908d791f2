/* Lists of ranks as people type or paste them: "3,6-9", "3 6-9", "ranks 3, 6-9" or "[3,6-9]". */
#pragma once

#include "base/ranks.h"

/* Gives each rank once, ascending. The caller frees `ranks`, even on failure. */
bool rank_list_parse(const char *string, struct ranks *ranks, struct text *why);
