/* Seals changes into batches for the journal, and takes snapshots. */
#include "server/core/journal.h"

#include <assert.h>

#include "server/core/records/damage.h"
#include "server/core/records/loader.h"
#include "server/core/records/save.h"
#include "server/core/session.h"

enum {
    /* Removals that no reply waits for get a commit of their own once they exceed this. */
    MOST_IDLE_BYTES = 64 * 1024
};

void core_start_reporting(struct core *core, const struct core_config *config)
{
    core->config.report = config->report;
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        struct text notice = damage_notice(job);
        core_report(core, true, "%s", notice.chars);
    }
}

uint64_t core_id(const struct core *core)
{
    return core->id;
}

void core_set_id(struct core *core, uint64_t id)
{
    core->id = id;
    record_touch(&core->writeback, &core->record);
}

bool core_wants_commit(const struct core *core)
{
    const struct writeback *writeback = &core->writeback;
    bool changed = writeback->urgent || writeback->removals.size > MOST_IDLE_BYTES;
    return writeback->sealed == writeback->committed &&
           ((changed && writeback_writes(writeback)) ||
            (writeback->asked && writeback->durability == CORE_SHARED));
}

bool core_seal(struct core *core, struct batch *changes)
{
    struct writeback *writeback = &core->writeback;
    assert(writeback->sealed == writeback->committed);
    /* A loss and its effects on groups and waits belong in one batch. */
    timers_fire(&core->timers, core->now_ms);
    core_end_turn(core);
    *changes = (struct batch){0};
    if (writeback_writes(writeback)) {
        save_changed(core, changes);
        writeback->urgent = writeback->purging = false;
    }
    writeback->asked = false;
    writeback->sealed++;
    return !changes->incomplete;
}

void core_committed(struct core *core)
{
    core->writeback.committed = core->writeback.sealed;
    outboxes_release(core);
}

void core_note_capacity(struct core *core, uint64_t bytes)
{
    core->journal_capacity = bytes;
}

bool core_may_divide(struct change change)
{
    return change.kind == CHANGE_DELETE_PREFIX && change.key.size == RECORD_PREFIX_SIZE &&
           (change.key.data[0] == STORED__KIND__KEY || change.key.data[0] == STORED__KIND__ITEM);
}

void core_freeze(struct core *core, const char *reason)
{
    core->writeback.frozen = reason != NULL;
    text_fail(&core->frozen_for, "%s", reason != NULL ? reason : "");
    LIST_EACH (struct session, session, &core->sessions, in_core) {
        if (session->postponed && session->peer != NULL) {
            core_dismiss(core, session->peer, WIRE__CODE__UNAVAILABLE, "the store has room again");
        }
        session->postponed = false;
    }
    outboxes_release(core);
}

bool core_snapshot(struct core *core, struct batch *records)
{
    struct batch unsorted = {0};
    save_all(core, &unsorted, NULL);
    bool whole = batch_fold(&unsorted, records);
    batch_free(&unsorted);
    return whole;
}

bool core_stream(struct core *core, struct batch_sink *sink)
{
    struct batch latest = {0};
    save_all(core, &latest, sink);
    bool whole = !latest.incomplete;
    batch_free(&latest);
    return whole;
}

bool core_is_snapshot_key(struct slice key)
{
    return loader_takes(&(struct change){.kind = CHANGE_PUT, .key = key}) &&
           key.data[0] != STORED__KIND__STORE;
}

size_t core_job_count(const struct core *core)
{
    size_t count = core->jobs_by_name.count;
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        count++;
    }
    return count;
}
