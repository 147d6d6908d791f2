/* Setting faulty nodes aside, and where a restart's time goes. */
#include "tests/unit/rig.h"

enum {
    NODES = 2, /* Of two workers each. Later clients are spares. */
    WAITS = -1
};

/* Client `i` is node n<i>. */
static struct node {
    uint64_t join;
    const char *role;
    int place, last_place, pin;
    bool checks, lacks_identity;
} nodes[MOST_CLIENTS];

static void join(struct rig *rig, size_t index)
{
    struct node *node = &nodes[index];
    struct client *client =
        rig->clients[index].connected ? &rig->clients[index] : client_connect(rig, index, 0);
    struct phrase host = phrase_of("n%zu", index);
    Wire__Index last = WIRE__INDEX__INIT;
    last.value = (uint32_t)node->last_place;
    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = (uint32_t)node->pin;
    Wire__Identity identity = WIRE__IDENTITY__INIT;
    identity.process = 100 + index;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = launcher.max_nodes = NODES;
    launcher.max_restarts = 100;
    launcher.role = wire_string(node->role);
    launcher.last_node_rank = node->last_place >= 0 ? &last : NULL;
    launcher.check = node->checks ? &(Wire__CheckPort)WIRE__CHECK_PORT__INIT : NULL;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = host.chars;
    join.count = 2;
    join.node_rank = node->pin >= 0 ? &pin : NULL;
    join.identity = node->lacks_identity ? NULL : &identity;
    join.launcher = &launcher;
    node->join = client_send(client, REQUEST(JOIN, join, &join));
    node->place = WAITS;
}

/* The nodes in their places, as "n0 n2". */
static struct phrase take_places(struct rig *rig)
{
    size_t holders[NODES] = {MOST_CLIENTS, MOST_CLIENTS};
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        const Wire__Reply *reply =
            nodes[i].join != 0 ? client_take(&rig->clients[i], nodes[i].join) : NULL;
        if (reply != NULL) {
            assert_succeeded(reply);
            nodes[i].place = nodes[i].last_place = (int)reply->joined->node_rank;
            holders[nodes[i].place] = i;
        }
    }
    return phrase_of("n%zu n%zu", holders[0], holders[1]);
}

static void start(struct rig *rig, size_t count, bool pinned)
{
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        nodes[i] = (struct node){
            .place = WAITS, .last_place = -1, .pin = pinned && i < NODES ? (int)i : -1};
    }
    for (size_t i = 0; i < count; i++) {
        join(rig, i);
    }
    assert_string_equal(take_places(rig).chars, "n0 n1");
}

static void leave(struct rig *rig, size_t index, Wire__Leave leave)
{
    uint32_t process = 2 * (uint32_t)nodes[index].place;
    leave.n_processes = 1;
    leave.processes = &process;
    assert_succeeded(client_ask(&rig->clients[index], REQUEST(LEAVE, leave, &leave)));
}

static Wire__Leave exit_with(uint32_t code)
{
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__FAILED;
    leave.cause = wire_string("crashed");
    leave.exit_code = code;
    return leave;
}

static void assert_restarts_on(struct rig *rig, const char *hosts)
{
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        if (nodes[i].place != WAITS) {
            join(rig, i);
        }
    }
    assert_string_equal(take_places(rig).chars, hosts);
}

static void crash(struct rig *rig, size_t index, uint32_t code, const char *next_hosts)
{
    leave(rig, index, exit_with(code));
    assert_restarts_on(rig, next_hosts);
}

