/* Hellos, resends, leases and the life of a job. */
#include "server/core/job.h"
#include "tests/unit/rig.h"

static Wire__Add add_one(void)
{
    Wire__Add add = WIRE__ADD__INIT;
    add.key = wire_bytes("n", 1);
    add.amount = 1;
    return add;
}

static void versions_are_negotiated(void **state)
{
    struct rig *rig = *state;
    struct client *client = &rig->clients[0];
    uint8_t session[SESSION_ID_SIZE] = {0};
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.session = wire_bytes(session, sizeof session);
    hello.min_version = PROTOCOL_VERSION + 1;
    hello.max_version = PROTOCOL_VERSION + 2;
    client->rig = rig;
    client_send(client, REQUEST(HELLO, hello, &hello));
    assert_contains(client->farewell->message, "versions 2 to 3");
    hello.min_version = PROTOCOL_VERSION;
    assert_int_equal(client_ask(client, REQUEST(HELLO, hello, &hello))->welcome->version,
                     PROTOCOL_VERSION);

    Wire__Add add = add_one();
    assert_failed(client_ask(client, REQUEST(ADD, add, &add)), WIRE__CODE__INVALID,
                  "set MUSTER_JOB");
    assert_failed(client_ask(client, &(Wire__Request)WIRE__REQUEST__INIT), WIRE__CODE__UNSUPPORTED,
                  "upgrade");
}

static void a_request_before_the_hello_closes_the_connection(void **state)
{
    struct rig *rig = *state;
    Wire__Add add = add_one();
    rig->clients[0].rig = rig;
    client_send(&rig->clients[0], REQUEST(ADD, add, &add));
    assert_int_equal(rig->clients[0].farewell->code, WIRE__CODE__PROTOCOL);
    assert_null(rig_status(rig));
}

static void a_resent_change_gets_its_first_outcome(void **state)
{
    struct client *client = client_connect(*state, 0, 0);
    Wire__Add add = add_one();
    Wire__Request *first = REQUEST(ADD, add, &add);
    first->id = client_ask(client, first)->id;
    assert_int_equal(client_ask(client, REQUEST(ADD, add, &add))->number, 2);
    client_drop(client);
    client_connect(*state, 0, first->id);
    assert_int_equal(client_ask(client, first)->number, 1);
    assert_int_equal(client_ask(client, REQUEST(ADD, add, &add))->number, 3);
}

static void a_resent_arrival_counts_once(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    struct client *client = &rig->clients[0];
    uint64_t id = client_barrier(client, "b", 0, 0);
    client_drop(client);
    assert_ranks(rig_status(rig)->members->disconnected, "0");
    client_connect(rig, 0, id);
    uint64_t later = client->last_id;
    client->last_id = id - 1;
    client_barrier(client, "b", 0, 0);
    client->last_id = later;
    assert_null(client_take(client, id));
    assert_succeeded(client_take(&rig->clients[1], client_barrier(&rig->clients[1], "b", 1, 0)));
    assert_succeeded(client_take(client, id));
    assert_int_equal(rig_status(rig)->wait_count, 0);
}

static void a_disconnected_pop_takes_no_item(void **state)
{
    struct client *gone = client_connect(*state, 0, 0);
    struct client *other = client_connect(*state, 1, 0);
    Wire__Key queue = WIRE__KEY__INIT;
    client_send(gone, REQUEST(POP, pop, &queue));
    client_drop(gone);
    assert_succeeded(client_ask(other, REQUEST(PUSH, push, &(Wire__Pair)WIRE__PAIR__INIT)));
    assert_int_equal(client_ask(other, REQUEST(QUEUE_LENGTH, queue_length, &queue))->number, 1);
}

