/* Chooses the culprits and the cause of a failure from workers' exceptions and stalls. */
#include "server/core/status/fault.h"

#include "server/core/status/parts.h"
#include "server/core/status/samples.h"

enum {
    /* A rank that is less late may only be a little behind those whose network has failed. */
    LEAST_DELAY_MS = 1000
};

static void blame_exception(struct arena *arena, const struct generation *generation, uint32_t rank,
                            Wire__Inspection *inspection)
{
    const Wire__WorkerSample *worker = sample_of(generation, rank);
    inspection->culprits = status_copy_ranks(arena, RANK_RANGE(rank, 1));
    inspection->cause = arena_string(arena, PHRASE("raised %s", ESCAPED(worker->exception)));
    inspection->detail = worker->traceback;
}

/* Returns the first rank whose script raised an exception of its own, or -1. */
static int32_t first_to_fail(const struct generation *generation)
{
    int32_t first = -1;
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        if (sample_of(generation, rank)->state == WIRE__WORKER_SAMPLE__STATE__FAILED &&
            generation->members[rank].state != MEMBER_LOST &&
            (first < 0 ||
             sample_since_ms(generation, rank) < sample_since_ms(generation, (uint32_t)first))) {
            first = (int32_t)rank;
        }
    }
    return first;
}

/*
 * Returns the oldest stall of which `rank` is a suspect, or else the oldest of all. A mismatch
 * comes before any other kind.
 */
static const struct stall *stall_behind(const struct stalls *stalls, int32_t rank)
{
    const struct stall *found[2] = {NULL, NULL};
    for (size_t i = 0; i < stalls->count; i++) {
        const struct stall *stall = &stalls->items[i];
        bool suspects = rank >= 0 && stall->suspects.count > 0 &&
                        bsearch(&(uint32_t){(uint32_t)rank}, stall->suspects.items,
                                stall->suspects.count, sizeof(uint32_t), compare_uint32) != NULL;
        const struct stall *best = found[suspects];
        if (best == NULL || stall->kind == STALL_MISMATCH ||
            (best->kind != STALL_MISMATCH && stall->since_ms < best->since_ms)) {
            found[suspects] = stall;
        }
    }
    return found[true] != NULL ? found[true] : found[false];
}

/* Adds what the rank did to `cause`. Returns false if that is too little to blame it for. */
static bool add_fault(const struct generation *generation, const struct stall *stall, uint32_t rank,
                      const char *kind, struct text *cause)
{
    uint64_t waited_ms = generation->job->core->now_ms - stall->since_ms;
    if (stall->kind == STALL_MISMATCH) {
        text_add(cause, "disagreed with other ranks on %s", STALL(stall));
    } else if (strcmp(kind, "deadlock") == 0) {
        text_add(cause, "caused a deadlock with %s", STALL(stall));
    } else if (sample_of(generation, rank)->state == WIRE__WORKER_SAMPLE__STATE__BYSTANDER) {
        text_add(cause, "failed during %s, on which the other ranks agree", STALL(stall));
    } else if (!generation_is_alive(generation, rank) ||
               generation_participant(generation, rank)->session == NULL ||
               sample_of(generation, rank)->state == WIRE__WORKER_SAMPLE__STATE__EXITING) {
        text_add(cause, "ended without taking part in %s", STALL(stall));
    } else if (session_is_silent(generation_participant(generation, rank)->session)) {
        text_add(cause, "went silent, with its launcher, during %s", STALL(stall));
    } else {
        text_add(cause, "kept %s waiting for %s", STALL(stall), DURATION(waited_ms));
        return waited_ms >= LEAST_DELAY_MS;
    }
    return true;
}

static ProtobufCBinaryData summary_and_stack(struct arena *arena, const Wire__Diagnosis *diagnosis)
{
    struct text text = {0};
    text_add(&text, "%s\n", diagnosis->summary);
    for (size_t i = 0; diagnosis->stack != NULL && i < diagnosis->stack->n_frames; i++) {
        text_add(&text, "  %s\n", diagnosis->stack->frames[i]);
    }
    return wire_bytes(arena_copy(arena, text.chars, text.length), text.length);
}

/*
 * A wait with no known peer suspects all ranks that are in no collective. Returns those of them
 * that wait for no key either, or else all.
 */
static Wire__Ranks *narrow_suspects(struct arena *arena, const struct rank_states *states,
                                    const struct ranks *suspects)
{
    struct ranks busy = {0};
    RANKS_EACH (each, suspects) {
        if ((states->flags[each.rank] & RANK_WAITING) == 0) {
            ranks_add(&busy, each.rank);
        }
    }
    Wire__Ranks *narrowed = status_copy_ranks(arena, busy.count > 0 ? &busy : suspects);
    ranks_free(&busy);
    return narrowed;
}

void fault_describe(struct arena *arena, const struct rank_states *states,
                    Wire__Inspection *inspection)
{
    const struct generation *generation = states->generation;
    const Wire__Diagnosis *diagnosis = inspection->diagnosis;
    int32_t rank = first_to_fail(generation);
    if (rank >= 0) {
        blame_exception(arena, generation, (uint32_t)rank, inspection);
        return;
    }
    if (states->stalls.count == 0 || diagnosis == NULL || arena->exhausted) {
        return;
    }
    struct ranks culprits = {0};
    ranks_from_wire(diagnosis->ranks, generation->size, &culprits);
    RANKS_EACH (each, &culprits) {
        const Wire__WorkerSample *worker = sample_of(generation, each.rank);
        if (worker->exception[0] != '\0' &&
            worker->state != WIRE__WORKER_SAMPLE__STATE__BYSTANDER) {
            blame_exception(arena, generation, each.rank, inspection);
            return;
        }
    }
    rank = culprits.count > 0 ? (int32_t)ranks_at(&culprits, 0) : -1;
    const struct stall *stall = stall_behind(&states->stalls, rank);
    Wire__Ranks *blamed = diagnosis->ranks;
    if (rank >= 0 && stall->position == NULL) {
        blamed = narrow_suspects(arena, states, &culprits);
        ranks_from_wire(blamed, generation->size, &culprits);
        rank = culprits.count > 0 ? (int32_t)ranks_at(&culprits, 0) : -1;
    }
    struct text cause = {0};
    if (rank < 0) {
        text_add(&cause, "waited %s in %s, for which no rank was late",
                 DURATION(generation->job->core->now_ms - stall->since_ms), STALL(stall));
    } else if (add_fault(generation, stall, (uint32_t)rank, diagnosis->kind, &cause)) {
        inspection->culprits = blamed;
    }
    inspection->cause = arena_string(arena, cause.chars);
    inspection->detail = summary_and_stack(arena, diagnosis);
}
