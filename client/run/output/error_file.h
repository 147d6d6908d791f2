/*
 * Reads and writes the JSON files in which torchrun's workers, and torchrun, say why they failed.
 */
#pragma once

#include "link/link.h"

struct error_file_reader;

/* `json` is what the file holds, which the handler frees. NULL if it is missing, or too slow. */
typedef void error_file_handler(void *context, char *json);

/* The handler runs from the loop within a second, and the reader is then freed. NULL on failure. */
struct error_file_reader *error_file_read(struct event_base *base, const char *path,
                                          error_file_handler *handler, void *context);

/* The handler will not run. Accepts NULL. */
void error_file_cancel(struct error_file_reader *reader);

/* The traceback that PyTorch's @record left there, or NULL. The caller frees it. Accepts NULL. */
char *error_file_traceback(const char *json);

/*
 * Writes the job's failure to the launcher's own TORCHELASTIC_ERROR_FILE, if it has one, through a
 * sink. Unless NULL, `original` is what the error file of the worker at fault holds. Tokens are
 * masked as `link` does it.
 */
void error_file_write(const struct link *link, const char *original, const char *cause,
                      const void *detail, size_t detail_size, int exit_code);
