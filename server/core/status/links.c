/* Checks and keeps the reports of measured links. */
#include "server/core/status/links.h"

#include "server/core/job.h"

void links_init(struct links *links, const struct hash_key *seed)
{
    list_init(&links->checks);
    table_init(&links->checks_by_hosts, seed);
}

static void profile_free(struct link_profile *profile)
{
    if (profile != NULL) {
        charge_clear(&profile->charge);
        arena_free(&profile->arena);
        free(profile);
    }
}

static void forget_check(struct links *links, struct checked_link *check)
{
    table_remove(&links->checks_by_hosts, &check->by_hosts);
    list_remove(&check->in_links);
    charge_clear(&check->charge);
    free(check);
}

void links_clear(struct links *links)
{
    profile_free(links->profile);
    links->profile = NULL;
    links->changes++;
    LIST_EACH (struct checked_link, check, &links->checks, in_links) {
        forget_check(links, check);
    }
    table_clear(&links->checks_by_hosts);
}

bool links_note_check(struct job *job, const char *a, const char *b, struct link_speed speed)
{
    struct links *links = &job->links;
    const char *first = strcmp(a, b) <= 0 ? a : b;
    const char *second = first == a ? b : a;
    size_t length = strlen(first) + 1 + strlen(second);
    size_t bytes = sizeof(struct checked_link) + length + 1;
    struct checked_link *check = calloc(1, bytes);
    if (check == NULL) {
        return false;
    }
    check->second = memcpy(stpcpy(check->hosts, first) + 1, second, strlen(second) + 1);
    struct checked_link *old =
        TABLE_FIND(&links->checks_by_hosts, check->hosts, length, struct checked_link, by_hosts);
    links->changes++;
    if (old != NULL) {
        forget_check(links, old);
    } else if (links->checks_by_hosts.count == MOST_MEASURED_LINKS) {
        forget_check(links, LIST_FRONT(&links->checks, struct checked_link, in_links));
    }
    if (!budget_has_room(&job->budget, bytes + OVERHEAD_BYTES, SHARE_CACHING)) {
        free(check);
        return false;
    }
    check->speed = speed;
    check->at_ms = job->core->now_ms;
    charge_set(&check->charge, job->budget.memory, bytes + OVERHEAD_BYTES);
    table_add(&links->checks_by_hosts, &check->by_hosts, check->hosts, length);
    list_append(&links->checks, &check->in_links);
    return true;
}

int compare_measured_links(const void *left, const void *right)
{
    const struct measured_link *x = left;
    const struct measured_link *y = right;
    int order = COMPARE(x->speed.bytes_per_second, y->speed.bytes_per_second);
    order = order != 0 ? order : COMPARE(x->a, y->a);
    return order != 0 ? order : COMPARE(x->b, y->b);
}

static struct link_speed speed_of(const Wire__MeasuredLink *pair)
{
    return (struct link_speed){pair->latency_ns, pair->bytes_per_second};
}

static bool check_report(const Wire__LinkReport *report, size_t ends, struct text *why)
{
    if (report->ranks != NULL && report->n_hosts > 0) {
        return text_fail(why, "a report of links must list either ranks or hosts");
    }
    for (size_t i = 0; i < report->n_pairs; i++) {
        const Wire__MeasuredLink *pair = report->pairs[i];
        if (pair->a == pair->b || MAX(pair->a, pair->b) >= ends) {
            return text_fail(why, "a measured link must join two of the %zu ends, not %u and %u",
                             ends, pair->a, pair->b);
        }
    }
    if (report->n_levels > (report->ranks != NULL ? MOST_LINK_LEVELS : 0)) {
        return text_fail(why, "only a profile has levels, and at most %d", MOST_LINK_LEVELS);
    }
    for (size_t i = 0; i < report->n_levels; i++) {
        if (report->levels[i]->n_clusters != 0 && report->levels[i]->n_clusters != ends) {
            return text_fail(why, "a level must give the cluster of each of the %zu ranks", ends);
        }
    }
    size_t longest = strlen(report->backend);
    for (size_t i = 0; i < report->n_hosts; i++) {
        longest = MAX(longest, strlen(report->hosts[i]));
    }
    return longest <= LONGEST_NAME ||
           text_fail(why, "the name of a host or a backend has at most %d bytes", LONGEST_NAME);
}

static void keep_slowest(struct link_profile *profile, const Wire__LinkReport *report)
{
    struct measured_link *pairs = calloc(report->n_pairs + 1, sizeof *pairs);
    if (pairs == NULL) {
        profile->arena.exhausted = true;
        return;
    }
    for (size_t i = 0; i < report->n_pairs; i++) {
        const Wire__MeasuredLink *pair = report->pairs[i];
        pairs[i] = (struct measured_link){pair->a, pair->b, speed_of(pair)};
    }
    qsort(pairs, report->n_pairs, sizeof *pairs, compare_measured_links);
    profile->pair_count = MIN(report->n_pairs, MOST_MEASURED_LINKS);
    profile->pairs = arena_copy(&profile->arena, pairs, profile->pair_count * sizeof *pairs);
    free(pairs);
}

