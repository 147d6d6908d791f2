/* What each client does: it joins, mixes keys and collectives on every lane, and leaves. */
#include <stdio.h>

#include "tests/sim/sim.h"

static void on_left(struct lane *lane, const Wire__Reply *reply)
{
    CHECK(lane->client->sim, ONCE, reply->error == NULL);
    client_stop(lane->client, true);
}

static void finish(struct lane *lane)
{
    struct client *client = lane->client;
    lane->finished = true;
    for (size_t i = 0; i < LANES; i++) {
        if (!client->lanes[i].finished) {
            return;
        }
    }
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.all = true;
    Wire__Request *request = REQUEST(LEAVE, leave, &leave);
    request->generation = client->job->generation;
    client_send(lane, request, 0, on_left);
}

static void on_think(struct timer *timer)
{
    struct lane *lane = OWNER(timer, struct lane, think);
    struct client *client = lane->client;
    if (lane->steps > 0 && sim_chance(client->sim, 70)) {
        lane->steps--;
        use_keys(lane);
    } else if (client->meetings < MEETINGS &&
               client->rounds > (client->meetings + 1) * ROUNDS / (MEETINGS + 1)) {
        meet(lane);
    } else if (client->rounds < ROUNDS) {
        arrive(lane);
    } else {
        finish(lane);
    }
}

/* The visitor counts, goes, and comes back once nothing of its own can be left in the network. */
static void on_visit(struct timer *timer)
{
    struct lane *lane = OWNER(timer, struct lane, think);
    struct client *client = lane->client;
    if (lane->steps > 0) {
        if (lane->finished) {
            lane->finished = false;
            client_start(client);
        }
        lane->steps--;
        add_own(lane);
        return;
    }
    client_stop(client, true);
    lane->finished = true;
    if (client->sessions++ == 0) {
        lane->steps = 1;
        sim_after(client->sim, timer, 2 * (uint64_t)LONGEST_STALL_MS);
    }
}

static void start_visitor(struct sim *sim, struct job *job)
{
    struct client *client = &job->clients[job->client_count];
    *client = (struct client){.sim = sim, .job = job, .index = job->client_count};
    for (size_t i = 0; i < LANES; i++) {
        client->lanes[i] = (struct lane){
            .client = client, .think = {.fire = on_visit}, .steps = MOST_STEPS, .finished = true};
    }
    sim_after(sim, &client->lanes[LANES - 1].think, 0); /* That one uses the job's keys. */
}

void workload_start(struct sim *sim, struct job *job)
{
    static const Wire__Arrive__Kind KINDS[] = {
        WIRE__ARRIVE__KIND__BARRIER, WIRE__ARRIVE__KIND__ALLGATHER, WIRE__ARRIVE__KIND__SPLIT};
    snprintf(job->name, sizeof job->name, "job%d", (int)(job - sim->jobs));
    for (size_t round = 0; round < ROUNDS; round++) {
        job->order[round] = sim_pick(sim, NAMES);
        for (size_t name = 0; name < NAMES; name++) {
            job->instances[name][round].kind = KINDS[sim_pick(sim, LENGTH(KINDS))];
        }
    }
    job->client_count = 2 + sim_pick(sim, MOST_CLIENTS - 1);
    for (uint32_t i = 0; i < job->client_count; i++) {
        struct client *client = &job->clients[i];
        *client =
            (struct client){.sim = sim, .job = job, .index = i, .count = 1 + sim_pick(sim, 3)};
        client->onlooker = sim_chance(sim, 10);
        job->size += client->count;
        for (size_t lane = 0; lane < LANES; lane++) {
            client->lanes[lane] =
                (struct lane){.client = client, .think = {.fire = on_think}, .steps = MOST_STEPS};
        }
    }
    for (uint32_t i = 0; i < job->client_count; i++) {
        client_start(&job->clients[i]);
        join(&job->clients[i].lanes[0]);
    }
    start_visitor(sim, job);
}
