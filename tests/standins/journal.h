/* A stand-in for a journal, in memory, that also checks that the core leaves nothing out. */
#pragma once

#include "server/core/journal.h"

/* Start one with `= {0}`. */
struct standin_journal {
    struct batch records;
};

void standin_journal_commit(struct standin_journal *journal, const struct batch *changes);

/* For a core with nothing left to commit: NULL, or the kind of record that differs from its own. */
const char *standin_journal_compare(const struct standin_journal *journal, struct core *core);

size_t standin_journal_count(const struct standin_journal *journal);
void standin_journal_free(struct standin_journal *journal);
