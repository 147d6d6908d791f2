#include "tests/bench/workload.h"

#include <stdlib.h>

static uint64_t scramble(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15U;
    value = (value ^ value >> 31) * 0xd6e8feb86659fd93U;
    return value ^ value >> 32;
}

static void fill(uint8_t *bytes, size_t size, uint32_t seed)
{
    uint64_t word = scramble(seed);
    for (size_t at = 0; at < size; at += sizeof word, word++) {
        memcpy(bytes + at, &word, sizeof word);
    }
}

static int compare_voters(const void *left, const void *right, void *context)
{
    const struct vote *votes = context;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    if (votes[a].color != votes[b].color) {
        return votes[a].color < votes[b].color ? -1 : 1;
    }
    if (votes[a].key != votes[b].key) {
        return votes[a].key < votes[b].key ? -1 : 1;
    }
    return a < b ? -1 : 1;
}

static void plan_split(struct workload *workload)
{
    enum {
        MEAN_GROUP = 32
    };
    uint32_t count = workload->ranks;
    uint32_t *order = or_die(calloc(count, sizeof *order));
    workload->votes = or_die(calloc(count, sizeof *workload->votes));
    workload->places = or_die(calloc(count, sizeof *workload->places));
    for (uint32_t rank = 0; rank < count; rank++) {
        uint64_t random = scramble(rank);
        workload->votes[rank] =
            (struct vote){(int32_t)(random % (count / MEAN_GROUP + 1)), (int32_t)(random >> 32)};
        order[rank] = rank;
    }
    qsort_r(order, count, sizeof *order, compare_voters, workload->votes);
    for (uint32_t start = 0, end = 0; start < count; start = end) {
        while (end < count &&
               workload->votes[order[end]].color == workload->votes[order[start]].color) {
            end++;
        }
        for (uint32_t i = start; i < end; i++) {
            workload->places[order[i]] = (struct place){i - start, end - start};
        }
    }
    free(order);
}

void workload_init(struct workload *workload, const struct options *options)
{
    *workload = (struct workload){.ranks = options->ranks};
    muster_error error;
    if (strcmp(options->work, "bringup") == 0 &&
        muster_layout_new("dp=*,pp=8,tp=8", (int)options->ranks, NULL, &workload->layout, &error) !=
            MUSTER_OK) {
        die("%s", error.message);
    }
    if (strcmp(options->work, "allgather") == 0) {
        workload->gathered = or_die(calloc(options->ranks, GATHERED_SIZE));
        for (uint32_t rank = 0; rank < options->ranks; rank++) {
            fill(workload->gathered + (size_t)rank * GATHERED_SIZE, GATHERED_SIZE, rank);
        }
    }
    if (strcmp(options->work, "split") == 0 || strcmp(options->work, "collapse") == 0) {
        plan_split(workload);
    }
}

void workload_free(struct workload *workload)
{
    muster_layout_free(workload->layout);
    free(workload->gathered);
    free(workload->votes);
    free(workload->places);
}

size_t workload_parts(const struct workload *workload, uint32_t rank,
                      struct mesh_part parts[MOST_PARTS])
{
    return mesh_plan(workload->layout, PLAN_WHOLE | ((1U << workload->layout->axis_count) - 1),
                     rank, parts);
}

void workload_id(uint32_t slot, uint8_t id[ID_SIZE])
{
    fill(id, ID_SIZE, slot);
}

void workload_check_id(uint32_t slot, const uint8_t *id, size_t size)
{
    uint8_t expected[ID_SIZE];
    workload_id(slot, expected);
    if (size != ID_SIZE || memcmp(id, expected, ID_SIZE) != 0) {
        die("a rank got the wrong id for slot %u", slot);
    }
}

struct place workload_place(const struct vote *votes, uint32_t count, uint32_t rank)
{
    /* Counting is cheaper than the sort that it stands for. */
    struct place place = {0};
    for (uint32_t other = 0; other < count; other++) {
        if (votes[other].color == votes[rank].color) {
            place.size++;
            place.rank += votes[other].key < votes[rank].key ||
                          (votes[other].key == votes[rank].key && other < rank);
        }
    }
    return place;
}

void workload_check_place(const struct workload *workload, uint32_t rank, struct place place)
{
    if (place.rank != workload->places[rank].rank || place.size != workload->places[rank].size) {
        die("the split put rank %u in the wrong place", rank);
    }
}
