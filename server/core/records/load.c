/* Builds jobs, sessions, keys and calls from their records. */
#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/journal.h"
#include "server/core/keys/key_wait.h"
#include "server/core/records/damage.h"
#include "server/core/records/loader.h"

/*
 * Loads the store's id. Even a damaged id is worth a try: a wrong one turns old clients away, as a
 * new one would.
 */
static bool load_store(struct loader *loader, const struct change *record)
{
    struct core *core = loader->core;
    loader->latest = record;
    if (core->record.serial != 0) {
        return loader_damaged(loader, "the store has no single id");
    }
    bool sound = loader_decode(loader, record, &stored__store__descriptor) != NULL;
    const Stored__Store *stored = loader_guess(loader, record, &stored__store__descriptor);
    loader_adopt(loader, &core->record);
    if (stored != NULL && stored->id != 0) {
        core->id = stored->id;
        core->ids_drawn = stored->ids_drawn;
    }
    if (!sound || stored == NULL || stored->id == 0) {
        record_touch(&core->writeback, &core->record);
    }
    return !loader->exhausted;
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

bool load_key_or_item(struct loader *loader, const struct change *record, struct keyspace *space)
{
    bool is_key = record->key.data[0] == STORED__KIND__KEY;
    const void *message = loader_decode(
        loader, record, is_key ? &stored__key__descriptor : &stored__item__descriptor);
    return message != NULL && (is_key ? load_key : load_item)(loader, message, space);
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
    call_set_state(call, CALL_ANSWERED);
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
    session->incarnation = stored->incarnation;
    loader_adopt(loader, &session->record);
    return loader_outcome(loader, stored->notice, false, &session->notice);
}

/*
 * Returns the job's session before `link` in the core's list, or NULL. The job that is being loaded
 * has the newest sessions.
 */
static struct session *session_before(const struct job *job, const struct list *link)
{
    struct session *session =
        link->prev != &job->core->sessions ? OWNER(link->prev, struct session, in_core) : NULL;
    return session != NULL && session->job == job ? session : NULL;
}

static bool load_calls(struct loader *loader, struct job *job)
{
    struct list *oldest = &job->core->sessions;
    while (session_before(job, oldest) != NULL) {
        oldest = oldest->prev;
    }
    bool loaded = true;
    for (struct list *link = oldest; loaded && link != &job->core->sessions; link = link->next) {
        struct session *session = OWNER(link, struct session, in_core);
        loaded = loader_each(loader, STORED__KIND__CALL, &session->record,
                             &stored__call__descriptor, load_call, session);
    }
    return loaded;
}

void load_undo(struct job *job)
{
    struct core *core = job->core;
    enum core_durability durability = core->writeback.durability;
    core->writeback.durability = CORE_VOLATILE;
    for (struct session *session; (session = session_before(job, &core->sessions)) != NULL;) {
        session_end(session, "lost their job");
    }
    job->sessions--;
    job_free(job);
    core->writeback.durability = durability;
}

static bool is_free_name(struct core *core, const char *name)
{
    return name[0] != '\0' && strlen(name) <= LONGEST_NAME && job_find(core, name) == NULL;
}

static bool load_suspects(struct loader *loader, const Stored__Suspects *stored,
                          struct suspects *suspects)
{
    *suspects = (struct suspects){.process = stored->process,
                                  .failures = stored->process != 0 ? stored->failures : 0,
                                  .symptom = {stored->rank, stored->exit_code},
                                  .follows_rank = stored->follows_rank};
    for (size_t i = 0; i < MIN(stored->n_set_aside, MOST_SET_ASIDE); i++) {
        const Stored__Suspects__SetAside *row = stored->set_aside[i];
        char *cause = row->cause[0] != '\0' ? strdup(row->cause) : NULL;
        if (cause == NULL && row->cause[0] != '\0') {
            return loader_no_memory(loader);
        }
        suspects->set_aside[suspects->set_aside_count++] =
            (struct set_aside){row->process, {row->rank, row->exit_code}, cause};
    }
    return true;
}

static bool load_job(struct loader *loader, const struct change *record)
{
    struct core *core = loader->core;
    const Stored__Job *stored = loader_decode(loader, record, &stored__job__descriptor);
    if (stored == NULL) {
        return false;
    }
    if (!is_free_name(core, stored->name) || stored->n_attempt != ATTEMPT_PARTS) {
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
    for (size_t i = 0; i < MIN(stored->n_known_spares, MOST_SPARE_WITNESSES); i++) {
        job->liveness.known_spares[i] = stored->known_spares[i];
    }
    if (stored->last_run != NULL) {
        job->last_run = (struct run_result){stored->last_run->run, stored->last_run->verdict,
                                            stored->last_run->exit_code};
    }
    hold_restore(job, stored->hold_ms);
    job->wait_list_was_lost = stored->restarting;
    job->keys.erased_revision = stored->erased_revision;
    bool was_recalling = stored->recalling; /* Decoding the next record frees `stored`. */
    loader_adopt(loader, &job->record);
    bool loaded =
        (stored->suspects == NULL || load_suspects(loader, stored->suspects, &job->suspects)) &&
        loader_each(loader, STORED__KIND__SESSION, &job->record, &stored__session__descriptor,
                    load_session, job) &&
        load_generation(loader, job) && load_keyspace(loader, &job->keys) &&
        (job_running(job) == NULL || load_keyspace(loader, &job->generation->keys)) &&
        load_calls(loader, job);
    if (loaded) {
        job->restarting = job->restarting && job->generation != NULL &&
                          job->generation->verdict == WIRE__NOTICE__VERDICT__RESTART;
        read_leases_on_load(job, was_recalling);
        job_release(job);
    } else {
        load_undo(job);
    }
    return loaded;
}

static bool load_record(struct loader *loader, const struct change *record)
{
    switch (record->key.data[0]) {
    case STORED__KIND__STORE:
        return load_store(loader, record);
    case STORED__KIND__JOB:
        if (load_job(loader, record)) {
            return true;
        }
        break;
    default: /* Owners come first in key order, and have already loaded their records. */
        loader->latest = record;
        loader_damaged(loader, "it belongs to nothing");
    }
    return !loader->exhausted && loader_set_aside(loader, record) != NULL;
}

/*
 * Names a damaged job. This runs after the sound jobs are loaded, because a damaged name could be
 * one of theirs.
 */
static void name_damaged(struct loader *loader, struct damaged_job *job)
{
    struct core *core = loader->core;
    struct change first;
    const Stored__Job *stored =
        batch_next(&job->records, &(size_t){0}, &first) && first.key.data[0] == STORED__KIND__JOB
            ? loader_guess(loader, &first, &stored__job__descriptor)
            : NULL;
    const char *name = stored != NULL ? stored->name : "";
    struct phrase made_up;
    for (uint64_t n = job->serial;
         !is_free_name(core, name) || damaged_job_find(core, name) != NULL; n++) {
        made_up = phrase_of("damaged-%" PRIu64, n);
        name = made_up.chars;
    }
    memcpy(job->name, name, strlen(name) + 1);
}

static bool load_all(struct core *core, const struct batch *records, struct text *why)
{
    struct loader loader;
    bool loaded = loader_open(&loader, core, records, why);
    for (size_t i = 0; loaded && i < loader.count; i++) {
        loaded = loader.placed[i] || load_record(&loader, &loader.records[i]);
    }
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        name_damaged(&loader, job);
    }
    loader_close(&loader);
    core->writeback.urgent =
        !list_empty(&core->writeback.changed) || core->writeback.removals.size > 0;
    return loaded;
}

bool core_load(struct core *core, const struct batch *records, struct text *why)
{
    return load_all(core, records, why) && list_empty(&core->damaged_jobs);
}

bool core_recover(struct core *core, const struct batch *records, struct text *why)
{
    core->config.report = NULL;
    return load_all(core, records, why);
}
