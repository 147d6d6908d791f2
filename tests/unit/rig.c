#include "tests/unit/rig.h"

#include "server/core/journal.h"

static struct client *client_of(struct peer *peer)
{
    return OWNER(peer, struct client, peer);
}

static void deliver(struct rig *rig)
{
    core_advance(rig->core, rig->now_ms);
    if (!rig->mid_turn) {
        core_end_turn(rig->core);
    }
    for (struct core_reply sent; core_next_reply(rig->core, &sent); blob_drop(sent.body)) {
        struct client *client = client_of(sent.peer);
        Wire__Reply *reply = sent.body != NULL
                                 ? message_decode(&wire__reply__descriptor, sent.body->data,
                                                  sent.body->size, &rig->arena)
                                 : NULL;
        if (sent.last) {
            client->farewell = reply != NULL ? reply->error : NULL;
            client->connected = false;
            core_disconnect(rig->core, sent.peer);
        } else if (reply != NULL && reply->sample_request != NULL) {
            client->sample_request = reply->sample_request;
        } else if (reply != NULL && sent.id == 0 && reply->recall_epoch != 0) {
            client->recall = reply->recall_epoch;
        } else if (reply != NULL && sent.id == 0) {
            client->notice = reply->notice;
        } else if (reply != NULL) {
            assert_true(client->inbox_count < INBOX_SIZE);
            reply->id = sent.id;
            client->inbox[client->inbox_count++] = reply;
        }
    }
}

static void say_hello(struct client *client, const char *job, uint64_t unanswered)
{
    uint8_t session[SESSION_ID_SIZE] = {(uint8_t)(client - client->rig->clients)};
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.min_version = hello.max_version = PROTOCOL_VERSION;
    hello.session = wire_bytes(session, sizeof session);
    hello.job = wire_string(job);
    hello.lease_ms = LEASE_MS;
    hello.store = client->store;
    hello.incarnation = client->incarnation;
    hello.resume_only = client->generation != 0;
    hello.n_unanswered = unanswered != 0 ? 1 : 0;
    hello.unanswered = &unanswered;
    client->connected = true;
    const Wire__Reply *reply =
        client_take(client, client_send(client, REQUEST(HELLO, hello, &hello)));
    if (reply != NULL) {
        client->store = reply->welcome->store;
        client->incarnation = reply->welcome->incarnation;
    }
}

int rig_setup(void **state)
{
    struct rig *rig = calloc(1, sizeof *rig);
    const struct core_config config = {
        .seed = {{1, 2}}, .limits = CORE_DEFAULT_LIMITS, .job_ttl_ms = JOB_TTL_MS};
    *state = rig;
    if (rig == NULL) {
        return -1;
    }
    rig->now_ms = 1000;
    rig->core = core_new(&config, rig->now_ms);
    rig->observer.rig = rig;
    core_admit(rig->core, &rig->observer.peer, "");
    return 0;
}

int rig_teardown(void **state)
{
    struct rig *rig = *state;
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        core_disconnect(rig->core, &rig->clients[i].peer);
    }
    core_disconnect(rig->core, &rig->observer.peer);
    core_free(rig->core);
    arena_free(&rig->arena);
    free(rig);
    return 0;
}

void rig_wait(struct rig *rig, uint64_t ms)
{
    for (uint64_t until_ms = rig->now_ms + ms; rig->now_ms < until_ms;) {
        rig->now_ms = MIN(until_ms, rig->now_ms + LEASE_MS / 4);
        deliver(rig);
        for (struct client *client = rig->clients; client < rig->clients + MOST_CLIENTS; client++) {
            if (client->connected && !client->quiet) {
                client_ask(client, REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT));
            }
        }
    }
}

const Wire__JobStatus *rig_status(struct rig *rig)
{
    const Wire__Status *status =
        client_ask(&rig->observer,
                   REQUEST(STATUS, status, &(Wire__StatusQuery)WIRE__STATUS_QUERY__INIT))
            ->status;
    return status->n_jobs > 0 ? status->jobs[0] : NULL;
}

struct client *client_connect(struct rig *rig, size_t index, uint64_t unanswered)
{
    rig->clients[index].rig = rig;
    say_hello(&rig->clients[index], "job", unanswered);
    return &rig->clients[index];
}

