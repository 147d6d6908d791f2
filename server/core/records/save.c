/* Encodes each kind of record, for a commit or for a snapshot. */
#include "server/core/records/save.h"

#include <assert.h>

#include "base/array.h"
#include "server/core/groups/channel.h"
#include "server/core/job.h"
#include "server/core/keys/key_wait.h"
#include "server/core/records/damage.h"

enum {
    /* Up to this size, a copy of an outcome costs less than a record of its own. */
    LARGEST_COPIED_OUTCOME = 96
};

static_assert(MEMBER_ALIVE == (int)STORED__PARTICIPANT__MEMBER__ALIVE &&
                  MEMBER_LEFT == (int)STORED__PARTICIPANT__MEMBER__LEFT &&
                  MEMBER_LOST == (int)STORED__PARTICIPANT__MEMBER__LOST,
              "a member's state is stored as it is");

struct record_writer {
    struct writeback *writeback;
    struct batch *batch;
    struct arena arena; /* Reset after each record. */
    uint64_t snapshot;  /* The snapshot's number, or 0 for a commit. */
    struct batch_sink *sink;
};

/* An array that grows for the length of one record. Initialise it with `= {0}`. */
struct numbers {
    uint32_t *items;
    size_t count, capacity;
};

static void numbers_add(struct record_writer *writer, struct numbers *numbers,
                        const uint32_t *items, size_t count)
{
    if (ARRAY_RESERVE(numbers->items, numbers->capacity, numbers->count + count)) {
        memcpy(numbers->items + numbers->count, items, count * sizeof *items);
        numbers->count += count;
    } else {
        writer->batch->incomplete = true;
    }
}

static void put(struct record_writer *writer, struct record *record,
                const ProtobufCMessage *message)
{
    writer->batch->incomplete = writer->batch->incomplete || writer->arena.exhausted;
    if (writer->batch->incomplete) {
        return;
    }
    /*
     * Nothing refers to keys and items, and numbering them would make a forked store copy their
     * pages.
     */
    bool leaf = record->kind == STORED__KIND__KEY || record->kind == STORED__KIND__ITEM;
    struct record copy = *record;
    struct record_key key =
        record_key_of(writer->writeback, writer->sink != NULL && leaf ? &copy : record);
    uint8_t *room = batch_add_room(writer->batch, (struct slice){key.bytes, sizeof key.bytes},
                                   protobuf_c_message_get_packed_size(message));
    if (room != NULL) {
        protobuf_c_message_pack(message, room);
    }
}

/* Drops the record of an object that, for now, has nothing worth storing. */
static void omit(struct record_writer *writer, struct record *record)
{
    if (writer->snapshot == 0) {
        record_drop(writer->writeback, record);
    }
}

static Wire__Index *describe_index(Wire__Index *index, int32_t value)
{
    wire__index__init(index);
    index->value = (uint32_t)value;
    return value >= 0 ? index : NULL;
}

static Wire__Ranks describe_ranks(struct record_writer *writer, const struct ranks *ranks)
{
    writer->batch->incomplete = writer->batch->incomplete || ranks->incomplete;
    return wire_ranks(ranks);
}

static void describe_slots(struct record_writer *writer, const struct slots *slots,
                           Stored__Outcome *stored)
{
    stored->form = STORED__OUTCOME__FORM__SLOTS;
    stored->n_numbers = stored->n_sizes = slots->count;
    stored->numbers = arena_alloc(&writer->arena, slots->count * sizeof *stored->numbers);
    stored->sizes = arena_alloc(&writer->arena, slots->count * sizeof *stored->sizes);
    stored->data.data = arena_alloc(&writer->arena, slots->size);
    for (size_t i = 0; i < slots->count && !writer->arena.exhausted; i++) {
        ProtobufCBinaryData value = slots_value(slots, &slots->items[i]);
        stored->numbers[i] = slots->items[i].number;
        stored->sizes[i] = (uint32_t)value.len;
        memcpy(stored->data.data + stored->data.len, value.data, value.len);
        stored->data.len += value.len;
    }
}