static void a_member_survives_until_the_last_millisecond_of_its_lease(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 4);
    uint64_t id = client_barrier(&rig->clients[0], "b", 0, 0);
    client_drop(&rig->clients[1]);
    rig_wait(rig, LEASE_MS - 1);
    assert_contains(rig_status(rig)->waits[0]->message, "4-7: all of n1, disconnected for 10 s");
    assert_null(client_take(&rig->clients[0], id));
    rig_wait(rig, 1);
    assert_failed(client_take(&rig->clients[0], id), WIRE__CODE__PEER_LOST,
                  "ranks 4-7 (all of n1, lost) stayed disconnected");
    assert_ranks(rig->clients[0].notice->lost, "4-7");
    assert_int_equal(client_connect(rig, 1, 0)->farewell->code, WIRE__CODE__STALE);
}

static void time_in_which_the_store_puts_a_member_off_is_not_its_silence(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    for (size_t i = 1; i < 3; i++) {
        rig->clients[i].quiet = true;
        core_note_delay(rig->core, &rig->clients[i].peer, true);
    }
    rig_wait(rig, 3 * LEASE_MS + 1);
    assert_ranks(rig_status(rig)->members->alive, "0-2");
    core_note_delay(rig->core, &rig->clients[1].peer, false);
    client_drop(&rig->clients[2]);
    rig_wait(rig, LEASE_MS - 1);
    assert_ranks(rig_status(rig)->members->lost, "");
    rig_wait(rig, 1);
    assert_ranks(rig_status(rig)->members->lost, "1-2");
}

static void wait_in_a_crowd(struct rig *rig, uint32_t ms)
{
    for (uint32_t waited_ms = 0; waited_ms < ms; waited_ms += 1000) {
        core_note_backlog(rig->core);
        rig_wait(rig, 1000);
    }
}

static void a_crowd_stretches_the_lease_of_a_disconnected_member_up_to_a_limit(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    client_drop(&rig->clients[1]);
    client_drop(&rig->clients[2]);
    wait_in_a_crowd(rig, LEASE_MS + CORE_DEFAULT_LIMITS.handshake_ms - 1000);
    assert_true(client_connect(rig, 1, 0)->connected);
    assert_null(rig->clients[0].notice);
    wait_in_a_crowd(rig, 1000);
    assert_ranks(rig->clients[0].notice->lost, "2");
    assert_int_equal(client_connect(rig, 2, 0)->farewell->code, WIRE__CODE__STALE);
}

static void a_session_that_a_held_hello_began_again_is_not_resumed(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    struct client *client = &rig->clients[0];
    client_drop(client);
    rig_wait(rig, LEASE_MS);
    struct client member = *client;
    client->generation = 0; /* The held hello is from before its join. */
    client_drop(client_connect(rig, 0, 0));
    client->generation = member.generation;
    client->incarnation = member.incarnation;
    assert_non_null(client_connect(rig, 0, 0)->farewell);
    assert_int_equal(client->farewell->code, WIRE__CODE__STALE);
}

