/* When silent nodes are given up, and blamed. */
#include "tests/unit/rig.h"

enum {
    JOIN_TIMEOUT_MS = 600 * 1000
};

static uint32_t min_nodes, max_nodes;

/* Client `index` is node n<index>, with one worker. */
static uint64_t launch(struct rig *rig, size_t index, uint64_t run)
{
    struct phrase host = phrase_of("n%zu", index);
    Wire__Witness witness = WIRE__WITNESS__INIT;
    witness.port = 1;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = min_nodes;
    launcher.max_nodes = max_nodes;
    launcher.max_restarts = 1;
    launcher.last_call_ms = LONG_MS;
    launcher.join_timeout_ms = JOIN_TIMEOUT_MS;
    launcher.master = &(Wire__Master)WIRE__MASTER__INIT;
    launcher.witness = &witness;
    launcher.run = run;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = host.chars;
    join.count = 1;
    join.launcher = &launcher;
    return client_send(client_connect(rig, index, 0), REQUEST(JOIN, join, &join));
}

/* Returns the run. Node n0 is always heard, like the host of a private store. */
static uint64_t start(struct rig *rig, uint32_t min, uint32_t max)
{
    min_nodes = min;
    max_nodes = max;
    uint64_t joins[MOST_CLIENTS];
    uint64_t run = 0;
    for (size_t i = 0; i < max; i++) {
        joins[i] = launch(rig, i, 0);
    }
    for (size_t i = 0; i < max; i++) {
        run = client_take(&rig->clients[i], joins[i])->joined->run;
    }
    rig_wait(rig, LEASE_MS / 4);
    return run;
}

static void cut_off(struct rig *rig, size_t first, size_t last, uint64_t ms)
{
    for (size_t i = first; i <= last; i++) {
        client_drop(&rig->clients[i]);
    }
    rig_wait(rig, ms);
}

/* Empty while the job runs. */
static const char *cause(const struct rig *rig)
{
    return rig->clients[0].notice != NULL ? rig->clients[0].notice->cause : "";
}

/* ---- Giving up ---- */

static void nodes_that_return_one_by_one_restart_nothing(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 4);
    /* The shorter outage ends before the first to return is overdue. */
    for (uint64_t outage_ms = 8000; outage_ms <= 13000; outage_ms += 5000) {
        cut_off(rig, 1, 3, outage_ms);
        for (size_t i = 1; i <= 3; i++) {
            client_connect(rig, i, 0);
            rig_wait(rig, 4000);
        }
        assert_string_equal(cause(rig), "");
    }
    cut_off(rig, 1, 3, 13000);
    client_connect(rig, 1, 0);
    rig_wait(rig, LEASE_MS + 1000);
    assert_contains(cause(rig), "rank 2 (n2) stayed disconnected");
}

static void a_spare_that_returns_first_replaces_nobody(void **state)
{
    struct rig *rig = *state;
    uint64_t run = start(rig, 2, 2);
    launch(rig, 2, 0);
    cut_off(rig, 1, 2, 13000);
    launch(rig, 2, run);
    rig_wait(rig, 4000);
    client_connect(rig, 1, 0);
    rig_wait(rig, 2 * LEASE_MS);
    assert_string_equal(cause(rig), "");

    cut_off(rig, 1, 2, 13000);
    launch(rig, 3, 0);
    assert_contains(cause(rig), "rank 1 (n1) stayed disconnected");
}

static void a_flapping_node_does_not_keep_a_dead_one(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 3);
    client_drop(&rig->clients[2]);
    for (int i = 0; i < 4; i++) {
        cut_off(rig, 1, 1, 6000);
        client_connect(rig, 1, 0);
        rig_wait(rig, 1000);
    }
    assert_contains(cause(rig), "rank 2 (n2) stayed disconnected");
}

static void a_return_just_before_the_timeout_saves_the_job(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 3);
    cut_off(rig, 1, 2, JOIN_TIMEOUT_MS - 2000);
    client_connect(rig, 1, 0);
    rig_wait(rig, LEASE_MS + 1000);
    assert_int_equal(rig->clients[0].notice->verdict, WIRE__NOTICE__VERDICT__RESTART);
}

static void a_newcomer_that_outruns_the_members_takes_nothing_over(void **state)
{
    struct rig *rig = *state;
    start(rig, 1, 2);
    cut_off(rig, 0, 1, 13000);
    launch(rig, 2, 0);
    rig_wait(rig, 4000);
    client_connect(rig, 0, 0);
    client_connect(rig, 1, 0);
    rig_wait(rig, 2 * LEASE_MS);
    assert_string_equal(cause(rig), "");

    cut_off(rig, 0, 2, 13000);
    uint64_t joins[] = {launch(rig, 3, 0), launch(rig, 4, 0)};
    rig_wait(rig, LEASE_MS + 1000);
    assert_succeeded(client_take(&rig->clients[3], joins[0]));
}

/* ---- Blame ---- */

static void assert_crash_blames(struct rig *rig, bool blames_peer, const char *ranks)
{
    uint32_t process = 0;
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__FAILED;
    leave.n_processes = 1;
    leave.processes = &process;
    leave.cause = wire_string("exited with code 3");
    leave.exit_code = 3;
    leave.detail = wire_bytes("error", 5);
    leave.blames_peer = blames_peer;
    assert_succeeded(client_ask(&rig->clients[0], REQUEST(LEAVE, leave, &leave)));
    const Wire__Notice *notice = rig->clients[0].notice;
    assert_ranks(notice->culprits, ranks);
    assert_true(notice->exit_code == 3 && wire_bytes_equal(notice->detail, leave.detail));
}

static void overdue_nodes_are_blamed_for_any_crash(void **state)
{
    struct rig *rig = *state;
    start(rig, 4, 4);
    cut_off(rig, 2, 3, LEASE_MS);
    assert_crash_blames(rig, false, "2-3");
    assert_string_equal(cause(rig), "ranks 2-3 (n2 and others) went silent, and then rank 0 (n0) "
                                    "exited with code 3");
}

static void a_node_that_just_went_is_blamed_for_a_lost_peer(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 2);
    cut_off(rig, 1, 1, 1);
    assert_crash_blames(rig, true, "1");
}

static void a_node_that_just_went_is_blamed_for_no_other_crash(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 2);
    cut_off(rig, 1, 1, 1);
    assert_crash_blames(rig, false, "0");
}

static void no_node_is_blamed_for_an_outage_of_the_store(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 2);
    cut_off(rig, 0, 1, 2 * LEASE_MS);
    client_connect(rig, 0, 0);
    assert_crash_blames(rig, true, "0");
}

static void no_node_is_blamed_for_a_restart_of_the_store(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, 2);
    rig_reload(rig);
    client_connect(rig, 0, 0);
    assert_crash_blames(rig, true, "0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(nodes_that_return_one_by_one_restart_nothing),
        RIG_TEST(a_spare_that_returns_first_replaces_nobody),
        RIG_TEST(a_flapping_node_does_not_keep_a_dead_one),
        RIG_TEST(a_return_just_before_the_timeout_saves_the_job),
        RIG_TEST(a_newcomer_that_outruns_the_members_takes_nothing_over),
        RIG_TEST(overdue_nodes_are_blamed_for_any_crash),
        RIG_TEST(a_node_that_just_went_is_blamed_for_a_lost_peer),
        RIG_TEST(a_node_that_just_went_is_blamed_for_no_other_crash),
        RIG_TEST(no_node_is_blamed_for_an_outage_of_the_store),
        RIG_TEST(no_node_is_blamed_for_a_restart_of_the_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