static void describe_places(struct record_writer *writer, const struct group_place *places,
                            size_t count, Stored__Outcome *stored)
{
    stored->form = STORED__OUTCOME__FORM__PLACES;
    stored->n_groups = stored->n_numbers = stored->n_sizes = count;
    stored->groups = arena_alloc(&writer->arena, count * sizeof *stored->groups);
    stored->numbers = arena_alloc(&writer->arena, count * sizeof *stored->numbers);
    stored->sizes = arena_alloc(&writer->arena, count * sizeof *stored->sizes);
    for (size_t i = 0; i < count && !writer->arena.exhausted; i++) {
        stored->groups[i] = places[i].group;
        stored->numbers[i] = places[i].rank;
        stored->sizes[i] = places[i].size;
    }
}

static Stored__Outcome describe_outcome(struct record_writer *writer, const struct outcome *outcome)
{
    Stored__Outcome stored = STORED__OUTCOME__INIT;
    stored.code = outcome->code;
    if (outcome->body != NULL) {
        stored.data = wire_bytes(outcome->body->data, outcome->body->size);
    } else if (outcome->slots != NULL) {
        describe_slots(writer, outcome->slots, &stored);
    } else {
        describe_places(writer, outcome->places, outcome->place_count, &stored);
    }
    return stored;
}

/*
 * Fills and returns `stored`, or NULL for none. A large outcome is written when first referred to.
 */
static Stored__Outcome *refer_to(struct record_writer *writer, struct outcome *outcome,
                                 Stored__Outcome *stored)
{
    if (outcome == NULL) {
        return NULL;
    }
    if (outcome->body != NULL && outcome->body->size <= LARGEST_COPIED_OUTCOME) {
        *stored = describe_outcome(writer, outcome);
        return stored;
    }
    if (writer->snapshot != 0 ? outcome->snapshot != writer->snapshot
                              : outcome->writeback == NULL) {
        *stored = describe_outcome(writer, outcome);
        put(writer, &outcome->record, &stored->base);
        outcome->snapshot = writer->snapshot;
        outcome->writeback = writer->snapshot == 0 ? writer->writeback : outcome->writeback;
    }
    stored__outcome__init(stored);
    stored->serial = outcome->record.serial;
    return stored;
}

static void save_store(struct record_writer *writer, struct record *record)
{
    const struct core *core = OWNER(record, struct core, record);
    Stored__Store stored = STORED__STORE__INIT;
    stored.id = core->id;
    stored.ids_drawn = core->ids_drawn;
    put(writer, record, &stored.base);
}

static size_t count_processes(const uint64_t *processes, size_t capacity)
{
    size_t count = 0;
    while (count < capacity && processes[count] != 0) {
        count++;
    }
    return count;
}

static Stored__Suspects describe_suspects(struct record_writer *writer,
                                          const struct suspects *suspects)
{
    Stored__Suspects stored = STORED__SUSPECTS__INIT;
    stored.process = suspects->process;
    stored.failures = suspects->failures;
    stored.rank = suspects->symptom.rank;
    stored.exit_code = suspects->symptom.exit_code;
    stored.follows_rank = suspects->follows_rank;
    stored.set_aside = arena_alloc(&writer->arena, MOST_SET_ASIDE * sizeof(void *));
    for (uint32_t i = 0; i < suspects->set_aside_count && !writer->arena.exhausted; i++) {
        const struct set_aside *entry = &suspects->set_aside[i];
        Stored__Suspects__SetAside row = STORED__SUSPECTS__SET_ASIDE__INIT;
        row.process = entry->process;
        row.rank = entry->symptom.rank;
        row.exit_code = entry->symptom.exit_code;
        row.cause = wire_string(entry->cause);
        stored.set_aside[i] = arena_copy(&writer->arena, &row, sizeof row);
        stored.n_set_aside += stored.set_aside[i] != NULL ? 1 : 0;
    }
    return stored;
}

