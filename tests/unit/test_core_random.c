/* Seeded random operations on the real core. swarm.c and model.c hold the checks. */
#include "tests/support/messages.h"
#include "tests/unit/model.h"

enum {
    RUNS = 100,
    STEPS = 400
};

struct trial {
    struct model model;
    unsigned step;
    Wire__Launcher launcher; /* With 0 nodes, workers join by themselves. */
    uint32_t each;           /* Ranks to a claim. */
    uint64_t attempt;
};

#define PICK(bound) swarm_pick(&trial->model.swarm, bound)
#define CHANCE(percent) swarm_chance(&trial->model.swarm, percent)

static struct model_participant *participant_of(struct trial *trial, const struct actor *actor)
{
    return &trial->model.participants[actor - trial->model.swarm.actors];
}

static uint32_t own_process(struct trial *trial, const struct actor *actor)
{
    const struct model_participant *participant = participant_of(trial, actor);
    return participant->first + PICK(MAX(participant->count, 1));
}

static uint32_t own_rank(struct trial *trial, const struct actor *actor)
{
    uint32_t threads = trial->model.latest != NULL ? trial->model.latest->threads : 1;
    return own_process(trial, actor) * threads + PICK(threads);
}

/* A copy as the store would read it. Most damaged ones still decode, with odd fields. */
static Wire__Request *carry(struct trial *trial, const Wire__Request *request)
{
    struct blob *bytes = message_encode(&request->base);
    CHECK(&trial->model.swarm, bytes != NULL);
    for (uint32_t count = trial->model.lenient && CHANCE(10) ? 1 + PICK(2) : 0; count > 0;
         count--) {
        bytes->data[PICK(bytes->size)] = (uint8_t)(CHANCE(70) ? PICK(10) : PICK(256));
    }
    Wire__Request *copy = message_decode(&wire__request__descriptor, bytes->data, bytes->size,
                                         &trial->model.swarm.arena);
    blob_drop(bytes);
    return copy;
}

static struct pending *submit(struct trial *trial, struct actor *actor, Wire__Request *request,
                              bool in_generation)
{
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = own_rank(trial, actor);
    Wire__Request whole = *request;
    whole.asker = &asker;
    const struct model_generation *generation = participant_of(trial, actor)->generation;
    whole.generation = in_generation && generation != NULL ? generation->id : 0;
    Wire__Request *copy = carry(trial, &whole);
    return copy != NULL ? actor_send(&trial->model.swarm, actor, copy) : NULL;
}

static void ask(struct trial *trial, struct actor *actor, Wire__Request *request)
{
    submit(trial, actor, request, true);
    swarm_deliver(&trial->model.swarm);
}

static void join(struct trial *trial, struct actor *actor)
{
    uint32_t index = (uint32_t)(actor - trial->model.swarm.actors);
    bool launched = trial->launcher.max_nodes > 0;
    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = CHANCE(90) ? index * (launched ? 1 : trial->each) : PICK(ACTORS);
    Wire__Launcher launcher = trial->launcher;
    launcher.last_node_rank = CHANCE(50) ? &pin : NULL;
    struct phrase host = phrase_of("n%u", PICK(3));
    trial->attempt += CHANCE(2) ? 1 : 0;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = host.chars;
    join.count = CHANCE(95) ? trial->each : 1 + PICK(3);
    join.n_attempt = 1;
    join.attempt = &trial->attempt;
    join.world_size = CHANCE(99) ? (ACTORS - 1) * trial->each : 3;
    join.rank = CHANCE(20) ? &pin : NULL;
    join.node_rank = CHANCE(20) ? &pin : NULL;
    join.launcher = launched == CHANCE(99) ? &launcher : NULL;
    ask(trial, actor, REQUEST(JOIN, join, &join));
}

static void join_all(struct trial *trial, struct actor *first)
{
    struct swarm *swarm = &trial->model.swarm;
    for (size_t i = 0; i < ACTORS; i++) {
        struct actor *actor = &swarm->actors[((size_t)(first - swarm->actors) + i) % ACTORS];
        if (!actor->connected) {
            actor_connect(swarm, actor);
        }
        join(trial, actor);
    }
}

