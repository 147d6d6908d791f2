/* Counts similar log lines in a window of time. */
#include "base/repeats.h"

#include <inttypes.h>

#include "base/hash.h"

/* Hashes a line without the digits that are outside quotes. */
static uint64_t shape_of(const char *line)
{
    char shape[TEXT_CAPACITY];
    size_t length = 0;
    bool quoted = false;
    for (const char *at = line; *at != '\0' && length < sizeof shape; at++) {
        quoted ^= *at == '"' && (at == line || at[-1] != '\\');
        if (quoted || *at < '0' || *at > '9') {
            shape[length++] = *at;
        }
    }
    return hash_bytes(&(struct hash_key){0}, shape, length);
}

bool repeats_admit(struct repeats *repeats, int level, const char *line, uint64_t now_ms)
{
    if (repeats->kind_count == 0) {
        repeats->since_ms = now_ms;
    }
    uint64_t shape = shape_of(line);
    size_t index = 0;
    while (index < MIN(repeats->kind_count, REPEATS_KINDS) &&
           repeats->kinds[index].shape != shape) {
        index++;
    }
    struct line_kind *kind = &repeats->kinds[index];
    if (index == repeats->kind_count) {
        *kind = (struct line_kind){.shape = shape};
        repeats->kind_count++;
    }
    if (kind->count++ == repeats->most) {
        kind->level = level;
        kind->example = phrase_of("%s", line);
    }
    return kind->count <= repeats->most;
}

void repeats_review(struct repeats *repeats, uint64_t now_ms,
                    void (*print)(int level, const char *line))
{
    if (now_ms - repeats->since_ms < REPEATS_WINDOW_MS) {
        return;
    }
    for (size_t i = 0; i < repeats->kind_count; i++) {
        const struct line_kind *kind = &repeats->kinds[i];
        if (kind->count > repeats->most) {
            struct text line = {0};
            uint64_t count = kind->count - repeats->most;
            text_add(&line, "left out %" PRIu64 " more line%s %s: %s", count, PLURAL(count),
                     i < REPEATS_KINDS ? "like this" : "of many kinds, such as",
                     kind->example.chars);
            print(kind->level, line.chars);
        }
    }
    repeats->kind_count = 0;
}
