/* Scores the nodes against the median, and finds each a partner. */
#include "server/core/members/pairing.h"

enum {
    SLOW_FACTOR = 4, /* Noise stays well within this. */
    ENOUGH_TESTS = 2,
};

bool field_init(struct field *field, size_t capacity)
{
    *field = (struct field){.nodes = calloc(capacity, sizeof(struct claim *)),
                            .rates = calloc(capacity, sizeof *field->rates)};
    if (field->nodes == NULL || field->rates == NULL) {
        field_free(field);
        return false;
    }
    return true;
}

void field_free(struct field *field)
{
    free(field->nodes);
    free(field->rates);
}

static struct check_record *record_of(const struct claim *claim)
{
    return &claim->check->record;
}

static int compare_rates(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Returns the upper median, because a slow node drags its partner down too. */
static uint64_t find_median(const struct field *field, enum carrier carrier)
{
    size_t count = 0;
    for (size_t i = 0; i < field->count; i++) {
        field->rates[count] = record_of(field->nodes[i])->best[carrier];
        count += field->rates[count] > 0 ? 1 : 0;
    }
    qsort(field->rates, count, sizeof *field->rates, compare_rates);
    return count > 0 ? field->rates[count / 2] : 0;
}

static void grade(struct field *field)
{
    field->median[OVER_TCP] = find_median(field, OVER_TCP);
    field->median[OVER_NCCL] = find_median(field, OVER_NCCL);
    for (size_t i = 0; i < field->count; i++) {
        struct check_record *record = record_of(field->nodes[i]);
        enum carrier carrier = record->best[OVER_NCCL] > 0 ? OVER_NCCL : OVER_TCP;
        record->passes = record->best[carrier] > field->median[carrier] / SLOW_FACTOR;
        field->any_passes = field->any_passes || record->passes;
    }
}

static bool needs_test(const struct field *field, const struct check_record *record)
{
    if (record->passes) {
        /* Of three nodes, the one link that avoids a slow node must be among those measured. */
        return field->count == 3 && record->tests < ENOUGH_TESTS;
    }
    return field->any_passes ? !record->is_confirmed : record->tests < ENOUGH_TESTS;
}

/* From the best to the worst. */
enum match {
    BOTH_UNTESTED,
    NEW_PARTNER,
    SAME_PARTNER,
    SAME_HOST, /* Such a pair tests no network. */
    NO_MATCH
};

static enum match match_of(const struct field *field, const struct claim *node,
                           const struct claim *other)
{
    const struct check_record *ours = record_of(node);
    const struct check_record *theirs = record_of(other);
    if (other->check->partner != NULL) {
        return NO_MATCH;
    }
    bool are_untested = ours->tests == 0 && theirs->tests == 0;
    if (!are_untested && field->any_passes && !theirs->passes) {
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
static struct claim *find_partner(const struct field *field, size_t at)
{
    const struct claim *node = field->nodes[at];
    enum match ideal = record_of(node)->tests == 0 ? BOTH_UNTESTED : NEW_PARTNER;
    enum match best = NO_MATCH;
    struct claim *partner = NULL;
    for (size_t step = 2; step < 2 * field->count && best != ideal; step++) {
        size_t i = step % 2 == 0 ? at + step / 2 : at - step / 2; /* May wrap, out of range. */
        enum match match = i < field->count ? match_of(field, node, field->nodes[i]) : NO_MATCH;
        if (match < best) {
            best = match;
            partner = field->nodes[i];
        }
    }
    return partner;
}

static int compare_places(const void *left, const void *right)
{
    const struct claim *a = *(struct claim *const *)left;
    const struct claim *b = *(struct claim *const *)right;
    int order = text_compare_natural(a->topology, b->topology);
    order = order != 0 ? order : text_compare_natural(a->host, b->host);
    return order != 0 ? order : COMPARE(a->arrival, b->arrival);
}

void field_pair(struct field *field)
{
    qsort(field->nodes, field->count, sizeof(struct claim *), compare_places);
    grade(field);
    /* Those that have had the fewest tests choose first. */
    for (uint32_t tests = 0; tests <= ENOUGH_TESTS; tests++) {
        for (size_t i = 0; i < field->count; i++) {
            struct claim *node = field->nodes[i];
            bool chooses = node->check->partner == NULL && needs_test(field, record_of(node)) &&
                           MIN(record_of(node)->tests, ENOUGH_TESTS) == tests;
            struct claim *partner = chooses ? find_partner(field, i) : NULL;
            if (partner != NULL) {
                node->check->partner = partner;
                partner->check->partner = node;
            }
        }
    }
}
