/* Joins, collectives and meetings, and what their replies must have in common. */
#include "tests/sim/sim.h"

enum {
    MOST_RANKS = 3, /* To a client. */
    JOIN_MS = 5 * 60 * 1000,
    /* Larger than an outcome that the journal copies, in an allgather of a few ranks. */
    PAYLOAD_SIZE = 16
};

static uint32_t bits(uint32_t first, uint32_t count)
{
    return ((1U << count) - 1) << first;
}

static uint32_t pick_timeout(struct sim *sim)
{
    return sim_chance(sim, 25) ? 20 + sim_pick(sim, 200) : 5000;
}

static void on_joined(struct lane *lane, const Wire__Reply *reply)
{
    struct client *client = lane->client;
    struct sim *sim = client->sim;
    struct job *job = client->job;
    const Wire__Joined *joined = reply->joined;
    if (joined == NULL) {
        /* The world formed, and gave this client up before it heard so. */
        CHECK(sim, LEASE, client->longest_silence_ms >= LEASE_MS);
        client_stop(client, true);
        return;
    }
    job->generation = job->generation != 0 ? job->generation : joined->generation;
    if (joined->generation != job->generation) {
        /* Given up as above, it has formed another world with a join that the network held back. */
        CHECK(sim, SURVIVE, client->longest_silence_ms >= LEASE_MS);
        client_stop(client, true);
        return;
    }
    /* The claims add up to the world, so ranks that fit in it and do not overlap leave no gap. */
    CHECK(sim, RANKS, joined->world_size == job->size);
    CHECK(sim, RANKS, joined->rank + client->count <= job->size);
    CHECK(sim, RANKS, (job->seated & bits(joined->rank, client->count)) == 0);
    job->seated |= bits(joined->rank, client->count);
    client->rank = joined->rank;
    client->member = true;
    for (size_t i = 0; i < LANES; i++) {
        sim_after(sim, &client->lanes[i].think, sim_pick(sim, 20));
    }
}

void join(struct lane *lane)
{
    struct client *client = lane->client;
    struct phrase host = phrase_of("n%u", sim_pick(client->sim, 4));
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = host.chars;
    join.count = client->count;
    join.world_size = client->job->size;
    client_send(lane, REQUEST(JOIN, join, &join), JOIN_MS, on_joined);
}

/* What a rank gives to an allgather tells the instance too, so that a mix-up shows. */
static uint8_t payload_of(const struct job *job, const struct instance *instance, uint32_t rank)
{
    return (uint8_t)(rank + 20 * (size_t)(instance - job->instances[0]));
}

static void check_allgather(struct lane *lane, const Wire__Reply *reply)
{
    const struct job *job = lane->client->job;
    bool whole = reply->data.len == (size_t)job->size * PAYLOAD_SIZE;
    for (uint32_t i = 0; i < reply->data.len && whole; i++) {
        whole = reply->data.data[i] == payload_of(job, lane->instance, i / PAYLOAD_SIZE);
    }
    CHECK(lane->client->sim, AGREE, whole);
}

/* Odd and even ranks part, and keep their order. */
static void check_split(struct lane *lane, const Wire__Places *places)
{
    const struct client *client = lane->client;
    CHECK(client->sim, AGREE, places != NULL && places->n_groups == client->count);
    for (uint32_t i = 0; places != NULL && i < places->n_groups; i++) {
        uint32_t color = (client->rank + i) % 2;
        uint64_t *group = &lane->instance->groups[color];
        *group = *group != 0 ? *group : places->groups[i];
        CHECK(client->sim, AGREE, places->groups[i] == *group);
        CHECK(client->sim, RANKS, places->ranks[i] == (client->rank + i) / 2);
        CHECK(client->sim, RANKS, places->sizes[i] == (client->job->size + 1 - color) / 2);
    }
}

static void on_concluded(struct lane *lane, const Wire__Reply *reply)
{
    struct sim *sim = lane->client->sim;
    struct instance *instance = lane->instance;
    if (instance->outcome == NULL) {
        instance->outcome = reply;
        *(reply->error == NULL ? &sim->tallies->completed : &sim->tallies->failed) += 1;
    }
    const Wire__Error *first = instance->outcome->error;
    CHECK(sim, EARLY,
          reply->error != NULL || instance->arrived == bits(0, lane->client->job->size));
    CHECK(sim, AGREE, code_of(reply) == code_of(instance->outcome));
    CHECK(sim, AGREE,
          first == NULL || reply->error == NULL ||
              strcmp(first->message, reply->error->message) == 0);
    CHECK(sim, SANE,
          reply->error == NULL || code_of(reply) == WIRE__CODE__TIMEOUT ||
              code_of(reply) == WIRE__CODE__PEER_LOST || code_of(reply) == WIRE__CODE__PEER_FAILED);
    if (reply->error == NULL && instance->kind == WIRE__ARRIVE__KIND__ALLGATHER) {
        check_allgather(lane, reply);
    } else if (reply->error == NULL && instance->kind == WIRE__ARRIVE__KIND__SPLIT) {
        check_split(lane, reply->places);
    }
}

void arrive(struct lane *lane)
{
    struct client *client = lane->client;
    struct job *job = client->job;
    uint32_t name = job->order[client->rounds++];
    lane->instance = &job->instances[name][client->arrivals[name]++];
    lane->instance->arrived |= bits(client->rank, client->count);

    uint32_t ranks[MOST_RANKS];
    int32_t colors[MOST_RANKS];
    uint8_t bytes[MOST_RANKS][PAYLOAD_SIZE];
    ProtobufCBinaryData payloads[MOST_RANKS];
    for (uint32_t i = 0; i < client->count; i++) {
        ranks[i] = client->rank + i;
        colors[i] = (int32_t)ranks[i] % 2;
        memset(bytes[i], payload_of(job, lane->instance, ranks[i]), PAYLOAD_SIZE);
        payloads[i] = wire_bytes(bytes[i], PAYLOAD_SIZE);
    }
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.name = (char[]){(char)('a' + name), '\0'};
    arrive.kind = lane->instance->kind;
    arrive.n_ranks = arrive.n_colors = arrive.n_keys = arrive.n_payloads = client->count;
    arrive.ranks = ranks;
    arrive.colors = arrive.keys = colors;
    arrive.payloads = payloads;
    Wire__Request *request = REQUEST(ARRIVE, arrive, &arrive);
    request->generation = job->generation;
    client_send(lane, request, pick_timeout(client->sim), on_concluded);
}

static void on_met(struct lane *lane, const Wire__Reply *reply)
{
    const struct job *job = lane->client->job;
    CHECK(lane->client->sim, SANE, reply->error == NULL || code_of(reply) == WIRE__CODE__TIMEOUT);
    CHECK(lane->client->sim, EARLY,
          reply->error != NULL || job->met[lane->expected] == job->client_count);
}

/* PyTorch's barrier, which would release early if a resend counted again. */
void meet(struct lane *lane)
{
    struct client *client = lane->client;
    lane->expected = client->meetings++;
    client->job->met[lane->expected]++;
    uint8_t key = (uint8_t)lane->expected;
    Wire__Request *request = REQUEST(MEET, meet,
                                     MESSAGE(Meet, meet, .key = wire_bytes(&key, 1),
                                             .size = client->job->client_count, .counted = true));
    request->generation = client->job->generation;
    client_send(lane, request, pick_timeout(client->sim), on_met);
}
