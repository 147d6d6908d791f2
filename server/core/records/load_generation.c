/* Builds a generation, with its participants, groups and channels, from their records. */
#include "base/array.h"
#include "server/core/groups/channel.h"
#include "server/core/groups/collective.h"
#include "server/core/job.h"
#include "server/core/records/loader.h"

enum {
    MEMBER_STATE_BITS = 3
};

/* A generation whose participants are still being loaded. */
struct partial_generation {
    struct generation *generation;
    size_t participant_capacity, member_capacity;
};

static void add_members(struct generation *generation, struct participant *participant,
                        const uint8_t *stored)
{
    for (uint32_t i = 0; i < participant->count; i++) {
        uint8_t state = MIN(stored[i] & MEMBER_STATE_BITS, MEMBER_LOST);
        generation->members[participant->first + i] = (struct member){
            .participant = generation->participant_count,
            .state = state,
            .attached = (stored[i] & STORED__PARTICIPANT__MEMBER__ATTACHED) != 0,
            .connected = (stored[i] & STORED__PARTICIPANT__MEMBER__CONNECTED) != 0,
            .stopped = (stored[i] & STORED__PARTICIPANT__MEMBER__STOPPED) != 0,
        };
        participant->alive += state == MEMBER_ALIVE ? 1 : 0;
        generation->lost += state == MEMBER_LOST ? 1 : 0;
    }
    generation->gone += participant->count - participant->alive;
    generation->size += participant->count;
    generation->node_count = MAX(generation->node_count, participant->node + 1);
    generation->participants[generation->participant_count++] = participant;
}

static bool load_participant(struct loader *loader, const void *message, void *context)
{
    const Stored__Participant *stored = message;
    struct partial_generation *partial = context;
    struct generation *generation = partial->generation;
    size_t count = stored->members.len;
    if (count == 0 || count % generation->threads != 0 || generation->size + count > INT32_MAX ||
        stored->node > generation->node_count ||
        MAX(strlen(stored->host), strlen(stored->topology)) > LONGEST_NAME) {
        return loader_damaged(loader, "the claim does not fit its generation");
    }
    struct session *session = session_find(loader->core, stored->session);
    if (stored->session.len > 0 &&
        (session == NULL || session->job != generation->job || session->participant != NULL)) {
        return loader_damaged(loader, "the claim's session is missing, or has another");
    }
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.role = stored->role;
    Wire__Join join = WIRE__JOIN__INIT;
    join.launcher = generation->settings.launcher ? &launcher : NULL;
    join.identity = stored->identity;
    join.host = stored->host;
    join.topology = stored->topology;
    join.topology_source = stored->topology_source;
    join.count = (uint32_t)count;
    join.rank = stored->rank_pin;
    join.node_rank = stored->node_pin;
    bool room =
        array_reserve(&generation->participants, &partial->participant_capacity,
                      generation->participant_count + 1, sizeof(struct participant *)) &&
        ARRAY_RESERVE(generation->members, partial->member_capacity, generation->size + count);
    struct participant *participant = room ? participant_new(&join) : NULL;
    if (participant == NULL) {
        return loader_no_memory(loader);
    }
    participant->settings = generation->settings;
    participant->attempt = stored->attempt;
    participant->first = generation->size;
    participant->node = stored->node;
    participant->local_rank = stored->local_rank;
    participant->local_size = stored->local_size;
    participant->finished = stored->finished;
    participant->is_witness = stored->is_witness;
    participant->given_up = stored->given_up;
    generation->given_up += participant->given_up ? 1 : 0;
    participant->record = RECORD(PARTICIPANT, &generation->record);
    loader_adopt(loader, &participant->record);
    add_members(generation, participant, stored->members.data);
    participant_set_state(participant, session != NULL ? PARTICIPANT_MEMBER : PARTICIPANT_DEPARTED,
                          session, NULL);
    if (session != NULL) {
        generation->present++;
        generation->finished += participant->finished ? 1 : 0;
    }
    participant->cause = stored->cause[0] != '\0' ? strdup(stored->cause) : NULL;
    return participant->cause != NULL || stored->cause[0] == '\0' || loader_no_memory(loader);
}

/* Borrows a list of at most `bound` ranks, each below `bound`. */
static bool read_members(struct loader *loader, const Wire__Ranks *wire, uint32_t bound,
                         struct ranks *ranks)
{
    return ranks_read_subset(wire, bound, ranks) ||
           loader_damaged(loader, "a list of ranks is malformed or out of range");
}

