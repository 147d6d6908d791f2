/* The tree that the hosts' topology labels form, with the ranks under each and its source. */
#pragma once

#include "storectl/screen.h"

/* Prints nothing if no host has a label. */
enum exit_status topology_tree_print(const Wire__RankMap *map);
