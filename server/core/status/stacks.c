/* Groups ranks by their stacks. */
#include "server/core/status/stacks.h"

#include "server/core/status/diagnosis.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"

enum {
    MOST_STACKS = 256,
    SEARCHED_RANKS = 64
};

struct ranked_stack {
    ProtobufCBinaryData text;
    uint32_t rank;
};

/* The ranks that have the same stack. They are adjacent once sorted. */
struct stack_group {
    const struct ranked_stack *first;
    uint32_t count;
};

static Wire__Stack *describe(struct arena *arena, const struct generation *generation,
                             struct stack_group group)
{
    struct ranks ranks = {0};
    for (uint32_t i = 0; i < group.count; i++) {
        ranks_add(&ranks, group.first[i].rank);
    }
    struct text who = {0};
    uint32_t rank = group.first->rank;
    uint32_t pid = sample_pid(generation, rank);
    if (group.count == 1 && pid != 0) {
        text_add(&who, "rank %u (%s, pid %u)", rank,
                 ESCAPED(generation_participant(generation, rank)->host), pid);
    } else {
        diagnose_ranks(generation, &ranks, &who);
    }
    Wire__Stack stack = WIRE__STACK__INIT;
    stack.rank_count = group.count;
    stack.ranks = status_take_ranks(arena, &ranks, MOST_RUNS);
    stack.who = arena_string(arena, who.chars);
    stack.n_frames = status_lines(arena, group.first->text, &stack.frames);
    return arena_copy(arena, &stack, sizeof stack);
}

Wire__Stack *stacks_first(struct arena *arena, const struct generation *generation,
                          const struct ranks *ranks, uint64_t wait_began_ms)
{
    uint32_t searched = 0;
    RANKS_EACH (each, ranks) {
        struct ranked_stack stack = {sample_stack(generation, each.rank, wait_began_ms), each.rank};
        if (stack.text.len > 0) {
            return describe(arena, generation, (struct stack_group){&stack, 1});
        }
        if (++searched == SEARCHED_RANKS) {
            break;
        }
    }
    return NULL;
}

static ProtobufCBinaryData stack_or_reason(const struct generation *generation, uint32_t rank)
{
    const struct participant *participant = generation_participant(generation, rank);
    ProtobufCBinaryData stack = sample_stack(generation, rank, UINT64_MAX);
    const char *reason = "(its launcher did not answer)";
    if (!generation_is_alive(generation, rank)) {
        reason = "(it has exited)";
    } else if (!participant->settings.launcher) {
        reason = "(it runs without muster-run, which is what looks into workers)";
    } else if (stack.len > 0 && participant->awaited_sample == 0 &&
               participant_is_heard(participant)) {
        return stack;
    }
    return wire_bytes(reason, strlen(reason));
}

static int compare_stacks(const void *left, const void *right)
{
    const struct ranked_stack *a = left;
    const struct ranked_stack *b = right;
    int order = COMPARE(a->text.len, b->text.len);
    if (order == 0 && a->text.data != b->text.data) {
        order = memcmp(a->text.data, b->text.data, a->text.len);
    }
    return order != 0 ? order : COMPARE(a->rank, b->rank);
}

static int compare_groups(const void *left, const void *right)
{
    const struct stack_group *a = left;
    const struct stack_group *b = right;
    return a->count != b->count ? COMPARE(a->count, b->count)
                                : COMPARE(a->first->rank, b->first->rank);
}

void stacks_group(struct arena *arena, const struct generation *generation,
                  const struct ranks *ranks, Wire__Inspection *inspection)
{
    struct ranked_stack *all = arena_alloc(arena, ranks->count * sizeof *all);
    struct stack_group *groups = arena_alloc(arena, ranks->count * sizeof *groups);
    inspection->stacks = NEW_LIST(arena, MOST_STACKS);
    if (arena->exhausted) {
        return;
    }
    size_t count = 0;
    RANKS_EACH (each, ranks) {
        all[count++] = (struct ranked_stack){stack_or_reason(generation, each.rank), each.rank};
    }
    qsort(all, count, sizeof *all, compare_stacks);
    uint32_t group_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || !wire_bytes_equal(all[i].text, all[i - 1].text)) {
            groups[group_count++] = (struct stack_group){.first = &all[i]};
        }
        groups[group_count - 1].count++;
    }
    qsort(groups, group_count, sizeof *groups, compare_groups);
    inspection->stack_count = group_count;
    /* If some must be left out, the commonest is not among them. */
    for (uint32_t i = 0; i < MIN(group_count, MOST_STACKS) && !arena->exhausted; i++) {
        struct stack_group group = groups[i + 1 < MOST_STACKS ? i : group_count - 1];
        inspection->stacks[inspection->n_stacks++] = describe(arena, generation, group);
    }
}
