/* Connections that keep their order, as TCP's do, but are slow, stall and break. */
#include "tests/sim/sim.h"

struct packet {
    struct list in_pipe;
    uint64_t due_ms;
    const void *message;
};

static void arm(struct pipe *pipe)
{
    struct timers *timers = &pipe->connection->sim->timers;
    const struct packet *next = LIST_FRONT(&pipe->packets, struct packet, in_pipe);
    if (next != NULL) {
        timer_set(timers, &pipe->timer, MAX(next->due_ms, pipe->blocked_until_ms));
    } else {
        timer_cancel(timers, &pipe->timer);
    }
}

static void on_due(struct timer *timer)
{
    struct pipe *pipe = OWNER(timer, struct pipe, timer);
    struct connection *connection = pipe->connection;
    const struct store *store = pipe == &connection->up ? connection->store : NULL;
    if (store != NULL && store->paused_until_ms > connection->sim->now_ms) {
        pipe->blocked_until_ms = store->paused_until_ms;
        arm(pipe);
        return;
    }
    struct packet *packet = OWNER(pipe->packets.next, struct packet, in_pipe);
    list_remove(&packet->in_pipe);
    arm(pipe);
    if (store != NULL) {
        store_receive(connection, packet->message);
    } else if (pipe == &connection->down && connection->client != NULL) {
        client_receive(connection->client, packet->message);
    }
}

static void pipe_init(struct pipe *pipe, struct connection *connection)
{
    *pipe = (struct pipe){.connection = connection, .timer = {.fire = on_due}};
    list_init(&pipe->packets);
}

struct connection *network_connect(struct client *client, struct store *store)
{
    struct sim *sim = client->sim;
    struct connection *connection = sim_alloc(sim, sizeof *connection);
    *connection =
        (struct connection){.sim = sim, .client = client, .origin = client, .store = store};
    pipe_init(&connection->up, connection);
    pipe_init(&connection->down, connection);
    list_append(&sim->connections, &connection->in_sim);
    if (sim->faults_left > 0 && sim_chance(sim, 5)) {
        sim->tallies->stalls++;
        /* So its hello may come after the next, or after the end of its session. */
        network_stall(connection, sim_pick(sim, LONGEST_STALL_MS));
    }
    return connection;
}

void network_send(struct pipe *pipe, const void *message)
{
    struct sim *sim = pipe->connection->sim;
    if (pipe->connection->cut) {
        return;
    }
    struct packet *packet = sim_alloc(sim, sizeof *packet);
    packet->message = message;
    packet->due_ms = sim->now_ms + sim_pick(sim, sim_chance(sim, 95) ? 3 : 50);
    list_append(&pipe->packets, &packet->in_pipe);
    arm(pipe);
}

/* Each end may or may not find out. */
static void cut(struct pipe *pipe)
{
    list_init(&pipe->packets);
    if (sim_chance(pipe->connection->sim, 70)) {
        network_send(pipe, NULL);
    }
    arm(pipe);
}

void network_cut(struct connection *connection)
{
    cut(&connection->up);
    cut(&connection->down);
    connection->cut = true;
    sim_troubled_for(connection->sim, 0);
}

void network_stall(struct connection *connection, uint32_t ms)
{
    struct sim *sim = connection->sim;
    struct pipe *pipe = sim_chance(sim, 50) ? &connection->up : &connection->down;
    pipe->blocked_until_ms = sim->now_ms + ms;
    arm(pipe);
    sim_troubled_for(sim, ms);
}