static bool load_group(struct loader *loader, const void *message, void *context)
{
    const Stored__Group *stored = message;
    struct generation *generation = context;
    struct ranks members;
    struct ranks released;
    if (!read_members(loader, stored->members, generation->size, &members) ||
        !read_members(loader, stored->released, members.count, &released)) {
        return false;
    }
    if (members.count == 0 || stored->id - 1 >= generation->last_group_id ||
        !generation->threads_settled || group_find(generation, stored->id) != NULL ||
        (stored->named && group_find_named(generation, stored->name) != NULL)) {
        return loader_damaged(loader, "the group is empty, there twice, or not of this generation");
    }
    struct group *group =
        group_new(generation, stored->id, stored->name, stored->named, members.count);
    if (group == NULL) {
        return loader_no_memory(loader);
    }
    uint32_t rank = 0;
    RANKS_EACH (each, &members) {
        group->members[rank++] = each.rank;
    }
    RANKS_EACH (each, &released) {
        group_let_go(group, each.rank);
    }
    loader_adopt(loader, &group->record);
    return !generation_has_repeats(generation, group->members, group->size) ||
           loader_damaged(loader, "the group has a rank twice");
}

static bool load_due(struct loader *loader, const Stored__Channel *stored, struct channel *channel)
{
    uint32_t rank = 0;
    for (const uint32_t *pair = stored->due; rank < channel->size; pair += 2) {
        if (stored->n_due < 2 || pair > stored->due + stored->n_due - 2 || pair[0] > INT32_MAX ||
            pair[1] > channel->size - rank) {
            return loader_damaged(loader, "the counts of arrivals do not fit the group");
        }
        for (uint32_t i = 0; i < pair[1]; i++) {
            channel->joined[rank++] = pair[0];
        }
    }
    return true;
}

static bool load_failures(struct loader *loader, const Stored__Channel *stored,
                          struct channel *channel)
{
    uint64_t end = 0;
    for (size_t i = 0; i < stored->n_failures; i++) {
        const Stored__Channel__Failure *failure = stored->failures[i];
        bool in_order = failure->number >= end && failure->span > 0;
        end = (uint64_t)failure->number + failure->span;
        if (!in_order || end > INT32_MAX || collective_name(failure->kind) == NULL ||
            failure->opener >= channel->generation->size || failure->outcome == NULL) {
            return loader_damaged(loader, "a failed collective is malformed or out of order");
        }
        struct outcome *outcome = NULL;
        if (!loader_outcome(loader, failure->outcome, false, &outcome)) {
            return false;
        }
        if (!instance_restore(channel, failure, outcome)) {
            return loader_no_memory(loader);
        }
    }
    return true;
}

static bool load_seen_failures(struct loader *loader, const Stored__Channel *stored,
                               struct channel *channel)
{
    size_t count = stored->n_seen / 3;
    struct seen_failure *seen = calloc(count + 1, sizeof *seen);
    if (seen == NULL) {
        return loader_no_memory(loader);
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t *triple = &stored->seen[3 * i];
        seen[i] = (struct seen_failure){.rank = triple[0], .number = triple[1], .count = triple[2]};
    }
    return channel_restore_seen(channel, seen, count) ||
           loader_damaged(loader, "a member has heard of a failure that there was not");
}

static bool load_channel(struct loader *loader, const void *message, void *context)
{
    const Stored__Channel *stored = message;
    struct generation *generation = context;
    struct group_ref ref;
    struct text why;
    if (stored->group == NULL || !group_ref_read(generation, stored->group, &ref, &why) ||
        !generation->threads_settled || generation->aborted != NULL) {
        return loader_damaged(loader, "the collective's group is missing");
    }
    bool repeats = false;
    struct channel *channel = channel_get(generation, &ref, stored->name, stored->creation,
                                          stored->group->label, &repeats);
    if (repeats || (channel != NULL && channel->record.serial != 0)) {
        return loader_damaged(loader, "the collective is there twice, or has a rank twice");
    }
    if (channel == NULL) {
        return loader_no_memory(loader);
    }
    loader_adopt(loader, &channel->record);
    return load_due(loader, stored, channel) && load_failures(loader, stored, channel) &&
           load_seen_failures(loader, stored, channel);
}

