/*
 * Journal records. An input is a script: its steps with a high tag write a journal, and if a core
 * loads that, the others are played against it. A loaded core must survive them, time, and its end.
 */
#include "server/core/job.h"
#include "server/core/journal.h"
#include "server/core/records/records.pb-c.h"
#include "server/journal/archive.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/plays.h"

enum {
    TAG_RECORD = 0x80,  /* Plus the record's kind. Its payload is the value. */
    TAG_SERIALS = 0xa0, /* The next record's key, but for the kind. */
    TAG_CHANGES = 0xff, /* Encoded changes, as a journal or a backup holds them. */
};

static const ProtobufCMessageDescriptor *const TYPES[] = {
    [STORED__KIND__STORE] = &stored__store__descriptor,
    [STORED__KIND__OUTCOME] = &stored__outcome__descriptor,
    [STORED__KIND__JOB] = &stored__job__descriptor,
    [STORED__KIND__SESSION] = &stored__session__descriptor,
    [STORED__KIND__GENERATION] = &stored__generation__descriptor,
    [STORED__KIND__PARTICIPANT] = &stored__participant__descriptor,
    [STORED__KIND__GROUP] = &stored__group__descriptor,
    [STORED__KIND__CHANNEL] = &stored__channel__descriptor,
    [STORED__KIND__KEY] = &stored__key__descriptor,
    [STORED__KIND__ITEM] = &stored__item__descriptor,
    [STORED__KIND__CALL] = &stored__call__descriptor,
};

static void write_journal(struct frame script, struct batch *changes)
{
    uint8_t key[RECORD_KEY_SIZE] = {0};
    for (struct step step; script_next(&script, &step);) {
        if (step.tag == TAG_CHANGES) {
            batch_append(changes, step.payload.data, step.payload.size);
        } else if (step.tag >= TAG_SERIALS) {
            memcpy(key + 1, step.payload.data, MIN(step.payload.size, sizeof key - 1));
        } else if (step.tag >= TAG_RECORD) {
            key[0] = (uint8_t)(step.tag - TAG_RECORD);
            batch_add(changes, (struct change){CHANGE_PUT,
                                               {key, sizeof key},
                                               {step.payload.data, step.payload.size}});
        }
    }
}

/* By way of a backup, which is folded when it is read. Folding it again changes nothing. */
static bool fold(const struct batch *changes, struct batch *records)
{
    struct batch archive = {0};
    struct text why;
    assert(archive_pack(changes, &archive));
    struct batch cut = {.bytes = archive.bytes, .size = changes->size};
    assert(!archive_unpack(&cut, records, &why));
    bool whole = archive_unpack(&archive, records, &why);
    batch_free(&archive);
    if (!whole) {
        return false;
    }
    struct batch again;
    assert(batch_fold(records, &again));
    assert(wire_bytes_equal(wire_bytes(again.bytes, again.size),
                            wire_bytes(records->bytes, records->size)));
    batch_free(&again);
    return true;
}

static void play(struct stage *stage, struct frame script)
{
    const struct job *job = LIST_FRONT(&stage->core->jobs, struct job, in_core);
    stage->generation = job != NULL && job->generation != NULL ? job->generation->id : 0;
    for (struct step step; script_next(&script, &step);) {
        if (step.tag < TAG_RECORD) {
            stage_play(stage, step);
        }
    }
    struct batch snapshot;
    assert(core_snapshot(stage->core, &snapshot));
    batch_free(&snapshot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct batch changes = {0};
    struct batch records = {0};
    struct stage stage;
    struct text why;
    write_journal((struct frame){data, size}, &changes);
    stage_open(&stage, CORE_DURABLE);
    stage.tampered = true;
    if (core_recover(stage.core, fold(&changes, &records) ? &records : &changes, &why)) {
        play(&stage, (struct frame){data, size});
        stage_close(&stage);
    } else {
        fuzz_check_message(why.chars);
        stage_free(&stage);
    }
    batch_free(&changes);
    batch_free(&records);
    return 0;
}

static const ProtobufCMessageDescriptor *type_of(struct step step)
{
    if (step.tag < TAG_RECORD) {
        return stage_typing(step);
    }
    return (size_t)step.tag - TAG_RECORD < LENGTH(TYPES) ? TYPES[step.tag - TAG_RECORD] : NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return script_mutate(type_of, data, size, most, seed);
}

/* The journal as it is now, and the rest of the play, whose actors have to say hello again. */
static void seed_from(const struct stage *stage, const struct script *play, struct frame rest)
{
    struct batch records;
    struct script script = {0};
    struct change change;
    assert(batch_fold(&stage->journal, &records));
    for (size_t offset = 0; batch_next(&records, &offset, &change);) {
        script_add(&script, TAG_SERIALS, change.key.data + 1, change.key.size - 1);
        script_add(&script, TAG_RECORD + change.key.data[0], change.value.data, change.value.size);
    }
    batch_free(&records);
    struct batch removal = {0};
    batch_add(&removal, (struct change){.kind = CHANGE_DELETE_PREFIX, .key = {&(uint8_t){99}, 1}});
    script_add(&script, TAG_CHANGES, removal.bytes, removal.size);
    batch_free(&removal);

    struct frame past = {play->bytes, play->size - rest.size};
    bool greeted[ACTORS] = {0};
    for (struct step step; script_next(&past, &step); greeted[step.tag % ACTORS] = true) {
        if (!greeted[step.tag % ACTORS]) {
            script_add(&script, step.tag, step.payload.data, step.payload.size);
        }
    }
    for (struct step step; script_next(&rest, &step);) {
        script_add(&script, step.tag, step.payload.data, step.payload.size);
    }
    fuzz_seed(script.bytes, script.size);
}

static void seed_each_moment(const struct script *play)
{
    struct stage stage;
    stage_open(&stage, CORE_DURABLE);
    struct frame rest = {play->bytes, play->size};
    for (struct step step; script_next(&rest, &step);) {
        size_t before = stage.journal.size;
        stage_play(&stage, step);
        if (stage.journal.size > before) {
            seed_from(&stage, play, rest);
        }
    }
    stage_close(&stage);
}

void fuzz_seeds(void)
{
    plays_each(seed_each_moment);
}
