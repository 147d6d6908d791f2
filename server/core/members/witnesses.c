/* Appoints witnesses among members and spares. */
#include "server/core/members/witnesses.h"

#include "server/core/job.h"
#include "server/core/members/master.h"

static bool add(struct witness_list *list, const struct participant *participant)
{
    if (participant->offer == NULL || participant->offer->witness.port == 0) {
        return false;
    }
    list->items[list->count] = participant->offer->witness;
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
    uint64_t last = generation->participant_count - 1;
    uint64_t steps = MIN(last, MOST_MEMBER_WITNESSES - 1);
    for (uint64_t step = 0; step <= steps; step++) {
        struct participant *participant =
            generation->participants[step == 0 ? 0 : step * last / steps];
        Wire__Index *node = &list->nodes[list->count];
        participant->is_witness = add(list, participant);
        if (participant->is_witness) {
            wire__index__init(node);
            node->value = participant->node;
            list->items[list->count - 1].node = node;
        }
    }
}

static bool spares_suffice(const struct job *job)
{
    const struct rendezvous_settings *settings = &job->generation->settings;
    return generation_is_running(job->generation) && !settings->keep_survivors &&
           !job->rendezvous.is_next_run && job->rendezvous.wait_count >= settings->min_nodes;
}

void witnesses_among_spares(const struct job *job, struct witness_list *list)
{
    uint32_t left = spares_suffice(job) ? MOST_SPARE_WITNESSES : 0;
    LIST_EACH (struct participant, spare, &job->rendezvous.wait_list, in_wait_list) {
        if (left-- == 0) {
            return;
        }
        add(list, spare);
    }
}

bool witnesses_include_latest_spare(const struct job *job)
{
    return spares_suffice(job) &&
           job->rendezvous.wait_count <=
               MAX(job->generation->settings.min_nodes, MOST_SPARE_WITNESSES);
}

/*
 * If some member was not given up, a witness among the members was not, and it left only after its
 * promises had expired.
 */
bool witnesses_have_released(const struct job *job)
{
    const struct generation *last = job->generation;
    if (last->given_up < last->participant_count) {
        return true;
    }
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (participant->settings.join_timeout_ms != 0 && participant->released < last->number) {
            return false;
        }
    }
    return true;
}
