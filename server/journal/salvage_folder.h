/* Makes a backup of what can still be read in a data folder that a store refuses. */
#pragma once

#include "base/text.h"

/*
 * Changes no data in `folder`, and never overwrites `file`. `report` gives the result or the error.
 */
bool salvage_folder(const char *folder, const char *file, struct text *report);