static void preempt(struct rig *rig, size_t index)
{
    Wire__Leave preempted = WIRE__LEAVE__INIT;
    preempted.kind = WIRE__LEAVE__KIND__PREEMPTED;
    leave(rig, index, preempted);
    client_send(&rig->clients[index], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    nodes[index] = (struct node){.place = WAITS};
}

/* ---- Setting aside ---- */

static void two_failures_in_a_row_give_a_nodes_place_to_a_spare(void **state)
{
    struct rig *rig = *state;
    start(rig, 3, false);
    crash(rig, 0, 7, "n0 n1");
    crash(rig, 1, 7, "n0 n1");
    crash(rig, 0, 7, "n0 n1");
    crash(rig, 0, 9, "n2 n1");
    const Wire__Node *outside = rig_status(rig)->waiting[0];
    assert_string_equal(outside->state, "set aside");
    assert_string_equal(outside->reason,
                        "it caused two failures in a row, the last when rank 0 (n0) crashed");

    /* Other failures do not clear it, and it is no better than the node that causes them. */
    crash(rig, 2, 3, "n2 n1");
    crash(rig, 2, 3, "n2 n1");
    assert_string_equal(rig_status(rig)->waiting[0]->state, "set aside");
}

static void a_failure_that_follows_the_rank_clears_the_node_and_blames_no_other(void **state)
{
    struct rig *rig = *state;
    start(rig, 3, true);
    crash(rig, 1, 7, "n0 n1");
    crash(rig, 1, 7, "n0 n2");
    for (int i = 0; i < 3; i++) {
        crash(rig, 2, 7, "n0 n2");
        assert_string_equal(rig_status(rig)->waiting[0]->state, "spare");
    }
    crash(rig, 0, 5, "n0 n2");
    crash(rig, 0, 5, "n1 n2");
}

static void a_node_that_is_set_aside_comes_after_spares_but_before_none(void **state)
{
    struct rig *rig = *state;
    start(rig, 3, false);
    crash(rig, 1, 7, "n0 n1");
    crash(rig, 1, 7, "n0 n2");
    join(rig, 3);
    preempt(rig, 2);
    assert_restarts_on(rig, "n0 n3");
    preempt(rig, 3);
    assert_restarts_on(rig, "n0 n1");
}

static void a_node_stays_until_a_spare_can_do_its_work(void **state)
{
    struct rig *rig = *state;
    start(rig, 2, false);
    crash(rig, 1, 7, "n0 n1");
    crash(rig, 1, 7, "n0 n1");
    nodes[2].role = "reader";
    join(rig, 2);
    crash(rig, 1, 7, "n0 n1");
    join(rig, 3);
    crash(rig, 1, 7, "n0 n3");
}

static void suspicion_outlives_the_store(void **state)
{
    struct rig *rig = *state;
    start(rig, 3, true);
    crash(rig, 1, 7, "n0 n1");
    for (size_t outsider = 2; outsider > 0; outsider--) {
        rig_reload(rig);
        client_connect(rig, 0, 0);
        client_connect(rig, 3 - outsider, 0);
        join(rig, outsider);
        crash(rig, outsider == 2 ? 1 : 0, 7, "n0 n2");
    }
    assert_contains(rig_status(rig)->waiting[0]->reason, "rank 2 (n1) crashed");
}

static void a_node_that_missed_a_restart_has_lost_its_place(void **state)
{
    struct rig *rig = *state;
    start(rig, 3, false);
    leave(rig, 0, exit_with(7));
    join(rig, 1);
    rig->clients[1].quiet = true;
    rig_wait(rig, LEASE_MS - 1);
    assert_restarts_on(rig, "n0 n2");
    rig->clients[1].quiet = false;
    client_ask(&rig->clients[1], REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT));
    crash(rig, 2, 7, "n0 n2");
}

static void no_spare_stands_in_for_a_node_whose_program_is_unknown(void **state)
{
    struct rig *rig = *state;
    for (size_t i = 0; i <= NODES; i++) {
        nodes[i] = (struct node){
            .last_place = -1, .pin = -1, .checks = i < NODES, .lacks_identity = i < NODES};
        join(rig, i);
    }
    rig_wait(rig, LONG_MS / 2);
    assert_failed(client_take(&rig->clients[0], nodes[0].join), WIRE__CODE__PEER_FAILED,
                  "no spare can step in");
}

