/* Matches spares to vacant places by topology. */
#include "server/core/members/spares.h"

#include "proto/topology.h"

enum {
    /* Beyond this, most of the job is new, and sorting by labels places it as well. */
    MOST_COMPARISONS = 1 << 18
};

unsigned participants_closeness(const struct participant *a, const struct participant *b)
{
    bool same_domain =
        a->nvlink_domain[0] != '\0' && strcmp(a->nvlink_domain, b->nvlink_domain) == 0;
    return topology_shared_labels(a->topology, b->topology) + (same_domain ? LONGEST_NAME : 0);
}

/* Nothing is closer to a place than the host that had it. */
static unsigned closeness_to_place(const struct participant *spare,
                                   const struct participant *vacancy)
{
    bool same_host = strcmp(spare->host, vacancy->host) == 0;
    return participants_closeness(spare, vacancy) + (same_host ? 2 * LONGEST_NAME : 0);
}

static int compare_hosts(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left;
    const struct participant *b = *(struct participant *const *)right;
    int order = text_compare_natural(a->host, b->host);
    return order != 0 ? order : COMPARE(a->arrival, b->arrival);
}

/* Lists the last generation's launchers that are not back, and returns their number. */
static size_t find_vacancies(const struct job *job, const struct participant **vacancies)
{
    const struct generation *last = job->generation;
    memcpy(vacancies, last->participants, last->participant_count * sizeof(struct participant *));
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        uint32_t place = (uint32_t)(participant->node_pin != UNPINNED ? participant->node_pin
                                                                      : participant->last_node);
        if (place < last->participant_count) {
            vacancies[place] = NULL;
        }
    }
    size_t count = 0;
    for (uint32_t i = 0; i < last->participant_count; i++) {
        if (vacancies[i] != NULL) {
            vacancies[count++] = vacancies[i];
        }
    }
    return count;
}

void spares_take_places(const struct job *job, struct participant **spares, size_t count,
                        size_t room)
{
    const struct participant **vacancies =
        calloc(job->generation->participant_count, sizeof(struct participant *));
    size_t vacant = vacancies != NULL ? find_vacancies(job, vacancies) : 0;
    qsort(spares, count, sizeof(struct participant *), compare_hosts);
    /* Each round makes the matches of one closeness, and finds the next lower that occurs. */
    unsigned wanted = vacant * count <= MOST_COMPARISONS ? UINT32_MAX : 0;
    for (unsigned next = 0; wanted > 0; wanted = next, next = 0) {
        for (size_t v = 0; v < vacant; v++) {
            for (size_t s = 0; s < count && room > 0 && vacancies[v] != NULL; s++) {
                bool fits = spares[s]->last_node == UNPINNED &&
                            spares[s]->count * job->generation->threads == vacancies[v]->count &&
                            strcmp(spares[s]->role, vacancies[v]->role) == 0;
                unsigned closeness = fits ? closeness_to_place(spares[s], vacancies[v]) : 0;
                if (closeness < wanted) {
                    next = MAX(next, closeness);
                } else {
                    spares[s]->last_node = (int32_t)vacancies[v]->node;
                    vacancies[v] = NULL;
                    room--;
                }
            }
        }
    }
    free(vacancies);
}
