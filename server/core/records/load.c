/* Builds jobs, sessions, keys and calls from their records. */
#include "server/core/job.h"
#include "server/core/journal.h"
#include "server/core/keys/key_wait.h"
#include "server/core/records/loader.h"

static bool load_store(struct loader *loader, const void *message, void *context)
{
    const Stored__Store *stored = message;
    struct core *core = context;
    if (stored->id == 0 || core->record.serial != 0) {
        return loader_damaged(loader, "the store has no single id");
    }
    core->id = stored->id;
    core->ids_drawn = stored->ids_drawn;
    loader_adopt(loader, &core->record);
    return true;
}

static bool load_key(struct loader *loader, const void *message, void *context)
{
    const Stored__Key *stored = message;
    struct keyspace *space = context;
    if (stored->revision - 1 >= INT64_MAX || keyspace_find(space, stored->key) != NULL) {
        return loader_damaged(loader, "the key is there twice, or has no revision");
    }
    struct entry *entry = keyspace_pin(space, stored->key);
    if (entry == NULL) {
        return loader_no_memory(loader);
    }
    bool reserved = entry_reserve(entry, stored->value.len);
    if (reserved) {
        uint64_t highest = MAX(space->revision, stored->revision);
        entry_write(entry, 0, stored->value);
        entry->revision = stored->revision;
        space->revision = highest;
        loader_adopt(loader, &entry->record);
    }
    entry_unpin(entry);
    return reserved || loader_no_memory(loader);
}

static bool load_item(struct loader *loader, const void *message, void *context)
{
    const Stored__Item *stored = message;
    struct entry *entry = keyspace_pin(context, stored->queue);
    if (entry == NULL) {
        return loader_no_memory(loader);
    }
    bool pushed = entry_push(entry, stored->value);
    if (pushed) {
        loader_adopt(loader, &OWNER(entry->items.prev, struct item, in_queue)->record);
    }
    entry_unpin(entry);
    return pushed || loader_no_memory(loader);
}

static bool load_keyspace(struct loader *loader, struct keyspace *space)
{
    space->revision = space->erased_revision = MIN(space->erased_revision, INT64_MAX);
    return loader_each(loader, STORED__KIND__KEY, space->owner, &stored__key__descriptor, load_key,
                       space) &&
           loader_each(loader, STORED__KIND__ITEM, space->owner, &stored__item__descriptor,
                       load_item, space);
}

static bool load_answer(struct loader *loader, const Stored__Call *stored, struct call *call)
{
    if (!loader_outcome(loader, stored->outcome, true, &call->outcome)) {
        return false;
    }
    for (size_t i = 0; i < stored->n_picks && call->outcome->places != NULL; i++) {
        if (stored->picks[i] >= call->outcome->place_count) {
            return loader_damaged(loader, "the call's ranks are not in its outcome");
        }
    }
    if (stored->n_picks == 0) {
        return true;
    }
    call->picks = calloc(stored->n_picks, sizeof *call->picks);
    if (call->picks == NULL) {
        return loader_no_memory(loader);
    }
    memcpy(call->picks, stored->picks, stored->n_picks * sizeof *call->picks);
    call->pick_count = stored->n_picks;
    return true;
}

static bool load_meet(struct loader *loader, const Stored__Call__CountedMeet *stored,
                      struct call *call)
{
    struct job *job = call_session(call)->job;
    struct generation *generation = job_running(job);
    if (stored->generation != 0 && (generation == NULL || generation->id != stored->generation)) {
        return loader_damaged(loader, "the call waits in a generation that is over");
    }
    Wire__Meet meet = WIRE__MEET__INIT;
    meet.size = stored->size;
    Wire__Request *request = REQUEST(MEET, meet, &meet);
    request->timeout_ms = stored->timeout_ms;
    request->asker = stored->asker;
    key_wait_start(call, request, stored->generation != 0 ? &generation->keys : &job->keys,
                   KEY_COUNTED_MEET, &stored->key, 1);
    return call->outcome != job->core->no_memory || loader_no_memory(loader);
}

