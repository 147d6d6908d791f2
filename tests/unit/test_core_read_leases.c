/* When the store grants and recalls read leases, and how long a change then stays unseen. */
#include "proto/operation.h"
#include "tests/unit/rig.h"

enum {
    NODES = 3,
    PAST_A_LEASE_MS = READ_LEASE_MS + READ_LEASE_MS / 5
};

static ProtobufCBinaryData key = {3, (uint8_t *)"key"};

static uint64_t send_set(struct client *client)
{
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = 1;
    set.keys = set.values = &key;
    return client_send(client, REQUEST(SET, set, &set));
}

static uint64_t send_wait(struct client *client)
{
    Wire__Keys wait = WIRE__KEYS__INIT;
    wait.n_keys = 1;
    wait.keys = &key;
    Wire__Request *request = REQUEST(WAIT, wait, &wait);
    request->wants_read_lease = true;
    return client_send(client, request);
}

static uint64_t lease(struct client *client)
{
    return client_take(client, send_wait(client))->read_epoch;
}

static void give_back(struct client *client)
{
    assert_int_not_equal(client->recall, 0);
    Wire__Ping ping = WIRE__PING__INIT;
    ping.read_epoch = client->recall;
    client_send(client, REQUEST(PING, ping, &ping));
}

/* Quiet launchers. Client 0 has set the key, and the others hold leases on it. */
static struct client *share_key(struct rig *rig)
{
    uint64_t ids[NODES];
    for (uint32_t i = 0; i < NODES; i++) {
        Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
        launcher.min_nodes = launcher.max_nodes = NODES;
        struct phrase host = phrase_of("n%u", i);
        Wire__Join join = WIRE__JOIN__INIT;
        join.host = host.chars;
        join.count = 1;
        join.launcher = &launcher;
        ids[i] = client_send(client_connect(rig, i, 0), REQUEST(JOIN, join, &join));
    }
    struct client *clients = rig->clients;
    for (uint32_t i = 0; i < NODES; i++) {
        assert_succeeded(client_take(&clients[i], ids[i]));
        clients[i].quiet = true;
    }
    uint64_t parked = send_wait(&clients[1]);
    assert_succeeded(client_take(&clients[0], send_set(&clients[0])));
    const Wire__Reply *reply = client_take(&clients[1], parked);
    assert_true(reply->n_values == 1 && wire_bytes_equal(reply->values[0], key));
    assert_int_not_equal(reply->read_epoch, 0);
    assert_int_equal(lease(&clients[2]), reply->read_epoch);
    return clients;
}

static void assert_waits_out_a_lease(struct client *client, uint64_t id)
{
    rig_wait(client->rig, 1);
    rig_wait(client->rig, READ_LEASE_MS);
    assert_null(client_take(client, id));
    rig_wait(client->rig, PAST_A_LEASE_MS - READ_LEASE_MS);
    assert_succeeded(client_take(client, id));
}

static void nobody_hears_of_a_change_until_all_leases_are_back(void **state)
{
    struct client *clients = share_key(*state);
    uint64_t change = send_set(&clients[0]);
    give_back(&clients[1]);
    uint64_t read = send_wait(&clients[1]);
    assert_null(client_take(&clients[0], change));
    assert_null(client_take(&clients[1], read));
    give_back(&clients[2]);
    assert_succeeded(client_take(&clients[0], change));
    assert_int_equal(client_take(&clients[1], read)->read_epoch, 0);
    assert_int_equal(clients[0].recall, 0);
}

static void a_holder_that_has_gone_is_waited_out(void **state)
{
    struct client *clients = share_key(*state);
    client_send(&clients[2], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    Wire__Key remove = WIRE__KEY__INIT;
    remove.key = key;
    uint64_t change = client_send(&clients[0], REQUEST(REMOVE, remove, &remove));
    give_back(&clients[1]);
    assert_waits_out_a_lease(&clients[0], change);
}

static void a_change_after_the_leases_costs_nothing_but_ends_the_epoch(void **state)
{
    struct client *clients = share_key(*state);
    uint64_t epoch = lease(&clients[1]);
    rig_wait(*state, 1);
    rig_wait(*state, PAST_A_LEASE_MS);
    assert_succeeded(client_take(&clients[0], send_set(&clients[0])));
    assert_int_equal(clients[1].recall, 0);
    assert_int_equal(lease(&clients[1]), 0); /* A key that was changed gets no more. */

    key.len--;
    assert_succeeded(client_take(&clients[0], send_set(&clients[0])));
    assert_true(lease(&clients[1]) > epoch);
    key.len++;
}

static void a_new_store_waits_out_the_leases_of_the_last(void **state)
{
    share_key(*state);
    rig_reload(*state);
    struct client *client = client_connect(*state, 0, 0);
    assert_waits_out_a_lease(client, send_set(client));
}

static void a_new_store_finishes_the_recall_of_the_last(void **state)
{
    struct client *clients = share_key(*state);
    send_set(&clients[0]);
    rig_reload(*state);
    struct client *client = client_connect(*state, 1, 0);
    assert_waits_out_a_lease(client, send_wait(client));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(nobody_hears_of_a_change_until_all_leases_are_back),
        RIG_TEST(a_holder_that_has_gone_is_waited_out),
        RIG_TEST(a_change_after_the_leases_costs_nothing_but_ends_the_epoch),
        RIG_TEST(a_new_store_waits_out_the_leases_of_the_last),
        RIG_TEST(a_new_store_finishes_the_recall_of_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