void client_drop(struct client *client)
{
    client->connected = false;
    core_disconnect(client->rig->core, &client->peer);
    deliver(client->rig);
}

uint64_t client_send(struct client *client, const Wire__Request *request)
{
    Wire__Request whole = *request;
    whole.id = request->id != 0 ? request->id : ++client->last_id;
    whole.generation = request->generation != 0 ? request->generation : client->generation;
    whole.timeout_ms = request->timeout_ms != 0 ? request->timeout_ms : LONG_MS;
    core_receive(client->rig->core, &client->peer, &whole);
    deliver(client->rig);
    return whole.id;
}

const Wire__Reply *client_take(struct client *client, uint64_t id)
{
    for (size_t i = 0; i < client->inbox_count; i++) {
        const Wire__Reply *reply = client->inbox[i];
        if (reply->id == id) {
            client->inbox[i] = client->inbox[--client->inbox_count];
            client->generation =
                reply->joined != NULL ? reply->joined->generation : client->generation;
            return reply;
        }
    }
    return NULL;
}

const Wire__Reply *client_ask(struct client *client, const Wire__Request *request)
{
    const Wire__Reply *reply = client_take(client, client_send(client, request));
    assert_non_null(reply);
    return reply;
}

uint64_t client_join(struct client *client, const char *host, int rank, uint32_t count,
                     uint32_t world_size)
{
    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = (uint32_t)rank;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = wire_string(host);
    join.count = count;
    join.world_size = world_size;
    join.rank = rank >= 0 ? &pin : NULL;
    return client_send(client, REQUEST(JOIN, join, &join));
}

void rig_form(struct rig *rig, size_t count, uint32_t each)
{
    uint64_t ids[MOST_CLIENTS];
    for (size_t i = 0; i < count; i++) {
        ids[i] = client_join(client_connect(rig, i, 0), PHRASE("n%zu", i), -1, each,
                             (uint32_t)count * each);
    }
    for (size_t i = 0; i < count; i++) {
        assert_succeeded(client_take(&rig->clients[i], ids[i]));
    }
}

uint64_t client_barrier(struct client *client, const char *name, uint32_t rank, uint32_t timeout_ms)
{
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.name = wire_string(name);
    arrive.n_ranks = 1;
    arrive.ranks = &rank;
    Wire__Request *request = REQUEST(ARRIVE, arrive, &arrive);
    request->timeout_ms = timeout_ms;
    return client_send(client, request);
}

void assert_contains(const char *text, const char *part)
{
    if (strstr(text, part) == NULL) {
        fail_msg("expected <%s> in <%s>", part, text);
    }
}

void assert_succeeded(const Wire__Reply *reply)
{
    if (reply == NULL || reply->error != NULL) {
        fail_msg("expected success, got <%s>", reply != NULL ? reply->error->message : "no reply");
    }
}

void assert_failed(const Wire__Reply *reply, Wire__Code code, const char *part)
{
    if (reply == NULL || reply->error == NULL) {
        fail_msg("expected <%s>, got %s", part, reply != NULL ? "success" : "no reply");
    } else {
        assert_contains(reply->error->message, part);
        assert_int_equal(reply->error->code, code);
    }
}

void assert_ranks(const Wire__Ranks *wire, const char *list)
{
    struct ranks ranks;
    assert_true(ranks_from_wire(wire, INT32_MAX, &ranks));
    assert_string_equal(RANK_LIST(&ranks), list);
}

void rig_reload(struct rig *rig)
{
    struct batch records;
    assert_true(core_snapshot(rig->core, &records));
    for (struct client *client = rig->clients; client < rig->clients + MOST_CLIENTS; client++) {
        core_disconnect(rig->core, &client->peer);
        client->connected = false;
        client->store = 0; /* A snapshot makes another store. */
    }
    core_disconnect(rig->core, &rig->observer.peer);
    core_free(rig->core);
    const struct core_config config = {
        .seed = {{3, rig->now_ms}}, .limits = CORE_DEFAULT_LIMITS, .job_ttl_ms = JOB_TTL_MS};
    rig->core = core_new(&config, rig->now_ms);
    core_admit(rig->core, &rig->observer.peer, "");
    struct text why;
    bool loaded = core_load(rig->core, &records, &why);
    batch_free(&records);
    if (!loaded) {
        fail_msg("%s", why.chars);
    }
}
