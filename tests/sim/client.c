/* A stand-in for client/link, which follows docs/protocol.md: heartbeats, reconnects and resends.
 */
#include <assert.h>

#include "tests/sim/sim.h"

enum {
    BEAT_MS = 1000,
    SILENCE_MS = 2000,
    /* After the last fault: to notice it, to reconnect, and for a lease to run out. */
    RECOVERY_MS = 3 * LEASE_MS
};

#define EACH_LANE(lane, client)                                                                    \
    for (struct lane *lane = (client)->lanes; lane < (client)->lanes + LANES; lane++)

static Wire__Request *copy_of(struct sim *sim, const Wire__Request *request)
{
    uint8_t *bytes = sim_alloc(sim, wire__request__get_packed_size(request));
    Wire__Request *copy = message_decode(&wire__request__descriptor, bytes,
                                         wire__request__pack(request, bytes), &sim->arena);
    assert(copy != NULL);
    return copy;
}

static void transmit(struct client *client, Wire__Request request)
{
    if (client->connection == NULL) {
        return;
    }
    request.n_acks = client->ack_count;
    request.acks = client->acks;
    client->ack_count = 0;
    network_send(&client->connection->up, copy_of(client->sim, &request));
}

static uint64_t transmit_untracked(struct client *client, Wire__Request *request)
{
    request->id = ++client->last_id;
    transmit(client, *request);
    return request->id;
}

/* A change must not follow a hello that could begin a session. */
static bool needs_welcome(const struct lane *lane)
{
    return lane->request != NULL && !lane->client->member &&
           lane->request->op_case != WIRE__REQUEST__OP_JOIN;
}

void client_resend(struct lane *lane, bool cancel)
{
    if (lane->request == NULL || (needs_welcome(lane) && !lane->client->welcomed)) {
        return;
    }
    lane->reached = lane->reached || lane->client->connection != NULL;
    Wire__Request request = *lane->request;
    uint64_t waited_ms = lane->client->sim->now_ms - lane->sent_ms;
    request.timeout_ms -= (uint32_t)MIN(waited_ms, request.timeout_ms);
    if (cancel && request.op_case == WIRE__REQUEST__OP_ARRIVE) {
        request.cancel = lane->request->cancel = true;
    }
    transmit(lane->client, request);
}

void client_send(struct lane *lane, const Wire__Request *request, uint32_t timeout_ms,
                 void (*answered)(struct lane *lane, const Wire__Reply *reply))
{
    struct client *client = lane->client;
    client->sim->tallies->requests++;
    lane->request = copy_of(client->sim, request);
    lane->request->id = ++client->last_id;
    lane->request->timeout_ms = timeout_ms;
    lane->sent_ms = client->sim->now_ms;
    lane->answered = answered;
    lane->reached = false;
    client_resend(lane, false);
}

static void hang_up(struct client *client)
{
    if (client->connection != NULL) {
        network_send(&client->connection->up, NULL);
        client->connection->client = NULL;
    }
    client->connection = NULL;
    client->welcomed = false;
    client->ack_count = 0;
}

static void try_again(struct client *client)
{
    hang_up(client);
    sim_after(client->sim, &client->dial, 1 + sim_pick(client->sim, 300));
}

