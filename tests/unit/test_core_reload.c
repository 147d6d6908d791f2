/* Rare states, which a store must still be able to load from its own records. */
#include "tests/unit/rig.h"

static void fail_ranks(struct client *client, uint32_t *ranks, size_t count)
{
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__FAILED;
    leave.n_ranks = leave.n_processes = count;
    leave.ranks = leave.processes = ranks;
    assert_succeeded(client_ask(client, REQUEST(LEAVE, leave, &leave)));
}

static void a_rank_that_a_leave_names_again_and_again_is_blamed_once(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    fail_ranks(&rig->clients[0], (uint32_t[]){0, 0, 0}, 3);
    rig_reload(rig);
    assert_ranks(client_connect(rig, 1, 0)->notice->culprits, "0");
}

static void assert_barrier_fails(struct client *client, uint32_t rank, Wire__Code code)
{
    assert_failed(client_take(client, client_barrier(client, "step", rank, LONG_MS)), code, "step");
}

static void a_failure_that_only_a_lost_rank_had_heard_of_is_forgotten(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    client_barrier(&rig->clients[0], "step", 0, LONG_MS);
    uint64_t second = client_barrier(&rig->clients[0], "step", 0, 100);
    rig_wait(rig, 100);
    assert_failed(client_take(&rig->clients[0], second), WIRE__CODE__TIMEOUT, "step");
    rig_reload(rig);

    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__FAILED;
    leave.all = true;
    assert_succeeded(client_ask(client_connect(rig, 0, 0), REQUEST(LEAVE, leave, &leave)));
    for (uint32_t rank = 1; rank <= 2; rank++) {
        struct client *client = client_connect(rig, rank, 0);
        assert_barrier_fails(client, rank, WIRE__CODE__PEER_LOST);
        assert_barrier_fails(client, rank, WIRE__CODE__TIMEOUT);
        if (rank == 1) {
            assert_barrier_fails(client, rank, WIRE__CODE__PEER_LOST);
        }
    }
    rig_reload(rig);
    assert_barrier_fails(client_connect(rig, 2, 0), 2, WIRE__CODE__PEER_LOST);
}

static void the_end_of_a_hold_leaves_members_their_time_to_come_back(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    Wire__Intervene hold = WIRE__INTERVENE__INIT;
    hold.kind = WIRE__INTERVENE__KIND__HOLD;
    hold.hold_ms = 100;
    assert_succeeded(client_ask(&rig->clients[0], REQUEST(INTERVENE, intervene, &hold)));
    rig_reload(rig);
    rig_wait(rig, LEASE_MS + 9000);
    assert_true(client_connect(rig, 1, 0)->connected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_rank_that_a_leave_names_again_and_again_is_blamed_once),
        RIG_TEST(a_failure_that_only_a_lost_rank_had_heard_of_is_forgotten),
        RIG_TEST(the_end_of_a_hold_leaves_members_their_time_to_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
