/* What must hold, whatever the faults. */
#include <assert.h>

#include "server/core/job.h"
#include "server/core/members/verdict.h"
#include "tests/sim/launchers/world.h"

/* The job's latest generation, as the batch on its way to the journal has it. */
static struct {
    struct generation_record generation;
    Wire__Notice__Verdict verdict;
    uint32_t exit_code;
    bool had_no_way;
    struct run_result ending;
} sealed;

static const struct generation_record *find_generation(uint64_t id)
{
    for (uint32_t i = 0; i < world.generation_count; i++) {
        if (world.generations[i].id == id) {
            return &world.generations[i];
        }
    }
    return NULL;
}

static struct run_record *run_of(uint64_t id)
{
    for (uint32_t i = 0; i < world.run_count; i++) {
        if (world.runs[i].id == id) {
            return &world.runs[i];
        }
    }
    assert(world.run_count < LENGTH(world.runs));
    world.runs[world.run_count] = (struct run_record){id, UNDECIDED};
    return &world.runs[world.run_count++];
}

/* ---- Holders ---- */

/* The members of its generation, and the spares that it has heard of or is about to. */
static uint32_t hosts_known_to(const host *node)
{
    if (node->worker_group == NULL) {
        uint32_t known = ~0U;
        for (uint32_t i = 0; i < world.generation_count; i++) {
            const struct generation_record *each = &world.generations[i];
            bool is_due = i + 1 >= node->number && (each->hosts >> node->index & 1) != 0;
            known &= is_due ? each->hosts | each->spares : ~0U;
        }
        return known;
    }
    uint32_t known = find_generation(workers_generation(node))->hosts;
    const struct fencing *fencing = &node->fsm->fencing;
    for (size_t i = 0; i < fencing->witness_count; i++) {
        known |= 1U << strtoul(strrchr(fencing->witnesses[i].address.name, '.') + 1, NULL, 10);
    }
    return known;
}

/* The exceptions in docs/guarantees.md. */
static bool may_overlap(const host *node, const struct generation_record *old,
                        const struct generation_record *new)
{
    const struct options *terms = &world.terms;
    bool was_fixed = terms->max_restarts == 0 && terms->min_nodes == terms->max_nodes;
    return old->run != new->run || (new->known_to >> node->index & 1) == 0 ||
           (was_fixed && node->was_ended);
}

void check_holders(void)
{
    EACH_LAUNCHER(a)
    {
        EACH_LAUNCHER(b)
        {
            if (workers_run(a) && workers_run(b)) {
                const struct generation_record *old = find_generation(workers_generation(a));
                const struct generation_record *new = find_generation(workers_generation(b));
                CHECK(HOLDERS, old >= new || may_overlap(a, old, new));
            }
        }
    }
}

static bool is_replaced(const Wire__Joined *joined)
{
    struct ranks replaced = {0};
    ranks_from_wire(joined->replaced, joined->world_size, &replaced);
    return ranks_index(&replaced, joined->rank) >= 0;
}

void check_start(host *node, const Wire__Joined *joined)
{
    CHECK(RERUN, node->run == 0 || node->run == joined->run);
    node->has_worked = true;
    CHECK(SURVIVORS, joined->replaced == NULL || is_replaced(joined) != joined->keeps_survivors);
    check_holders();
}

void check_rejoin(const Wire__Survivors *last, const Wire__Joined *joined)
{
    CHECK(SURVIVORS, joined->number == last->number + 1 && joined->rank == last->rank &&
                         joined->world_size == last->world_size && joined->replaced != NULL);
}

/*
 * A witness that is not yet up to date with the generation cannot speak for it. Nor can one that a
 * returning store has just named, so the workers then pause for a round trip.
 */
void check_pause(const host *node)
{
    enum {
        ROUND_TRIP_MS = 100
    };
    const struct fencing *own = &node->fsm->fencing;
    bool all_agree = own->over < own->number && world.now_ms > node->run_until_ms &&
                     world.now_ms > node->cut_short_ms + ROUND_TRIP_MS;
    EACH_LAUNCHER(other)
    {
        all_agree = all_agree && other->agent != NULL &&
                    other->heard_of_generation_ms + DEFAULT_LEASE_MS < node->run_until_ms &&
                    other->fsm->fencing.number == own->number &&
                    other->fsm->fencing.over == own->over;
    }
    CHECK(UNHARMED, !(world.only_store_faults && all_agree));
}

/* ---- Verdicts ---- */