static void on_dial(struct timer *timer)
{
    struct client *client = OWNER(timer, struct client, dial);
    struct sim *sim = client->sim;
    struct store *store = &sim->stores[sim_pick(sim, LENGTH(sim->stores))];
    store = store->core != NULL && sim_chance(sim, 20) ? store : store_leading(sim);
    if (store == NULL) {
        try_again(client);
        return;
    }
    client->connection = network_connect(client, store);
    client->heard_ms = sim->now_ms;

    struct lane *lanes[LANES] = {&client->lanes[0], &client->lanes[1]};
    if (lanes[0]->request != NULL && lanes[1]->request != NULL &&
        lanes[0]->request->id > lanes[1]->request->id) {
        lanes[0] = &client->lanes[1];
        lanes[1] = &client->lanes[0];
    }
    uint64_t unanswered[LANES];
    uint32_t session[SESSION_ID_SIZE / 4] = {(uint32_t)(client->job - sim->jobs), client->index,
                                             client->sessions};
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.min_version = hello.max_version = PROTOCOL_VERSION;
    hello.session = wire_bytes(session, sizeof session);
    hello.job = client->job->name;
    hello.lease_ms = LEASE_MS;
    hello.store = client->store_id;
    hello.incarnation = client->incarnation;
    hello.resume_only = client->member;
    hello.unanswered = unanswered;
    EACH_LANE (lane, client) {
        if (lane->request != NULL) {
            unanswered[hello.n_unanswered++] = lane->request->id;
            hello.resume_only = hello.resume_only || (needs_welcome(lane) && lane->reached);
        }
    }
    client->hello_id = transmit_untracked(client, REQUEST(HELLO, hello, &hello));
    for (size_t i = 0; i < LANES; i++) {
        /* An arrival whose deadline passed without a store must still use up its instance. */
        const Wire__Request *request = lanes[i]->request;
        client_resend(lanes[i],
                      request != NULL && sim->now_ms > lanes[i]->sent_ms + request->timeout_ms);
    }
}

static void on_beat(struct timer *timer)
{
    struct client *client = OWNER(timer, struct client, beat);
    struct sim *sim = client->sim;
    EACH_LANE (lane, client) {
        CHECK(sim, ENDS,
              lane->request == NULL || sim->now_ms < MAX(lane->sent_ms, sim->calm_ms) +
                                                         lane->request->timeout_ms + RECOVERY_MS);
    }
    if (client->connection != NULL && sim->now_ms - client->heard_ms > SILENCE_MS) {
        try_again(client);
    }
    transmit_untracked(client, REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT));
    sim_after(sim, timer, BEAT_MS);
}

void client_start(struct client *client)
{
    client->dial.fire = on_dial;
    client->beat.fire = on_beat;
    sim_after(client->sim, &client->dial, sim_pick(client->sim, 50));
    sim_after(client->sim, &client->beat, BEAT_MS);
}

void client_stop(struct client *client, bool politely)
{
    struct timers *timers = &client->sim->timers;
    if (politely) {
        transmit_untracked(client, REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    }
    hang_up(client);
    timer_cancel(timers, &client->dial);
    timer_cancel(timers, &client->beat);
    EACH_LANE (lane, client) {
        timer_cancel(timers, &lane->think);
    }
}

static void on_farewell(struct client *client, Wire__Code code)
{
    struct sim *sim = client->sim;
    if (code == WIRE__CODE__UNAVAILABLE) {
        try_again(client);
        return;
    }
    CHECK(sim, SURVIVE, code == WIRE__CODE__STALE);
    CHECK(sim, LEASE, client->longest_silence_ms >= LEASE_MS);
    sim->tallies->evictions++;
    client_stop(client, false);
}

void client_receive(struct client *client, const Wire__Reply *reply)
{
    client->heard_ms = client->sim->now_ms;
    if (reply == NULL) {
        try_again(client);
    } else if (reply->id == 0 && reply->error != NULL) {
        on_farewell(client, reply->error->code);
    } else if (reply->id == client->hello_id) {
        client->store_id = reply->welcome->store;
        client->incarnation = reply->welcome->incarnation;
        client->welcomed = true;
        EACH_LANE (lane, client) {
            if (needs_welcome(lane)) {
                client_resend(lane, false);
            }
        }
    }
    EACH_LANE (lane, client) {
        if (reply != NULL && lane->request != NULL && lane->request->id == reply->id) {
            client->acks[client->ack_count++] = reply->id;
            sim_after(client->sim, &lane->think,
                      sim_pick(client->sim, client->onlooker ? 200 : 20));
            lane->answered(lane, reply);
            lane->request = NULL;
        }
    }
}