static void save_job(struct record_writer *writer, struct record *record)
{
    struct job *job = OWNER(record, struct job, record);
    Stored__Job stored = STORED__JOB__INIT;
    stored.name = job->name;
    stored.n_attempt = ATTEMPT_PARTS;
    stored.attempt = job->attempt;
    stored.restarts = job->restarts;
    stored.restarting = job->restarting;
    stored.recalling = outbox_is_paused(&job->outbox);
    stored.hold_ms = job->hold.ms;
    stored.erased_revision = job->keys.erased_revision;
    stored.evicted = job->evicted;
    stored.n_evicted = count_processes(job->evicted, LENGTH(job->evicted));
    stored.known_spares = job->liveness.known_spares;
    stored.n_known_spares =
        count_processes(job->liveness.known_spares, LENGTH(job->liveness.known_spares));
    Stored__RunResult last_run = STORED__RUN_RESULT__INIT;
    last_run.run = job->last_run.run;
    last_run.verdict = job->last_run.verdict;
    last_run.exit_code = job->last_run.exit_code;
    stored.last_run = last_run.run != 0 ? &last_run : NULL;
    Stored__Suspects suspects;
    if (job->suspects.process != 0) {
        suspects = describe_suspects(writer, &job->suspects);
        stored.suspects = &suspects;
    }
    put(writer, record, &stored.base);
}

static void save_session(struct record_writer *writer, struct record *record)
{
    const struct session *session = OWNER(record, struct session, record);
    Stored__Outcome news;
    Stored__Session stored = STORED__SESSION__INIT;
    stored.id = wire_bytes(session->id, sizeof session->id);
    stored.lease_ms = session->lease_ms;
    stored.fenced = session->fenced;
    stored.hello_id = session->hello_id;
    stored.incarnation = session->incarnation;
    stored.notice = refer_to(writer, session->notice, &news);
    put(writer, record, &stored.base);
}

static void save_generation(struct record_writer *writer, struct record *record)
{
    struct generation *generation = OWNER(record, struct generation, record);
    const struct rendezvous_settings *settings = &generation->settings;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = settings->min_nodes;
    launcher.max_nodes = settings->max_nodes;
    launcher.last_call_ms = settings->last_call_ms;
    launcher.max_restarts = settings->max_restarts;
    launcher.keep_survivors = settings->keep_survivors;
    launcher.join_timeout_ms = settings->join_timeout_ms;

    const struct blob *detail = generation->cause.detail;
    Wire__Ranks culprits = wire_ranks(&generation->cause.ranks);
    Stored__Cause cause = STORED__CAUSE__INIT;
    cause.text = wire_string(generation->cause.text);
    cause.ranks = &culprits;
    cause.exit_code = generation->cause.exit_code;
    cause.detail = detail != NULL ? wire_bytes(detail->data, detail->size) : wire_bytes(NULL, 0);
    cause.preempted = generation->cause.preempted;
    cause.no_restart = generation->cause.no_restart;

    Stored__Outcome aborted;
    Stored__Generation stored = STORED__GENERATION__INIT;
    stored.id = generation->id;
    stored.run = generation->run;
    stored.number = generation->number;
    stored.world_size = settings->world_size;
    stored.launcher = settings->launcher ? &launcher : NULL;
    stored.threads = generation->threads_settled ? generation->threads : 0;
    stored.verdict = generation->verdict;
    stored.cause = &cause;
    stored.aborted = refer_to(writer, generation->aborted, &aborted);
    stored.last_group_id = generation->last_group_id;
    stored.erased_revision = generation->keys.erased_revision;

    Wire__MeshStatus meshes[MOST_MESHES];
    Wire__MeshStatus *pointers[MOST_MESHES];
    Wire__Ranks ranks[MOST_MESHES];
    stored.meshes = pointers;
    LIST_EACH (struct mesh, mesh, &generation->meshes, in_generation) {
        size_t i = stored.n_meshes++;
        ranks[i] = wire_ranks(&mesh->ranks);
        pointers[i] = &meshes[i];
        wire__mesh_status__init(&meshes[i]);
        meshes[i].shape = wire_string(mesh->shape);
        meshes[i].group = wire_string(mesh->group);
        meshes[i].ranks = &ranks[i];
    }
    put(writer, record, &stored.base);
}

