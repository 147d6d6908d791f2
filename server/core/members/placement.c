/* Sorts participants into nodes, orders the nodes, and gives each its ranks. */
#include "server/core/members/placement.h"

#include "proto/topology.h"
#include "server/core/members/master.h"

static const uint32_t NONE = UINT32_MAX;

/* A launcher, or the workers of one machine. They are adjacent among the sorted participants. */
struct placement_node {
    struct participant **participants;
    size_t count;
    uint32_t size;
    bool ordered;
    uint32_t number, ranks_seen;
};

struct rank_table {
    uint32_t *owners; /* Each rank's node, by its index, or NONE. */
    uint32_t size;
    uint32_t lowest_free;
};

static int compare_nodes(const struct participant *a, const struct participant *b)
{
    if (a->node_pin != UNPINNED || b->node_pin != UNPINNED) {
        return COMPARE((uint32_t)a->node_pin, (uint32_t)b->node_pin);
    }
    int order = COMPARE(b->nearness, a->nearness);
    order = order != 0 ? order : text_compare_natural(a->sorts_at, b->sorts_at);
    order = order != 0 ? order : strcmp(a->nvlink_domain, b->nvlink_domain);
    order = order != 0 ? order : text_compare_natural(a->topology, b->topology);
    order = order != 0 ? order : text_compare_natural(a->node_name, b->node_name);
    return order != 0 ? order : COMPARE(a->machine, b->machine);
}

static int compare_machines(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left;
    const struct participant *b = *(struct participant *const *)right;
    return a->machine != b->machine ? COMPARE(a->machine, b->machine)
                                    : text_compare_natural(a->host, b->host);
}

/* The containers of one machine may each have a host name. Their node sorts by the first. */
static void name_nodes(struct participant **participants, size_t count)
{
    qsort(participants, count, sizeof(struct participant *), compare_machines);
    for (size_t i = 0; i < count; i++) {
        bool shared = i > 0 && participants[i]->machine != 0 &&
                      participants[i]->machine == participants[i - 1]->machine;
        participants[i]->node_name =
            shared ? participants[i - 1]->node_name : participants[i]->host;
    }
}

static int compare_domains(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left;
    const struct participant *b = *(struct participant *const *)right;
    int order = strcmp(a->nvlink_domain, b->nvlink_domain);
    return order != 0 ? order : text_compare_natural(a->topology, b->topology);
}

/*
 * Returns the name that an NVLink domain sorts by: the labels of its first switch, and then its
 * first host. Its UUID has no meaningful order.
 */
static char *name_domain(struct participant *const *participants, size_t count)
{
    const char *host = participants[0]->node_name;
    for (size_t i = 1; i < count; i++) {
        host = text_compare_natural(participants[i]->node_name, host) < 0
                   ? participants[i]->node_name
                   : host;
    }
    size_t length = strlen(participants[0]->topology) - strlen(participants[0]->nvlink_domain);
    size_t host_size = strlen(host) + 1;
    char *name = malloc(length + host_size);
    if (name != NULL) {
        memcpy(name, participants[0]->topology, length + 1);
        memcpy(name + length, host, host_size);
    }
    return name;
}

/*
 * Gives all nodes of an NVLink domain one name to sort by. A domain may span switches, and stays
 * together because it has the faster links. The caller frees the `names`.
 */
static bool gather_domains(struct participant **participants, size_t count, char **names)
{
    size_t in_domains = 0;
    for (size_t i = 0; i < count; i++) {
        struct participant *participant = participants[i];
        participant->sorts_at = participant->topology;
        participant->nearness = 0;
        if (participant->nvlink_domain[0] != '\0') {
            participants[i] = participants[in_domains];
            participants[in_domains++] = participant;
        }
    }
    qsort(participants, in_domains, sizeof(struct participant *), compare_domains);
    for (size_t start = 0, end = 0; start < in_domains; names++) {
        while (end < in_domains &&
               strcmp(participants[end]->nvlink_domain, participants[start]->nvlink_domain) == 0) {
            end++;
        }
        if ((*names = name_domain(participants + start, end - start)) == NULL) {
            return false;
        }
        while (start < end) {
            participants[start++]->sorts_at = *names;
        }
    }
    return true;
}

static int compare_participants(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left;
    const struct participant *b = *(struct participant *const *)right;
    int order = compare_nodes(a, b);
    order = order != 0 ? order : COMPARE((uint32_t)a->local_pin, (uint32_t)b->local_pin);
    return order != 0 ? order : COMPARE(a->arrival, b->arrival);
}

