/* Sorts participants into nodes, orders the nodes, and gives each its ranks. */
#include "server/core/members/placement.h"

#include "proto/topology.h"
#include "server/core/members/master.h"

static const uint32_t NONE = UINT32_MAX;

/* A launcher, or the workers of one machine. They are adjacent among the sorted participants. */
struct node {
    struct claim **claims;
    size_t count;
    uint32_t size;
    bool ordered;
    uint32_t number, ranks_seen;
};

struct floor {
    uint32_t *owners; /* Each rank's node, by its index, or NONE. */
    uint32_t size;
    uint32_t lowest_free;
};

static int compare_nodes(const struct claim *a, const struct claim *b)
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
    const struct claim *a = *(struct claim *const *)left;
    const struct claim *b = *(struct claim *const *)right;
    return a->machine != b->machine ? COMPARE(a->machine, b->machine)
                                    : text_compare_natural(a->host, b->host);
}

/* The containers of one machine may each have a host name. Their node sorts by the first. */
static void name_nodes(struct claim **claims, size_t count)
{
    qsort(claims, count, sizeof(struct claim *), compare_machines);
    for (size_t i = 0; i < count; i++) {
        bool shared =
            i > 0 && claims[i]->machine != 0 && claims[i]->machine == claims[i - 1]->machine;
        claims[i]->node_name = shared ? claims[i - 1]->node_name : claims[i]->host;
    }
}

static int compare_domains(const void *left, const void *right)
{
    const struct claim *a = *(struct claim *const *)left;
    const struct claim *b = *(struct claim *const *)right;
    int order = strcmp(a->nvlink_domain, b->nvlink_domain);
    return order != 0 ? order : text_compare_natural(a->topology, b->topology);
}

/*
 * Returns the name that an NVLink domain sorts by: the labels of its first switch, and then its
 * first host. Its UUID has no meaningful order.
 */
static char *name_domain(struct claim *const *claims, size_t count)
{
    const char *host = claims[0]->node_name;
    for (size_t i = 1; i < count; i++) {
        host = text_compare_natural(claims[i]->node_name, host) < 0 ? claims[i]->node_name : host;
    }
    size_t length = strlen(claims[0]->topology) - strlen(claims[0]->nvlink_domain);
    size_t host_size = strlen(host) + 1;
    char *name = malloc(length + host_size);
    if (name != NULL) {
        memcpy(name, claims[0]->topology, length + 1);
        memcpy(name + length, host, host_size);
    }
    return name;
}

/*
 * Gives all nodes of an NVLink domain one name to sort by. A domain may span switches, and stays
 * together because it has the faster links. The caller frees the `names`.
 */
static bool gather_domains(struct claim **claims, size_t count, char **names)
{
    size_t in_domains = 0;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = claims[i];
        claim->sorts_at = claim->topology;
        claim->nearness = 0;
        if (claim->nvlink_domain[0] != '\0') {
            claims[i] = claims[in_domains];
            claims[in_domains++] = claim;
        }
    }
    qsort(claims, in_domains, sizeof(struct claim *), compare_domains);
    for (size_t start = 0, end = 0; start < in_domains; names++) {
        while (end < in_domains &&
               strcmp(claims[end]->nvlink_domain, claims[start]->nvlink_domain) == 0) {
            end++;
        }
        if ((*names = name_domain(claims + start, end - start)) == NULL) {
            return false;
        }
        while (start < end) {
            claims[start++]->sorts_at = *names;
        }
    }
    return true;
}

static int compare_claims(const void *left, const void *right)
{
    const struct claim *a = *(struct claim *const *)left;
    const struct claim *b = *(struct claim *const *)right;
    int order = compare_nodes(a, b);
    order = order != 0 ? order : COMPARE((uint32_t)a->local_pin, (uint32_t)b->local_pin);
    return order != 0 ? order : COMPARE(a->arrival, b->arrival);
}