static void attach(struct trial *trial, struct actor *actor)
{
    Wire__Attach attach = WIRE__ATTACH__INIT;
    attach.threads = 1 + PICK(2);
    attach.rank = own_process(trial, actor) * attach.threads + PICK(attach.threads);
    ask(trial, actor, REQUEST(ATTACH, attach, &attach));
}

static void leave(struct trial *trial, struct actor *actor)
{
    uint32_t rank = own_rank(trial, actor);
    uint32_t process = own_process(trial, actor);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = (Wire__Leave__Kind)PICK(3);
    leave.n_ranks = PICK(2);
    leave.ranks = &rank;
    leave.n_processes = 1 - leave.n_ranks;
    leave.processes = &process;
    leave.all = CHANCE(30);
    leave.impending = CHANCE(15);
    leave.detail = wire_bytes("trace", PICK(6));
    ask(trial, actor, REQUEST(LEAVE, leave, &leave));
}

static void report(struct trial *trial, struct actor *actor)
{
    uint32_t process = own_process(trial, actor);
    uint64_t progress = trial->step;
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = (Wire__Mark__Kind)PICK(3);
    mark.n_processes = 1;
    mark.processes = &process;
    Wire__Ping ping = WIRE__PING__INIT;
    ping.n_ranks = ping.n_progress = 1;
    ping.ranks = &process;
    ping.progress = &progress;
    ask(trial, actor, CHANCE(50) ? REQUEST(MARK, mark, &mark) : REQUEST(PING, ping, &ping));
}

enum {
    MOST_WORKERS = 3,
    SAMPLED_GROUPS = 2
};

static Wire__GroupPosition pick_position(struct trial *trial, size_t group, Wire__Ranks *members)
{
    Wire__GroupPosition position = WIRE__GROUP_POSITION__INIT;
    position.id = position.name = wire_string(group == 0 || CHANCE(5) ? "dp" : "tp");
    position.members = CHANCE(95) ? members : NULL;
    position.entered = PICK(3);
    position.pending = PICK(3);
    position.operation = wire_string(CHANCE(90) ? "all_reduce" : "broadcast");
    position.blocked = CHANCE(70);
    return position;
}

static void send_sample(struct trial *trial, struct actor *actor)
{
    uint32_t size = 1 + PICK(ACTORS);
    Wire__Ranks members = wire_ranks(RANK_RANGE(0, size));
    Wire__GroupPosition positions[MOST_WORKERS][SAMPLED_GROUPS];
    Wire__GroupPosition *groups[MOST_WORKERS][SAMPLED_GROUPS];
    Wire__WorkerSample samples[MOST_WORKERS];
    Wire__WorkerSample *workers[MOST_WORKERS];
    for (size_t i = 0; i < MOST_WORKERS; i++) {
        for (size_t group = 0; group < SAMPLED_GROUPS; group++) {
            positions[i][group] = pick_position(trial, group, &members);
            groups[i][group] = &positions[i][group];
        }
        wire__worker_sample__init(workers[i] = &samples[i]);
        samples[i].state = (Wire__WorkerSample__State)(CHANCE(60) ? 1 : PICK(7));
        samples[i].state_ms = PICK(10000);
        samples[i].stack = wire_bytes("a.py:1 in f\n\nt:\n", PICK(17));
        samples[i].blocked_in = wire_string(CHANCE(20) ? "recv" : "");
        samples[i].n_groups = PICK(SAMPLED_GROUPS + 1);
        samples[i].groups = groups[i];
    }
    Wire__Arrivals *arrivals =
        MESSAGE(Arrivals, arrivals, .rank = own_rank(trial, actor), .group = "dp", .group_size = 2,
                .first = PICK(2), .n_gaps_us = 2, .gaps_us = (uint64_t[]){PICK(9000), 5});
    ask(trial, actor,
        REQUEST(SAMPLE, sample,
                MESSAGE(NodeSample, node_sample, .workers = workers, .answers = PICK(4),
                        .n_workers = MIN(participant_of(trial, actor)->count, MOST_WORKERS),
                        .n_arrivals = 1, .arrivals = &arrivals)));
}