/* Returns the participant that must come first whatever its labels, or NULL. */
static const struct participant *find_leader(struct participant *const *participants, size_t count)
{
    const struct participant *named = NULL;
    for (size_t i = 0; i < count; i++) {
        if (participants[i]->node_pin == 0 || participants[i]->rank_pin == 0) {
            return participants[i];
        }
        if (named == NULL && participants[i]->node_pin == UNPINNED &&
            master_is_named(participants[i])) {
            named = participants[i];
        }
    }
    return named;
}

/* A node that must come first brings its NVLink domain along, and then each of its switches. */
static void sort_participants(struct participant **participants, size_t count)
{
    qsort(participants, count, sizeof(struct participant *), compare_participants);
    const struct participant *leader = find_leader(participants, count);
    if (leader == NULL || leader->topology[0] == '\0') {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct participant *participant = participants[i];
        participant->nearness = topology_shared_labels(participant->sorts_at, leader->sorts_at);
        if (leader->nvlink_domain[0] != '\0' &&
            strcmp(participant->nvlink_domain, leader->nvlink_domain) == 0) {
            participant->nearness +=
                1 + topology_shared_labels(participant->topology, leader->topology);
        }
    }
    qsort(participants, count, sizeof(struct participant *), compare_participants);
}

static int compare_ranks(const void *left, const void *right)
{
    return COMPARE((*(struct participant *const *)left)->first,
                   (*(struct participant *const *)right)->first);
}

static uint32_t find_nodes(struct participant **participants, size_t count,
                           struct placement_node *nodes)
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || participants[i]->settings.launcher ||
            compare_nodes(participants[i - 1], participants[i]) != 0) {
            nodes[found++] =
                (struct placement_node){.participants = &participants[i], .number = NONE};
        }
        nodes[found - 1].count++;
        nodes[found - 1].size += participants[i]->count;
        participants[i]->node = found - 1;
        participants[i]->first = NONE;
    }
    return found;
}

/* Reasons for a node to have a certain place, strongest first. */
enum reason {
    PINNED,
    NAMED_AS_MASTER,
    RETURNING,
    REASON_COUNT
};

static int32_t place_wanted(const struct participant *participant, enum reason reason)
{
    if (reason == NAMED_AS_MASTER) {
        return master_is_named(participant) ? 0 : UNPINNED;
    }
    return reason == PINNED ? participant->node_pin : participant->last_node;
}

/* Nodes that want no place, or one that is taken, fill the gaps in order. */
static void order_nodes(struct placement_node *nodes, uint32_t count, struct placement_node **order)
{
    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        for (struct placement_node *node = nodes; node < nodes + count; node++) {
            uint32_t place = (uint32_t)place_wanted(node->participants[0], reason);
            if (!node->ordered && place < count && order[place] == NULL) {
                order[place] = node;
                node->ordered = true;
            }
        }
    }
    for (struct placement_node *node = nodes; node < nodes + count; node++) {
        while (!node->ordered) {
            node->ordered = *order == NULL;
            *order = node->ordered ? node : *order;
            order++;
        }
    }
}

static void assign_ranks(struct rank_table *table, struct participant *participant, uint32_t first)
{
    participant->first = first;
    for (uint32_t i = 0; i < participant->count; i++) {
        table->owners[first + i] = participant->node;
    }
}

/* Returns the start of the first `count` consecutive free ranks at or after `from`, or NONE. */
static uint32_t find_room(struct rank_table *table, uint32_t from, uint32_t count)
{
    while (table->lowest_free < table->size && table->owners[table->lowest_free] != NONE) {
        table->lowest_free++;
    }
    uint32_t run = 0;
    for (uint32_t rank = MAX(from, table->lowest_free); rank < table->size; rank++) {
        run = table->owners[rank] == NONE ? run + 1 : 0;
        if (run == count) {
            return rank + 1 - count;
        }
    }
    return NONE;
}

/*
 * Returns where a node with a pinned rank should begin, so that its ranks are contiguous if
 * possible.
 */
static uint32_t start_around(const struct rank_table *table, const struct placement_node *node,
                             const struct participant *pinned)
{
    uint32_t start = pinned->first;
    uint32_t end = start;
    while (end - start < node->size) {
        if (end < table->size &&
            (table->owners[end] == NONE || table->owners[end] == pinned->node)) {
            end++;
        } else if (start > 0 &&
                   (table->owners[start - 1] == NONE || table->owners[start - 1] == pinned->node)) {
            start--;
        } else {
            break;
        }
    }
    return start;
}