/* Returns the participant that must come first whatever its labels, or NULL. */
static const struct claim *find_leader(struct claim *const *claims, size_t count)
{
    const struct claim *named = NULL;
    for (size_t i = 0; i < count; i++) {
        if (claims[i]->node_pin == 0 || claims[i]->rank_pin == 0) {
            return claims[i];
        }
        if (named == NULL && claims[i]->node_pin == UNPINNED && master_is_named(claims[i])) {
            named = claims[i];
        }
    }
    return named;
}

/* A node that must come first brings its NVLink domain along, and then each of its switches. */
static void sort_claims(struct claim **claims, size_t count)
{
    qsort(claims, count, sizeof(struct claim *), compare_claims);
    const struct claim *leader = find_leader(claims, count);
    if (leader == NULL || leader->topology[0] == '\0') {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = claims[i];
        claim->nearness = topology_shared_labels(claim->sorts_at, leader->sorts_at);
        if (leader->nvlink_domain[0] != '\0' &&
            strcmp(claim->nvlink_domain, leader->nvlink_domain) == 0) {
            claim->nearness += 1 + topology_shared_labels(claim->topology, leader->topology);
        }
    }
    qsort(claims, count, sizeof(struct claim *), compare_claims);
}

static int compare_ranks(const void *left, const void *right)
{
    return COMPARE((*(struct claim *const *)left)->first, (*(struct claim *const *)right)->first);
}

static uint32_t find_nodes(struct claim **claims, size_t count, struct node *nodes)
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || claims[i]->terms.launcher || compare_nodes(claims[i - 1], claims[i]) != 0) {
            nodes[found++] = (struct node){.claims = &claims[i], .number = NONE};
        }
        nodes[found - 1].count++;
        nodes[found - 1].size += claims[i]->count;
        claims[i]->node = found - 1;
        claims[i]->first = NONE;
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

static int32_t place_wanted(const struct claim *claim, enum reason reason)
{
    if (reason == NAMED_AS_MASTER) {
        return master_is_named(claim) ? 0 : UNPINNED;
    }
    return reason == PINNED ? claim->node_pin : claim->last_node;
}

/* Nodes that want no place, or one that is taken, fill the gaps in order. */
static void order_nodes(struct node *nodes, uint32_t count, struct node **order)
{
    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        for (struct node *node = nodes; node < nodes + count; node++) {
            uint32_t place = (uint32_t)place_wanted(node->claims[0], reason);
            if (!node->ordered && place < count && order[place] == NULL) {
                order[place] = node;
                node->ordered = true;
            }
        }
    }
    for (struct node *node = nodes; node < nodes + count; node++) {
        while (!node->ordered) {
            node->ordered = *order == NULL;
            *order = node->ordered ? node : *order;
            order++;
        }
    }
}

static void seat(struct floor *floor, struct claim *claim, uint32_t first)
{
    claim->first = first;
    for (uint32_t i = 0; i < claim->count; i++) {
        floor->owners[first + i] = claim->node;
    }
}

