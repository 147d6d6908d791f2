/* Converts ranks, keys and text for a status. */
#include "server/core/status/parts.h"

Wire__Ranks *status_take_ranks(struct arena *arena, struct ranks *ranks, size_t most_runs)
{
    struct ranks start = {.run_count = MIN(ranks->run_count, most_runs)};
    start.runs = arena_copy(arena, ranks->runs, start.run_count * sizeof *start.runs);
    Wire__Ranks wire = wire_ranks(&start);
    arena->exhausted = arena->exhausted || ranks->incomplete;
    ranks_free(ranks);
    return arena_copy(arena, &wire, sizeof wire);
}

Wire__Ranks *status_copy_ranks(struct arena *arena, const struct ranks *ranks)
{
    return status_take_ranks(
        arena, &(struct ranks){.runs = ranks->runs, .run_count = ranks->run_count}, MOST_RUNS);
}

char *status_name_of_key(struct arena *arena, const struct entry *entry)
{
    ProtobufCBinaryData key = entry_key(entry);
    struct phrase name = memchr(key.data, '\0', key.len) != NULL
                             ? phrase_escaped(key.data, key.len, "")
                             : phrase_of("%.*s", (int)key.len, key.data);
    return arena_string(arena, name.chars);
}

bool status_has_spares(const struct job *job)
{
    const struct generation *running = job_running(job);
    return running != NULL && running->settings.launcher &&
           running->node_count == running->settings.max_nodes && generation_is_running(running);
}

size_t status_lines(struct arena *arena, ProtobufCBinaryData text, char ***lines)
{
    size_t most = 0;
    for (ProtobufCBinaryData rest = text; rest.len > 0; wire_take_line(&rest)) {
        most++;
    }
    *lines = NEW_LIST(arena, most);
    size_t count = 0;
    while (count < most && !arena->exhausted) {
        ProtobufCBinaryData line = wire_take_line(&text);
        struct text escaped = {0};
        text_add_escaped(&escaped, line.data, line.len);
        (*lines)[count++] = arena_string(arena, escaped.chars);
    }
    return count;
}
