/*
 * Finds a network's levels, from the fastest up. In the search for one level, a single rank stands
 * for each island of the level below, and only the fastest links count. Those stay inside the new
 * islands, so they share no uplink. Pairs that do share one only seem slower still, and are
 * measured again later.
 */
#include "layout/levels.h"

#include <math.h>
#include <stdlib.h>

/* Links that differ by less are of one level. */
static const double LEVEL_RATIO = 2;

enum {
    MOST_PAIRS = 16384
};

struct link_sample {
    uint32_t unit, other;
    muster_link link;
};

struct level_search {
    const struct network_probe *probe;
    uint32_t *units;           /* The unit of each rank. */
    uint32_t *representatives; /* By unit: the rank that measures for it. */
    uint32_t unit_count;
    uint32_t *partners; /* By rank, as is `links`. */
    muster_link *links;

    struct pairing pairing;
    double fastest;
    struct link_sample *fast; /* The samples that are of one level with the fastest. */
    size_t fast_count;
};

static void choose_units(struct level_search *search, const muster_network *network)
{
    const struct level *below =
        network->level_count > 0 ? &network->levels[network->level_count - 1] : NULL;
    uint32_t *by_island = search->partners; /* It is unused between rounds. */
    memset(by_island, 0xff, network->size * sizeof *by_island);
    search->unit_count = 0;
    for (uint32_t i = 0; i < network->size; i++) {
        uint32_t rank = search->probe->hints[i];
        uint32_t *unit = &by_island[below != NULL ? below->islands[rank] : rank];
        if (*unit == UNPAIRED) {
            *unit = search->unit_count++;
            search->representatives[*unit] = rank;
        }
        search->units[rank] = *unit;
    }
}

static uint32_t find_first(uint32_t *clusters, uint32_t unit)
{
    while (clusters[unit] != unit) {
        unit = clusters[unit] = clusters[clusters[unit]];
    }
    return unit;
}

/* Starts afresh, since a faster link may have shown that earlier ones belong to a later level. */
static void form_clusters(struct level_search *search)
{
    uint32_t *clusters = search->pairing.clusters;
    for (uint32_t unit = 0; unit < search->unit_count; unit++) {
        clusters[unit] = unit;
    }
    size_t kept = 0;
    for (size_t i = 0; i < search->fast_count; i++) {
        struct link_sample sample = search->fast[i];
        if (sample.link.time_per_byte <= LEVEL_RATIO * search->fastest) {
            uint32_t a = find_first(clusters, sample.unit);
            uint32_t b = find_first(clusters, sample.other);
            clusters[MAX(a, b)] = MIN(a, b);
            search->fast[kept++] = sample;
        }
    }
    search->fast_count = kept;
    for (uint32_t unit = 0; unit < search->unit_count; unit++) {
        clusters[unit] = find_first(clusters, unit);
    }
}

static muster_status run_round(struct level_search *search, const uint32_t *pairs,
                               muster_network *network, muster_error *error)
{
    const struct network_probe *probe = search->probe;
    memset(search->partners, 0xff, probe->size * sizeof *search->partners);
    for (uint32_t unit = 0; unit < search->unit_count; unit++) {
        if (pairs[unit] != UNPAIRED) {
            search->partners[search->representatives[unit]] = search->representatives[pairs[unit]];
        }
    }
    muster_status status = probe->measure(probe->context, search->partners, search->links, error);
    for (uint32_t unit = 0; status == MUSTER_OK && unit < search->unit_count; unit++) {
        uint32_t rank = search->representatives[unit];
        if (pairs[unit] != UNPAIRED && rank < search->partners[rank]) {
            muster_link link = search->links[rank];
            search->fast[search->fast_count++] = (struct link_sample){unit, pairs[unit], link};
            search->fastest = MIN(search->fastest, link.time_per_byte);
            network->pairs[network->pair_count++] =
                (struct measured_pair){rank, search->partners[rank], network->rounds, link};
        }
    }
    form_clusters(search);
    return status;
}

static int compare_latencies(const void *left, const void *right)
{
    double a = ((const struct link_sample *)left)->link.latency;
    double b = ((const struct link_sample *)right)->link.latency;
    return COMPARE(a, b);
}

static int compare_byte_times(const void *left, const void *right)
{
    double a = ((const struct link_sample *)left)->link.time_per_byte;
    double b = ((const struct link_sample *)right)->link.time_per_byte;
    return COMPARE(a, b);
}

static muster_link median_link(struct link_sample *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare_latencies);
    double latency = samples[(count - 1) / 2].link.latency;
    qsort(samples, count, sizeof *samples, compare_byte_times);
    return (muster_link){latency, samples[(count - 1) / 2].link.time_per_byte};
}

static void number_islands(const struct level_search *search, struct level *level)
{
    uint32_t *by_cluster = search->partners;
    memset(by_cluster, 0xff, search->unit_count * sizeof *by_cluster);
    for (uint32_t rank = 0; rank < search->probe->size; rank++) {
        uint32_t *island = &by_cluster[search->pairing.clusters[search->units[rank]]];
        *island = *island == UNPAIRED ? level->island_count++ : *island;
        level->islands[rank] = *island;
    }
}