static void inspect(struct trial *trial, struct actor *actor)
{
    Wire__GroupQuery query = WIRE__GROUP_QUERY__INIT;
    query.id = PICK(8);
    Wire__StatusQuery everything = WIRE__STATUS_QUERY__INIT;
    everything.job = wire_string("job");
    everything.map = everything.all_groups = everything.keys = everything.stacks = true;
    everything.brief = CHANCE(30);
    Wire__Ranks second = wire_ranks(RANK_RANGE(1, 1));
    Wire__Inspect inspection = WIRE__INSPECT__INIT;
    inspection.purpose = (Wire__Inspect__Purpose)PICK(4);
    inspection.ranks = CHANCE(30) ? &second : NULL;
    Wire__Request *requests[] = {
        REQUEST(STATUS, status, &(Wire__StatusQuery)WIRE__STATUS_QUERY__INIT),
        REQUEST(STATUS, status, &everything),
        REQUEST(EVENTS, events, &(Wire__EventQuery)WIRE__EVENT_QUERY__INIT),
        REQUEST(NODES, nodes, &(Wire__Empty)WIRE__EMPTY__INIT),
        REQUEST(NODE_RANKS, node_ranks, &(Wire__Empty)WIRE__EMPTY__INIT),
        REQUEST(MEMBERS, members, &query),
        REQUEST(INSPECT, inspect, &inspection),
    };
    ask(trial, actor, requests[PICK(LENGTH(requests))]);
}

static void use_keys(struct trial *trial, struct actor *actor)
{
    ProtobufCBinaryData keys[] = {wire_bytes(&"abc"[PICK(3)], 1), wire_bytes(&"abc"[PICK(3)], 1)};
    size_t count = 1 + PICK(2);
    ProtobufCBinaryData values[] = {wire_bytes("1234567890", PICK(11)), wire_bytes("x", 1)};
    Wire__Key *key = MESSAGE(Key, key, keys[0], CHANCE(30));
    Wire__Pair *pair = MESSAGE(Pair, pair, keys[0], values[0]);
    Wire__Keys *several = MESSAGE(Keys, keys, count, keys, CHANCE(30));
    Wire__Request *requests[] = {
        REQUEST(SET, set, MESSAGE(Set, set, count, keys, count, values)),
        REQUEST(GET, get, MESSAGE(Get, get, count, keys, CHANCE(10))),
        REQUEST(WAIT, wait, several),
        REQUEST(CHECK, check, several),
        REQUEST(ADD, add, MESSAGE(Add, add, keys[0], 1, CHANCE(50))),
        REQUEST(COMPARE_SET, compare_set,
                MESSAGE(CompareSet, compare_set, keys[0], values[1], values[0], true, true)),
        REQUEST(APPEND, append, pair),
        REQUEST(REMOVE, remove, key),
        REQUEST(REMOVE, remove, key),
        REQUEST(LIST, list, MESSAGE(List, list, wire_bytes("a", PICK(2)), CHANCE(50))),
        REQUEST(WATCH, watch, MESSAGE(Watch, watch, keys[0], 0)),
        REQUEST(MEET, meet, MESSAGE(Meet, meet, keys[0], 2 + PICK(2), CHANCE(50))),
        REQUEST(PUSH, push, pair),
        REQUEST(POP, pop, key),
    };
    /* The reply is left in the outbox, where a disconnect may find it. */
    submit(trial, actor, requests[PICK(LENGTH(requests))], CHANCE(70));
}

static bool holds(struct trial *trial, const struct actor *actor, uint32_t rank)
{
    const struct model_participant *participant = participant_of(trial, actor);
    return participant->generation == trial->model.latest &&
           rank / participant->generation->threads - participant->first < participant->count;
}