static bool load_call(struct loader *loader, const void *message, void *context)
{
    const Stored__Call *stored = message;
    struct session *session = context;
    if (stored->id == 0 || call_find(session, stored->id) != NULL ||
        (stored->outcome == NULL) == (stored->meet == NULL)) {
        return loader_damaged(loader,
                              "the call is there twice, or is neither answered nor waiting");
    }
    struct call *call = call_new(session, stored->id, true);
    if (call == NULL) {
        return loader_no_memory(loader);
    }
    if (stored->outcome != NULL) {
        call_charge(call, 0);
    }
    loader_adopt(loader, &call->record);
    return stored->outcome != NULL ? load_answer(loader, stored, call)
                                   : load_meet(loader, stored->meet, call);
}

static bool load_session(struct loader *loader, const void *message, void *context)
{
    const Stored__Session *stored = message;
    struct job *job = context;
    if (stored->id.len != SESSION_ID_SIZE || stored->lease_ms == 0 ||
        session_find(job->core, stored->id) != NULL) {
        return loader_damaged(loader, "the session is there twice, or lacks an id or a lease");
    }
    struct session *session = session_restore(job, stored->id, stored->lease_ms);
    if (session == NULL) {
        return loader_no_memory(loader);
    }
    session->fenced = stored->fenced;
    session->hello_id = stored->hello_id;
    loader_adopt(loader, &session->record);
    return loader_outcome(loader, stored->news, false, &session->news);
}

static bool load_job(struct loader *loader, const void *message, void *context)
{
    const Stored__Job *stored = message;
    struct core *core = context;
    if (stored->name[0] == '\0' || strlen(stored->name) > LONGEST_NAME ||
        job_find(core, stored->name) != NULL || stored->n_attempt != ATTEMPT_PARTS) {
        return loader_damaged(loader, "the job is there twice, or lacks a name or an attempt");
    }
    struct job *job = job_acquire(core, stored->name);
    if (job == NULL) {
        return loader_no_memory(loader);
    }
    memcpy(job->attempt, stored->attempt, sizeof job->attempt);
    job->restarts = stored->restarts;
    job->restarting = stored->restarting;
    for (size_t i = 0; i < MIN(stored->n_evicted, EVICTIONS_KEPT); i++) {
        job->evicted[i] = stored->evicted[i];
    }
    if (stored->ending != NULL) {
        job->ending = (struct ending){stored->ending->run, stored->ending->verdict,
                                      stored->ending->exit_code};
    }
    hold_restore(job, stored->hold_ms);
    job->lobby_was_lost = stored->restarting;
    job->keys.erased_revision = stored->erased_revision;
    loader_adopt(loader, &job->record);
    bool loaded = loader_each(loader, STORED__KIND__SESSION, &job->record,
                              &stored__session__descriptor, load_session, job) &&
                  load_generation(loader, job) && load_keyspace(loader, &job->keys) &&
                  (job_running(job) == NULL || load_keyspace(loader, &job->generation->keys));
    job_release(job);
    return loaded;
}

bool core_load(struct core *core, const struct batch *records, struct text *why)
{
    struct loader loader;
    bool loaded =
        loader_open(&loader, core, records, why) &&
        loader_each(&loader, STORED__KIND__STORE, NULL, &stored__store__descriptor, load_store,
                    core) &&
        loader_each(&loader, STORED__KIND__JOB, NULL, &stored__job__descriptor, load_job, core);
    LIST_EACH (struct session, session, &core->sessions, in_core) {
        loaded = loaded && loader_each(&loader, STORED__KIND__CALL, &session->record,
                                       &stored__call__descriptor, load_call, session);
    }
    if (loaded && loader.decoded != loader.count) {
        loader.latest = NULL;
        loaded = loader_damaged(&loader, "some records belong to nothing, or are of a newer kind");
    }
    loader_close(&loader);
    core->ledger.urgent = !list_empty(&core->ledger.changed) || core->ledger.removals.size > 0;
    return loaded;
}
