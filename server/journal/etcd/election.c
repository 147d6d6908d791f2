/* Reads the meta keys, claims the leadership, and fences each write by the term. */
#include "server/journal/etcd/election.h"

#include <stdio.h>

#include "server/journal/etcd/kv.h"

enum {
    MOST_CLAIMS = 3
};

const char *const MARKER_KEYS[] = {[HEAD] = META_FOLDER "head", [BASE] = META_FOLDER "base"};

/* Copies the item's value. An empty or binary one becomes "?", which nothing accepts. */
static bool take_text(const json_t *item, char *chars, size_t capacity)
{
    struct batch value = {0};
    bool is_text = kv_take_value(item, &value) && value.size > 0 && value.size < capacity &&
                   memchr(value.bytes, '\0', value.size) == NULL;
    snprintf(chars, capacity, "%.*s", is_text ? (int)value.size : 1,
             is_text ? (const char *)value.bytes : "?");
    bool had_memory = !value.incomplete;
    batch_free(&value);
    return had_memory;
}

static bool take_item(const struct etcd_client *client, const json_t *item, struct etcd_meta *meta)
{
    if (kv_is(client, item, LEADER_KEY)) {
        meta->term = number_at(item, "mod_revision");
        meta->lease = number_at(item, "lease");
        return take_text(item, meta->leader, sizeof meta->leader);
    }
    if (kv_is(client, item, STEP_DOWN_KEY)) {
        meta->step_down_revision = number_at(item, "mod_revision");
        return take_text(item, meta->step_down_requester, sizeof meta->step_down_requester);
    }
    struct phrase *text = kv_is(client, item, FORMAT_KEY) ? &meta->format : NULL;
    for (size_t i = 0; i < MARKER_COUNT && text == NULL; i++) {
        text = kv_is(client, item, MARKER_KEYS[i]) ? &meta->markers[i] : NULL;
    }
    return text == NULL || take_text(item, text->chars, sizeof text->chars);
}

enum journal_result election_read_meta(struct etcd_client *client, struct etcd_meta *meta)
{
    json_t *request = kv_range(client, META_FOLDER, kv_after(META_FOLDER).chars);
    json_t *reply = NULL;
    enum journal_result result =
        etcd_call(client, (struct etcd_call){.path = "kv/range", .request = request}, &reply);
    *meta = (struct etcd_meta){.revision = revision_of(reply)};
    if (result == JOURNAL_OK && meta->revision == 0) {
        result = etcd_fail(client, JOURNAL_UNSURE, "the answer is not etcd's; check --etcd");
    }
    const json_t *items = json_object_get(reply, "kvs");
    for (size_t i = 0; i < json_array_size(items) && result == JOURNAL_OK; i++) {
        if (!take_item(client, json_array_get(items, i), meta)) {
            result = etcd_fail_no_memory(client);
        }
    }
    json_decref(reply);
    return result;
}

enum journal_result election_fail_lost(struct etcd_client *client, const struct etcd_meta *meta)
{
    return etcd_fail(client, JOURNAL_STANDBY, "standing by: %s leads",
                     meta->term != 0 ? ESCAPED(meta->leader) : "nobody");
}

bool election_markers_differ(const struct etcd_meta *before, const struct etcd_meta *after)
{
    return strcmp(before->markers[HEAD].chars, after->markers[HEAD].chars) != 0 ||
           strcmp(before->markers[BASE].chars, after->markers[BASE].chars) != 0;
}

enum journal_result election_fail_changed(struct etcd_client *client)
{
    return etcd_fail(client, JOURNAL_UNSURE,
                     "the keys under %s in etcd have changed unexpectedly; let nothing but "
                     "musterd write there",
                     QUOTED(client->cluster->config.prefix.chars));
}

/*
 * Runs a transaction. `*revision` is 0 unless etcd says that it succeeded. It may have taken effect
 * all the same: through an earlier try, or because a write that crosses the quota can be both
 * applied and refused.
 */
