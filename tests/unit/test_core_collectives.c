/* Matching, queueing and failing, with several ranks to a request. */
#include "tests/unit/rig.h"

static uint64_t arrive_with(struct client *client, Wire__Arrive arrive, const uint32_t *ranks,
                            size_t count)
{
    arrive.n_ranks = count;
    arrive.ranks = (uint32_t *)ranks;
    return client_send(client, REQUEST(ARRIVE, arrive, &arrive));
}

static Wire__Arrive arrival(Wire__Arrive__Kind kind)
{
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.kind = kind;
    arrive.name = wire_string("b");
    return arrive;
}

static void calls_under_one_name_queue_up(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    struct client *eager = &rig->clients[0];
    uint64_t first = client_barrier(eager, "b", 0, 0);
    uint64_t second = client_barrier(eager, "b", 0, 0);
    client_barrier(&rig->clients[1], "b", 1, 0);
    assert_succeeded(client_take(eager, first));
    assert_null(client_take(eager, second));
    client_barrier(&rig->clients[1], "b", 1, 0);
    assert_succeeded(client_take(eager, second));
}

static void a_latecomer_gets_each_failure_it_missed_and_is_then_in_step(void **state)
{
    enum {
        MISSED = 1000
    };
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    struct client *early = &rig->clients[0];
    struct client *late = &rig->clients[1];
    for (int i = 0; i < MISSED; i++) {
        uint64_t id = client_barrier(early, "b", 0, 5);
        rig_wait(rig, 5);
        assert_failed(client_take(early, id), WIRE__CODE__TIMEOUT, "rank 1 (n1)");
    }
    Wire__Arrive failing = arrival(WIRE__ARRIVE__KIND__BARRIER);
    failing.failure = wire_string("no device");
    arrive_with(early, failing, (uint32_t[]){0}, 1);
    uint64_t waiting = client_barrier(early, "b", 0, 0);
    for (int i = 0; i < MISSED; i++) {
        assert_failed(client_take(late, client_barrier(late, "b", 1, 0)), WIRE__CODE__TIMEOUT,
                      "rank 1 (n1)");
    }
    assert_failed(client_take(late, client_barrier(late, "b", 1, 0)), WIRE__CODE__PEER_FAILED,
                  "no device");
    assert_null(client_take(early, waiting));
    assert_succeeded(client_take(late, client_barrier(late, "b", 1, 0)));
    assert_succeeded(client_take(early, waiting));
}

static void a_latecomer_gets_each_failures_own_reason(void **state)
{
    static const char *const REASONS[] = {"bad colour", "bad list"};
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    for (size_t i = 0; i < LENGTH(REASONS); i++) {
        Wire__Arrive failing = arrival(WIRE__ARRIVE__KIND__BARRIER);
        failing.failure = wire_string(REASONS[i]);
        arrive_with(&rig->clients[0], failing, (uint32_t[]){0}, 1);
    }
    for (size_t i = 0; i < LENGTH(REASONS); i++) {
        struct client *late = &rig->clients[1];
        assert_failed(client_take(late, client_barrier(late, "b", 1, 0)), WIRE__CODE__PEER_FAILED,
                      REASONS[i]);
    }
}

static void ranks_due_at_different_instances_must_arrive_singly(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 2);
    struct client *client = &rig->clients[0];
    client_barrier(client, "b", 0, 5);
    rig_wait(rig, 5);
    uint64_t both =
        arrive_with(client, arrival(WIRE__ARRIVE__KIND__BARRIER), (uint32_t[]){0, 1}, 2);
    assert_failed(client_take(client, both), WIRE__CODE__UNEVEN, "singly");
    assert_failed(client_take(client, client_barrier(client, "b", 1, 0)), WIRE__CODE__TIMEOUT,
                  "rank 1");
    assert_succeeded(client_take(
        client, arrive_with(client, arrival(WIRE__ARRIVE__KIND__BARRIER), (uint32_t[]){0, 1}, 2)));
}