/* The world or a recent group: whole, reversed, every other member or the first two. */
static struct model_group_ref pick_group_ref(struct trial *trial)
{
    const struct model_generation *generation = trial->model.latest;
    size_t back = PICK(MIN(generation->group_count, 4));
    struct model_group_ref group_ref = {.id = CHANCE(50) ? 0 : generation->group_count - 1 - back};
    const struct model_group *base = &generation->groups[group_ref.id];
    uint32_t form = PICK(6);
    for (uint32_t i = 0; i < base->size && (form != 0 || i < 2); i += form == 1 ? 2 : 1) {
        uint32_t rank = form == 2 ? base->size - 1 - i : i;
        group_ref.in_base[group_ref.size] = rank;
        group_ref.members[group_ref.size++] =
            base->known >> rank & 1 ? base->members[rank] : UINT32_MAX;
    }
    return group_ref;
}

/* A list split makes pairs of neighbours, but for the odd rank with another idea. */
static ProtobufCBinaryData encode_pair(struct trial *trial, uint32_t rank, uint32_t size)
{
    uint32_t first = CHANCE(97) ? rank / 2 * 2 : PICK(size);
    struct run run = {(int32_t)first, (int32_t)MIN(2, size - first), 1};
    Wire__Ranks list = wire_ranks(&(struct ranks){.runs = &run, .run_count = 1});
    uint8_t *bytes = swarm_alloc(&trial->model.swarm, wire__ranks__get_packed_size(&list));
    return wire_bytes(bytes, wire__ranks__pack(&list, bytes));
}

static void arrive_with(struct trial *trial, struct actor *actor,
                        const struct model_group_ref *group_ref, Wire__Arrive arrive)
{
    static const uint8_t NUMBERS[LARGEST_WORLD] = {0, 1, 2,  3,  4,  5,  6, 7,
                                                   8, 9, 10, 11, 12, 13, 14};
    ProtobufCBinaryData payloads[LARGEST_WORLD];
    int32_t colors[LARGEST_WORLD];
    for (size_t i = 0; i < arrive.n_ranks; i++) {
        payloads[i] = arrive.kind == WIRE__ARRIVE__KIND__SPLIT_RANKS
                          ? encode_pair(trial, arrive.ranks[i], group_ref->size)
                          : wire_bytes(&NUMBERS[arrive.ranks[i]], 1);
        colors[i] = CHANCE(90) ? (int32_t)PICK(2) : -1;
    }
    arrive.payloads = payloads;
    arrive.colors = arrive.keys = colors;
    arrive.offers = arrive.ranks;
    arrive.wants = (uint32_t[]){PICK(LARGEST_WORLD), PICK(group_ref->size)};
    arrive.n_wants = 2;
    arrive.n_colors = arrive.n_keys = arrive.n_payloads = arrive.n_offers = arrive.n_ranks;
    if (arrive.kind == WIRE__ARRIVE__KIND__BROADCAST) {
        arrive.n_payloads = arrive.n_offers = arrive.ranks[0] == 0 ? 1 : 0;
    }
    arrive.failure = wire_string(CHANCE(1) ? "no device" : "");
    arrive.terms = wire_string(CHANCE(1) ? "other terms" : "");
    Wire__Request *request = REQUEST(ARRIVE, arrive, &arrive);
    request->cancel = CHANCE(1);
    struct pending *pending = submit(trial, actor, request, true);
    if (pending != NULL) {
        model_arrived(&trial->model, group_ref, pending);
    }
}

