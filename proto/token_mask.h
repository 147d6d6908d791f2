/* Takes tokens out of text that is to be quoted, such as a failed worker's last output. */
#pragma once

#include <stddef.h>

/*
 * Overwrites with asterisks the signature of every job's token, and `own`, which may be any secret
 * or empty. Pieces of `own` go too, since a quote may have been cut or wrapped.
 */
void token_mask(char *chars, size_t size, const char *own);

/*
 * Given text whose front was cut off, returns how many leading bytes could be the end of a job's
 * token.
 */
size_t token_remnant(const char *chars, size_t size);