static bool load_cause(struct loader *loader, const Stored__Cause *stored,
                       struct generation *generation)
{
    struct root_cause *cause = &generation->cause;
    struct ranks ranks;
    if (stored == NULL || !read_members(loader, stored->ranks, generation->size, &ranks)) {
        return stored == NULL;
    }
    RANKS_EACH (each, &ranks) {
        ranks_add(&cause->ranks, each.rank);
    }
    cause->exit_code = stored->exit_code;
    cause->preempted = stored->preempted;
    cause->no_restart = stored->no_restart;
    cause->text = stored->text[0] != '\0' ? strdup(stored->text) : NULL;
    cause->detail =
        stored->detail.len > 0 ? blob_copy(stored->detail.data, stored->detail.len) : NULL;
    return ((cause->text != NULL || stored->text[0] == '\0') &&
            (cause->detail != NULL || stored->detail.len == 0) && !cause->ranks.incomplete) ||
           loader_no_memory(loader);
}

static bool load_meshes(struct loader *loader, const Stored__Generation *stored,
                        struct generation *generation)
{
    for (size_t i = 0; i < stored->n_meshes; i++) {
        const Wire__MeshStatus *mesh = stored->meshes[i];
        struct ranks ranks;
        if (!read_members(loader, mesh->ranks, generation->size, &ranks)) {
            return false;
        }
        uint32_t *members = ranks_expand(&ranks);
        bool recorded = members != NULL &&
                        mesh_record(generation, mesh->shape, mesh->group, members, ranks.count);
        free(members);
        if (!recorded) {
            return loader_no_memory(loader);
        }
    }
    return true;
}

static bool check_participants(struct loader *loader, const struct generation *generation)
{
    for (uint32_t i = 0; i < generation->participant_count && generation->present > 0; i++) {
        if (generation->participants[i]->session == NULL &&
            generation->participants[i]->alive > 0) {
            return loader_damaged(loader, "living ranks have no session");
        }
    }
    return generation->participant_count > 0 ||
           loader_damaged(loader, "the generation has no members");
}

/* Decoding the participants resets the loader's arena, so `stored` must live in another. */
static bool fill_generation(struct loader *loader, const Stored__Generation *stored,
                            struct generation *generation)
{
    Wire__Join join = WIRE__JOIN__INIT;
    join.world_size = stored->world_size;
    join.launcher = stored->launcher;
    generation->settings = settings_of(&join);
    generation->id = stored->id;
    generation->run = stored->run;
    generation->number = stored->number;
    generation->threads = MAX(stored->threads, 1);
    generation->threads_settled = stored->threads > 0;
    generation->verdict = stored->verdict;
    generation->last_group_id = stored->last_group_id;
    generation->keys.erased_revision = stored->erased_revision;
    loader_adopt(loader, &generation->record);
    if (stored->id == 0 || stored->last_group_id > INT64_MAX ||
        (uint32_t)stored->verdict > WIRE__NOTICE__VERDICT__FENCED) {
        return loader_damaged(loader, "the generation has no id or no known verdict");
    }
    return loader_each(loader, STORED__KIND__PARTICIPANT, &generation->record,
                       &stored__participant__descriptor, load_participant,
                       &(struct partial_generation){.generation = generation}) &&
           check_participants(loader, generation) &&
           load_cause(loader, stored->cause, generation) &&
           loader_outcome(loader, stored->aborted, false, &generation->aborted) &&
           (generation->present == 0 || load_meshes(loader, stored, generation));
}

static void discard(struct generation *generation)
{
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        if (generation->participants[i]->session != NULL) {
            participant_set_state(generation->participants[i], PARTICIPANT_DEPARTED, NULL, NULL);
        }
    }
    groups_clear(generation);
    generation->retired = true;
    generation_free(generation);
}

static bool load_one(struct loader *loader, const void *message, void *context)
{
    struct job *job = context;
    if (job->generation != NULL) {
        return loader_damaged(loader, "the job has two generations");
    }
    struct generation *generation = generation_blank(job);
    if (generation == NULL) {
        return loader_no_memory(loader);
    }
    struct arena holding_message = loader->arena;
    loader->arena = (struct arena){0};
    bool filled = fill_generation(loader, message, generation);
    arena_free(&holding_message);
    if (!filled) {
        discard(generation);
        return false;
    }
    job->generation = generation;
    generation_charge(generation);
    generation->retired = generation->present == 0;
    if (generation->retired) {
        return true;
    }
    /* This frees the groups that only open collectives were keeping. */
    generation->members_changed = true;
    generation_schedule_sweep(generation);
    return loader_each(loader, STORED__KIND__GROUP, &generation->record, &stored__group__descriptor,
                       load_group, generation) &&
           loader_each(loader, STORED__KIND__CHANNEL, &generation->record,
                       &stored__channel__descriptor, load_channel, generation);
}

bool load_generation(struct loader *loader, struct job *job)
{
    return loader_each(loader, STORED__KIND__GENERATION, &job->record,
                       &stored__generation__descriptor, load_one, job);
}
