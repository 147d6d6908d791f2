/* Handles the requests on keys and queues. */
#include "server/core/keys/keys.h"

#include <errno.h>
#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/keys/key_wait.h"

#define KEY(key) QUOTED_BYTES((key).data, (key).len)

/* Every helper that takes the call has answered it when it returns NULL or false. */

static const struct core_limits *limits_of(const struct call *call)
{
    return &call_session(call)->core->config.limits;
}

static struct keyspace *space_of(struct call *call, const Wire__Request *request,
                                 const ProtobufCBinaryData *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (keys[i].len > limits_of(call)->key_bytes) {
            CALL_FAIL(call, TOO_LARGE,
                      "key %s is %zu bytes but the limit is %" PRIu64
                      "; shorten it or raise the store's --max-key-bytes",
                      KEY(keys[i]), keys[i].len, limits_of(call)->key_bytes);
            return NULL;
        }
    }
    struct session *session = call_session(call);
    if (request->generation == 0 && session->fenced) {
        CALL_FAIL(call, STALE, "a newer attempt of job %s has taken over; stop this one",
                  QUOTED(session->job->name));
        return NULL;
    }
    if (request->generation == 0) {
        return &session->job->keys;
    }
    struct generation *generation = generation_of(call, request);
    return generation != NULL ? &generation->keys : NULL;
}

static struct entry *pin(struct call *call, const Wire__Request *request, ProtobufCBinaryData key)
{
    struct keyspace *space = space_of(call, request, &key, 1);
    struct entry *entry = space != NULL ? keyspace_pin(space, key) : NULL;
    if (space != NULL && entry == NULL) {
        call_answer(call, NULL);
    }
    return entry;
}

static bool check_size(struct call *call, const struct entry *entry, size_t size)
{
    if (size > limits_of(call)->value_bytes) {
        CALL_FAIL(call, TOO_LARGE,
                  "the value for %s is %zu bytes but the limit is %" PRIu64
                  "; split it or raise the store's --max-value-bytes",
                  KEY(entry_key(entry)), size, limits_of(call)->value_bytes);
        return false;
    }
    return true;
}

/* What a request adds to its job. */
struct growth {
    uint64_t keys;
    int64_t bytes;
};

static struct growth growth_of(const struct entry *entry, size_t size)
{
    return entry_exists(entry) ? (struct growth){0, (int64_t)size - (int64_t)entry->size}
                               : (struct growth){1, (int64_t)(entry_key(entry).len + size)};
}

static bool check_growth(struct call *call, struct growth growth)
{
    struct text why;
    return budget_check_keys(call_session(call)->budget, growth.keys, growth.bytes, &why) ||
           call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
}

static bool check_wait(struct call *call, const Wire__Request *request,
                       const ProtobufCBinaryData *keys, size_t count)
{
    size_t bytes = count * (sizeof(struct wait_link) + sizeof(struct entry) + OVERHEAD_BYTES);
    for (size_t i = 0; i < count; i++) {
        bytes += keys[i].len;
    }
    struct text why;
    return (request->timeout_ms == 0 || budget_check_waits(call_session(call)->budget, 1, &why) ||
            call_refuse(call, WIRE__CODE__TOO_LARGE, &why)) &&
           call_check_memory(call, bytes, SHARE_WORKING);
}

static void wait_for(struct call *call, const Wire__Request *request, struct keyspace *space,
                     enum key_wait_kind kind, const ProtobufCBinaryData *keys, size_t count)
{
    if (check_wait(call, request, keys, count)) {
        key_wait_start(call, request, space, kind, keys, count);
    }
}

/* Makes room for a value and recalls the key's read leases. Every write starts here. */
static bool reserve(struct call *call, struct entry *entry, size_t size)
{
    if (!check_size(call, entry, size)) {
        return false;
    }
    if (size >= entry->capacity && !call_check_memory(call, size - entry->size, SHARE_STORING)) {
        return false;
    }
    if (!entry_reserve(entry, size)) {
        call_answer(call, NULL);
        return false;
    }
    read_leases_recall(entry);
    return true;
}

static bool make_room(struct call *call, struct entry *entry, size_t size)
{
    return check_size(call, entry, size) && check_growth(call, growth_of(entry, size)) &&
           reserve(call, entry, size);
}

