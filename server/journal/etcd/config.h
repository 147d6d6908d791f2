/* The settings that musterd's --etcd flags give. Each etcd_read_*() is a flag_reader. */
#pragma once

#include "proto/address.h"

enum {
    MOST_ETCD_URLS = 9,
    LONGEST_ETCD_PREFIX = 128
};

struct etcd_config {
    struct etcd_urls {
        struct phrase items[MOST_ETCD_URLS]; /* SCHEME://HOST:PORT */
        size_t count;
    } urls;
    struct phrase prefix;      /* Ends with a slash. */
    struct address advertised; /* Without a name if none was given. */
    uint32_t lease_ms;
    enum etcd_compaction {
        COMPACT_AUTO, /* While etcd holds no keys but ours. */
        COMPACT_ALWAYS,
        COMPACT_NEVER,
    } compaction;
    const char *ca_file, *cert_file, *key_file, *login_file;
};

extern const struct etcd_config ETCD_DEFAULTS;

bool etcd_read_urls(const char *value, void *urls, struct text *why);
bool etcd_read_prefix(const char *value, void *prefix, struct text *why);
bool etcd_read_advertised(const char *value, void *address, struct text *why);
bool etcd_read_lease(const char *value, void *lease_ms, struct text *why);
bool etcd_read_compaction(const char *value, void *compaction, struct text *why);

/* Where clients are sent while this store leads, given the socket that suits them best. */
struct phrase etcd_advertised(const struct etcd_config *config, const struct address *listener);

/* Whether the flags make sense together. With `insecure`, a password may cross plain HTTP. */
bool etcd_check(const struct etcd_config *config, bool insecure, struct text *why);
