/* A journal in a folder of this machine, kept by SQLite. */
#pragma once

#include "server/journal/journal.h"

/* Makes the folder if need be, and locks it against other stores. NULL on failure. */
struct journal *sqlite_journal_open(const char *folder, struct text *why);