static void save_participant(struct record_writer *writer, struct record *record)
{
    const struct participant *participant = OWNER(record, struct participant, record);
    const struct generation *generation = OWNER(record->owner, struct generation, record);
    uint8_t *members = arena_alloc(&writer->arena, participant->count);
    for (uint32_t i = 0; i < participant->count && members != NULL; i++) {
        const struct member *member = &generation->members[participant->first + i];
        members[i] = (uint8_t)(member->state |
                               (member->attached ? STORED__PARTICIPANT__MEMBER__ATTACHED : 0) |
                               (member->connected ? STORED__PARTICIPANT__MEMBER__CONNECTED : 0) |
                               (member->stopped ? STORED__PARTICIPANT__MEMBER__STOPPED : 0));
    }
    Wire__Index rank_pin;
    Wire__Index node_pin;
    Stored__Participant stored = STORED__PARTICIPANT__INIT;
    if (participant->session != NULL) {
        stored.session = wire_bytes(participant->session->id, SESSION_ID_SIZE);
    }
    stored.members = wire_bytes(members, participant->count);
    stored.host = wire_string(participant->host);
    stored.topology = wire_string(participant->topology);
    stored.topology_source = wire_string(participant->topology_source);
    stored.rank_pin = describe_index(&rank_pin, participant->rank_pin);
    stored.node_pin = describe_index(&node_pin, participant->node_pin);
    stored.node = participant->node;
    stored.local_rank = participant->local_rank;
    stored.local_size = participant->local_size;
    stored.finished = participant->finished;
    stored.cause = wire_string(participant->cause);
    stored.role = wire_string(participant->role);
    stored.identity = participant->identity;
    stored.attempt = participant->attempt;
    stored.is_witness = participant->is_witness;
    stored.given_up = participant->given_up;
    put(writer, record, &stored.base);
}

static void save_group(struct record_writer *writer, struct record *record)
{
    const struct group *group = OWNER(record, struct group, record);
    struct ranks members = ranks_of_array(group->members, group->size);
    struct ranks released = {0};
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (group->released[rank]) {
            ranks_add(&released, rank);
        }
    }
    Wire__Ranks wire_members = describe_ranks(writer, &members);
    Wire__Ranks wire_released = describe_ranks(writer, &released);
    Stored__Group stored = STORED__GROUP__INIT;
    stored.id = group->id;
    stored.name = group->name;
    stored.named = group->named;
    stored.members = &wire_members;
    stored.released = &wire_released;
    put(writer, record, &stored.base);
    ranks_free(&members);
    ranks_free(&released);
}

