/* Random bytes from the kernel. */
#pragma once

#include <stddef.h>

/* Fills `out` from the kernel's generator; good for secrets. */
void random_fill(void *out, size_t size);
