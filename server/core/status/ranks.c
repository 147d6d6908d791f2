/* The parts of a status that describe ranks and nodes. */
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"

static bool is_warm(const struct participant *participant)
{
    return participant->session != NULL && participant->session->warm;
}

Wire__Node *status_of_participant(struct arena *arena, const struct participant *participant,
                                  const char *state)
{
    Wire__Node node = WIRE__NODE__INIT;
    node.host = wire_string(participant->host);
    node.topology = wire_string(participant->topology);
    node.topology_source = wire_string(participant->topology_source);
    node.state = wire_string(state);
    node.silent_ms = participant->session != NULL ? session_silent_ms(participant->session) : 0;
    node.warm = is_warm(participant);
    return arena_copy(arena, &node, sizeof node);
}

/* Returns an index into STATES. A node with several participants shows the worst. */
static size_t node_severity(const struct participant *participant)
{
    if (participant->session == NULL) {
        return participant->cause != NULL || participant->alive > 0 ? 4 : 0;
    }
    if (participant->session->peer == NULL) {
        return 3;
    }
    return session_is_silent(participant->session) ? 2 : 1;
}

/* Adds the pid of each of the node's processes. */
static void add_pids(struct arena *arena, const struct generation *generation, Wire__Node *node)
{
    struct ranks ranks;
    ranks_from_wire(node->ranks, generation->size, &ranks);
    node->pids = arena_alloc(arena, ranks.count * sizeof *node->pids);
    RANKS_EACH (each, &ranks) {
        if (node->pids != NULL && each.rank % generation->threads == 0) {
            node->pids[node->n_pids++] = sample_pid(generation, each.rank);
        }
    }
}

Wire__Node **status_of_nodes(struct arena *arena, const struct generation *generation, size_t count)
{
    static const char *const STATES[] = {"left", "connected", "silent", "disconnected", "lost"};
    struct summary {
        const struct participant *worst;
        struct ranks ranks;
        bool is_sampled;
    } *summaries = calloc(count, sizeof *summaries);
    Wire__Node **nodes = NEW_LIST(arena, count);
    if (summaries == NULL || nodes == NULL) {
        arena->exhausted = true;
        free(summaries);
        return NULL;
    }
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        if (participant->node < count) {
            struct summary *node = &summaries[participant->node];
            node->worst =
                node->worst == NULL || node_severity(participant) > node_severity(node->worst)
                    ? participant
                    : node->worst;
            ranks_add_range(&node->ranks, participant->first, participant->count);
            node->is_sampled |= participant->sample != NULL;
        }
    }
    for (size_t i = 0; i < count; i++) {
        const struct participant *worst = summaries[i].worst;
        Wire__Ranks *ranks = status_take_ranks(arena, &summaries[i].ranks, SIZE_MAX);
        nodes[i] = worst != NULL ? status_of_participant(arena, worst, STATES[node_severity(worst)])
                                 : NULL;
        if (nodes[i] != NULL) {
            nodes[i]->ranks = ranks;
        }
        if (nodes[i] != NULL && summaries[i].is_sampled) {
            add_pids(arena, generation, nodes[i]);
        }
    }
    free(summaries);
    return nodes;
}

static int compare_progress(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static Wire__Progress *describe_progress(struct arena *arena, const struct generation *generation)
{
    enum {
        SAMPLES = 1024
    }; /* Enough for a median. */
    uint64_t samples[SAMPLES];
    size_t count = 0;
    uint32_t alive = generation->size - generation->gone;
    Wire__Progress progress = WIRE__PROGRESS__INIT;
    progress.lowest = UINT64_MAX;
    for (uint32_t rank = 0, seen = 0; rank < generation->size; rank++) {
        if (!generation_is_alive(generation, rank)) {
            continue;
        }
        progress.lowest = MIN(progress.lowest, generation->progress[rank]);
        progress.highest = MAX(progress.highest, generation->progress[rank]);
        if (seen++ % (alive / SAMPLES + 1) == 0) {
            samples[count++] = generation->progress[rank];
        }
    }
    if (count == 0) {
        return NULL;
    }
    qsort(samples, count, sizeof *samples, compare_progress);
    struct ranks lagging = {0};
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        if (generation_is_alive(generation, rank) &&
            generation->progress[rank] < samples[count / 2]) {
            ranks_add(&lagging, rank);
        }
    }
    progress.lagging = status_take_ranks(arena, &lagging, MOST_RUNS);
    return arena_copy(arena, &progress, sizeof progress);
}

static Wire__Ranks *ranks_with(struct arena *arena, const struct rank_states *states,
                               unsigned flags, bool having)
{
    struct ranks ranks = {0};
    rank_states_collect(states, flags, having, &ranks);
    return status_take_ranks(arena, &ranks, MOST_RUNS);
}