static void a_malformed_arrival_is_refused_and_nobody_notices(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 2);
    struct client *client = &rig->clients[0];
    const Wire__Arrive barrier = arrival(WIRE__ARRIVE__KIND__BARRIER);
    uint64_t waiting = arrive_with(&rig->clients[1], barrier, (uint32_t[]){2, 3}, 2);
    const uint32_t bad_ranks[][2] = {{0, 2}, {0, 4}, {1, 1}};
    for (size_t i = 0; i < LENGTH(bad_ranks); i++) {
        assert_failed(client_take(client, arrive_with(client, barrier, bad_ranks[i], 2)),
                      WIRE__CODE__INVALID, "not a living member");
    }
    assert_failed(client_take(client, arrive_with(client, arrival(WIRE__ARRIVE__KIND__SPLIT),
                                                  (uint32_t[]){0}, 1)),
                  WIRE__CODE__INVALID, "argument");
    assert_failed(client_take(client, arrive_with(client, arrival(77), (uint32_t[]){0}, 1)),
                  WIRE__CODE__INVALID, "collective 77");

    int32_t bad_runs[][6] = {{0, 2, 1, 1, 1, 1}, {0, 1, 1, 3, 2, 1}, {0, 1, 1, 1, 1, 0}};
    for (size_t i = 0; i < LENGTH(bad_runs); i++) {
        Wire__Ranks selection = WIRE__RANKS__INIT;
        selection.n_runs = 6;
        selection.runs = bad_runs[i];
        Wire__Group group = WIRE__GROUP__INIT;
        group.selection = &selection;
        Wire__Arrive selected = barrier;
        selected.group = &group;
        assert_failed(client_take(client, arrive_with(client, selected, (uint32_t[]){0}, 1)),
                      WIRE__CODE__INVALID, "the group");
    }
    arrive_with(client, barrier, (uint32_t[]){0, 1}, 2);
    assert_succeeded(client_take(&rig->clients[1], waiting));
}

static void a_cancellation_blames_the_one_rank_that_gave_up(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 3);
    Wire__Request cancel = WIRE__REQUEST__INIT;
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = 4;
    cancel.id = arrive_with(&rig->clients[1], arrival(WIRE__ARRIVE__KIND__BARRIER),
                            (uint32_t[]){3, 4, 5}, 3);
    cancel.cancel = true;
    cancel.asker = &asker;
    assert_failed(client_ask(&rig->clients[1], &cancel), WIRE__CODE__PEER_FAILED,
                  "rank 4 (n1): it gave up");
}

static void an_exchange_gives_each_caller_only_what_it_wants(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    Wire__Arrive leader = arrival(WIRE__ARRIVE__KIND__EXCHANGE);
    leader.n_offers = leader.n_payloads = 3;
    leader.offers = (uint32_t[]){30, 10, 20};
    leader.payloads =
        (ProtobufCBinaryData[]){wire_bytes("c", 1), wire_bytes("a", 1), wire_bytes("b", 1)};
    Wire__Arrive follower = arrival(WIRE__ARRIVE__KIND__EXCHANGE);
    follower.n_wants = 4;
    follower.wants = (uint32_t[]){30, 99, 10, 30};
    uint64_t led = arrive_with(&rig->clients[0], leader, (uint32_t[]){0}, 1);
    const Wire__Reply *reply =
        client_take(&rig->clients[1], arrive_with(&rig->clients[1], follower, (uint32_t[]){1}, 1));
    assert_int_equal(reply->n_slots, 2);
    assert_memory_equal(reply->slots, ((uint32_t[]){10, 30}), 2 * sizeof(uint32_t));
    assert_true(reply->values[0].data[0] == 'a' && reply->values[1].data[0] == 'c');
    assert_int_equal(client_take(&rig->clients[0], led)->n_slots, 0);
}

static void a_shrink_leaves_out_a_member_that_arrived_and_then_died(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 4, 1);
    const Wire__Arrive shrink = arrival(WIRE__ARRIVE__KIND__SHRINK);
    uint64_t id = arrive_with(&rig->clients[3], shrink, (uint32_t[]){3}, 1);
    arrive_with(&rig->clients[0], shrink, (uint32_t[]){0}, 1);
    arrive_with(&rig->clients[1], shrink, (uint32_t[]){1}, 1);
    client_drop(&rig->clients[1]);
    rig_wait(rig, LEASE_MS);
    assert_null(client_take(&rig->clients[3], id));
    client_drop(&rig->clients[2]);
    rig_wait(rig, LEASE_MS);
    const Wire__Places *places = client_take(&rig->clients[3], id)->places;
    assert_true(places->ranks[0] == 1 && places->sizes[0] == 2);
    assert_ranks(rig_status(rig)->groups[0]->ranks, "0,3");
}

static uint64_t create_first(struct rig *rig, uint32_t rank, int32_t count)
{
    Wire__Ranks selection = WIRE__RANKS__INIT;
    selection.n_runs = 3;
    selection.runs = (int32_t[]){0, count, 1};
    Wire__Group group = WIRE__GROUP__INIT;
    group.selection = &selection;
    Wire__Arrive create = arrival(WIRE__ARRIVE__KIND__CREATE);
    create.group = &group;
    return arrive_with(&rig->clients[rank], create, &rank, 1);
}

