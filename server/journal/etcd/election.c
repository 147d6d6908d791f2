#include "server/journal/etcd/election.h"

#include <stdio.h>

#include "server/journal/etcd/kv.h"

enum {
    MOST_CLAIMS = 3
};

const char *const MARKER_KEYS[] = {[HEAD] = META_FOLDER "head", [BASE] = META_FOLDER "base"};

/* What is empty, or no text, comes out as a value that nothing accepts. */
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

static bool take_item(const struct gateway *gateway, const json_t *item, struct survey *survey)
{
    if (kv_is(gateway, item, LEADER_KEY)) {
        survey->term = number_at(item, "mod_revision");
        survey->lease = number_at(item, "lease");
        return take_text(item, survey->leader, sizeof survey->leader);
    }
    if (kv_is(gateway, item, PLEA_KEY)) {
        survey->plea = number_at(item, "mod_revision");
        return take_text(item, survey->pleader, sizeof survey->pleader);
    }
    struct phrase *text = kv_is(gateway, item, FORMAT_KEY) ? &survey->format : NULL;
    for (size_t i = 0; i < MARKER_COUNT && text == NULL; i++) {
        text = kv_is(gateway, item, MARKER_KEYS[i]) ? &survey->markers[i] : NULL;
    }
    return text == NULL || take_text(item, text->chars, sizeof text->chars);
}

enum journal_result election_survey(struct gateway *gateway, struct survey *survey)
{
    json_t *request = kv_range(gateway, META_FOLDER, kv_after(META_FOLDER).chars);
    json_t *reply = NULL;
    enum journal_result result =
        gateway_call(gateway, (struct etcd_call){.path = "kv/range", .request = request}, &reply);
    *survey = (struct survey){.revision = revision_of(reply)};
    if (result == JOURNAL_OK && survey->revision == 0) {
        result = gateway_fail(gateway, JOURNAL_UNSURE, "the answer is not etcd's; check --etcd");
    }
    const json_t *items = json_object_get(reply, "kvs");
    for (size_t i = 0; i < json_array_size(items) && result == JOURNAL_OK; i++) {
        if (!take_item(gateway, json_array_get(items, i), survey)) {
            result = gateway_no_memory(gateway);
        }
    }
    json_decref(reply);
    return result;
}

enum journal_result election_fail_lost(struct gateway *gateway, const struct survey *survey)
{
    return gateway_fail(gateway, JOURNAL_STANDBY, "standing by: %s leads",
                        survey->term != 0 ? ESCAPED(survey->leader) : "nobody");
}

bool election_moved(const struct survey *before, const struct survey *after)
{
    return strcmp(before->markers[HEAD].chars, after->markers[HEAD].chars) != 0 ||
           strcmp(before->markers[BASE].chars, after->markers[BASE].chars) != 0;
}

enum journal_result election_fail_disturbed(struct gateway *gateway)
{
    return gateway_fail(gateway, JOURNAL_UNSURE,
                        "the keys under %s in etcd have changed unexpectedly; let nothing but "
                        "musterd write there",
                        QUOTED(gateway->cluster->config.prefix.chars));
}

/*
 * `*revision` is 0 unless etcd says that it did the steps. It may have done them all the same: an
 * earlier try may have, and a write that crosses the quota can be both applied and refused.
 */
static enum journal_result transact(struct gateway *gateway, json_t *conditions, json_t *steps,
                                    uint64_t *revision)
{
    json_t *request = json_pack("{s:o, s:o}", "compare", conditions, "success", steps);
    json_t *reply = NULL;
    enum journal_result result =
        gateway_call(gateway, (struct etcd_call){.path = "kv/txn", .request = request}, &reply);
    *revision = json_is_true(json_object_get(reply, "succeeded")) ? revision_of(reply) : 0;
    json_decref(reply);
    return result;
}

/* Finds out what a transaction did that ended with `result`, and passes that on if it can. */
static enum journal_result look_again(struct gateway *gateway, enum journal_result result,
                                      struct survey *survey)
{
    struct text why = *gateway->why;
    enum journal_result surveyed = election_survey(gateway, survey);
    if (surveyed != JOURNAL_OK) {
        return surveyed;
    }
    *gateway->why = why;
    return result;
}

static enum journal_result transact_as_surveyed(struct gateway *gateway, json_t *steps,
                                                const struct survey *survey, uint64_t *revision)
{
    json_t *conditions =
        json_pack("[o, o, o]", kv_if_revision(gateway, LEADER_KEY, survey->term),
                  kv_if_holds(gateway, MARKER_KEYS[HEAD], survey->markers[HEAD].chars),
                  kv_if_holds(gateway, MARKER_KEYS[BASE], survey->markers[BASE].chars));
    return transact(gateway, conditions, json_incref(steps), revision);
}

void election_try(struct gateway *gateway, json_t *steps, const struct survey *survey)
{
    struct text why = *gateway->why;
    transact_as_surveyed(gateway, steps, survey, &(uint64_t){0});
    json_decref(steps);
    *gateway->why = why;
}

enum journal_result election_claim(struct gateway *gateway, const struct lease *lease,
                                   const char *address, json_t *steps, struct survey *survey)
{
    steps =
        kv_join(steps, json_pack("[o]", kv_put_leased(gateway, LEADER_KEY, address, lease->id)));
    enum journal_result result = JOURNAL_OK;
    uint64_t term = 0;
    /* If an earlier try got through unseen, or a straggler did, we lead but must claim again. */
    for (int tries = 0; result == JOURNAL_OK && term == 0; tries++) {
        result = transact_as_surveyed(gateway, steps, survey, &term);
        if (term != 0 || (result != JOURNAL_OK && result != JOURNAL_FULL)) {
            break;
        }
        const struct survey before = *survey;
        result = look_again(gateway, result, survey);
        if (result == JOURNAL_OK && survey->lease != lease->id) {
            result = election_fail_lost(gateway, survey);
        } else if ((result == JOURNAL_OK || result == JOURNAL_FULL) &&
                   (election_moved(&before, survey) || tries == MOST_CLAIMS)) {
            result = election_fail_disturbed(gateway);
        }
    }
    json_decref(steps);
    if (term != 0) {
        survey->term = term;
        survey->lease = lease->id;
    }
    return result;
}

enum journal_result election_write(struct gateway *gateway, struct fenced_write write)
{
    const char *key = MARKER_KEYS[write.marker];
    json_t *conditions = json_pack("[o, o]", kv_if_revision(gateway, LEADER_KEY, write.term),
                                   kv_if_holds(gateway, key, write.before));
    if (write.needs != NULL) {
        conditions = kv_join(conditions, json_pack("[o]", kv_if_exists(gateway, write.needs)));
    }
    if (write.after != NULL) {
        write.steps =
            kv_join(write.steps, json_pack("[o]", kv_put_text(gateway, key, write.after)));
    }
    uint64_t revision = 0;
    enum journal_result result = transact(gateway, conditions, write.steps, &revision);
    if (revision != 0 || (result != JOURNAL_OK && result != JOURNAL_FULL)) {
        return result;
    }
    struct survey survey;
    result = look_again(gateway, result, &survey);
    if (result != JOURNAL_OK && result != JOURNAL_FULL) {
        return result;
    }
    if (survey.term != write.term) {
        return election_fail_lost(gateway, &survey);
    }
    if (write.after != NULL && strcmp(survey.markers[write.marker].chars, write.after) == 0) {
        return JOURNAL_OK;
    }
    return result == JOURNAL_FULL ? result : election_fail_disturbed(gateway);
}
