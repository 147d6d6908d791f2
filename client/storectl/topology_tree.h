/* Prints the hosts' topology labels as a tree, with each label's ranks and source. */
#pragma once

#include "storectl/screen.h"

/* Prints nothing if no host has a label. */
enum exit_status topology_tree_print(const Wire__RankMap *map);