static void news_that_came_during_a_disconnect_is_repeated(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    client_drop(&rig->clients[0]);
    client_send(&rig->clients[1], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    assert_null(rig->clients[0].notice);
    assert_ranks(client_connect(rig, 0, 0)->notice->lost, "1");
}

static void a_claim_on_a_disconnected_members_rank_waits_out_its_lease(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    client_drop(&rig->clients[0]);
    struct client *heir = client_connect(rig, 1, 0);
    uint64_t id = client_join(heir, "n0", 0, 1, 1);
    rig_wait(rig, LEASE_MS - 1);
    assert_contains(rig_status(rig)->waits[0]->message, "to leave generation 1");
    rig_wait(rig, 1);
    assert_int_equal(client_take(heir, id)->joined->number, 2);
}

static void a_claim_on_a_silent_members_rank_waits_out_its_lease(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    rig->clients[0].quiet = true;
    struct client *heir = client_connect(rig, 1, 0);
    assert_failed(client_take(heir, client_join(heir, "n1", 0, 1, 1)), WIRE__CODE__CONFLICT,
                  "claimed twice");
    rig_wait(rig, LEASE_MS / 2 + 1);
    uint64_t id = client_join(heir, "n1", 0, 1, 1);
    rig_wait(rig, LEASE_MS / 2);
    assert_succeeded(client_take(heir, id));
}

static void a_fenced_member_takes_nothing_from_the_jobs_queues(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    struct client *old = &rig->clients[0];
    old->generation = 0;
    uint64_t pop = client_send(old, REQUEST(POP, pop, &(Wire__Key)WIRE__KEY__INIT));
    Wire__Join join = WIRE__JOIN__INIT;
    join.count = join.world_size = 1;
    join.n_attempt = 1;
    join.attempt = (uint64_t[]){1};
    assert_succeeded(client_ask(client_connect(rig, 1, 0), REQUEST(JOIN, join, &join)));
    assert_failed(client_take(old, pop), WIRE__CODE__STALE, "attempt 1");
}

static void every_join_that_times_out_names_the_rank_that_never_came(void **state)
{
    struct rig *rig = *state;
    uint64_t ids[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = client_join(client_connect(rig, (size_t)i, 0), "n", i == 2 ? 3 : i, 1, 4);
        rig_wait(rig, 1000);
    }
    rig_wait(rig, LONG_MS);
    for (int i = 0; i < 3; i++) {
        const Wire__Reply *reply = client_take(&rig->clients[i], ids[i]);
        assert_failed(reply, WIRE__CODE__TIMEOUT, "waiting for rank 2; 3 of 4 ranks joined");
        assert_ranks(reply->error->ranks, "2");
    }
}

static void closing_a_connection_withdraws_its_join(void **state)
{
    struct rig *rig = *state;
    client_join(client_connect(rig, 0, 0), "n", 0, 1, 2);
    client_drop(&rig->clients[0]);
    uint64_t id = client_join(client_connect(rig, 1, 0), "n", 1, 1, 2);
    assert_null(client_take(&rig->clients[1], id));
    client_join(client_connect(rig, 2, 0), "n", 0, 1, 2);
    assert_succeeded(client_take(&rig->clients[1], id));
}

static void a_job_without_clients_is_removed_after_its_ttl(void **state)
{
    struct rig *rig = *state;
    Wire__Add add = add_one();
    client_ask(client_connect(rig, 0, 0), REQUEST(ADD, add, &add));
    rig_wait(rig, 2 * JOB_TTL_MS);
    client_send(&rig->clients[0], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    rig_wait(rig, JOB_TTL_MS - 1);
    assert_int_equal(rig_status(rig)->job_keys, 1);
    rig_wait(rig, 1);
    assert_null(rig_status(rig));
}

enum {
    HOUR_MS = 60 * 60 * 1000
};

static void say_goodbye(struct client *client)
{
    client_send(client, REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
}

static void leave_a_key(struct rig *rig)
{
    Wire__Add add = add_one();
    client_ask(client_connect(rig, 0, 0), REQUEST(ADD, add, &add));
    say_goodbye(&rig->clients[0]);
}

static void assert_removed_after(struct rig *rig, uint64_t ms)
{
    rig_wait(rig, ms - 1);
    assert_non_null(rig_status(rig));
    rig_wait(rig, 1);
    assert_null(rig_status(rig));
}

static void without_a_ttl_keys_stay(void **state)
{
    struct rig *rig = *state;
    rig->core->config.job_ttl_ms = 0;
    rig_wait(rig, HOUR_MS);
    leave_a_key(rig);
    rig_wait(rig, 3ULL * HOUR_MS);
    assert_int_equal(rig_status(rig)->job_keys, 1);
    assert_int_equal(rig_status(rig)->idle_ms, 3 * HOUR_MS);
}

static void without_a_ttl_a_job_without_keys_goes_after_an_hour(void **state)
{
    struct rig *rig = *state;
    rig->core->config.job_ttl_ms = 0;
    rig_form(rig, 1, 1);
    say_goodbye(&rig->clients[0]);
    assert_removed_after(rig, HOUR_MS);
}

static void a_long_ttl_keeps_no_job_without_keys(void **state)
{
    struct rig *rig = *state;
    rig->core->config.job_ttl_ms = 24 * HOUR_MS;
    rig_form(rig, 1, 1);
    say_goodbye(&rig->clients[0]);
    assert_removed_after(rig, HOUR_MS);
}

static void without_a_ttl_the_keys_of_torch_listen_go_after_an_hour(void **state)
{
    struct rig *rig = *state;
    rig->core->config.job_ttl_ms = 0;
    rig->core->config.torch_job = "job";
    leave_a_key(rig);
    assert_removed_after(rig, HOUR_MS);
}

/* Forms a world of two workers under a derived name, and leaves it. Returns whether keys were kept.
 */
static bool finds_old_keys(struct rig *rig, uint64_t first_process, uint64_t second_process)
{
    uint64_t joins[2];
    for (size_t i = 0; i < 2; i++) {
        Wire__Identity identity = WIRE__IDENTITY__INIT;
        identity.name_is_derived = true;
        identity.process = i == 0 ? first_process : second_process;
        Wire__Join join = WIRE__JOIN__INIT;
        join.count = 1;
        join.world_size = 2;
        join.identity = &identity;
        joins[i] = client_send(client_connect(rig, i, 0), REQUEST(JOIN, join, &join));
    }
    assert_succeeded(client_take(&rig->clients[0], joins[0]));
    assert_succeeded(client_take(&rig->clients[1], joins[1]));
    bool found = rig_status(rig)->job_keys > 0;
    for (size_t i = 0; i < 2; i++) {
        struct client *client = &rig->clients[i];
        client->generation = 0;
        assert_succeeded(client_ask(client, REQUEST(ADD, add, &(Wire__Add)WIRE__ADD__INIT)));
        client_send(client, REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    }
    return found;
}

static void a_derived_name_keeps_its_keys_while_any_worker_runs_on(void **state)
{
    assert_false(finds_old_keys(*state, 9, 8));
    assert_true(finds_old_keys(*state, 9, 7));
    assert_true(finds_old_keys(*state, 6, 7));
    assert_false(finds_old_keys(*state, 5, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(versions_are_negotiated),
        RIG_TEST(a_request_before_the_hello_closes_the_connection),
        RIG_TEST(a_resent_change_gets_its_first_outcome),
        RIG_TEST(a_resent_arrival_counts_once),
        RIG_TEST(a_disconnected_pop_takes_no_item),
        RIG_TEST(a_member_survives_until_the_last_millisecond_of_its_lease),
        RIG_TEST(time_in_which_the_store_puts_a_member_off_is_not_its_silence),
        RIG_TEST(a_session_that_a_held_hello_began_again_is_not_resumed),
        RIG_TEST(news_that_came_during_a_disconnect_is_repeated),
        RIG_TEST(a_crowd_stretches_the_lease_of_a_disconnected_member_up_to_a_limit),
        RIG_TEST(a_claim_on_a_disconnected_members_rank_waits_out_its_lease),
        RIG_TEST(a_claim_on_a_silent_members_rank_waits_out_its_lease),
        RIG_TEST(a_fenced_member_takes_nothing_from_the_jobs_queues),
        RIG_TEST(every_join_that_times_out_names_the_rank_that_never_came),
        RIG_TEST(closing_a_connection_withdraws_its_join),
        RIG_TEST(a_job_without_clients_is_removed_after_its_ttl),
        RIG_TEST(without_a_ttl_keys_stay),
        RIG_TEST(without_a_ttl_a_job_without_keys_goes_after_an_hour),
        RIG_TEST(a_long_ttl_keeps_no_job_without_keys),
        RIG_TEST(without_a_ttl_the_keys_of_torch_listen_go_after_an_hour),
        RIG_TEST(a_derived_name_keeps_its_keys_while_any_worker_runs_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