/* Takes every member back to before the first open instance, noting the failures it has passed. */
static void describe_members(struct record_writer *writer, const struct channel *channel,
                             struct numbers *due, struct numbers *seen)
{
    uint32_t first_open = UINT32_MAX;
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        first_open =
            instance->state == INSTANCE_OPEN ? MIN(first_open, instance->number) : first_open;
        bool later_failure = instance->state == INSTANCE_FAILED && instance->number > first_open;
        for (uint32_t rank = 0; rank < channel->size && later_failure; rank++) {
            if (instance_has(instance, rank)) {
                uint32_t count = MIN(channel->joined[rank] - instance->number, instance->span);
                numbers_add(writer, seen, (uint32_t[]){rank, instance->number, count}, 3);
            }
        }
    }
    for (size_t i = 0; i < channel->seen_count; i++) {
        const struct seen_failure *old = &channel->seen[i];
        /* If the member is gone, the failure may have been freed. */
        if (old->number > channel->joined[old->rank] &&
            channel_instance(channel, old->number) != NULL) {
            numbers_add(writer, seen, (uint32_t[]){old->rank, old->number, old->count}, 3);
        }
    }
    if (seen->count > 0) {
        qsort(seen->items, seen->count / 3, sizeof(struct seen_failure), compare_seen_failures);
    }
    for (uint32_t rank = 0; rank < channel->size; rank++) {
        uint32_t number = MIN(channel->joined[rank], first_open);
        if (due->count > 0 && due->items[due->count - 2] == number) {
            due->items[due->count - 1]++;
        } else {
            numbers_add(writer, due, (uint32_t[]){number, 1}, 2);
        }
    }
}

static void describe_failures(struct record_writer *writer, const struct channel *channel,
                              Stored__Channel *stored)
{
    size_t most = 0;
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        most++;
    }
    stored->failures = arena_alloc(&writer->arena, most * sizeof(Stored__Channel__Failure *));
    Stored__Channel__Failure *failure = arena_alloc(&writer->arena, most * sizeof *failure);
    Stored__Outcome *outcome = arena_alloc(&writer->arena, most * sizeof *outcome);
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        if (instance->state == INSTANCE_FAILED && !writer->arena.exhausted) {
            stored__channel__failure__init(failure);
            failure->number = instance->number;
            failure->span = instance->span;
            failure->kind = instance->kind;
            failure->opener = instance->opener;
            failure->outcome = refer_to(writer, instance->failure, outcome++);
            stored->failures[stored->n_failures++] = failure++;
        }
    }
}

static void save_channel(struct record_writer *writer, struct record *record)
{
    const struct channel *channel = OWNER(record, struct channel, record);
    Stored__Channel stored = STORED__CHANNEL__INIT;
    describe_failures(writer, channel, &stored);
    if (stored.n_failures == 0 && !writer->arena.exhausted) {
        omit(writer, record);
        return;
    }
    Wire__Ranks selection = wire_ranks(&channel->selection);
    Wire__Group group = WIRE__GROUP__INIT;
    group.id = channel->base != NULL ? channel->base->id : 0;
    group.selection = &selection;
    group.label = wire_string(channel->label);
    struct numbers due = {0};
    struct numbers seen = {0};
    describe_members(writer, channel, &due, &seen);
    stored.group = &group;
    stored.name = wire_string(channel->name);
    stored.creation = channel->creation;
    stored.n_due = due.count;
    stored.due = due.items;
    stored.n_seen = seen.count;
    stored.seen = seen.items;
    put(writer, record, &stored.base);
    free(due.items);
    free(seen.items);
}

static void save_key(struct record_writer *writer, struct record *record)
{
    const struct entry *entry = OWNER(record, struct entry, record);
    Stored__Key stored = STORED__KEY__INIT;
    stored.key = entry_key(entry);
    stored.value = entry_value(entry);
    stored.revision = entry->revision;
    put(writer, record, &stored.base);
}

static void save_item(struct record_writer *writer, struct record *record)
{
    const struct item *item = OWNER(record, struct item, record);
    Stored__Item stored = STORED__ITEM__INIT;
    stored.queue = entry_key(item->entry);
    stored.value = wire_bytes(item->data, item->size);
    put(writer, record, &stored.base);
}