static bool had_no_way(const struct job *job, uint32_t hosts)
{
    const struct options *terms = &world.terms;
    const struct generation *generation = job->generation;
    uint32_t usable = 0;
    bool lost_a_member = false;
    bool has_survivor = false;
    EACH_LAUNCHER(node)
    {
        bool is_member = (hosts >> node->index & 1) != 0;
        usable += !node->was_ended && node->agent != NULL && node->run == generation->run ? 1 : 0;
        lost_a_member = lost_a_member || (is_member && node->was_ended);
        has_survivor = has_survivor || (is_member && !node->was_ended && !node->has_crashed);
    }
    bool out_of_restarts = job->restarts == terms->max_restarts;
    if (generation->aborted != NULL) {
        return world.was_aborted;
    }
    if (terms->keep_survivors) {
        return !has_survivor || generation->given_up > 0;
    }
    return usable < terms->min_nodes ||
           (out_of_restarts && (lost_a_member || generation->cause.exit_code == CRASH_CODE));
}

static void count_swaps(const struct job *job)
{
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        const struct set_aside *entry = suspects_find(job, participant);
        host *node = &world.hosts[participant_process(participant)];
        bool is_set_aside = entry != NULL && entry->cause != NULL;
        tallies.swaps += is_set_aside && !node->is_set_aside ? 1 : 0;
        tallies.clearings += entry != NULL && !is_set_aside && node->is_set_aside ? 1 : 0;
        node->is_set_aside = is_set_aside;
    }
}

void check_sealed(struct core *core)
{
    const struct job *job = job_find(core, JOB);
    const struct generation *generation = job != NULL ? job->generation : NULL;
    sealed.generation = (struct generation_record){0};
    if (generation == NULL) {
        return;
    }
    sealed.generation = (struct generation_record){.id = generation->id, .run = generation->run};
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        sealed.generation.hosts |= 1U << generation->participants[i]->identity->process;
    }
    LIST_EACH (struct participant, spare, &job->rendezvous.wait_list, in_wait_list) {
        bool suffice = job->rendezvous.wait_count >= world.terms.min_nodes;
        sealed.generation.spares |= suffice ? 1U << spare->identity->process : 0;
    }
    count_swaps(job);
    sealed.verdict = generation->verdict;
    sealed.exit_code = generation->cause.exit_code;
    sealed.had_no_way = generation->verdict == WIRE__NOTICE__VERDICT__FAILED &&
                        had_no_way(job, sealed.generation.hosts);
    sealed.ending = job->last_run;
}

static void end_run(uint64_t id, Wire__Notice__Verdict verdict, uint32_t exit_code)
{
    struct run_record *run = run_of(id);
    if (run->exit_code == UNDECIDED) {
        bool succeeded = verdict == WIRE__NOTICE__VERDICT__SUCCEEDED;
        run->exit_code = succeeded ? 0 : (int)MAX(exit_code, 1);
        tallies.successes += succeeded ? 1 : 0;
        tallies.failures += verdict == WIRE__NOTICE__VERDICT__FAILED ? 1 : 0;
        tallies.takeovers += verdict == WIRE__NOTICE__VERDICT__FENCED ? 1 : 0;
    }
}

void check_committed(void)
{
    if (sealed.generation.id == 0) {
        return;
    }
    bool is_open = run_of(sealed.generation.run)->exit_code == UNDECIDED;
    if (find_generation(sealed.generation.id) == NULL) {
        CHECK(RERUN, is_open);
        assert(world.generation_count < LENGTH(world.generations));
        EACH_LAUNCHER(node)
        {
            bool knows = (hosts_known_to(node) & sealed.generation.hosts) != 0;
            sealed.generation.known_to |= knows ? 1U << node->index : 0;
        }
        world.generations[world.generation_count++] = sealed.generation;
        tallies.generations++;
    }
    if (sealed.ending.run != 0) {
        end_run(sealed.ending.run, sealed.ending.verdict, sealed.ending.exit_code);
    }
    if (is_open && sealed.verdict > WIRE__NOTICE__VERDICT__RESTART) {
        CHECK(WAY, sealed.verdict != WIRE__NOTICE__VERDICT__FAILED || sealed.had_no_way);
        end_run(sealed.generation.run, sealed.verdict, sealed.exit_code);
    }
}

void check_exits(void)
{
    const struct options *terms = &world.terms;
    bool uses_spares =
        !terms->keep_survivors && (terms->max_restarts > 0 || terms->min_nodes < terms->max_nodes);
    EACH_LAUNCHER(node)
    {
        if (node->run == 0 || node->was_ended || node->agent != NULL) {
            continue;
        }
        const struct run_record *run = run_of(node->run);
        bool is_remembered = run + 2 >= world.runs + world.run_count;
        bool was_useless = !uses_spares && !node->has_worked && run->exit_code == 0;
        CHECK(WAY, run->exit_code != UNDECIDED);
        CHECK(ALIKE, node->exit_code == run->exit_code ||
                         (node->exit_code == 1 && (was_useless || !is_remembered)));
    }
}