/* ---- The timeline ---- */

static void mark(struct rig *rig, size_t index, Wire__Mark__Kind kind)
{
    uint32_t first = 2 * (uint32_t)nodes[index].place;
    uint32_t processes[] = {first, first + 1};
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.kind = kind;
    mark.n_processes = kind == WIRE__MARK__KIND__CONNECTED ? 2 : 0;
    mark.processes = processes;
    assert_succeeded(client_ask(&rig->clients[index], REQUEST(MARK, mark, &mark)));
}

/* Node n1 reports a failure late, and is replaced by n2. */
static void restart_slowly(struct rig *rig)
{
    start(rig, 2, false);
    rig_wait(rig, 1000);
    assert_int_equal(rig_status(rig)->n_recovery, 0);
    Wire__Leave late = exit_with(7);
    late.age_ms = 3;
    leave(rig, 1, late);
    join(rig, 0);
    rig_wait(rig, 20);
    client_send(&rig->clients[1], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    rig_wait(rig, 100);
    join(rig, 2);
    assert_string_equal(take_places(rig).chars, "n0 n2");
}

static void the_phases_add_up_from_the_failure_to_the_first_collective(void **state)
{
    struct rig *rig = *state;
    restart_slowly(rig);
    mark(rig, 2, WIRE__MARK__KIND__CONNECTED);
    assert_int_equal(rig_status(rig)->n_recovery, 3);
    rig_wait(rig, 400);
    mark(rig, 0, WIRE__MARK__KIND__CONNECTED);
    rig_wait(rig, 50);
    mark(rig, 2, WIRE__MARK__KIND__COLLECTIVE);
    rig_wait(rig, 9);
    mark(rig, 0, WIRE__MARK__KIND__COLLECTIVE);
    assert_string_equal(rig->clients[0].notice->recovery,
                        "recovered in 573 ms: detecting 3 ms, stopping 20 ms, forming 100 ms, "
                        "importing 400 ms, connecting 50 ms");
    const Wire__JobStatus *job = rig_status(rig);
    const char *const last_hosts[] = {"n1", "n1", "n2", "n0", ""};
    assert_int_equal(job->n_recovery, LENGTH(last_hosts));
    for (size_t i = 0; i < LENGTH(last_hosts); i++) {
        assert_string_equal(job->recovery[i]->last_host, last_hosts[i]);
    }
}

static void a_program_that_shows_nothing_gets_the_first_phases(void **state)
{
    struct rig *rig = *state;
    restart_slowly(rig);
    rig_wait(rig, 120 * 1000);
    assert_string_equal(rig->clients[0].notice->recovery,
                        "restarted in 123 ms, with no collective seen since: detecting 3 ms, "
                        "stopping 20 ms, forming 100 ms");
}

static void workers_that_meet_elsewhere_have_two_phases_as_one(void **state)
{
    struct rig *rig = *state;
    restart_slowly(rig);
    rig_wait(rig, 70);
    mark(rig, 0, WIRE__MARK__KIND__COLLECTIVE);
    assert_contains(rig->clients[2].notice->recovery, "100 ms, importing and connecting 70 ms");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(two_failures_in_a_row_give_a_nodes_place_to_a_spare),
        RIG_TEST(a_failure_that_follows_the_rank_clears_the_node_and_blames_no_other),
        RIG_TEST(a_node_that_is_set_aside_comes_after_spares_but_before_none),
        RIG_TEST(a_node_stays_until_a_spare_can_do_its_work),
        RIG_TEST(suspicion_outlives_the_store),
        RIG_TEST(a_node_that_missed_a_restart_has_lost_its_place),
        RIG_TEST(no_spare_stands_in_for_a_node_whose_program_is_unknown),
        RIG_TEST(the_phases_add_up_from_the_failure_to_the_first_collective),
        RIG_TEST(a_program_that_shows_nothing_gets_the_first_phases),
        RIG_TEST(workers_that_meet_elsewhere_have_two_phases_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
