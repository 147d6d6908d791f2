/* Prints the tree of the hosts' topology labels. */
#include "storectl/topology_tree.h"

#include <stdio.h>

#include "proto/topology.h"

struct leaf {
    const char *topology, *source;
    uint32_t first, size;
};

static int compare_leaves(const void *left, const void *right)
{
    const struct leaf *a = left;
    const struct leaf *b = right;
    int order = text_compare_natural(a->topology, b->topology);
    return order != 0 ? order : COMPARE(a->first, b->first);
}

/* Says where a label came from. `label` points into the leaf's topology. */
static struct phrase phrase_source(const struct leaf *leaf, const char *label)
{
    if (topology_nvlink_domain(leaf->topology, leaf->source) == label) {
        return phrase_of("NVLink (" NVLINK_SOURCE ")");
    }
    return phrase_escaped(leaf->source, strcspn(leaf->source, "+"), "");
}

/* The branch holds `first` and those after it that share its labels down to `depth`. */
static void add_branch(struct grid *grid, const struct leaf *first, const struct leaf *end,
                       const char *label, unsigned depth)
{
    struct ranks ranks = {0};
    const struct leaf *leaf = first;
    for (; leaf < end && topology_shared_labels(leaf->topology, first->topology) > depth; leaf++) {
        ranks_add_range(&ranks, leaf->first, leaf->size);
    }
    ranks_sort(&ranks);
    grid->incomplete |= ranks.incomplete;
    struct text name = {0};
    text_add(&name, "%*s", 2 * (int)depth, "");
    text_add_escaped(&name, label, strcspn(label, "/"));
    GRID_ADD(grid, PLAIN, name.chars, PHRASE("%td", leaf - first), RANK_LIST(&ranks),
             phrase_source(first, label).chars);
    ranks_free(&ranks);
}

enum exit_status topology_tree_print(const Wire__RankMap *map)
{
    size_t count = map != NULL ? MIN(map->n_topologies, map->n_sizes) : 0;
    if (count == 0) {
        return EXIT_OK;
    }
    struct leaf *leaves = calloc(count, sizeof *leaves);
    if (leaves == NULL) {
        return print_error(EXIT_FAILED, "out of memory");
    }
    for (uint32_t i = 0, first = 0; i < count; first += map->sizes[i++]) {
        const char *source = i < map->n_topology_sources ? map->topology_sources[i] : "";
        leaves[i] = (struct leaf){map->topologies[i], source, first, map->sizes[i]};
    }
    qsort(leaves, count, sizeof *leaves, compare_leaves);
    struct grid grid = {0};
    GRID_ADD(&grid, BOLD, "LABEL", "NODES", "RANKS", "FROM");
    for (size_t i = 0; i < count; i++) {
        const char *label = leaves[i].topology;
        unsigned shown = i > 0 ? topology_shared_labels(label, leaves[i - 1].topology) : 0;
        for (unsigned depth = 0; *label != '\0'; depth++) {
            if (depth >= shown) {
                add_branch(&grid, &leaves[i], leaves + count, label, depth);
            }
            label += strcspn(label, "/");
            label += *label == '/';
        }
    }
    free(leaves);
    putchar('\n');
    return grid_print(&grid);
}