static void save_call(struct record_writer *writer, struct record *record)
{
    const struct call *call = OWNER(record, struct call, record);
    const struct job *job = call_session(call)->job;
    const struct waiter *waiter = key_waiter(call);
    Stored__Outcome outcome;
    Wire__Index asker;
    Stored__Call__CountedMeet meet = STORED__CALL__COUNTED_MEET__INIT;
    Stored__Call stored = STORED__CALL__INIT;
    stored.id = call->key.id;
    if (call->state == CALL_ANSWERED) {
        stored.outcome = refer_to(writer, call->outcome, &outcome);
        stored.n_picks = call->outcome->body == NULL ? call->pick_count : 0;
        stored.picks = call->picks;
    } else if (waiter != NULL && waiter->kind == KEY_COUNTED_MEET) {
        meet.generation = waiter->space != &job->keys ? job->generation->id : 0;
        meet.key = entry_key(waiter_entry(waiter));
        meet.size = waiter->size;
        meet.timeout_ms = call->timeout_ms;
        meet.asker = describe_index(&asker, waiter->asker);
        stored.meet = &meet;
    } else {
        return;
    }
    put(writer, record, &stored.base);
}

static void save(struct record_writer *writer, struct record *record)
{
    static void (*const SAVERS[])(struct record_writer *, struct record *) = {
        [STORED__KIND__STORE] = save_store,
        [STORED__KIND__JOB] = save_job,
        [STORED__KIND__SESSION] = save_session,
        [STORED__KIND__GENERATION] = save_generation,
        [STORED__KIND__PARTICIPANT] = save_participant,
        [STORED__KIND__GROUP] = save_group,
        [STORED__KIND__CHANNEL] = save_channel,
        [STORED__KIND__KEY] = save_key,
        [STORED__KIND__ITEM] = save_item,
        [STORED__KIND__CALL] = save_call,
    };
    SAVERS[record->kind](writer, record);
    arena_reset(&writer->arena);
    if (writer->sink != NULL) {
        writer->sink->take(writer->sink, writer->batch);
    }
}

void save_changed(struct core *core, struct batch *changes)
{
    /* Serial numbers are not used twice, so removals and puts may come in either order. */
    struct writeback *writeback = &core->writeback;
    struct record_writer writer = {.writeback = writeback, .batch = &writeback->removals};
    for (struct record *record; (record = writeback_next_changed(writeback)) != NULL;) {
        save(&writer, record);
    }
    arena_free(&writer.arena);
    *changes = writeback->removals;
    writeback->removals = (struct batch){0};
}

static void save_keyspace(struct record_writer *writer, struct keyspace *space)
{
    LIST_EACH (struct entry, entry, &space->entries, in_space) {
        if (entry_exists(entry)) {
            save(writer, &entry->record);
        }
        LIST_EACH (struct item, item, &entry->items, in_queue) {
            save(writer, &item->record);
        }
    }
}

static void save_whole_generation(struct record_writer *writer, struct generation *generation)
{
    save(writer, &generation->record);
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        save(writer, &generation->participants[i]->record);
    }
    LIST_EACH (struct group, group, &generation->groups, in_generation) {
        save(writer, &group->record);
    }
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        save(writer, &channel->record);
    }
    save_keyspace(writer, &generation->keys);
}

static void save_whole_session(struct record_writer *writer, struct session *session)
{
    save(writer, &session->record);
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->kept) {
            save(writer, &call->record);
        }
    }
}

void save_all(struct core *core, struct batch *records, struct batch_sink *sink)
{
    struct record_writer writer = {.writeback = &core->writeback,
                                   .batch = records,
                                   .sink = sink,
                                   .snapshot = ++core->writeback.snapshots};
    LIST_EACH (struct job, job, &core->jobs, in_core) {
        save(&writer, &job->record);
        save_keyspace(&writer, &job->keys);
        if (job->generation != NULL) {
            save_whole_generation(&writer, job->generation);
        }
    }
    LIST_EACH (struct session, session, &core->sessions, in_core) {
        if (session_is_durable(session)) {
            save_whole_session(&writer, session);
        }
    }
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        struct change record;
        for (size_t offset = 0; batch_next(&job->records, &offset, &record);) {
            batch_add(records, record);
            if (sink != NULL) {
                sink->take(sink, records);
            }
        }
    }
    arena_free(&writer.arena);
}
