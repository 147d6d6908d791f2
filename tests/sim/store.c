/* What musterd does around the core: its clock, its commits, and its ways of going down. */
#include <assert.h>

#include "tests/sim/sim.h"

enum {
    JOB_TTL_MS = 10 * 60 * 1000
};

static void hang_up(struct connection *connection)
{
    core_disconnect(connection->store->core, &connection->peer);
    connection->store = NULL;
    network_send(&connection->down, NULL);
}

static void send_replies(struct store *store)
{
    for (struct core_reply sent; core_next_reply(store->core, &sent); blob_drop(sent.body)) {
        struct connection *connection = OWNER(sent.peer, struct connection, peer);
        if (sent.body != NULL) {
            Wire__Reply *reply = message_decode(&wire__reply__descriptor, sent.body->data,
                                                sent.body->size, &store->sim->arena);
            assert(reply != NULL);
            reply->id = sent.id;
            network_send(&connection->down, reply);
        }
        if (sent.last) {
            hang_up(connection);
        }
    }
}

static void advance(struct store *store)
{
    core_advance(store->core, store->sim->now_ms - store->behind_ms);
}

static void finish_turn(struct store *store)
{
    struct sim *sim = store->sim;
    if (core_wants_commit(store->core)) {
        store->committing = core_seal(store->core, &store->batch);
        assert(store->committing);
        sim_after(sim, &store->commit, sim_pick(sim, sim_chance(sim, 95) ? 8 : 100));
    }
    send_replies(store);
    uint64_t due_ms = core_next_deadline(store->core);
    if (due_ms != UINT64_MAX) {
        timer_set(&sim->timers, &store->wake, MAX(due_ms + store->behind_ms, sim->now_ms));
    }
}

static void on_wake(struct timer *timer)
{
    struct store *store = OWNER(timer, struct store, wake);
    advance(store);
    core_end_turn(store->core); /* Only here, so that requests of one moment share a turn. */
    finish_turn(store);
}

static void note_silence(struct client *client)
{
    uint64_t now_ms = client->sim->now_ms;
    client->longest_silence_ms = MAX(client->longest_silence_ms, now_ms - client->reached_ms);
    client->reached_ms = now_ms;
}

void store_receive(struct connection *connection, const Wire__Request *request)
{
    struct store *store = connection->store;
    advance(store);
    if (request == NULL) {
        hang_up(connection);
    } else {
        core_receive(store->core, &connection->peer, request);
    }
    if (!store->deposed && (connection->peer.session != NULL || connection->client != NULL) &&
        request != NULL) {
        note_silence(connection->origin);
    }
    finish_turn(store);
}

static void on_commit(struct timer *timer)
{
    struct store *store = OWNER(timer, struct store, commit);
    struct sim *sim = store->sim;
    if (store->deposed) {
        store_stop(store);
        return;
    }
    standin_journal_commit(&sim->journal, &store->batch);
    batch_free(&store->batch);
    store->committing = false;
    core_committed(store->core);
    if (!core_wants_commit(store->core) && sim_chance(sim, 5)) {
        CHECK(sim, JOURNAL, standin_journal_compare(&sim->journal, store->core) == NULL);
    }
    advance(store);
    finish_turn(store);
}

static void on_boot(struct timer *timer)
{
    struct store *store = OWNER(timer, struct store, boot);
    struct sim *sim = store->sim;
    struct core_config config = {
        .seed = {{sim->seed, sim->now_ms}},
        .limits = CORE_DEFAULT_LIMITS,
        .durability = sim->durability,
        .job_ttl_ms = JOB_TTL_MS,
    };
    store->deposed = false;
    store->behind_ms = sim->now_ms - 1;
    store->core = core_new(&config, 1);
    assert(store->core != NULL);
    struct text why;
    if (!core_load(store->core, standin_journal_records(&sim->journal), &why)) {
        sim_fail(sim, CHECK_JOURNAL, why.chars, __FILE__, __LINE__);
    }
    for (struct job *job = sim->jobs; job < sim->jobs + sim->job_count; job++) {
        for (uint32_t i = 0; i <= job->client_count; i++) {
            job->clients[i].reached_ms = sim->now_ms;
        }
    }
    finish_turn(store);
}

void stores_start(struct sim *sim)
{
    for (size_t i = 0; i < LENGTH(sim->stores); i++) {
        sim->stores[i] = (struct store){.sim = sim,
                                        .boot = {.fire = on_boot},
                                        .commit = {.fire = on_commit},
                                        .wake = {.fire = on_wake}};
    }
    sim_after(sim, &sim->stores[0].boot, 0);
}

struct store *store_leading(struct sim *sim)
{
    for (struct store *store = sim->stores; store < sim->stores + LENGTH(sim->stores); store++) {
        if (store->core != NULL && !store->deposed) {
            return store;
        }
    }
    return NULL;
}

void store_stop(struct store *store)
{
    struct sim *sim = store->sim;
    LIST_EACH (struct connection, connection, &sim->connections, in_sim) {
        if (connection->store == store) {
            hang_up(connection);
        }
    }
    core_free(store->core);
    store->core = NULL;
    store->committing = false;
    store->paused_until_ms = 0;
    batch_free(&store->batch);
    timer_cancel(&sim->timers, &store->commit);
    timer_cancel(&sim->timers, &store->wake);
}

/* The batch on its way gets to the journal or does not, and the store never learns which. */
static void lose_contact(struct store *store)
{
    struct sim *sim = store->sim;
    if (store->committing && sim_chance(sim, 50)) {
        standin_journal_commit(&sim->journal, &store->batch);
        sim->tallies->crashes_after_commit++;
    } else if (store->committing) {
        sim->tallies->crashes_before_commit++;
    }
    for (struct job *job = sim->jobs; job < sim->jobs + sim->job_count; job++) {
        for (uint32_t i = 0; i <= job->client_count; i++) {
            note_silence(&job->clients[i]);
        }
    }
}

static void boot_later(struct store *store)
{
    struct sim *sim = store->sim;
    uint32_t down_ms = 1 + sim_pick(sim, sim_chance(sim, 80) ? 300 : 3 * LEASE_MS);
    sim_after(sim, &store->boot, down_ms);
    sim_troubled_for(sim, down_ms);
}

static void cut_some(struct store *store, uint32_t percent, bool spare_onlookers)
{
    LIST_EACH (struct connection, connection, &store->sim->connections, in_sim) {
        bool spared = spare_onlookers && connection->origin->onlooker;
        if (connection->store == store && !spared && sim_chance(store->sim, percent)) {
            network_cut(connection);
        }
    }
}

void store_crash(struct store *store)
{
    lose_contact(store);
    cut_some(store, 50, false); /* Replies die in its socket buffers. */
    store_stop(store);
    boot_later(store);
}

/* The leader stands still or is cut off, another takes over, and the first goes on as if it led. */
void store_fail_over(struct store *store)
{
    struct sim *sim = store->sim;
    struct store *successor = &sim->stores[store == sim->stores ? 1 : 0];
    sim->tallies->failovers++;
    lose_contact(store);
    store_stop(successor);
    boot_later(successor);
    uint32_t pause_ms = sim_chance(sim, 50) ? sim_pick(sim, 4000) : 0;
    cut_some(store, pause_ms == 0 ? 90 : 0, true);
    store->deposed = true;
    store->paused_until_ms = sim->now_ms + pause_ms;
    store->behind_ms += pause_ms;
    sim_after(sim, &store->wake, pause_ms);
    if (store->committing) {
        sim_after(sim, &store->commit, pause_ms + sim_pick(sim, 100));
    }
    sim_troubled_for(sim, pause_ms);
}
