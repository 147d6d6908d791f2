/* The JSON files in which torchrun's workers, and torchrun itself, say why they failed. */
#pragma once

#include "link/link.h"

/* The traceback that PyTorch's @record left in an error file, or NULL. The caller frees it. */
char *error_file_read(const char *path);

/*
 * Writes the job's failure to the launcher's own TORCHELASTIC_ERROR_FILE, if it has one. Unless
 * NULL, `original` is the error file of the worker at fault. Tokens are masked as `link` does it.
 */
void error_file_write(const struct link *link, const char *original, const char *cause,
                      const void *detail, size_t detail_size, int exit_code);