static enum journal_result transact(struct etcd_client *client, json_t *conditions, json_t *steps,
                                    uint64_t *revision)
{
    json_t *request = json_pack("{s:o, s:o}", "compare", conditions, "success", steps);
    json_t *reply = NULL;
    enum journal_result result =
        etcd_call(client, (struct etcd_call){.path = "kv/txn", .request = request}, &reply);
    *revision = json_is_true(json_object_get(reply, "succeeded")) ? revision_of(reply) : 0;
    json_decref(reply);
    return result;
}

/*
 * Reads the meta keys to learn what a transaction did. Returns its `result` unless the read fails.
 */
static enum journal_result reread_meta(struct etcd_client *client, enum journal_result result,
                                       struct etcd_meta *meta)
{
    struct text why = *client->why;
    enum journal_result reread = election_read_meta(client, meta);
    if (reread != JOURNAL_OK) {
        return reread;
    }
    *client->why = why;
    return result;
}

static enum journal_result transact_if_unchanged(struct etcd_client *client, json_t *steps,
                                                 const struct etcd_meta *meta, uint64_t *revision)
{
    json_t *conditions =
        json_pack("[o, o, o]", kv_if_revision(client, LEADER_KEY, meta->term),
                  kv_if_holds(client, MARKER_KEYS[HEAD], meta->markers[HEAD].chars),
                  kv_if_holds(client, MARKER_KEYS[BASE], meta->markers[BASE].chars));
    return transact(client, conditions, json_incref(steps), revision);
}

void election_try(struct etcd_client *client, json_t *steps, const struct etcd_meta *meta)
{
    struct text why = *client->why;
    transact_if_unchanged(client, steps, meta, &(uint64_t){0});
    json_decref(steps);
    *client->why = why;
}

enum journal_result election_claim(struct etcd_client *client, const struct lease *lease,
                                   const char *address, json_t *steps, struct etcd_meta *meta)
{
    steps = kv_join(steps, json_pack("[o]", kv_put_leased(client, LEADER_KEY, address, lease->id)));
    enum journal_result result = JOURNAL_OK;
    uint64_t term = 0;
    /*
     * If an earlier or delayed try took effect unseen, we lead but must claim again to learn the
     * term.
     */
    for (int tries = 0; result == JOURNAL_OK && term == 0; tries++) {
        result = transact_if_unchanged(client, steps, meta, &term);
        if (term != 0 || (result != JOURNAL_OK && result != JOURNAL_FULL)) {
            break;
        }
        const struct etcd_meta before = *meta;
        result = reread_meta(client, result, meta);
        if (result == JOURNAL_OK && meta->lease != lease->id) {
            result = election_fail_lost(client, meta);
        } else if ((result == JOURNAL_OK || result == JOURNAL_FULL) &&
                   (election_markers_differ(&before, meta) || tries == MOST_CLAIMS)) {
            result = election_fail_changed(client);
        }
    }
    json_decref(steps);
    if (term != 0) {
        meta->term = term;
        meta->lease = lease->id;
    }
    return result;
}

enum journal_result election_write(struct etcd_client *client, struct fenced_write write)
{
    const char *key = MARKER_KEYS[write.marker];
    json_t *conditions = json_pack("[o, o]", kv_if_revision(client, LEADER_KEY, write.term),
                                   kv_if_holds(client, key, write.before));
    if (write.needs != NULL) {
        conditions = kv_join(conditions, json_pack("[o]", kv_if_exists(client, write.needs)));
    }
    if (write.after != NULL) {
        write.steps = kv_join(write.steps, json_pack("[o]", kv_put_text(client, key, write.after)));
    }
    uint64_t revision = 0;
    enum journal_result result = transact(client, conditions, write.steps, &revision);
    if (revision != 0 || (result != JOURNAL_OK && result != JOURNAL_FULL)) {
        return result;
    }
    struct etcd_meta meta;
    result = reread_meta(client, result, &meta);
    if (result != JOURNAL_OK && result != JOURNAL_FULL) {
        return result;
    }
    if (meta.term != write.term) {
        return election_fail_lost(client, &meta);
    }
    if (write.after != NULL && strcmp(meta.markers[write.marker].chars, write.after) == 0) {
        return JOURNAL_OK;
    }
    return result == JOURNAL_FULL ? result : election_fail_changed(client);
}
