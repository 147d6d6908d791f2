/* Lets a test fail allocations. With muster_allocations, the linker sends Muster's through here. */
#pragma once

#include <stdbool.h>

/* The test defines it. It is asked before each allocation. */
bool allocation_must_fail(void);
