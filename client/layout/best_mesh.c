/* Chooses a mesh's shape and arrangement from the levels of a network. */
#include <stdlib.h>

#include "layout/layout.h"
#include "layout/network.h"

static uint32_t gcd(uint32_t a, uint32_t b)
{
    return b == 0 ? a : gcd(b, a % b);
}

/* The greatest number that divides the size of every island, or 0 without memory. */
static uint32_t common_size(const muster_network *network, const struct level *level)
{
    uint32_t *sizes = calloc(level->island_count, sizeof *sizes);
    uint32_t common = 0;
    for (uint32_t rank = 0; sizes != NULL && rank < network->size; rank++) {
        sizes[level->islands[rank]]++;
    }
    for (uint32_t i = 0; sizes != NULL && i < level->island_count; i++) {
        common = gcd(common, sizes[i]);
    }
    free(sizes);
    return common;
}

static bool choose_shape(const muster_network *network, struct text *shape)
{
    uint32_t outer = network->size;
    for (uint32_t i = network->level_count; i-- > 0;) {
        uint32_t inner = common_size(network, &network->levels[i]);
        if (inner == 0) {
            return false;
        }
        if (inner > 1 && inner < outer) {
            text_add(shape, "%u,", outer / inner);
            outer = inner;
        }
    }
    text_add(shape, "%u", outer);
    return true;
}

/* Keeps every island together, and otherwise the order of the ranks. */
static int compare_by_island(const void *left, const void *right, void *context)
{
    const muster_network *network = context;
    int a = *(const int *)left;
    int b = *(const int *)right;
    for (uint32_t i = network->level_count; i-- > 0;) {
        const uint32_t *islands = network->levels[i].islands;
        if (islands[a] != islands[b]) {
            return islands[a] < islands[b] ? -1 : 1;
        }
    }
    return a - b;
}

/* A block is the cells that the faster axes span. The next axis joins blocks into rows. */
struct block {
    const int *ranks;
    uint32_t level; /* The first level at which it lies within one island. */
    bool in_row, starts_row;
    struct block *next; /* The next block in its row. */
};

struct packing {
    const muster_network *network;
    struct block *blocks;
    uint32_t block_count, block_size, row_length;
};

static void cut_blocks(const struct packing *packing, const int *cells)
{
    for (uint32_t i = 0; i < packing->block_count; i++) {
        struct block block = {.ranks = cells + (size_t)i * packing->block_size};
        for (uint32_t j = 1; j < packing->block_size; j++) {
            uint32_t level =
                network_level_between(packing->network, block.ranks[0], block.ranks[j]);
            block.level = MAX(block.level, level);
        }
        packing->blocks[i] = block;
    }
}

/* Makes every row that fits in an island of this level. What is left over waits for the next. */
static void fill_rows(const struct packing *packing, uint32_t level)
{
    const uint32_t *islands = packing->network->levels[level].islands;
    struct block *first = NULL;
    struct block *last = NULL;
    uint32_t length = 0;
    for (uint32_t i = 0; i < packing->block_count; i++) {
        struct block *block = &packing->blocks[i];
        if (block->in_row || block->level > level) {
            continue;
        }
        if (first != NULL && islands[first->ranks[0]] == islands[block->ranks[0]]) {
            last->next = block;
        } else {
            first = block;
            length = 0;
        }
        last = block;
        last->next = NULL;
        if (++length == packing->row_length) {
            for (first->starts_row = true; first != NULL; first = first->next) {
                first->in_row = true;
            }
        }
    }
}

static void write_rows(const struct packing *packing, int *cells)
{
    for (uint32_t i = 0; i < packing->block_count; i++) {
        const struct block *block = packing->blocks[i].starts_row ? &packing->blocks[i] : NULL;
        for (; block != NULL; block = block->next) {
            memcpy(cells, block->ranks, packing->block_size * sizeof *cells);
            cells += packing->block_size;
        }
    }
}

static bool arrange(const muster_network *network, const muster_layout *shape, int *cells)
{
    for (uint32_t rank = 0; rank < network->size; rank++) {
        cells[rank] = (int)rank;
    }
    qsort_r(cells, network->size, sizeof *cells, compare_by_island, (void *)network);
    struct block *blocks = calloc(network->size, sizeof *blocks);
    int *before = calloc(network->size, sizeof *before);
    bool has_room = blocks != NULL && before != NULL;
    for (uint32_t i = shape->axis_count; has_room && i-- > 0;) {
        const struct axis *axis = &shape->axes[i];
        struct packing packing = {network, blocks, network->size / axis->stride, axis->stride,
                                  axis->size};
        memcpy(before, cells, network->size * sizeof *cells);
        cut_blocks(&packing, before);
        for (uint32_t level = 0; level < network->level_count; level++) {
            fill_rows(&packing, level);
        }
        write_rows(&packing, cells);
    }
    free(before);
    free(blocks);
    return has_room;
}

muster_status muster_best_mesh(const muster_network *network, const char *shape, int *arrangement,
                               muster_layout **layout, muster_error *error)
{
    *layout = NULL;
    struct text chosen = {0};
    if (shape == NULL && !choose_shape(network, &chosen)) {
        return error_no_memory(error);
    }
    shape = shape != NULL ? shape : chosen.chars;
    muster_layout *natural = NULL;
    muster_status status = muster_layout_new(shape, (int)network->size, NULL, &natural, error);
    if (status != MUSTER_OK) {
        return status;
    }
    int *cells = calloc(network->size, sizeof *cells);
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.arrangement = cells;
    config.arrangement_count = network->size;
    if (cells == NULL || !arrange(network, natural, cells)) {
        status = error_no_memory(error);
    } else {
        status = muster_layout_new(shape, (int)network->size, &config, layout, error);
        if (status == MUSTER_OK && arrangement != NULL) {
            memcpy(arrangement, cells, network->size * sizeof *cells);
        }
    }
    free(cells);
    muster_layout_free(natural);
    return status;
}