static void a_group_can_be_made_without_the_rank_that_never_came(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    uint64_t id = create_first(rig, 0, 3);
    create_first(rig, 1, 3);
    rig_wait(rig, LONG_MS);
    assert_failed(client_take(&rig->clients[0], id), WIRE__CODE__TIMEOUT, "rank 2");
    id = create_first(rig, 0, 2);
    assert_succeeded(client_take(&rig->clients[1], create_first(rig, 1, 2)));
    assert_succeeded(client_take(&rig->clients[0], id));
}

static void leave(struct client *client, Wire__Leave__Kind kind)
{
    Wire__Leave message = WIRE__LEAVE__INIT;
    message.kind = kind;
    message.all = true;
    assert_succeeded(client_ask(client, REQUEST(LEAVE, leave, &message)));
}

static void a_group_lasts_until_its_last_holder_has_freed_it_or_gone(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 5, 1);
    uint64_t id = create_first(rig, 0, 4);
    for (uint32_t rank = 1; rank < 4; rank++) {
        create_first(rig, rank, 4);
    }
    Wire__Release release = WIRE__RELEASE__INIT;
    release.id = client_take(&rig->clients[0], id)->places->groups[0];
    release.n_ranks = 1;
    release.ranks = (uint32_t[]){2};
    assert_succeeded(client_ask(&rig->clients[2], REQUEST(RELEASE, release, &release)));
    leave(&rig->clients[3], WIRE__LEAVE__KIND__FAILED);
    leave(&rig->clients[0], WIRE__LEAVE__KIND__DONE);
    assert_int_equal(rig_status(rig)->n_groups, 1);
    leave(&rig->clients[1], WIRE__LEAVE__KIND__DONE);
    assert_int_equal(rig_status(rig)->n_groups, 0);
}

static void the_losses_of_one_turn_are_worked_out_together(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 4, 1);
    struct client *survivor = &rig->clients[0];
    uint64_t id = client_barrier(survivor, "b", 0, 0);
    rig->mid_turn = true;
    leave(&rig->clients[1], WIRE__LEAVE__KIND__FAILED);
    leave(&rig->clients[2], WIRE__LEAVE__KIND__FAILED);
    assert_null(survivor->notice);
    assert_int_equal(core_next_deadline(rig->core), rig->now_ms);
    rig->mid_turn = false;
    rig_wait(rig, 1);
    assert_ranks(survivor->notice->lost, "1-2");
    assert_ranks(client_take(survivor, id)->error->ranks, "1-2");
}

static void a_loss_in_the_same_turn_keeps_a_collective_from_completing(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    client_barrier(&rig->clients[1], "b", 1, 0);
    rig->mid_turn = true;
    leave(&rig->clients[1], WIRE__LEAVE__KIND__FAILED);
    assert_failed(client_take(&rig->clients[0], client_barrier(&rig->clients[0], "b", 0, 0)),
                  WIRE__CODE__PEER_LOST, "rank 1");
}

static void an_error_stays_short_in_a_huge_job(void **state)
{
    enum {
        EACH = 50000
    };
    static uint32_t every_other[EACH / 2];
    struct rig *rig = *state;
    rig_form(rig, MOST_CLIENTS, EACH);
    for (uint32_t i = 0; i < LENGTH(every_other); i++) {
        every_other[i] = 2 * i;
    }
    uint64_t id = arrive_with(&rig->clients[0], arrival(WIRE__ARRIVE__KIND__BARRIER), every_other,
                              LENGTH(every_other));
    assert_int_equal(rig_status(rig)->waits[0]->missing_count, MOST_CLIENTS * EACH - EACH / 2);
    rig_wait(rig, LONG_MS);
    const Wire__Reply *reply = client_take(&rig->clients[0], id);
    assert_failed(reply, WIRE__CODE__TIMEOUT, "50000-99999: all of n1");
    assert_true(protobuf_c_message_get_packed_size(&reply->base) < 600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(calls_under_one_name_queue_up),
        RIG_TEST(a_latecomer_gets_each_failure_it_missed_and_is_then_in_step),
        RIG_TEST(a_latecomer_gets_each_failures_own_reason),
        RIG_TEST(ranks_due_at_different_instances_must_arrive_singly),
        RIG_TEST(a_malformed_arrival_is_refused_and_nobody_notices),
        RIG_TEST(a_cancellation_blames_the_one_rank_that_gave_up),
        RIG_TEST(an_exchange_gives_each_caller_only_what_it_wants),
        RIG_TEST(a_shrink_leaves_out_a_member_that_arrived_and_then_died),
        RIG_TEST(a_group_can_be_made_without_the_rank_that_never_came),
        RIG_TEST(a_group_lasts_until_its_last_holder_has_freed_it_or_gone),
        RIG_TEST(the_losses_of_one_turn_are_worked_out_together),
        RIG_TEST(a_loss_in_the_same_turn_keeps_a_collective_from_completing),
        RIG_TEST(an_error_stays_short_in_a_huge_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
