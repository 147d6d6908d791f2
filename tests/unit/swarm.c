#include "tests/unit/swarm.h"

#include "tests/support/allocations.h"

#include "proto/operation.h"

enum {
    LONGEST_WAIT_MS = 3 * SWARM_LEASE_MS,
    INSPECTION_MS = 2000, /* Whatever its timeout. */
    JOB_TTL_MS = 5 * SWARM_LEASE_MS
};

#define EACH_ACTOR(actor, swarm)                                                                   \
    for (struct actor *actor = (swarm)->actors; actor < (swarm)->actors + ACTORS; actor++)
#define EACH_PENDING(each, actor)                                                                  \
    for (struct pending *each = (actor)->pending; each < (actor)->pending + MOST_PENDING; each++)

/* Set while the core of a starved swarm runs. */
static struct swarm *starving;

#define IN_CORE(swarm, call) (starving = (swarm)->starved ? (swarm) : NULL, (call), starving = NULL)

bool allocation_must_fail(void)
{
    return starving != NULL && swarm_chance(starving, 1);
}

void swarm_fail(const struct swarm *swarm, const char *what, const char *file, int line)
{
    print_error("with seed %u, this does not hold: %s\n", swarm->seed, what);
    _fail(file, line);
    abort();
}

uint32_t swarm_pick(struct swarm *swarm, size_t bound)
{
    return (uint32_t)((size_t)rand_r(&swarm->random) % bound);
}

bool swarm_chance(struct swarm *swarm, uint32_t percent)
{
    return swarm_pick(swarm, 100) < percent;
}

void *swarm_alloc(struct swarm *swarm, size_t size)
{
    void *memory = arena_alloc(&swarm->arena, size);
    CHECK(swarm, memory != NULL);
    return memset(memory, 0, size);
}

static void forget(struct pending *pending)
{
    blob_drop(pending->first_answer);
    *pending = (struct pending){0};
}

static void end_session(struct actor *actor)
{
    actor->session = 0;
    EACH_PENDING (pending, actor) {
        forget(pending);
    }
}

void actor_drop(struct swarm *swarm, struct actor *actor)
{
    actor->connected = false;
    actor->ack = 0;
    core_disconnect(swarm->core, &actor->peer);
}

static void hear(struct swarm *swarm, struct actor *actor, struct pending *pending,
                 struct blob *body)
{
    const struct blob *first = pending->first_answer;
    if (first == NULL) {
        pending->first_answer = blob_share(body);
        const Wire__Reply *reply =
            message_decode(&wire__reply__descriptor, body->data, body->size, &swarm->arena);
        CHECK(swarm, reply != NULL);
        swarm->answered(swarm, actor, pending, reply);
    } else if (request_changes_state(pending->request)) {
        CHECK(swarm, first->size == body->size && memcmp(first->data, body->data, body->size) == 0);
    }
    if (swarm_chance(swarm, 90)) {
        actor->ack = pending->request->id;
        forget(pending);
    }
}

static void commit(struct swarm *swarm)
{
    struct batch changes;
    if (core_wants_commit(swarm->core)) {
        if (!core_seal(swarm->core, &changes)) {
            CHECK(swarm, swarm->starved);
            batch_free(&changes);
            swarm_crash(swarm);
            return;
        }
        standin_journal_commit(&swarm->journal, &changes);
        batch_free(&changes);
        core_committed(swarm->core);
    }
    const char *difference = swarm->durable && !swarm->starved
                                 ? standin_journal_compare(&swarm->journal, swarm->core)
                                 : NULL;
    if (difference != NULL) {
        swarm_fail(swarm, PHRASE("the journal has every %s as the core does", difference), __FILE__,
                   __LINE__);
    }
}

void swarm_deliver(struct swarm *swarm)
{
    commit(swarm);
    for (struct core_reply sent; core_next_reply(swarm->core, &sent); blob_drop(sent.body)) {
        struct actor *actor = OWNER(sent.peer, struct actor, peer);
        CHECK(swarm, actor->connected);
        EACH_PENDING (pending, actor) {
            if (pending->request != NULL && pending->request->id == sent.id) {
                hear(swarm, actor, pending, sent.body);
            }
        }
        if (sent.last) {
            actor_drop(swarm, actor);
            end_session(actor);
        }
    }
}

static void send_untracked(struct swarm *swarm, struct actor *actor, Wire__Request *request)
{
    request->id = ++actor->last_id;
    IN_CORE(swarm, core_receive(swarm->core, &actor->peer, request));
}

static void transmit(struct swarm *swarm, struct actor *actor, struct pending *pending)
{
    Wire__Request request = *pending->request;
    request.n_acks = actor->ack != 0 ? 1 : 0;
    request.acks = &actor->ack;
    bool inspects = request.op_case == WIRE__REQUEST__OP_INSPECT;
    pending->deadline_ms = swarm->now_ms + (inspects ? INSPECTION_MS : request.timeout_ms);
    IN_CORE(swarm, core_receive(swarm->core, &actor->peer, &request));
    actor->ack = 0;
}

static int compare_ids(const void *left, const void *right)
{
    return *(const uint64_t *)left < *(const uint64_t *)right ? -1 : 1;
}

