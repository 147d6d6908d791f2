/*
 * Key requests and their checks. A lane's own keys have one right answer: less means that an
 * acknowledged write was lost, and more that one was applied twice.
 */
#include "tests/sim/sim.h"

static ProtobufCBinaryData own_key(struct lane *lane, char what)
{
    uint8_t *key = sim_alloc(lane->client->sim, 3);
    key[0] = (uint8_t)what;
    key[1] = (uint8_t)lane->client->index;
    key[2] = (uint8_t)(lane - lane->client->lanes);
    return wire_bytes(key, 3);
}

/* Some lanes use the job's keys, the others the generation's. */
static void ask(struct lane *lane, Wire__Request *request, int64_t expected,
                void (*answered)(struct lane *lane, const Wire__Reply *reply))
{
    request->generation = lane == lane->client->lanes ? lane->client->job->generation : 0;
    lane->expected = expected;
    client_send(lane, request, 0, answered);
}

static void check_count(struct lane *lane, int64_t count)
{
    CHECK(lane->client->sim, SURVIVE, count >= lane->expected);
    CHECK(lane->client->sim, ONCE, count <= lane->expected);
}

static uint32_t first_number(const Wire__Reply *reply)
{
    uint32_t number = 0;
    if (reply->n_values > 0 && reply->values[0].len == sizeof number) {
        memcpy(&number, reply->values[0].data, sizeof number);
    }
    return number;
}

static void on_done(struct lane *lane, const Wire__Reply *reply)
{
    CHECK(lane->client->sim, SANE, reply->error == NULL);
}

static void on_number(struct lane *lane, const Wire__Reply *reply)
{
    check_count(lane, reply->number);
}

void add_own(struct lane *lane)
{
    ask(lane, REQUEST(ADD, add, MESSAGE(Add, add, .key = own_key(lane, 'n'), .amount = 1)),
        ++lane->counter, on_number);
}

static void on_swapped(struct lane *lane, const Wire__Reply *reply)
{
    check_count(lane, first_number(reply));
    CHECK(lane->client->sim, ONCE, reply->flag || first_number(reply) != lane->expected);
}

static void swap_own(struct lane *lane)
{
    uint32_t old = lane->swaps++;
    Wire__CompareSet *swap = MESSAGE(CompareSet, compare_set, .key = own_key(lane, 's'),
                                     .expected = wire_bytes(&old, sizeof old),
                                     .desired = wire_bytes(&lane->swaps, sizeof old),
                                     .if_missing = old == 0, .if_equal = true);
    ask(lane, REQUEST(COMPARE_SET, compare_set, swap), lane->swaps, on_swapped);
}

static void append_own(struct lane *lane)
{
    lane->appends++;
    Wire__Pair *pair = MESSAGE(Pair, pair, .key = own_key(lane, 'l'), .value = wire_bytes("x", 1));
    ask(lane, REQUEST(APPEND, append, pair), 0, on_done);
}

static void on_length(struct lane *lane, const Wire__Reply *reply)
{
    check_count(lane, reply->n_values > 0 ? (int64_t)reply->values[0].len : -1);
}

static void read_own(struct lane *lane)
{
    ProtobufCBinaryData key = own_key(lane, 'l');
    ask(lane, REQUEST(GET, get, MESSAGE(Get, get, .n_keys = 1, .keys = &key, .or_empty = true)),
        lane->appends, on_length);
}

static void on_removed(struct lane *lane, const Wire__Reply *reply)
{
    CHECK(lane->client->sim, ONCE, reply->flag == (lane->expected > 0));
}

static void remove_own(struct lane *lane)
{
    ask(lane, REQUEST(REMOVE, remove, MESSAGE(Key, key, .key = own_key(lane, 'l'))), lane->appends,
        on_removed);
    lane->appends = 0;
}

