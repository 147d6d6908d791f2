/* Takes tokens out of text that is to be quoted, such as a failed worker's last output. */
#pragma once

#include <stddef.h>

/*
 * Overwrites with asterisks the signature of every job's token, and `own`, which may be any secret
 * or empty. Pieces of `own` go too, since a quote may have been cut or wrapped.
 */
void token_mask(char *chars, size_t size, const char *own);

/* For text whose front was cut off: how much of it may be the unrecognisable end of a job's token.
 */
size_t token_remnant(const char *chars, size_t size);
