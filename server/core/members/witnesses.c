/* Appoints witnesses among members and spares. */
#include "server/core/members/witnesses.h"

#include "server/core/job.h"
#include "server/core/members/master.h"

static bool add(struct witness_list *list, const struct claim *claim)
{
    if (claim->offer == NULL || claim->offer->witness.port == 0) {
        return false;
    }
    list->items[list->count] = claim->offer->witness;
    list->pointers[list->count] = &list->items[list->count];
    list->count++;
    return true;
}

/*
 * Spreads the witnesses evenly over the ranks. Ranks follow the topology, so one outage seldom
 * takes them all.
 */
void witnesses_appoint(struct generation *generation, struct witness_list *list)
{
    uint64_t last = generation->claim_count - 1;
    uint64_t steps = MIN(last, MOST_MEMBER_WITNESSES - 1);
    for (uint64_t step = 0; step <= steps; step++) {
        struct claim *claim = generation->claims[step == 0 ? 0 : step * last / steps];
        Wire__Index *node = &list->nodes[list->count];
        claim->is_witness = add(list, claim);
        if (claim->is_witness) {
            wire__index__init(node);
            node->value = claim->node;
            list->items[list->count - 1].node = node;
        }
    }
}

static bool spares_suffice(const struct job *job)
{
    const struct terms *terms = &job->generation->terms;
    return generation_is_running(job->generation) && !terms->keep_survivors &&
           !job->lobby.is_next_run && job->lobby.claim_count >= terms->min_nodes;
}

void witnesses_among_spares(const struct job *job, struct witness_list *list)
{
    uint32_t left = spares_suffice(job) ? MOST_SPARE_WITNESSES : 0;
    LIST_EACH (struct claim, spare, &job->lobby.claims, in_lobby) {
        if (left-- == 0) {
            return;
        }
        add(list, spare);
    }
}

bool witnesses_include_latest_spare(const struct job *job)
{
    return spares_suffice(job) &&
           job->lobby.claim_count <= MAX(job->generation->terms.min_nodes, MOST_SPARE_WITNESSES);
}

/*
 * If some member was not given up, a witness among the members was not, and it left only after its
 * promises had expired.
 */
bool witnesses_have_released(const struct job *job)
{
    const struct generation *last = job->generation;
    if (last->given_up < last->claim_count) {
        return true;
    }
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (claim->terms.join_timeout_ms != 0 && claim->released < last->number) {
            return false;
        }
    }
    return true;
}