void actor_connect(struct swarm *swarm, struct actor *actor)
{
    uint64_t unanswered[MOST_PENDING];
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.resume_only = actor->session != 0;
    actor->session = hello.resume_only ? actor->session : ++swarm->sessions;
    uint32_t session[SESSION_ID_SIZE / sizeof(uint32_t)] = {actor->session};
    hello.session = wire_bytes(session, sizeof session);
    hello.min_version = hello.max_version = PROTOCOL_VERSION;
    hello.job = wire_string("job");
    hello.lease_ms = SWARM_LEASE_MS;
    hello.unanswered = unanswered;
    EACH_PENDING (pending, actor) {
        if (pending->request != NULL) {
            unanswered[hello.n_unanswered++] = pending->request->id;
        }
    }
    actor->connected = true;
    send_untracked(swarm, actor, REQUEST(HELLO, hello, &hello));
    qsort(unanswered, hello.n_unanswered, sizeof *unanswered, compare_ids);
    for (size_t i = 0; i < hello.n_unanswered; i++) {
        EACH_PENDING (pending, actor) {
            if (pending->request != NULL && pending->request->id == unanswered[i]) {
                transmit(swarm, actor, pending);
            }
        }
    }
    swarm_deliver(swarm);
}

struct pending *actor_send(struct swarm *swarm, struct actor *actor, Wire__Request *request)
{
    static const uint32_t TIMEOUTS_MS[] = {0, 100, SWARM_LEASE_MS, LONGEST_WAIT_MS};
    EACH_PENDING (pending, actor) {
        if (actor->connected && pending->request == NULL) {
            request->id = ++actor->last_id;
            request->timeout_ms =
                TIMEOUTS_MS[swarm_chance(swarm, 2) ? 0 : 1 + swarm_pick(swarm, 3)];
            pending->request = request;
            transmit(swarm, actor, pending);
            return pending;
        }
    }
    return NULL;
}

void actor_repeat(struct swarm *swarm, struct actor *actor, bool cancel)
{
    EACH_PENDING (pending, actor) {
        if (actor->connected && pending->request != NULL && swarm_chance(swarm, 50)) {
            pending->request->cancel = pending->request->cancel || cancel;
            transmit(swarm, actor, pending);
            break;
        }
    }
    swarm_deliver(swarm);
}

void swarm_wait(struct swarm *swarm, uint32_t ms)
{
    uint64_t until_ms = swarm->now_ms + ms;
    do {
        EACH_ACTOR (actor, swarm) {
            if (actor->connected) {
                send_untracked(swarm, actor, REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT));
            }
        }
        swarm->now_ms = MIN(until_ms, swarm->now_ms + SWARM_LEASE_MS / 2);
        IN_CORE(swarm, core_advance(swarm->core, swarm->now_ms));
        IN_CORE(swarm, core_end_turn(swarm->core));
        swarm_deliver(swarm);
    } while (swarm->now_ms < until_ms);

    EACH_ACTOR (actor, swarm) {
        EACH_PENDING (pending, actor) {
            bool waits =
                actor->connected && pending->request != NULL && pending->first_answer == NULL;
            CHECK(swarm, !waits || pending->deadline_ms > swarm->now_ms);
        }
    }
}

static bool try_to_start_core(struct swarm *swarm)
{
    struct core_config config = {
        .seed = {{swarm->seed, 1}},
        .limits = CORE_DEFAULT_LIMITS,
        .job_ttl_ms = JOB_TTL_MS,
        .durability = swarm->durable ? CORE_DURABLE : CORE_VOLATILE,
    };
    config.limits.world_size = LARGEST_WORLD;
    config.limits.value_bytes = 16;
    swarm->core = core_new(&config, swarm->now_ms);
    CHECK(swarm, swarm->core != NULL);
    const struct batch *records = standin_journal_records(&swarm->journal);
    struct text why;
    bool loaded = false;
    IN_CORE(swarm, loaded = core_load(swarm->core, records, &why));
    if (!loaded && (!swarm->starved || strstr(why.chars, "memory") == NULL)) {
        swarm_fail(swarm, why.chars, __FILE__, __LINE__);
    }
    if (!loaded) {
        core_free(swarm->core);
    }
    return loaded;
}

static void start_core(struct swarm *swarm)
{
    while (!try_to_start_core(swarm)) {
    }
}

void swarm_start(struct swarm *swarm, unsigned seed)
{
    swarm->seed = swarm->random = seed;
    swarm->now_ms = 1;
    start_core(swarm);
}

void swarm_crash(struct swarm *swarm)
{
    EACH_ACTOR (actor, swarm) {
        actor_drop(swarm, actor);
    }
    core_free(swarm->core);
    start_core(swarm);
    /* The model expects replies at once, so the last store's read leases run out first. */
    swarm_wait(swarm, 1);
    swarm_wait(swarm, READ_LEASE_MS + READ_LEASE_MS / 5);
}

void swarm_finish(struct swarm *swarm)
{
    /* Some runs end as a store that is told to stop does: with everything still in it. */
    bool abruptly = swarm_chance(swarm, 30);
    swarm_wait(swarm, abruptly ? 0 : LONGEST_WAIT_MS);
    EACH_ACTOR (actor, swarm) {
        actor_drop(swarm, actor);
        end_session(actor);
    }
    if (!abruptly) {
        swarm_wait(swarm,
                   2 * SWARM_LEASE_MS + JOB_TTL_MS + (swarm->durable ? RESTART_GRACE_MS : 0));
        CHECK(swarm,
              (swarm->starved && swarm->durable) || core_next_deadline(swarm->core) == UINT64_MAX);
        CHECK(swarm, swarm->starved || standin_journal_count(&swarm->journal) <= 1);
    }
    core_free(swarm->core);
    standin_journal_free(&swarm->journal);
    arena_free(&swarm->arena);
}