/* Sorts by pair, with each pair's latest measurement first. */
static int compare_pairs(const void *left, const void *right)
{
    const struct measured_pair *a = left;
    const struct measured_pair *b = right;
    int order = a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->peer, b->peer);
    return order != 0 ? order : COMPARE(b->round, a->round);
}

static int compare_slowness(const void *left, const void *right)
{
    double a = ((const struct measured_pair *)left)->link.time_per_byte;
    double b = ((const struct measured_pair *)right)->link.time_per_byte;
    return a < b ? 1 : a > b ? -1 : compare_pairs(left, right);
}

/*
 * Keeps the latest measurement of each pair within an island of `level`, slowest first. Pairs
 * between islands are dropped, since they may have shared an uplink.
 */
static void prune_pairs(muster_network *network, const struct level *level)
{
    struct measured_pair *pairs = network->pairs;
    qsort(pairs, network->pair_count, sizeof *pairs, compare_pairs);
    size_t kept = 0;
    for (size_t i = 0; i < network->pair_count; i++) {
        struct measured_pair pair = pairs[i];
        bool outdated =
            kept > 0 && pairs[kept - 1].rank == pair.rank && pairs[kept - 1].peer == pair.peer;
        if (!outdated && level->islands[pair.rank] == level->islands[pair.peer]) {
            pairs[kept++] = pair;
        }
    }
    qsort(pairs, kept, sizeof *pairs, compare_slowness);
    network->pair_count = MIN(kept, (size_t)MOST_PAIRS);
    pairs = reallocarray(pairs, network->pair_count + 1, sizeof *pairs);
    network->pairs = pairs != NULL ? pairs : network->pairs;
}

/* Adds a level. One that is hardly slower than the level below is merged with it. */
static void add_level(muster_network *network, struct level level)
{
    while (network->level_count > 0) {
        struct level *below = &network->levels[network->level_count - 1];
        if (level.link.time_per_byte >= LEVEL_RATIO * below->link.time_per_byte) {
            break;
        }
        level.link = below->sample_count > level.sample_count ? below->link : level.link;
        level.sample_count += below->sample_count;
        free(below->islands);
        network->level_count--;
    }
    network->levels[network->level_count++] = level;
}

/* The `last` level takes in every rank, however the links differ. */
static muster_status find_level(struct level_search *search, bool last, muster_network *network,
                                muster_error *error)
{
    size_t most_samples = (size_t)search->unit_count / 2 * pairing_most_rounds(search->unit_count);
    struct level level = {.islands = calloc(network->size, sizeof *level.islands)};
    search->fast = calloc(most_samples, sizeof *search->fast);
    struct measured_pair *room =
        reallocarray(network->pairs, network->pair_count + most_samples, sizeof *room);
    network->pairs = room != NULL ? room : network->pairs;
    search->fast_count = 0;
    search->fastest = INFINITY;
    muster_status status = MUSTER_OK;
    if (!pairing_init(&search->pairing, search->unit_count) || !search->fast || !level.islands ||
        !room) {
        status = error_no_memory(error);
    }
    for (const uint32_t *pairs; status == MUSTER_OK && (pairs = pairing_next(&search->pairing));) {
        status = run_round(search, pairs, network, error);
        network->rounds++;
    }
    if (status == MUSTER_OK) {
        if (last) {
            memset(search->pairing.clusters, 0, search->unit_count * sizeof(uint32_t));
        }
        level.link = median_link(search->fast, search->fast_count);
        level.sample_count = search->fast_count;
        number_islands(search, &level);
        prune_pairs(network, &level);
        add_level(network, level);
    } else {
        free(level.islands);
    }
    pairing_free(&search->pairing);
    free(search->fast);
    return status;
}

muster_status levels_find(const struct network_probe *probe, muster_network **network,
                          muster_error *error)
{
    struct level_search search = {
        .probe = probe,
        .units = calloc(probe->size, sizeof *search.units),
        .representatives = calloc(probe->size, sizeof *search.representatives),
        .partners = calloc(probe->size, sizeof *search.partners),
        .links = calloc(probe->size, sizeof *search.links),
    };
    muster_network *made = calloc(1, sizeof *made);
    bool allocated =
        made && search.units && search.representatives && search.partners && search.links;
    muster_status status = allocated ? MUSTER_OK : error_no_memory(error);
    if (allocated) {
        made->size = probe->size;
        choose_units(&search, made);
    }
    for (uint32_t tries = 1; status == MUSTER_OK && search.unit_count > 1; tries++) {
        status = find_level(&search, tries == MOST_LEVELS, made, error);
        choose_units(&search, made);
    }
    *network = status == MUSTER_OK ? made : NULL;
    if (status != MUSTER_OK) {
        muster_network_free(made);
    }
    free(search.units);
    free(search.representatives);
    free(search.partners);
    free(search.links);
    return status;
}