/* The reply is encoded first, so that a change is never followed by "out of memory". */
static void write_and_reply(struct call *call, struct entry *entry, size_t offset,
                            ProtobufCBinaryData data, const Wire__Reply *reply)
{
    if (!make_room(call, entry, offset + data.len)) {
        return;
    }
    struct outcome *outcome = outcome_of(reply);
    call_settle(call, outcome);
    if (outcome != NULL) {
        entry_write(entry, offset, data);
        entry_trim(entry);
        key_wait_value_changed(entry);
    }
}

/* Returns what a whole Set adds. If it names a key twice, only the last value counts. */
static struct growth growth_of_all(struct entry **entries, const Wire__Set *set)
{
    struct growth all = {0};
    for (size_t i = set->n_keys; i-- > 0;) {
        if (!entries[i]->counted) {
            struct growth one = growth_of(entries[i], set->values[i].len);
            all = (struct growth){all.keys + one.keys, all.bytes + one.bytes};
        }
        entries[i]->counted = true;
    }
    for (size_t i = 0; i < set->n_keys; i++) {
        entries[i]->counted = false;
    }
    return all;
}

void keys_set(struct call *call, const Wire__Request *request)
{
    const Wire__Set *set = request->set;
    if (set->n_keys != set->n_values) {
        CALL_FAIL(call, INVALID, "there are %zu keys but %zu values", set->n_keys, set->n_values);
        return;
    }
    struct entry **entries = calloc(set->n_keys + 1, sizeof(struct entry *));
    if (entries == NULL) {
        call_answer(call, NULL);
        return;
    }
    bool ready = space_of(call, request, NULL, 0) != NULL;
    for (size_t i = 0; i < set->n_keys && ready; i++) {
        entries[i] = pin(call, request, set->keys[i]);
        ready = entries[i] != NULL && reserve(call, entries[i], set->values[i].len);
    }
    ready = ready && check_growth(call, growth_of_all(entries, set));
    for (size_t i = 0; i < set->n_keys && ready; i++) {
        bool is_new = !entry_exists(entries[i]);
        entry_write(entries[i], 0, set->values[i]);
        entries[i]->is_written_once = is_new;
    }
    if (ready) {
        call_succeed(call);
    }
    for (struct entry **entry = entries; *entry != NULL; entry++) {
        if (ready) {
            key_wait_value_changed(*entry);
        }
        entry_trim(*entry);
        entry_unpin(*entry);
    }
    free(entries);
}

static bool all_exist(const struct keyspace *space, const ProtobufCBinaryData *keys, size_t count,
                      bool or_queues)
{
    for (size_t i = 0; i < count; i++) {
        const struct entry *entry = keyspace_find(space, keys[i]);
        if (!entry_exists(entry) && !(or_queues && entry != NULL && entry->item_count > 0)) {
            return false;
        }
    }
    return true;
}

static bool answer_with_lease(struct call *call, const Wire__Request *request,
                              const struct keyspace *space, const ProtobufCBinaryData *keys,
                              size_t count)
{
    struct entry *entry =
        request->wants_read_lease && count == 1 ? keyspace_find(space, keys[0]) : NULL;
    return entry != NULL && read_leases_answer(call, entry);
}

void keys_get(struct call *call, const Wire__Request *request)
{
    const Wire__Get *get = request->get;
    struct keyspace *space = space_of(call, request, get->keys, get->n_keys);
    if (space == NULL || answer_with_lease(call, request, space, get->keys, get->n_keys)) {
        return;
    }
    if (get->or_empty || all_exist(space, get->keys, get->n_keys, false)) {
        key_answer_get(call, space, get->keys, get->n_keys);
    } else {
        wait_for(call, request, space, KEY_GET, get->keys, get->n_keys);
    }
}

void keys_wait(struct call *call, const Wire__Request *request)
{
    const Wire__Keys *wait = request->wait;
    struct keyspace *space = space_of(call, request, wait->keys, wait->n_keys);
    if (space == NULL || answer_with_lease(call, request, space, wait->keys, wait->n_keys)) {
        return;
    }
    if (all_exist(space, wait->keys, wait->n_keys, wait->or_queues)) {
        key_answer_wait(call, wait->n_keys == 1 ? keyspace_find(space, wait->keys[0]) : NULL);
    } else {
        wait_for(call, request, space, wait->or_queues ? KEY_WAIT_OR_QUEUE : KEY_WAIT, wait->keys,
                 wait->n_keys);
    }
}

void keys_check(struct call *call, const Wire__Request *request)
{
    const Wire__Keys *check = request->check;
    const struct keyspace *space = space_of(call, request, check->keys, check->n_keys);
    if (space != NULL) {
        call_settle(
            call, OUTCOME(.flag = all_exist(space, check->keys, check->n_keys, check->or_queues)));
    }
}

