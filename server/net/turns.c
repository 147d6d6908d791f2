#include "server/net/turns.h"

#include "base/array.h"
#include "base/clock.h"
#include "server/net/server.h"

enum {
    SLICE_US = 2000,
    /* Pausing takes two system calls, which a connection with one small request is spared. */
    PAUSE_FROM = 4096
};

/* The connections of one job. */
struct tenant {
    struct table_link by_job;
    size_t connections;
    uint64_t turn, spent_us; /* Its time in the latest turn in which it ran. */
    struct list queue;       /* Of connections with held input. */
    struct list in_waiting;
    char job[];
};

void turns_init(struct turns *turns, const struct hash_key *seed)
{
    *turns = (struct turns){0};
    table_init(&turns->tenants, seed);
    list_init(&turns->waiting);
}

void turns_free(struct turns *turns)
{
    table_clear(&turns->tenants);
}

/* NULL before the hello, or without memory. Such a connection is served at once. */
static struct tenant *tenant_of(struct connection *connection)
{
    const char *job = connection->turn.tenant == NULL ? core_job_of(&connection->peer) : NULL;
    if (job == NULL) {
        return connection->turn.tenant;
    }
    struct table *tenants = &connection->server->turns.tenants;
    size_t length = strlen(job);
    struct tenant *tenant = TABLE_FIND(tenants, job, length, struct tenant, by_job);
    if (tenant == NULL) {
        tenant = calloc(1, sizeof *tenant + length + 1);
        if (tenant == NULL) {
            return NULL;
        }
        list_init(&tenant->queue);
        list_init(&tenant->in_waiting);
        table_add(tenants, &tenant->by_job, memcpy(tenant->job, job, length + 1), length);
    }
    tenant->connections++;
    connection->turn.tenant = tenant;
    list_init(&connection->turn.in_tenant);
    return tenant;
}

static uint64_t time_left_us(const struct turns *turns, const struct tenant *tenant)
{
    uint64_t spent_us = tenant != NULL && tenant->turn == turns->number ? tenant->spent_us : 0;
    return SLICE_US - MIN(spent_us, SLICE_US);
}

static void hold(struct connection *connection, struct frame input)
{
    struct turn *turn = &connection->turn;
    if (!ARRAY_RESERVE(turn->held, turn->capacity, turn->size + input.size)) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
        return;
    }
    memcpy(turn->held + turn->size, input.data, input.size);
    turn->size += input.size;
    core_note_delay(connection->server->core, &connection->peer, true);
    if (turn->size >= PAUSE_FROM) {
        stream_pause(connection->stream, true);
    }
    if (list_empty(&turn->in_tenant)) {
        list_append(&turn->tenant->queue, &turn->in_tenant);
    }
    if (list_empty(&turn->tenant->in_waiting)) {
        list_append(&connection->server->turns.waiting, &turn->tenant->in_waiting);
    }
}

static void serve(struct connection *connection, struct frame input)
{
    struct turns *turns = &connection->server->turns;
    uint64_t start_us = clock_now_us();
    turns->slice_ends_us = start_us + time_left_us(turns, connection->turn.tenant);
    connection_serve(connection, input);
    struct tenant *tenant = tenant_of(connection);
    if (tenant != NULL) {
        tenant->spent_us = SLICE_US - time_left_us(turns, tenant) + clock_now_us() - start_us;
        tenant->turn = turns->number;
    }
}

static bool is_busy(const struct turns *turns, const struct tenant *tenant)
{
    return tenant != NULL && (!list_empty(&tenant->queue) || time_left_us(turns, tenant) == 0);
}

void turns_receive(struct connection *connection, struct frame input)
{
    if (is_busy(&connection->server->turns, connection->turn.tenant)) {
        hold(connection, input);
    } else {
        serve(connection, input);
    }
}

bool turns_yield(struct connection *connection, struct frame rest)
{
    const struct turns *turns = &connection->server->turns;
    /* What comes with a hello stands in line too, or clients that reconnect would pass the rest. */
    bool is_new = connection->turn.tenant == NULL;
    const struct tenant *tenant = rest.size > 0 ? tenant_of(connection) : NULL;
    bool over = tenant != NULL &&
                ((is_new && is_busy(turns, tenant)) || clock_now_us() >= turns->slice_ends_us);
    if (over) {
        hold(connection, rest);
    }
    return over;
}

static void serve_held(struct connection *connection)
{
    struct turn *turn = &connection->turn;
    uint8_t *held = turn->held;
    struct frame input = {held, turn->size};
    list_remove(&turn->in_tenant);
    turn->held = NULL;
    turn->size = turn->capacity = 0;
    core_note_delay(connection->server->core, &connection->peer, false);
    stream_pause(connection->stream, turn->hung_up);
    serve(connection, input);
    free(held);
    if (turn->hung_up && turn->size == 0) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the client has hung up");
    }
    burden_review(connection);
}

bool turns_advance(struct turns *turns)
{
    turns->number++;
    LIST_EACH (struct tenant, tenant, &turns->waiting, in_waiting) {
        while (!list_empty(&tenant->queue) && time_left_us(turns, tenant) > 0) {
            serve_held(OWNER(tenant->queue.next, struct connection, turn.in_tenant));
        }
        if (list_empty(&tenant->queue)) {
            list_remove(&tenant->in_waiting);
        }
    }
    return !list_empty(&turns->waiting);
}

bool turns_linger(struct connection *connection)
{
    connection->turn.hung_up = connection->turn.size > 0;
    stream_pause(connection->stream, true);
    return connection->turn.hung_up;
}

void turns_forget(struct connection *connection)
{
    struct tenant *tenant = connection->turn.tenant;
    if (tenant == NULL) {
        return;
    }
    list_remove(&connection->turn.in_tenant);
    free(connection->turn.held);
    if (--tenant->connections == 0) {
        list_remove(&tenant->in_waiting);
        table_remove(&connection->server->turns.tenants, &tenant->by_job);
        free(tenant);
    }
}
