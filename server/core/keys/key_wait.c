/* Keeps the wait queues of keys, and wakes their waiters. */
#include "server/core/keys/key_wait.h"

#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

static bool is_meeting(const struct waiter *waiter)
{
    return waiter->kind == KEY_MEET || waiter->kind == KEY_COUNTED_MEET;
}

static void waiter_free(void *wait)
{
    struct waiter *waiter = wait;
    for (struct wait_link *link = waiter->links; link < waiter->links + waiter->link_count;
         link++) {
        list_remove(&link->in_entry);
        link->entry->meeting_count -= is_meeting(waiter) ? 1 : 0;
        entry_unpin(link->entry);
    }
    list_remove(&waiter->in_space);
    list_remove(&waiter->in_ready);
    free(waiter);
}

struct entry *waiter_entry(const struct waiter *waiter)
{
    const struct wait_link *link = waiter->links;
    while (link->satisfied) {
        link++;
    }
    return link->entry;
}

struct phrase phrase_waiter(const struct waiter *waiter)
{
    const struct entry *entry = waiter_entry(waiter);
    struct phrase name = phrase_escaped(entry->key, entry_key(entry).len, "\"");
    if (is_meeting(waiter)) {
        return phrase_of("barrier %s (%zu of %" PRId64 " waiting)", name.chars,
                         entry->meeting_count, waiter->size);
    }
    if (waiter->kind == KEY_POP || waiter->kind == KEY_WATCH) {
        return phrase_of(waiter->kind == KEY_POP ? "an item in queue %s" : "a change of key %s",
                         name.chars);
    }
    size_t others = waiter->unsatisfied - 1;
    return phrase_of(others > 0 ? "key %s and %zu more" : "key %s", name.chars, others);
}

static void interrupt_waiter(struct call *call, enum interruption why)
{
    const struct waiter *waiter = call->wait;
    if (why == CALL_EXPIRED) {
        call_settle(call, diagnose_key_timeout(waiter));
    } else if (why == CALL_CANCELLED) {
        CALL_FAIL(call, INTERRUPTED, "the wait for %s was interrupted",
                  phrase_waiter(waiter).chars);
    } else if (why == CALL_ORPHANED || waiter->kind != KEY_COUNTED_MEET) {
        /* A counted arrival survives a disconnect, or its resend would count again. */
        call_free(call);
    }
}

static const struct wait_type KEY_WAIT_TYPE = {.interrupt = interrupt_waiter,
                                               .release = waiter_free};

const struct waiter *key_waiter(const struct call *call)
{
    const struct waiter *waiter = call->wait_type == &KEY_WAIT_TYPE ? call->wait : NULL;
    return waiter != NULL && waiter->kind != KEY_WATCH ? waiter : NULL;
}

static bool is_satisfied_by(enum key_wait_kind kind, const struct entry *entry)
{
    bool by_value = kind == KEY_GET || kind == KEY_WAIT || kind == KEY_WAIT_OR_QUEUE;
    return (by_value && entry_exists(entry)) ||
           (kind == KEY_WAIT_OR_QUEUE && entry->item_count > 0);
}

static bool add_link(struct waiter *waiter, ProtobufCBinaryData key)
{
    struct entry *entry = keyspace_pin(waiter->space, key);
    if (entry == NULL) {
        return false;
    }
    struct wait_link *link = &waiter->links[waiter->link_count++];
    *link = (struct wait_link){
        .entry = entry, .waiter = waiter, .satisfied = is_satisfied_by(waiter->kind, entry)};
    list_init(&link->in_entry);
    waiter->unsatisfied += link->satisfied ? 0 : 1;
    entry->meeting_count += is_meeting(waiter) ? 1 : 0;
    /* Only a get cares that a key is deleted again. */
    if (!link->satisfied || waiter->kind == KEY_GET) {
        list_append(is_meeting(waiter) ? &entry->meeting : &entry->links, &link->in_entry);
    }
    return true;
}

void key_wait_start(struct call *call, const Wire__Request *request, struct keyspace *space,
                    enum key_wait_kind kind, const ProtobufCBinaryData *keys, size_t count)
{
    const struct generation *generation = job_running(space->job);
    bool member = session_is_member(call_session(call));
    if (generation != NULL && generation->aborted != NULL &&
        (member || space == &generation->keys)) {
        call_answer(call, generation->aborted);
        return;
    }
    struct waiter *waiter = malloc(sizeof *waiter + count * sizeof *waiter->links);
    if (waiter == NULL) {
        call_answer(call, NULL);
        return;
    }
    *waiter = (struct waiter){
        .call = call, .space = space, .kind = kind, .asker = generation_asker(call, request)};
    waiter->wants_lease = request->wants_read_lease && count == 1 &&
                          (kind == KEY_GET || kind == KEY_WAIT || kind == KEY_WAIT_OR_QUEUE);
    waiter->size = is_meeting(waiter) ? request->meet->size : 0;
    list_init(&waiter->in_ready);
    list_append(&space->waiters, &waiter->in_space);
    call_park(call, &KEY_WAIT_TYPE, waiter, request->timeout_ms);
    call_charge(call, sizeof *waiter + count * sizeof *waiter->links);
    if (kind == KEY_COUNTED_MEET) {
        call_touch(call);
    }
    for (size_t i = 0; i < count; i++) {
        if (!add_link(waiter, keys[i])) {
            call_answer(call, NULL);
            return;
        }
    }
    if (request->timeout_ms == 0) {
        interrupt_waiter(call, CALL_EXPIRED); /* At once, to keep the replies in order. */
    }
}