static const struct participant *lowest_pinned(const struct placement_node *node)
{
    const struct participant *lowest = NULL;
    for (size_t i = 0; i < node->count; i++) {
        const struct participant *participant = node->participants[i];
        if (participant->rank_pin != UNPINNED &&
            (lowest == NULL || participant->first < lowest->first)) {
            lowest = participant;
        }
    }
    return lowest;
}

static bool place_node(struct rank_table *table, const struct placement_node *node, uint32_t from)
{
    for (size_t i = 0; i < node->count; i++) {
        struct participant *participant = node->participants[i];
        if (participant->first != NONE) {
            continue;
        }
        uint32_t first = find_room(table, from, participant->count);
        first = first != NONE ? first : find_room(table, 0, participant->count);
        if (first == NONE) {
            return false;
        }
        assign_ranks(table, participant, first);
        from = first + participant->count;
    }
    return true;
}

static bool place_all(struct rank_table *table, struct participant **participants, size_t count,
                      struct placement_node **order, uint32_t node_count)
{
    for (size_t i = 0; i < count; i++) {
        if (participants[i]->rank_pin != UNPINNED) {
            assign_ranks(table, participants[i], (uint32_t)participants[i]->rank_pin);
        }
    }
    bool placed = true;
    for (uint32_t i = 0; i < node_count && placed; i++) {
        const struct participant *pinned = lowest_pinned(order[i]);
        placed =
            pinned == NULL || place_node(table, order[i], start_around(table, order[i], pinned));
    }
    for (uint32_t i = 0; i < node_count && placed; i++) {
        placed = lowest_pinned(order[i]) != NULL ||
                 place_node(table, order[i], find_room(table, 0, order[i]->size));
    }
    return placed;
}

/* Nodes and local ranks are numbered in the order of the ranks. */
static void number_nodes(struct participant **participants, size_t count,
                         struct placement_node *nodes)
{
    qsort(participants, count, sizeof(struct participant *), compare_ranks);
    uint32_t next = 0;
    for (size_t i = 0; i < count; i++) {
        struct placement_node *node = &nodes[participants[i]->node];
        node->number = node->number != NONE ? node->number : next++;
        participants[i]->node = node->number;
        participants[i]->local_rank = node->ranks_seen;
        participants[i]->local_size = node->size;
        node->ranks_seen += participants[i]->count;
    }
}

static int compare_roles(const void *left, const void *right)
{
    int order = strcmp((*(struct participant *const *)left)->role,
                       (*(struct participant *const *)right)->role);
    return order != 0 ? order : compare_ranks(left, right);
}

/* Counts the ranks of each role from 0, in the order of the world's. */
static void number_roles(struct participant **participants, size_t count)
{
    qsort(participants, count, sizeof(struct participant *), compare_roles);
    for (size_t start = 0, end = 0; start < count; start = end) {
        uint32_t size = 0;
        for (; end < count && strcmp(participants[end]->role, participants[start]->role) == 0;
             end++) {
            participants[end]->role_rank = size;
            size += participants[end]->count;
        }
        for (size_t i = start; i < end; i++) {
            participants[i]->role_size = size;
        }
    }
}

enum placement_result placement_assign(struct participant **participants, size_t count,
                                       uint32_t size, uint32_t *node_count)
{
    struct placement_node *nodes = calloc(count, sizeof *nodes);
    struct placement_node **order = calloc(count, sizeof(struct placement_node *));
    char **domains = calloc(count, sizeof *domains);
    struct rank_table table = {.owners = malloc(size * sizeof *table.owners), .size = size};
    enum placement_result result = PLACEMENT_NO_MEMORY;
    name_nodes(participants, count);
    if (nodes != NULL && order != NULL && domains != NULL && table.owners != NULL &&
        gather_domains(participants, count, domains)) {
        memset(table.owners, 0xff, size * sizeof *table.owners);
        sort_participants(participants, count);
        *node_count = find_nodes(participants, count, nodes);
        order_nodes(nodes, *node_count, order);
        result =
            place_all(&table, participants, count, order, *node_count) ? PLACED : PLACEMENT_NO_ROOM;
    }
    if (result == PLACED && participants[0]->settings.launcher) {
        number_roles(participants, count);
    }
    if (result == PLACED) {
        number_nodes(participants, count, nodes);
    }
    for (size_t i = 0; domains != NULL && i < count; i++) {
        free(domains[i]);
    }
    free(domains);
    free(table.owners);
    free(order);
    free(nodes);
    return result;
}
