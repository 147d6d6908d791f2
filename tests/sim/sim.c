/* One run: sets it up, deals the faults, and lets time pass until nothing is left. */
#include "tests/sim/sim.h"

#include <assert.h>

enum {
    MOST_FAULTS = 16,
    END_OF_TIME_MS = 3600 * 1000
};

uint32_t sim_pick(struct sim *sim, uint32_t bound)
{
    sim->random++;
    return (uint32_t)(hash_bytes(&(struct hash_key){{sim->seed, 0}}, &sim->random, 8) % bound);
}

bool sim_chance(struct sim *sim, uint32_t percent)
{
    return sim_pick(sim, 100) < percent;
}

void *sim_alloc(struct sim *sim, size_t size)
{
    void *memory = arena_alloc(&sim->arena, size);
    assert(memory != NULL);
    return memset(memory, 0, size);
}

void sim_after(struct sim *sim, struct timer *timer, uint64_t ms)
{
    timer_set(&sim->timers, timer, sim->now_ms + ms);
}

void sim_troubled_for(struct sim *sim, uint64_t ms)
{
    sim->calm_ms = MAX(sim->calm_ms, sim->now_ms + ms);
}

static void trouble_client(struct sim *sim, struct client *client)
{
    uint32_t fault = sim_pick(sim, 20);
    if (fault < 8) {
        sim->tallies->cuts++;
        network_cut(client->connection);
    } else if (fault < 13) {
        sim->tallies->stalls++;
        network_stall(client->connection, sim_pick(sim, LONGEST_STALL_MS));
    } else if (fault < 18) {
        sim->tallies->resends++;
        client_resend(&client->lanes[sim_pick(sim, LANES)], sim_chance(sim, 30));
    } else if (fault < 19 && client->member) {
        sim->tallies->deaths++;
        client_stop(client, false);
    } else {
        /* The whole process stands still, perhaps for longer than its lease. */
        network_cut(client->connection);
        client_receive(client, NULL);
        uint32_t pause_ms = sim_pick(sim, 2 * LEASE_MS);
        sim_after(sim, &client->dial, pause_ms);
        sim_troubled_for(sim, pause_ms);
    }
}

static void on_fault(struct timer *timer)
{
    struct sim *sim = OWNER(timer, struct sim, fault);
    struct job *job = &sim->jobs[sim_pick(sim, sim->job_count)];
    struct client *client = &job->clients[sim_pick(sim, job->client_count + 1)];
    struct store *store = store_leading(sim);
    bool serving = store != NULL && store->paused_until_ms <= sim->now_ms;
    if (serving && sim->durability != CORE_VOLATILE && sim_chance(sim, 35)) {
        if (sim->durability == CORE_SHARED && sim_chance(sim, 70)) {
            store_fail_over(store);
        } else {
            store_crash(store);
        }
    } else if (serving && client->connection != NULL) {
        trouble_client(sim, client);
    }
    sim->faults_left -= serving ? 1 : 0;
    if (sim->faults_left > 0) {
        sim_after(sim, timer, 1 + sim_pick(sim, sim_chance(sim, 70) ? 100 : 2000));
    }
}

void sim_run(uint64_t seed, struct tallies *tallies)
{
    static const enum core_durability MODES[] = {CORE_VOLATILE, CORE_DURABLE, CORE_DURABLE,
                                                 CORE_SHARED, CORE_SHARED};
    struct sim *sim =
        &(struct sim){.seed = seed, .now_ms = 1, .tallies = tallies, .fault = {.fire = on_fault}};
    list_init(&sim->connections);
    sim->durability = MODES[sim_pick(sim, LENGTH(MODES))];
    stores_start(sim);
    sim->job_count = 1 + sim_pick(sim, MOST_JOBS);
    for (uint32_t i = 0; i < sim->job_count; i++) {
        workload_start(sim, &sim->jobs[i]);
    }
    sim->faults_left = 1 + sim_pick(sim, MOST_FAULTS);
    sim_after(sim, &sim->fault, sim_pick(sim, 200));

    while (sim->timers.first != NULL && sim->now_ms < END_OF_TIME_MS) {
        sim->now_ms = sim->timers.first->due_ms;
        timers_fire(&sim->timers, sim->now_ms);
    }
    CHECK(sim, ENDS, sim->timers.first == NULL);
    /* Sessions and jobs have run out, which leaves the store's own record. */
    CHECK(sim, JOURNAL, standin_journal_count(&sim->journal) <= 1);
    for (size_t i = 0; i < LENGTH(sim->stores); i++) {
        store_stop(&sim->stores[i]);
    }
    standin_journal_free(&sim->journal);
    arena_free(&sim->arena);
}