static bool add_to_counter(struct call *call, const struct entry *entry, int64_t amount,
                           bool lenient, int64_t *sum)
{
    int64_t value = 0;
    if (entry_exists(entry)) {
        const char *text = (const char *)entry->value;
        char *end = NULL;
        errno = 0;
        value = strtoll(text, &end, 10);
        bool whole = end + strspn(end, " \t\r\n") == text + entry->size;
        if (end == text || errno != 0 || !(whole || lenient)) {
            CALL_FAIL(call, INVALID,
                      "cannot add to %s: it holds %s, which is not a 64-bit whole number; delete "
                      "it or use another key",
                      KEY(entry_key(entry)), QUOTED_BYTES(text, entry->size));
            return false;
        }
    }
    if (__builtin_add_overflow(value, amount, sum) && !lenient) {
        CALL_FAIL(call, INVALID,
                  "adding %" PRId64 " to %s, which holds %" PRId64
                  ", does not fit in 64 bits; reset the counter",
                  amount, KEY(entry_key(entry)), value);
        return false;
    }
    return true;
}

static ProtobufCBinaryData format_counter(struct phrase *digits, int64_t number)
{
    *digits = phrase_of("%" PRId64, number);
    return wire_bytes(digits->chars, strlen(digits->chars));
}

void keys_add(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->add->key);
    if (entry == NULL) {
        return;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    struct phrase digits;
    if (add_to_counter(call, entry, request->add->amount, request->add->lenient, &reply.number)) {
        write_and_reply(call, entry, 0, format_counter(&digits, reply.number), &reply);
    }
    entry_unpin(entry);
}

void keys_compare_set(struct call *call, const Wire__Request *request)
{
    const Wire__CompareSet *swap = request->compare_set;
    struct entry *entry = pin(call, request, swap->key);
    if (entry == NULL) {
        return;
    }
    ProtobufCBinaryData value = entry_value(entry);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.flag = entry_exists(entry) ? swap->if_equal && wire_bytes_equal(value, swap->expected)
                                     : swap->if_missing;
    reply.n_values = reply.flag || entry_exists(entry) ? 1 : 0;
    reply.values = &value;
    if (reply.flag) {
        value = swap->desired;
        write_and_reply(call, entry, 0, value, &reply);
    } else {
        call_settle(call, outcome_of(&reply));
    }
    entry_unpin(entry);
}

void keys_append(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->append->key);
    if (entry != NULL) {
        write_and_reply(call, entry, entry->size, request->append->value,
                        &(Wire__Reply)WIRE__REPLY__INIT);
        entry_unpin(entry);
    }
}

void keys_remove(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->remove->key);
    if (entry == NULL) {
        return;
    }
    read_leases_recall(entry);
    call_settle(call, OUTCOME(.flag = entry_exists(entry)));
    if (entry_exists(entry) && call->outcome->code == WIRE__CODE__OK) {
        entry_erase(entry);
        key_wait_value_changed(entry);
    }
    entry_unpin(entry);
}

void keys_erase_all(struct keyspace *space)
{
    struct entry *entry = LIST_FRONT(&space->entries, struct entry, in_space);
    while (entry != NULL) {
        entry->pins++;
        entry_drop_items(entry);
        if (entry_exists(entry)) {
            entry_erase(entry);
            key_wait_value_changed(entry);
        }
        struct entry *next = LIST_AFTER(&space->entries, entry, struct entry, in_space);
        entry_unpin(entry);
        entry = next;
    }
}

static int compare_keys(const void *left, const void *right)
{
    const ProtobufCBinaryData *a = left;
    const ProtobufCBinaryData *b = right;
    int order = memcmp(a->data, b->data, MIN(a->len, b->len));
    return order != 0 ? order : COMPARE(a->len, b->len);
}