/* The reply counts against the budget, because one write can wake a million readers. */
void key_answer_get(struct call *call, const struct keyspace *space,
                    const ProtobufCBinaryData *keys, size_t count)
{
    struct entry *only = count == 1 ? keyspace_find(space, keys[0]) : NULL;
    if (entry_exists(only)) {
        if (only->answer != NULL || call_check_memory(call, only->size, SHARE_WORKING)) {
            call_settle(call, entry_answer(only));
        }
        return;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.values = calloc(count + 1, sizeof *reply.values);
    uint64_t size = 0;
    for (; reply.n_values < count && reply.values != NULL; reply.n_values++) {
        reply.values[reply.n_values] = entry_value(keyspace_find(space, keys[reply.n_values]));
        size += reply.values[reply.n_values].len;
    }
    uint64_t limit = space->job->core->config.limits.reply_bytes;
    if (size > limit) {
        CALL_FAIL(call, TOO_LARGE,
                  "the values are %" PRIu64 " bytes but the limit is %" PRIu64
                  "; get fewer at once or raise the store's --max-reply-bytes",
                  size, limit);
    } else if (call_check_memory(call, size, SHARE_WORKING)) {
        call_settle(call, reply.values != NULL ? outcome_of(&reply) : NULL);
    }
    free(reply.values);
}

void key_answer_wait(struct call *call, const struct entry *only)
{
    if (only != NULL && !entry_exists(only) && only->item_count > 0) {
        call_settle(call, OUTCOME(.flag = true));
    } else {
        call_succeed(call);
    }
}

void key_answer_watch(struct call *call, const struct entry *entry)
{
    ProtobufCBinaryData value = entry_value(entry);
    if (call_check_memory(call, value.len, SHARE_WORKING)) {
        call_settle(call, OUTCOME(.revision = entry->revision,
                                  .n_values = entry_exists(entry) ? 1 : 0, .values = &value));
    }
}

static void wake_get(const struct waiter *waiter)
{
    ProtobufCBinaryData *keys = calloc(waiter->link_count, sizeof *keys);
    if (keys == NULL) {
        call_answer(waiter->call, NULL);
        return;
    }
    for (size_t i = 0; i < waiter->link_count; i++) {
        keys[i] = entry_key(waiter->links[i].entry);
    }
    key_answer_get(waiter->call, waiter->space, keys, waiter->link_count);
    free(keys);
}

/* Answering frees the waiter. */
static void wake(const struct waiter *waiter)
{
    if (waiter->wants_lease && read_leases_answer(waiter->call, waiter->links[0].entry)) {
        return;
    }
    if (waiter->kind == KEY_GET) {
        wake_get(waiter);
    } else if (waiter->kind == KEY_WATCH) {
        key_answer_watch(waiter->call, waiter->links[0].entry);
    } else if (waiter->kind == KEY_POP) {
        call_settle(waiter->call, entry_pop(waiter->links[0].entry));
    } else if (waiter->kind == KEY_WAIT_OR_QUEUE && waiter->link_count == 1) {
        key_answer_wait(waiter->call, waiter->links[0].entry);
    } else {
        call_succeed(waiter->call);
    }
}

static void set_satisfied(struct wait_link *link, bool satisfied)
{
    link->waiter->unsatisfied += (size_t)link->satisfied - (size_t)satisfied;
    link->satisfied = satisfied;
    if (satisfied && link->waiter->kind != KEY_GET) {
        list_remove(&link->in_entry);
    }
}

void key_wait_value_changed(struct entry *entry)
{
    /*
     * This takes two passes, because a waiter can have several links here and waking it frees them
     * all.
     */
    struct list ready;
    list_init(&ready);
    LIST_EACH (struct wait_link, link, &entry->links, in_entry) {
        struct waiter *waiter = link->waiter;
        if (waiter->kind != KEY_POP) {
            set_satisfied(link, waiter->kind == KEY_WATCH || entry_exists(entry));
        }
        if (waiter->unsatisfied == 0 && list_empty(&waiter->in_ready)) {
            list_append(&ready, &waiter->in_ready);
        }
    }
    LIST_EACH (struct waiter, waiter, &ready, in_ready) {
        wake(waiter);
    }
}

void key_wait_item_pushed(struct entry *entry)
{
    struct waiter *first = NULL;
    LIST_EACH (struct wait_link, link, &entry->links, in_entry) {
        struct waiter *waiter = link->waiter;
        if (first == NULL && (waiter->kind == KEY_POP || waiter->kind == KEY_WAIT_OR_QUEUE)) {
            first = waiter;
        }
        if (waiter == first) {
            set_satisfied(link, true);
        } else if (first != NULL) {
            break; /* The links of one waiter are adjacent. */
        }
    }
    if (first != NULL && first->unsatisfied == 0) {
        wake(first);
    }
}

void key_wait_end_meeting(struct entry *entry)
{
    LIST_EACH (struct wait_link, link, &entry->meeting, in_entry) {
        wake(link->waiter);
    }
}

void key_waits_fail(struct keyspace *space, struct outcome *outcome, bool members_only)
{
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (!members_only || session_is_member(call_session(waiter->call))) {
            call_answer(waiter->call, outcome);
        }
    }
}

static void set_asker(struct waiter *waiter, int32_t asker)
{
    waiter->asker = asker;
    if (waiter->kind == KEY_COUNTED_MEET) {
        call_touch(waiter->call);
    }
}

void key_waits_disown(struct session *session)
{
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->wait_type == &KEY_WAIT_TYPE) {
            set_asker(call->wait, -1);
        }
    }
}

void key_waits_renumber(struct keyspace *space, uint32_t threads)
{
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->asker > 0) {
            set_asker(waiter, waiter->asker * (int32_t)threads);
        }
    }
}
