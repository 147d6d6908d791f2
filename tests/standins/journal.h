/* A stand-in for a journal, in memory, that also checks that the core leaves nothing out. */
#pragma once

#include "server/core/journal.h"

/* Start one with `= {0}`. */
struct standin_journal {
    struct batch log;
    size_t folded_size; /* The log is plain records while it is no longer than this. */
};

void standin_journal_commit(struct standin_journal *journal, const struct batch *changes);

/* For core_load(). */
const struct batch *standin_journal_records(struct standin_journal *journal);

/* For a core with nothing left to commit: NULL, or the kind of record that differs from its own. */
const char *standin_journal_compare(struct standin_journal *journal, struct core *core);

size_t standin_journal_count(struct standin_journal *journal);
void standin_journal_free(struct standin_journal *journal);