/* Brings the actor's members of the group, together or one by one. */
static void arrive_as(struct trial *trial, struct actor *actor,
                      const struct model_group_ref *group_ref, Wire__Arrive arrive)
{
    struct ranks ranks = {0};
    uint32_t own[LARGEST_WORLD];
    size_t count = 0;
    for (uint32_t rank = 0; rank < group_ref->size; rank++) {
        ranks_add(&ranks, group_ref->in_base[rank]);
        if (holds(trial, actor, group_ref->members[rank]) && CHANCE(98)) {
            own[count++] = rank;
        }
    }
    Wire__Ranks selection = wire_ranks(&ranks);
    Wire__Group group = WIRE__GROUP__INIT;
    group.id = group_ref->id;
    group.selection = &selection;
    arrive.group = &group;
    arrive.n_ranks = CHANCE(70) ? count : 1;
    for (arrive.ranks = own; arrive.ranks < own + count; arrive.ranks += arrive.n_ranks) {
        arrive_with(trial, actor, group_ref, arrive);
    }
    ranks_free(&ranks);
}

/* Names come back for a while, so that calls queue up and latecomers find their instance. */
static void run_collective(struct trial *trial, struct actor *first)
{
    if (trial->model.latest == NULL) {
        return;
    }
    struct model_group_ref group_ref = pick_group_ref(trial);
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.kind = (Wire__Arrive__Kind)PICK(COLLECTIVE_KINDS);
    struct phrase name = phrase_of("c%u", trial->step / 30 + PICK(2));
    /* Creations match by name alone, which the model follows only if each has its own. */
    if (arrive.kind == WIRE__ARRIVE__KIND__CREATE && !trial->model.lenient) {
        name = phrase_of("g%u", trial->step);
    }
    arrive.name = name.chars;
    struct actor *actors = trial->model.swarm.actors;
    size_t count = CHANCE(85) ? ACTORS : 1;
    for (size_t i = 0; i < count; i++) {
        arrive_as(trial, &actors[((size_t)(first - actors) + i) % ACTORS], &group_ref, arrive);
    }
}

static void release(struct trial *trial, struct actor *actor)
{
    struct model_group_ref group_ref =
        trial->model.latest != NULL ? pick_group_ref(trial) : (struct model_group_ref){0};
    uint32_t ranks[LARGEST_WORLD];
    Wire__Release release = WIRE__RELEASE__INIT;
    release.id = group_ref.id;
    release.ranks = ranks;
    for (uint32_t rank = 0; rank < group_ref.size; rank++) {
        if (holds(trial, actor, group_ref.members[rank])) {
            ranks[release.n_ranks++] = group_ref.in_base[rank];
        }
    }
    ask(trial, actor, REQUEST(RELEASE, release, &release));
}

static void abort_job(struct trial *trial, struct actor *actor)
{
    ask(trial, actor, REQUEST(ABORT, abort, &(Wire__Abort)WIRE__ABORT__INIT));
}

