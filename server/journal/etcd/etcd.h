/* A journal on etcd, shared by several stores of which one leads. */
#pragma once

#include "server/journal/etcd/config.h"
#include "server/journal/journal.h"

/*
 * `address` is where clients are sent while this store leads. Contacts nobody yet. The strings in
 * `config` must outlive the journal. Call it before any other thread has started.
 */
struct journal *etcd_journal_new(const struct etcd_config *config, const char *address,
                                 struct text *why);