static void keep_level(struct arena *arena, struct link_level *kept, const Wire__LinkLevel *level)
{
    size_t size = level->n_clusters;
    *kept = (struct link_level){.cluster_count = 1,
                                .speed = {level->latency_ns, level->bytes_per_second}};
    kept->clusters = size > 0 ? arena_copy(arena, level->clusters, size * sizeof(uint32_t)) : NULL;
    if (kept->clusters != NULL) {
        /* Sorted only for counting. */
        qsort(kept->clusters, size, sizeof(uint32_t), compare_uint32);
        for (size_t i = 1; i < size; i++) {
            kept->cluster_count += kept->clusters[i] != kept->clusters[i - 1];
        }
        memcpy(kept->clusters, level->clusters, size * sizeof(uint32_t));
    }
}

/* Returns NULL if out of memory. */
static struct link_profile *profile_new(const struct generation *generation,
                                        const Wire__LinkReport *report, const uint32_t *ranks,
                                        uint32_t size)
{
    struct link_profile *profile = malloc(sizeof *profile);
    if (profile == NULL) {
        return NULL;
    }
    *profile = (struct link_profile){.generation_id = generation->id,
                                     .generation_number = generation->number,
                                     .at_ms = generation->job->core->now_ms,
                                     .size = size,
                                     .level_count = report->n_levels};
    struct arena *arena = &profile->arena;
    profile->ranks = arena_copy(arena, ranks, size * sizeof *ranks);
    profile->backend = arena_string(arena, report->backend);
    for (size_t i = 0; i < report->n_levels; i++) {
        keep_level(arena, &profile->levels[i], report->levels[i]);
    }
    keep_slowest(profile, report);
    if (arena->exhausted) {
        profile_free(profile);
        return NULL;
    }
    return profile;
}

static void keep_profile(struct call *call, const struct generation *generation,
                         const Wire__LinkReport *report, const uint32_t *ranks, uint32_t size)
{
    struct job *job = generation->job;
    struct link_profile **kept = &job->links.profile;
    if (*kept != NULL && (*kept)->generation_id == generation->id && (*kept)->size > size) {
        call_succeed(call);
        return;
    }
    profile_free(*kept);
    *kept = NULL;
    job->links.changes++;
    struct text why;
    size_t bytes = sizeof **kept + (report->n_levels + 1) * size * sizeof *ranks +
                   MIN(report->n_pairs, MOST_MEASURED_LINKS) * sizeof(struct measured_link) +
                   strlen(report->backend) + OVERHEAD_BYTES;
    if (!budget_check_memory(&job->budget, bytes, SHARE_CACHING, &why)) {
        call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
    } else if ((*kept = profile_new(generation, report, ranks, size)) == NULL) {
        call_answer(call, NULL);
    } else {
        charge_set(&(*kept)->charge, job->budget.memory, bytes);
        call_succeed(call);
    }
}

static void report_profile(struct call *call, struct generation *generation,
                           const Wire__LinkReport *report)
{
    struct ranks group;
    struct text why;
    if (!ranks_read_subset(report->ranks, generation->size, &group) || group.count == 0) {
        CALL_FAIL(call, INVALID, "a profile must list ranks of this world of %u", generation->size);
        return;
    }
    uint32_t *ranks = ranks_expand(&group);
    if (ranks == NULL) {
        call_answer(call, NULL);
    } else if (generation_has_repeats(generation, ranks, group.count)) {
        CALL_FAIL(call, INVALID, "a profile must list each of its ranks once");
    } else if (!check_report(report, group.count, &why)) {
        call_refuse(call, WIRE__CODE__INVALID, &why);
    } else {
        keep_profile(call, generation, report, ranks, group.count);
    }
    free(ranks);
}

static void report_checks(struct call *call, const Wire__LinkReport *report)
{
    struct text why;
    if (!check_report(report, report->n_hosts, &why)) {
        call_refuse(call, WIRE__CODE__INVALID, &why);
        return;
    }
    for (size_t i = 0; i < report->n_pairs; i++) {
        const Wire__MeasuredLink *pair = report->pairs[i];
        if (!links_note_check(call_session(call)->job, report->hosts[pair->a],
                              report->hosts[pair->b], speed_of(pair))) {
            CALL_FAIL(call, TOO_LARGE,
                      "the job has no memory to spare for its measured links; delete keys, or "
                      "raise the store's --max-memory");
            return;
        }
    }
    call_succeed(call);
}

void links_report(struct call *call, const Wire__Request *request)
{
    if (request->report_links->ranks == NULL) {
        report_checks(call, request->report_links);
        return;
    }
    struct generation *generation = generation_of(call, request);
    if (generation != NULL) {
        report_profile(call, generation, request->report_links);
    }
}
