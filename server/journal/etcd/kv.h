/*
 * The parts of etcd's key-value requests, as JSON. Keys are named without the journal's prefix.
 * Each builder gives NULL without memory, and json_pack() passes that on.
 */
#pragma once

#include "server/journal/etcd/client.h"

json_t *kv_bytes(const void *data, size_t size);
json_t *kv_key(const struct etcd_client *client, const char *name);

/* The first key after those in `folder`, which ends with a slash. */
struct phrase kv_after(const char *folder);

/* For a read: the keys from `from` up to, but without, `to`. */
json_t *kv_range(const struct etcd_client *client, const char *from, const char *to);

/* Steps of a transaction. */
json_t *kv_put(const struct etcd_client *client, const char *name, const void *data, size_t size);
json_t *kv_put_text(const struct etcd_client *client, const char *name, const char *text);
json_t *kv_put_leased(const struct etcd_client *client, const char *name, const char *text,
                      uint64_t lease);
json_t *kv_delete(const struct etcd_client *client, const char *from, const char *to);

/* Conditions of a transaction. A missing key has revision 0, and holds "". */
json_t *kv_if_revision(const struct etcd_client *client, const char *name, uint64_t revision);
json_t *kv_if_exists(const struct etcd_client *client, const char *name);
json_t *kv_if_holds(const struct etcd_client *client, const char *name, const char *text);

/* Joins two arrays, and releases them. */
json_t *kv_join(json_t *first, json_t *second);

/* Whether an item of a read's `kvs` has the key `name`. */
bool kv_is(const struct etcd_client *client, const json_t *item, const char *name);

/*
 * Appends the item's value. Fails if that is not base64, or without memory, which sets
 * `bytes->incomplete`.
 */
bool kv_take_value(const json_t *item, struct batch *bytes);
