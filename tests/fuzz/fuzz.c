#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static const char *seed_folder;

/* libFuzzer leaves flags with two dashes to the target. */
int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    static const char FLAG[] = "--write-seeds=";
    if (*argc == 2 && strncmp((*argv)[1], FLAG, strlen(FLAG)) == 0) {
        seed_folder = (*argv)[1] + strlen(FLAG);
        fuzz_seeds();
        exit(EXIT_SUCCESS);
    }
    return 0;
}

void fuzz_seed(const void *data, size_t size)
{
    static unsigned count;
    struct text path = {0};
    text_add(&path, "%s/seed-%03u", seed_folder, count++);
    FILE *file = fopen(path.chars, "we");
    if (file == NULL || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        perror(path.chars);
        exit(EXIT_FAILURE);
    }
}

void fuzz_seed_strings(const char *const *strings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fuzz_seed(strings[i], strlen(strings[i]));
    }
}

char *fuzz_string(const uint8_t *data, size_t size)
{
    char *string = strndup(size > 0 ? (const char *)data : "", size);
    assert(string != NULL);
    return string;
}

void fuzz_check_message(const char *message)
{
    size_t size = strlen(message);
    assert(size > 0);
    for (size_t at = 0, length = 0; at < size; at += length) {
        length = text_printable(message + at, size - at);
        if (length == 0) {
            fprintf(stderr, "byte %zu of a message is not printable: %s\n", at,
                    text_escape(message, size));
            abort();
        }
    }
}
