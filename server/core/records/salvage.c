/* Handles the Salvage request, which reloads a damaged job's keys and queues. */
#include "server/core/records/salvage.h"

#include "server/core/records/damage.h"
#include "server/core/records/loader.h"

enum {
    MOST_NAMED = 100
};

struct salvage {
    struct loader loader;
    struct job *job;
    /*
     * The damaged job's serial number. The new job adopts it with the first record that needs it.
     */
    uint64_t serial;
    int64_t kept;
    uint32_t lost;
    struct arena arena;
    ProtobufCBinaryData names[MOST_NAMED];
    size_t name_count;
};

/* Notes the name of a lost key or item. Both kinds of record have the name as their first field. */
static void note_loss(struct salvage *salvage, const struct change *record)
{
    const Stored__Key *stored = loader_guess(&salvage->loader, record, &stored__key__descriptor);
    salvage->lost++;
    if (stored != NULL && stored->key.len > 0 && salvage->name_count < MOST_NAMED) {
        const void *name = arena_copy(&salvage->arena, stored->key.data, stored->key.len);
        salvage->names[salvage->name_count++] =
            wire_bytes(name, name != NULL ? stored->key.len : 0);
    }
}

/* Returns whether the record stays in the journal. */
static bool recover(struct salvage *salvage, const struct change *record)
{
    struct loader *loader = &salvage->loader;
    struct job *job = salvage->job;
    Stored__Kind kind = record->key.data[0];
    if (kind == STORED__KIND__JOB) {
        const Stored__Job *stored = loader_decode(loader, record, &stored__job__descriptor);
        if (stored != NULL && stored->n_attempt == ATTEMPT_PARTS) {
            memcpy(job->attempt, stored->attempt, sizeof job->attempt);
            job->keys.erased_revision = job->keys.revision =
                MIN(stored->erased_revision, INT64_MAX);
        }
        job->record.serial = salvage->serial;
        return true; /* It is written anew. */
    }
    if ((kind != STORED__KIND__KEY && kind != STORED__KIND__ITEM) ||
        loader_owner_of(record) != salvage->serial) {
        return false;
    }
    job->record.serial = salvage->serial;
    if (load_key_or_item(loader, record, &job->keys)) {
        salvage->kept++;
        return true;
    }
    note_loss(salvage, record);
    return false;
}

/* Removes no record until all are loaded, so that running out of memory loses nothing. */
static bool recover_all(struct salvage *salvage, const struct damaged_job *damaged)
{
    struct writeback *writeback = &salvage->job->core->writeback;
    struct batch removals = {0};
    struct change record;
    for (size_t offset = 0; batch_next(&damaged->records, &offset, &record);) {
        if (!recover(salvage, &record) && writeback->durability != CORE_VOLATILE) {
            batch_add(&removals, (struct change){.kind = CHANGE_DELETE, .key = record.key});
        }
    }
    bool whole = !salvage->loader.exhausted && !removals.incomplete;
    if (whole) {
        batch_append(&writeback->removals, removals.bytes, removals.size);
    } else {
        load_undo(salvage->job);
    }
    batch_free(&removals);
    return whole;
}

void salvage_handle(struct call *call, const Wire__Request *request)
{
    struct core *core = call_session(call)->core;
    const char *name = request->salvage->job;
    struct damaged_job *damaged = damaged_job_find(core, name);
    if (damaged == NULL) {
        CALL_FAIL(call, NOT_FOUND,
                  "the store has no damaged job named %s; `storectl jobs` lists those it has",
                  QUOTED(name));
        return;
    }
    struct text why;
    struct salvage salvage = {.loader = {.core = core, .why = &why},
                              .job = job_acquire(core, name)};
    salvage.serial = damaged->serial;
    if (salvage.job != NULL && recover_all(&salvage, damaged)) {
        core_report(core, salvage.lost > 0, "job %s is salvaged, less %u of its keys and items",
                    QUOTED(name), salvage.lost);
        damaged_job_free(damaged);
        job_release(salvage.job);
        call_settle(call, OUTCOME(.number = salvage.kept, .n_values = salvage.name_count,
                                  .values = salvage.names, .lost_count = salvage.lost));
    } else {
        call_settle(call, NULL);
    }
    loader_close(&salvage.loader);
    arena_free(&salvage.arena);
}
