/* Decides whether surviving workers can keep their ranks in a new generation. */
#include "server/core/members/survivors.h"

struct survivors *survivors_new(const Wire__Survivors *told)
{
    struct text reason = {0};
    text_add_printable(&reason, told->whole_restart);
    struct survivors *survivors = calloc(1, sizeof *survivors + reason.length + 1);
    if (survivors == NULL) {
        return NULL;
    }
    memcpy(survivors->whole_restart, reason.chars, reason.length);
    survivors->number = told->number;
    survivors->rank = told->rank;
    survivors->world_size = told->world_size;
    struct ranks ranks = {0};
    if (ranks_read_subset(told->ranks, told->world_size, &ranks)) {
        survivors->ranks = ranks_copy(&ranks);
    }
    if (survivors->ranks.incomplete) {
        survivors_free(survivors);
        return NULL;
    }
    return survivors;
}

void survivors_free(struct survivors *survivors)
{
    if (survivors != NULL) {
        ranks_free(&survivors->ranks);
        free(survivors);
    }
}

/* Survivors of an older generation have missed the training steps that their successors took. */
static bool are_recent(const struct survivors *survivors, const struct generation *generation)
{
    return survivors != NULL && survivors->number != 0 &&
           survivors->number + 1 == generation->number;
}

bool replacement_keeps(const struct survivor_plan *replacement, const struct generation *generation,
                       const struct participant *participant)
{
    return replacement->whole_restart.length == 0 &&
           are_recent(participant->survivors, generation) &&
           participant->survivors->rank == participant->first;
}

static void find_obstacle(const struct generation *generation, struct text *reason)
{
    for (uint32_t i = 0; i < generation->participant_count && reason->length == 0; i++) {
        const struct survivors *survivors = generation->participants[i]->survivors;
        if (!are_recent(survivors, generation)) {
            continue;
        }
        if (survivors->whole_restart[0] != '\0') {
            text_add(reason, "%s", survivors->whole_restart);
        } else if (survivors->world_size != generation->size) {
            text_add(reason, "the world has gone from %u ranks to %u", survivors->world_size,
                     generation->size);
        }
    }
}

void replacement_plan(const struct generation *generation, struct survivor_plan *replacement)
{
    *replacement = (struct survivor_plan){0};
    find_obstacle(generation, &replacement->whole_restart);
    struct ranks *replaced = &replacement->replaced;
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        if (!replacement_keeps(replacement, generation, participant)) {
            ranks_add_range(replaced, participant->first, participant->count);
            continue;
        }
        for (uint32_t rank = participant->first; rank < participant->first + participant->count;
             rank++) {
            if (ranks_index(&participant->survivors->ranks, rank) < 0) {
                ranks_add(replaced, rank);
            }
        }
    }
    if (replaced->incomplete) {
        text_fail(&replacement->whole_restart, "the store is out of memory");
    }
    replacement->has_survivors = !replaced->incomplete && replaced->count < generation->size;
}