static Wire__Members *describe_members(struct arena *arena, const struct rank_states *states)
{
    Wire__Members members = WIRE__MEMBERS__INIT;
    members.alive = ranks_with(arena, states, RANK_GONE, false);
    members.left = ranks_with(arena, states, RANK_LEFT, true);
    members.lost = ranks_with(arena, states, RANK_LOST, true);
    members.disconnected = ranks_with(arena, states, RANK_DISCONNECTED, true);
    members.silent = ranks_with(arena, states, RANK_SILENT, true);
    members.stopped = ranks_with(arena, states, RANK_STOPPED, true);
    members.never_connected = ranks_with(arena, states, RANK_UNCONNECTED, true);
    return arena_copy(arena, &members, sizeof members);
}

void status_add_ranks(struct arena *arena, const struct rank_states *states,
                      Wire__JobStatus *status)
{
    const struct generation *generation = states->generation;
    Wire__RankCounts counts = WIRE__RANK_COUNTS__INIT;
    uint32_t *const by_condition[CONDITIONS] = {
        &counts.busy,    &counts.waiting, &counts.never_connected,
        &counts.stopped, &counts.silent,  &counts.disconnected,
        &counts.left,    &counts.lost};
    uint32_t blocked = 0;
    for (uint32_t rank = 0; rank < generation->size;) {
        uint32_t first = rank;
        uint8_t flags = states->flags[first];
        while (rank < generation->size && states->flags[rank] == flags) {
            rank++;
        }
        *by_condition[condition_in(flags)] += rank - first;
        blocked += (flags & RANK_WAITING) != 0 ? rank - first : 0;
    }
    if (status->diagnosis != NULL) {
        status->diagnosis->blocked_count = blocked;
    }
    status->counts = arena_copy(arena, &counts, sizeof counts);
    status->members = describe_members(arena, states);
    status->node_count = generation->node_count;
    status->n_nodes = MIN(generation->node_count, MOST_NODES);
    status->nodes = status_of_nodes(arena, generation, status->n_nodes);
    status->progress = generation->progress != NULL ? describe_progress(arena, generation) : NULL;
}

static void add_hosts(struct arena *arena, const struct generation *generation, Wire__RankMap *map)
{
    map->hosts = NEW_LIST(arena, generation->participant_count);
    map->topologies = NEW_LIST(arena, generation->participant_count);
    map->topology_sources = NEW_LIST(arena, generation->participant_count);
    map->sizes = arena_alloc(arena, generation->participant_count * sizeof *map->sizes);
    bool labelled = false;
    for (uint32_t i = 0; i < generation->participant_count && !arena->exhausted; i++) {
        const struct participant *participant = generation->participants[i];
        if (i == 0 || participant->node != generation->participants[i - 1]->node) {
            map->hosts[map->n_hosts] = wire_string(participant->host);
            map->topologies[map->n_hosts] = wire_string(participant->topology);
            map->topology_sources[map->n_hosts] = wire_string(participant->topology_source);
            map->sizes[map->n_hosts++] = 0;
            labelled = labelled || participant->topology[0] != '\0';
        }
        map->sizes[map->n_hosts - 1] += participant->count;
    }
    map->n_sizes = map->n_hosts;
    map->n_topologies = map->n_topology_sources = labelled ? map->n_hosts : 0;
}

static Wire__Ranks *find_warm_ranks(struct arena *arena, const struct generation *generation)
{
    struct ranks warm = {0};
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        if (is_warm(participant)) {
            ranks_add_range(&warm, participant->first, participant->count);
        }
    }
    return status_take_ranks(arena, &warm, SIZE_MAX);
}

Wire__RankMap *status_map(struct arena *arena, const struct rank_states *states, uint32_t known_id)
{
    static const char LETTERS[2][CONDITIONS + 1] = {"bwntsdlx", "BWNTSDLX"};
    const struct generation *generation = states->generation;
    /* Hashed, since whoever knows a generation's id can address it. */
    const uint64_t layout[] = {generation->id, generation->size};
    Wire__RankMap map = WIRE__RANK_MAP__INIT;
    map.id = (uint32_t)hash_bytes(&generation->job->core->config.seed, layout, sizeof layout) | 1;
    if (map.id != known_id) {
        add_hosts(arena, generation, &map);
    }
    map.warm = find_warm_ranks(arena, generation);
    map.states = arena_alloc(arena, (size_t)generation->size + 1);
    if (map.states == NULL) {
        return NULL;
    }
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        uint8_t flags = states->flags[rank];
        map.states[rank] = LETTERS[(flags & RANK_CULPRIT) != 0][condition_in(flags)];
    }
    map.states[generation->size] = '\0';
    return arena_copy(arena, &map, sizeof map);
}