static void on_own_item(struct lane *lane, const Wire__Reply *reply)
{
    check_count(lane, first_number(reply));
    CHECK(lane->client->sim, ONCE, reply->number == lane->pushes - lane->pops + 1);
}

static void queue_own(struct lane *lane)
{
    ProtobufCBinaryData queue = own_key(lane, 'q');
    if (lane->pushes > lane->pops && sim_chance(lane->client->sim, 50)) {
        ask(lane, REQUEST(POP, pop, MESSAGE(Key, key, .key = queue)), ++lane->pops, on_own_item);
        return;
    }
    lane->pushes++;
    ProtobufCBinaryData item = wire_bytes(&lane->pushes, sizeof lane->pushes);
    ask(lane, REQUEST(PUSH, push, MESSAGE(Pair, pair, .key = queue, .value = item)), 0, on_done);
}

/* The shared counter never shows less than it had shown anyone before the request was sent. */
static void saw_shared(struct lane *lane, int64_t count)
{
    struct job *job = lane->client->job;
    CHECK(lane->client->sim, ONCE, count <= job->adds);
    job->seen = MAX(job->seen, count);
}

static void on_shared_sum(struct lane *lane, const Wire__Reply *reply)
{
    struct job *job = lane->client->job;
    bool *taken = &job->sums[(uint64_t)reply->number % LENGTH(job->sums)];
    CHECK(lane->client->sim, SURVIVE, reply->number > lane->expected && !*taken);
    *taken = true;
    saw_shared(lane, reply->number);
}

static void add_shared(struct lane *lane)
{
    lane->client->job->adds++;
    lane->expected = lane->client->job->seen;
    Wire__Add *add = MESSAGE(Add, add, .key = wire_bytes("sum", 3), .amount = 1);
    client_send(lane, REQUEST(ADD, add, add), 0, on_shared_sum);
}

static void on_shared_value(struct lane *lane, const Wire__Reply *reply)
{
    int64_t count = 0;
    for (size_t i = 0; reply->n_values > 0 && i < reply->values[0].len; i++) {
        count = 10 * count + reply->values[0].data[i] - '0';
    }
    CHECK(lane->client->sim, FRESH, count >= lane->expected);
    saw_shared(lane, count);
}

static void read_shared(struct lane *lane)
{
    ProtobufCBinaryData key = wire_bytes("sum", 3);
    lane->expected = lane->client->job->seen;
    client_send(lane, REQUEST(GET, get, MESSAGE(Get, get, .n_keys = 1, .keys = &key)), 100,
                on_shared_value);
}

static void on_shared_item(struct lane *lane, const Wire__Reply *reply)
{
    struct job *job = lane->client->job;
    CHECK(lane->client->sim, SANE, reply->error == NULL || code_of(reply) == WIRE__CODE__TIMEOUT);
    if (reply->error == NULL) {
        bool *popped = &job->popped[first_number(reply) % LENGTH(job->popped)];
        CHECK(lane->client->sim, ONCE, !*popped);
        *popped = true;
    }
}

static void queue_shared(struct lane *lane)
{
    struct job *job = lane->client->job;
    ProtobufCBinaryData queue = wire_bytes("work", 4);
    if (sim_chance(lane->client->sim, 45)) {
        client_send(lane, REQUEST(POP, pop, MESSAGE(Key, key, .key = queue)), 100, on_shared_item);
        return;
    }
    uint32_t token = job->tokens++;
    Wire__Pair *pair = MESSAGE(Pair, pair, .key = queue, .value = wire_bytes(&token, sizeof token));
    client_send(lane, REQUEST(PUSH, push, pair), 0, on_done);
}

void use_keys(struct lane *lane)
{
    static void (*const USES[])(struct lane *) = {
        add_own,   swap_own,   append_own,  read_own,    remove_own,
        queue_own, add_shared, read_shared, read_shared, queue_shared,
    };
    (lane->client->onlooker ? read_shared : USES[sim_pick(lane->client->sim, LENGTH(USES))])(lane);
}