void keys_list(struct call *call, const Wire__Request *request)
{
    ProtobufCBinaryData prefix = request->list->prefix;
    const struct keyspace *space = space_of(call, request, &prefix, 1);
    if (space == NULL) {
        return;
    }
    if (request->list->count_only && prefix.len == 0) {
        call_settle(call, OUTCOME(.number = (int64_t)space->value_count));
        return;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.values = calloc(space->value_count + 1, sizeof *reply.values);
    if (reply.values == NULL) {
        call_answer(call, NULL);
        return;
    }
    uint64_t size = 0;
    LIST_EACH (struct entry, entry, &space->entries, in_space) {
        ProtobufCBinaryData key = entry_key(entry);
        if (entry_exists(entry) && entry_has_prefix(entry, prefix)) {
            reply.values[reply.number++] = key;
            size += key.len;
        }
    }
    reply.n_values = request->list->count_only ? 0 : (size_t)reply.number;
    qsort(reply.values, reply.n_values, sizeof *reply.values, compare_keys);
    if (reply.n_values > 0 && size > limits_of(call)->reply_bytes) {
        CALL_FAIL(call, TOO_LARGE,
                  "the keys are over the limit of %" PRIu64
                  " bytes; use a longer prefix or raise the store's --max-reply-bytes",
                  limits_of(call)->reply_bytes);
    } else if (call_check_memory(call, reply.n_values > 0 ? size : 0, SHARE_WORKING)) {
        call_settle(call, outcome_of(&reply));
    }
    free(reply.values);
}

void keys_watch(struct call *call, const Wire__Request *request)
{
    const Wire__Watch *watch = request->watch;
    struct entry *entry = pin(call, request, watch->key);
    if (entry == NULL) {
        return;
    }
    if (entry->revision != watch->revision) {
        key_answer_watch(call, entry);
    } else {
        wait_for(call, request, entry->space, KEY_WATCH, &watch->key, 1);
    }
    entry_unpin(entry);
}

/* Counts the caller's arrival at a Meet, and sets `count` to the arrivals so far. */
static bool count_arrival(struct call *call, const Wire__Request *request, struct entry *entry,
                          int64_t *count)
{
    const Wire__Meet *meet = request->meet;
    const struct wait_link *first = LIST_FRONT(&entry->meeting, struct wait_link, in_entry);
    if (!meet->counted && first != NULL && first->waiter->size != meet->size) {
        CALL_FAIL(call, MISMATCH,
                  "barrier %s waits for %" PRId64 " callers, but this one expects %" PRId64
                  "; give all the same number",
                  KEY(meet->key), first->waiter->size, meet->size);
        return false;
    }
    *count = (int64_t)entry->meeting_count + 1;
    if ((meet->counted && !add_to_counter(call, entry, 1, true, count)) ||
        (*count < meet->size && !check_wait(call, request, &meet->key, 1))) {
        return false;
    }
    if (meet->counted) {
        struct phrase digits;
        if (!make_room(call, entry, format_counter(&digits, *count).len)) {
            return false;
        }
        entry_write(entry, 0, format_counter(&digits, *count));
        key_wait_value_changed(entry);
    }
    return true;
}

void keys_meet(struct call *call, const Wire__Request *request)
{
    const Wire__Meet *meet = request->meet;
    struct entry *entry = pin(call, request, meet->key);
    if (entry == NULL) {
        return;
    }
    int64_t count = 0;
    bool counted = count_arrival(call, request, entry, &count);
    if (counted && count >= meet->size) {
        key_wait_end_meeting(entry);
        call_succeed(call);
    } else if (counted) {
        key_wait_start(call, request, entry->space, meet->counted ? KEY_COUNTED_MEET : KEY_MEET,
                       &meet->key, 1);
    }
    entry_unpin(entry);
}

void keys_push(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->push->key);
    if (entry == NULL) {
        return;
    }
    size_t size = request->push->value.len;
    if (check_size(call, entry, size) &&
        check_growth(call, (struct growth){1, (int64_t)(request->push->key.len + size)}) &&
        call_check_memory(call, size, SHARE_STORING)) {
        bool pushed = entry_push(entry, request->push->value);
        call_answer(call, pushed ? call_session(call)->core->empty : NULL);
        if (pushed) {
            key_wait_item_pushed(entry);
        }
    }
    entry_unpin(entry);
}

void keys_pop(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->pop->key);
    if (entry == NULL) {
        return;
    }
    if (entry->item_count > 0) {
        call_settle(call, entry_pop(entry));
    } else if (request->pop->or_empty) {
        call_succeed(call);
    } else {
        wait_for(call, request, entry->space, KEY_POP, &request->pop->key, 1);
    }
    entry_unpin(entry);
}

void keys_queue_length(struct call *call, const Wire__Request *request)
{
    struct entry *entry = pin(call, request, request->queue_length->key);
    if (entry != NULL) {
        call_settle(call, OUTCOME(.number = (int64_t)entry->item_count));
        entry_unpin(entry);
    }
}