static void say_goodbye(struct trial *trial, struct actor *actor)
{
    ask(trial, actor, REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
}

static void drop(struct trial *trial, struct actor *actor)
{
    actor_drop(&trial->model.swarm, actor);
}

static void repeat(struct trial *trial, struct actor *actor)
{
    actor_repeat(&trial->model.swarm, actor, CHANCE(40));
}

static void pass_time(struct trial *trial, struct actor *actor)
{
    (void)actor;
    swarm_wait(&trial->model.swarm, CHANCE(80) ? PICK(100) : PICK(2 * SWARM_LEASE_MS));
}

/* The model does not follow what an operator does, so that comes at the end of a run. */
static void intervene(struct trial *trial)
{
    struct swarm *swarm = &trial->model.swarm;
    struct phrase host = phrase_of("n%u", PICK(3));
    struct run run = {(int32_t)PICK(ACTORS), 1 + (int32_t)PICK(2), 1};
    Wire__Ranks ranks = wire_ranks(&(struct ranks){.runs = &run, .run_count = 1});
    Wire__Intervene deed = WIRE__INTERVENE__INIT;
    deed.kind = (Wire__Intervene__Kind)PICK(WIRE__INTERVENE__KIND__REMOVE + 1);
    deed.hold_ms = 1;
    deed.host = wire_string(CHANCE(50) ? host.chars : "");
    deed.ranks = &ranks;
    deed.force = CHANCE(80);
    struct actor *actor = &swarm->actors[PICK(ACTORS)];
    if (actor->connected) {
        say_goodbye(trial, actor);
    }
    actor_connect(swarm, actor);
    ask(trial, actor, REQUEST(INTERVENE, intervene, &deed));
    for (size_t i = 0;
         i < (size_t)ACTORS * MOST_PENDING && deed.kind == WIRE__INTERVENE__KIND__HOLD; i++) {
        swarm->actors[i / MOST_PENDING].pending[i % MOST_PENDING].deadline_ms = UINT64_MAX;
    }
    swarm_wait(swarm, PICK(2));
}

static void take_step(struct trial *trial)
{
    static const struct {
        void (*act)(struct trial *trial, struct actor *actor);
        uint32_t weight;
    } ACTIONS[] = {
        {run_collective, 70}, {use_keys, 30}, {pass_time, 25}, {repeat, 20},     {inspect, 12},
        {release, 10},        {attach, 8},    {drop, 8},       {report, 4},      {join_all, 5},
        {leave, 4},           {join, 2},      {abort_job, 1},  {say_goodbye, 1}, {send_sample, 15},
    }; /* The weights add up to 215. */
    struct swarm *swarm = &trial->model.swarm;
    struct actor *actor = &swarm->actors[PICK(ACTORS)];
    size_t action = 0;
    for (uint32_t left = PICK(215); left >= ACTIONS[action].weight; action++) {
        left -= ACTIONS[action].weight;
    }
    if (actor->connected) {
        ACTIONS[action].act(trial, actor);
    } else {
        actor_connect(swarm, actor);
    }
    if (swarm->durable && CHANCE(3)) {
        swarm_crash(swarm);
        for (size_t i = 0; i < ACTORS; i++) {
            actor_connect(swarm, &swarm->actors[i]);
        }
    }
    model_check(&trial->model);
}

static void run_trials(bool damaged, bool starved, bool durable)
{
    unsigned completed[COLLECTIVE_KINDS] = {0};
    unsigned failed = 0;
    for (unsigned seed = 1; seed <= RUNS; seed++) {
        struct trial *trial = &(struct trial){.launcher = WIRE__LAUNCHER__INIT};
        model_start(&trial->model, seed, damaged || starved, durable);
        trial->model.swarm.starved = starved;
        trial->each = 1 + PICK(2);
        if (CHANCE(50)) {
            trial->launcher.max_nodes = 2 + PICK(ACTORS - 1);
            trial->launcher.min_nodes = trial->launcher.max_nodes - PICK(2);
            trial->launcher.last_call_ms = 50;
            trial->launcher.max_restarts = PICK(3);
            trial->launcher.keep_survivors = CHANCE(40);
        }
        join_all(trial, trial->model.swarm.actors);
        for (; trial->step < STEPS; trial->step++) {
            take_step(trial);
        }
        if (!damaged) {
            intervene(trial);
        }
        swarm_finish(&trial->model.swarm);
        for (size_t kind = 0; kind < COLLECTIVE_KINDS; kind++) {
            completed[kind] += trial->model.completed[kind];
        }
        failed += trial->model.failed;
    }
    /* The checks mean nothing unless the runs get somewhere. */
    for (size_t kind = 0; kind < COLLECTIVE_KINDS; kind++) {
        assert_in_range(completed[kind], RUNS, UINT32_MAX);
    }
    assert_in_range(failed, RUNS, UINT32_MAX);
}

static void members_agree_whatever_the_network_does(void **state)
{
    (void)state;
    run_trials(false, false, false);
}

static void members_agree_across_crashes(void **state)
{
    (void)state;
    run_trials(false, false, true);
}

static void damaged_requests_harm_nothing(void **state)
{
    (void)state;
    run_trials(true, false, true);
}

static void failed_allocations_harm_nothing(void **state)
{
    (void)state;
    run_trials(false, true, false);
    run_trials(false, true, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_agree_whatever_the_network_does),
        cmocka_unit_test(members_agree_across_crashes),
        cmocka_unit_test(damaged_requests_harm_nothing),
        cmocka_unit_test(failed_allocations_harm_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
