/* Scores the nodes against the median, and finds each a partner. */
#include "server/core/members/pairing.h"

enum {
    SLOW_FACTOR = 4, /* Noise stays well within this. */
    ENOUGH_TESTS = 2,
};

bool check_pool_init(struct check_pool *pool, size_t capacity)
{
    *pool = (struct check_pool){.nodes = calloc(capacity, sizeof(struct participant *)),
                                .rates = calloc(capacity, sizeof *pool->rates)};
    if (pool->nodes == NULL || pool->rates == NULL) {
        check_pool_free(pool);
        return false;
    }
    return true;
}

void check_pool_free(struct check_pool *pool)
{
    free(pool->nodes);
    free(pool->rates);
}

static struct check_record *record_of(const struct participant *participant)
{
    return &participant->check->record;
}

static int compare_rates(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Returns the upper median, because a slow node drags its partner down too. */
static uint64_t find_median(const struct check_pool *pool, enum transport transport)
{
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++) {
        pool->rates[count] = record_of(pool->nodes[i])->best[transport];
        count += pool->rates[count] > 0 ? 1 : 0;
    }
    qsort(pool->rates, count, sizeof *pool->rates, compare_rates);
    return count > 0 ? pool->rates[count / 2] : 0;
}

static void score_nodes(struct check_pool *pool)
{
    pool->median[OVER_TCP] = find_median(pool, OVER_TCP);
    pool->median[OVER_NCCL] = find_median(pool, OVER_NCCL);
    for (size_t i = 0; i < pool->count; i++) {
        struct check_record *record = record_of(pool->nodes[i]);
        enum transport transport = record->best[OVER_NCCL] > 0 ? OVER_NCCL : OVER_TCP;
        record->passes = record->best[transport] > pool->median[transport] / SLOW_FACTOR;
        pool->any_passes = pool->any_passes || record->passes;
    }
}

static bool needs_test(const struct check_pool *pool, const struct check_record *record)
{
    if (record->passes) {
        /* Of three nodes, the one link that avoids a slow node must be among those measured. */
        return pool->count == 3 && record->tests < ENOUGH_TESTS;
    }
    return pool->any_passes ? !record->is_confirmed : record->tests < ENOUGH_TESTS;
}

/* From the best to the worst. */
enum match {
    BOTH_UNTESTED,
    NEW_PARTNER,
    SAME_PARTNER,
    SAME_HOST, /* Such a pair tests no network. */
    NO_MATCH
};

static enum match match_of(const struct check_pool *pool, const struct participant *node,
                           const struct participant *other)
{
    const struct check_record *ours = record_of(node);
    const struct check_record *theirs = record_of(other);
    if (other->check->partner != NULL) {
        return NO_MATCH;
    }
    bool are_untested = ours->tests == 0 && theirs->tests == 0;
    if (!are_untested && pool->any_passes && !theirs->passes) {
        return NO_MATCH;
    }
    if (strcmp(node->host, other->host) == 0) {
        return SAME_HOST;
    }
    if (are_untested) {
        return BOTH_UNTESTED;
    }
    return ours->tests > 0 && ours->last_partner == other->arrival ? SAME_PARTNER : NEW_PARTNER;
}

/*
 * Returns the nearest of the best matches, so that a slow spine switch is not held against a node.
 */
static struct participant *find_partner(const struct check_pool *pool, size_t at)
{
    const struct participant *node = pool->nodes[at];
    enum match ideal = record_of(node)->tests == 0 ? BOTH_UNTESTED : NEW_PARTNER;
    enum match best = NO_MATCH;
    struct participant *partner = NULL;
    for (size_t step = 2; step < 2 * pool->count && best != ideal; step++) {
        size_t i = step % 2 == 0 ? at + step / 2 : at - step / 2; /* May wrap, out of range. */
        enum match match = i < pool->count ? match_of(pool, node, pool->nodes[i]) : NO_MATCH;
        if (match < best) {
            best = match;
            partner = pool->nodes[i];
        }
    }
    return partner;
}

static int compare_places(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left;
    const struct participant *b = *(struct participant *const *)right;
    int order = text_compare_natural(a->topology, b->topology);
    order = order != 0 ? order : text_compare_natural(a->host, b->host);
    return order != 0 ? order : COMPARE(a->arrival, b->arrival);
}

void check_pool_pair(struct check_pool *pool)
{
    qsort(pool->nodes, pool->count, sizeof(struct participant *), compare_places);
    score_nodes(pool);
    /* Those that have had the fewest tests choose first. */
    for (uint32_t tests = 0; tests <= ENOUGH_TESTS; tests++) {
        for (size_t i = 0; i < pool->count; i++) {
            struct participant *node = pool->nodes[i];
            bool chooses = node->check->partner == NULL && needs_test(pool, record_of(node)) &&
                           MIN(record_of(node)->tests, ENOUGH_TESTS) == tests;
            struct participant *partner = chooses ? find_partner(pool, i) : NULL;
            if (partner != NULL) {
                node->check->partner = partner;
                partner->check->partner = node;
            }
        }
    }
}
