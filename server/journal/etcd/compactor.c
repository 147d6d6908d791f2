/* Compacts etcd's history, defragments its members, and disarms its NOSPACE alarm. */
#include "server/journal/etcd/compactor.h"

#include "base/clock.h"
#include "base/log.h"
#include "server/journal/etcd/kv.h"
#include "server/journal/etcd/log.h"

enum {
    /*
     * How long to remember that etcd is shared, since counting the keys of a large one is costly.
     */
    SHARED_MS = 10 * 60 * 1000,
    RECLAIM_INTERVAL_MS = 2000,
    SLOW_MS = 30000,
    LEAST_GAIN_PERCENT = 10,
};

static void warn_once(struct compactor *compactor, const char *cause)
{
    if (!compactor->warned) {
        compactor->warned = true;
        log_line(
            LOG_WARNING,
            "musterd does not compact etcd's history: %s. Have etcd do that with "
            "--auto-compaction-retention and give --etcd-compact never, or give --etcd-compact "
            "always",
            cause);
    }
}

/*
 * Whether etcd has no keys outside our prefixes. To etcd, a zero byte stands for either end of the
 * key space.
 */
static bool is_ours_alone(struct compactor *compactor, struct etcd_client *client)
{
    static const char *const FOLDERS[] = {LOG_FOLDER, META_FOLDER, SNAPSHOT_FOLDER};
    if (clock_now_ms() < compactor->shared_until_ms) {
        return false;
    }
    for (size_t i = 0; i <= LENGTH(FOLDERS); i++) {
        json_t *from = i > 0 ? kv_key(client, kv_after(FOLDERS[i - 1]).chars) : kv_bytes("", 1);
        json_t *to = i < LENGTH(FOLDERS) ? kv_key(client, FOLDERS[i]) : kv_bytes("", 1);
        json_t *request =
            json_pack("{s:o, s:o, s:b}", "key", from, "range_end", to, "count_only", true);
        json_t *reply = NULL;
        enum journal_result result =
            etcd_call(client, (struct etcd_call){.path = "kv/range", .request = request}, &reply);
        bool shared = number_at(reply, "count") > 0;
        json_decref(reply);
        if (shared || client->denied) {
            compactor->shared_until_ms = clock_now_ms() + SHARED_MS;
            warn_once(compactor, shared ? "it holds keys of others, who may need theirs"
                                        : "its user may not see whether others keep keys there");
        }
        if (shared || result != JOURNAL_OK) {
            return false;
        }
    }
    return true;
}

static bool may_compact(struct compactor *compactor, struct etcd_client *client)
{
    enum etcd_compaction choice = client->cluster->config.compaction;
    return choice == COMPACT_ALWAYS || (choice == COMPACT_AUTO && is_ours_alone(compactor, client));
}

/* Compacts up to the current revision. Failing because that is done already is as good. */
static void compact(struct compactor *compactor, struct etcd_client *client, bool wait)
{
    struct etcd_meta meta;
    if (election_read_meta(client, &meta) != JOURNAL_OK) {
        return;
    }
    json_t *request =
        json_pack("{s:I, s:b}", "revision", (json_int_t)meta.revision, "physical", wait);
    struct etcd_call call = {
        .path = "kv/compaction", .request = request, .slow_ms = wait ? SLOW_MS : 0};
    if (etcd_call(client, call, NULL) != JOURNAL_OK && client->denied) {
        warn_once(compactor, "its user may not");
    }
}

void compactor_compact(struct compactor *compactor, struct etcd_client *client)
{
    if (may_compact(compactor, client)) {
        compact(compactor, client, false);
    }
}

/* Defragments a member if that gains enough. The quota applies to its file, free pages included. */
static bool shrink(struct etcd_client *client, const struct phrase *url,
                   unsigned least_gain_percent)
{
    struct etcd_call call = {
        .path = "maintenance/status", .request = json_object(), .once = true, .only_url = url};
    json_t *reply = NULL;
    etcd_call(client, call, &reply);
    uint64_t size = number_at(reply, "dbSize");
    uint64_t used = number_at(reply, "dbSizeInUse");
    json_decref(reply);
    if (used == 0 || used > size - size * least_gain_percent / 100) {
        return false;
    }
    call.path = "maintenance/defragment";
    call.request = json_object();
    call.slow_ms = SLOW_MS;
    return etcd_call(client, call, NULL) == JOURNAL_OK;
}

static void disarm(struct etcd_client *client)
{
    struct etcd_call call = {.path = "maintenance/alarm", .request = json_object()};
    json_t *reply = NULL;
    etcd_call(client, call, &reply);
    const json_t *alarms = json_object_get(reply, "alarms");
    for (size_t i = 0; i < json_array_size(alarms); i++) {
        json_t *alarm = json_array_get(alarms, i);
        const char *kind = json_string_value(json_object_get(alarm, "alarm"));
        if (kind == NULL || strcmp(kind, "NOSPACE") != 0) {
            continue;
        }
        call.request = json_pack("{s:s, s:s, s:O}", "action", "DEACTIVATE", "alarm", kind,
                                 "memberID", json_object_get(alarm, "memberID"));
        if (etcd_call(client, call, NULL) == JOURNAL_OK) {
            log_line(LOG_INFO, "compacted and defragmented etcd, and disarmed its NOSPACE alarm");
        }
    }
    json_decref(reply);
}

static void reclaim(struct compactor *compactor, struct etcd_client *client,
                    unsigned least_gain_percent)
{
    struct text why = *client->why;
    if (may_compact(compactor, client)) {
        compact(compactor, client, true);
        const struct etcd_urls *urls = &client->cluster->config.urls;
        bool shrunk = false;
        for (size_t i = 0; i < urls->count; i++) {
            shrunk = shrink(client, &urls->items[i], least_gain_percent) || shrunk;
        }
        if (shrunk) {
            disarm(client);
        }
    }
    *client->why = why;
    compactor->reclaim_due_ms = clock_now_ms() + RECLAIM_INTERVAL_MS;
}

void compactor_reclaim(struct compactor *compactor, struct etcd_client *client)
{
    if (clock_now_ms() >= compactor->reclaim_due_ms) {
        reclaim(compactor, client, LEAST_GAIN_PERCENT);
    }
}

void compactor_reclaim_now(struct compactor *compactor, struct etcd_client *client)
{
    reclaim(compactor, client, 0);
}