/* Returns the start of the first `count` consecutive free ranks at or after `from`, or NONE. */
static uint32_t find_room(struct floor *floor, uint32_t from, uint32_t count)
{
    while (floor->lowest_free < floor->size && floor->owners[floor->lowest_free] != NONE) {
        floor->lowest_free++;
    }
    uint32_t run = 0;
    for (uint32_t rank = MAX(from, floor->lowest_free); rank < floor->size; rank++) {
        run = floor->owners[rank] == NONE ? run + 1 : 0;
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
static uint32_t start_around(const struct floor *floor, const struct node *node,
                             const struct claim *pinned)
{
    uint32_t start = pinned->first;
    uint32_t end = start;
    while (end - start < node->size) {
        if (end < floor->size &&
            (floor->owners[end] == NONE || floor->owners[end] == pinned->node)) {
            end++;
        } else if (start > 0 &&
                   (floor->owners[start - 1] == NONE || floor->owners[start - 1] == pinned->node)) {
            start--;
        } else {
            break;
        }
    }
    return start;
}

static const struct claim *lowest_pinned(const struct node *node)
{
    const struct claim *lowest = NULL;
    for (size_t i = 0; i < node->count; i++) {
        const struct claim *claim = node->claims[i];
        if (claim->rank_pin != UNPINNED && (lowest == NULL || claim->first < lowest->first)) {
            lowest = claim;
        }
    }
    return lowest;
}

static bool seat_node(struct floor *floor, const struct node *node, uint32_t from)
{
    for (size_t i = 0; i < node->count; i++) {
        struct claim *claim = node->claims[i];
        if (claim->first != NONE) {
            continue;
        }
        uint32_t first = find_room(floor, from, claim->count);
        first = first != NONE ? first : find_room(floor, 0, claim->count);
        if (first == NONE) {
            return false;
        }
        seat(floor, claim, first);
        from = first + claim->count;
    }
    return true;
}

static bool seat_all(struct floor *floor, struct claim **claims, size_t count, struct node **order,
                     uint32_t node_count)
{
    for (size_t i = 0; i < count; i++) {
        if (claims[i]->rank_pin != UNPINNED) {
            seat(floor, claims[i], (uint32_t)claims[i]->rank_pin);
        }
    }
    bool seated = true;
    for (uint32_t i = 0; i < node_count && seated; i++) {
        const struct claim *pinned = lowest_pinned(order[i]);
        seated =
            pinned == NULL || seat_node(floor, order[i], start_around(floor, order[i], pinned));
    }
    for (uint32_t i = 0; i < node_count && seated; i++) {
        seated = lowest_pinned(order[i]) != NULL ||
                 seat_node(floor, order[i], find_room(floor, 0, order[i]->size));
    }
    return seated;
}

/* Nodes and local ranks are numbered in the order of the ranks. */
static void number_nodes(struct claim **claims, size_t count, struct node *nodes)
{
    qsort(claims, count, sizeof(struct claim *), compare_ranks);
    uint32_t next = 0;
    for (size_t i = 0; i < count; i++) {
        struct node *node = &nodes[claims[i]->node];
        node->number = node->number != NONE ? node->number : next++;
        claims[i]->node = node->number;
        claims[i]->local_rank = node->ranks_seen;
        claims[i]->local_size = node->size;
        node->ranks_seen += claims[i]->count;
    }
}

static int compare_roles(const void *left, const void *right)
{
    int order = strcmp((*(struct claim *const *)left)->role, (*(struct claim *const *)right)->role);
    return order != 0 ? order : compare_ranks(left, right);
}

/* Counts the ranks of each role from 0, in the order of the world's. */
static void number_roles(struct claim **claims, size_t count)
{
    qsort(claims, count, sizeof(struct claim *), compare_roles);
    for (size_t start = 0, end = 0; start < count; start = end) {
        uint32_t size = 0;
        for (; end < count && strcmp(claims[end]->role, claims[start]->role) == 0; end++) {
            claims[end]->role_rank = size;
            size += claims[end]->count;
        }
        for (size_t i = start; i < end; i++) {
            claims[i]->role_size = size;
        }
    }
}

enum placement_result placement_assign(struct claim **claims, size_t count, uint32_t size,
                                       uint32_t *node_count)
{
    struct node *nodes = calloc(count, sizeof *nodes);
    struct node **order = calloc(count, sizeof(struct node *));
    char **domains = calloc(count, sizeof *domains);
    struct floor floor = {.owners = malloc(size * sizeof *floor.owners), .size = size};
    enum placement_result result = PLACEMENT_NO_MEMORY;
    name_nodes(claims, count);
    if (nodes != NULL && order != NULL && domains != NULL && floor.owners != NULL &&
        gather_domains(claims, count, domains)) {
        memset(floor.owners, 0xff, size * sizeof *floor.owners);
        sort_claims(claims, count);
        *node_count = find_nodes(claims, count, nodes);
        order_nodes(nodes, *node_count, order);
        result = seat_all(&floor, claims, count, order, *node_count) ? PLACED : PLACEMENT_NO_ROOM;
    }
    if (result == PLACED && claims[0]->terms.launcher) {
        number_roles(claims, count);
    }
    if (result == PLACED) {
        number_nodes(claims, count, nodes);
    }
    for (size_t i = 0; domains != NULL && i < count; i++) {
        free(domains[i]);
    }
    free(domains);
    free(floor.owners);
    free(order);
    free(nodes);
    return result;
}
