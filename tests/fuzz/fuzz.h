/* What the libFuzzer targets share. Each defines the first two functions. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Calls fuzz_seed() with inputs to start from. `--write-seeds=FOLDER` runs it, and exits. */
void fuzz_seeds(void);

void fuzz_seed(const void *data, size_t size);
void fuzz_seed_strings(const char *const *strings, size_t count);

/* The input up to its first NUL, in memory of just that size. The caller frees it. */
char *fuzz_string(const uint8_t *data, size_t size);

/* Aborts unless the message is there, and could neither forge a line nor drive a terminal. */
void fuzz_check_message(const char *message);

int LLVMFuzzerInitialize(const int *argc, char ***argv);
