/* Elastic worlds, verdicts and restarts. */
#include "tests/unit/rig.h"

enum {
    LAST_CALL_MS = 30000,
    NEW = -1
};

struct range {
    uint32_t min, max, restarts;
    bool keep_survivors;
    const char *scheduler_job; /* NULL for joins without an identity. */
};

/* Client `index` is node n<index>, with two workers. */
static uint64_t launch(struct rig *rig, size_t index, struct range range, int last_node)
{
    struct client *client =
        rig->clients[index].connected ? &rig->clients[index] : client_connect(rig, index, 0);
    struct phrase host = phrase_of("n%zu", index);
    Wire__Index last = WIRE__INDEX__INIT;
    last.value = (uint32_t)last_node;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = range.min;
    launcher.max_nodes = range.max;
    launcher.max_restarts = range.restarts;
    launcher.keep_survivors = range.keep_survivors;
    launcher.last_call_ms = LAST_CALL_MS;
    launcher.last_node_rank = last_node != NEW ? &last : NULL;
    Wire__Identity identity = WIRE__IDENTITY__INIT;
    identity.process = index + 1;
    identity.scheduler_job = wire_string(range.scheduler_job);
    identity.job_suffices = true;
    Wire__Join join = WIRE__JOIN__INIT;
    join.identity = range.scheduler_job != NULL ? &identity : NULL;
    join.host = host.chars;
    join.count = 2;
    join.launcher = &launcher;
    return client_send(client, REQUEST(JOIN, join, &join));
}

/* Clients `first` to `first + count - 1` join as they were last placed, and form a world. */
static const Wire__Joined *launch_all(struct rig *rig, size_t first, size_t count,
                                      struct range range, bool returning)
{
    uint64_t ids[MOST_CLIENTS];
    const Wire__Reply *reply = NULL;
    for (size_t i = 0; i < count; i++) {
        ids[i] = launch(rig, first + i, range, returning ? (int)i : NEW);
    }
    rig_wait(rig, count < range.max && !returning ? LAST_CALL_MS : 0);
    for (size_t i = 0; i < count; i++) {
        reply = client_take(&rig->clients[first + i], ids[i]);
        assert_succeeded(reply);
    }
    return reply != NULL ? reply->joined : NULL;
}

static void report(struct client *client, Wire__Leave__Kind kind, int process)
{
    uint32_t number = (uint32_t)process;
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = kind;
    leave.all = process < 0;
    leave.n_processes = process < 0 ? 0 : 1;
    leave.processes = &number;
    leave.cause = wire_string("exited with code 3");
    leave.exit_code = 3;
    assert_succeeded(client_ask(client, REQUEST(LEAVE, leave, &leave)));
}

static void a_world_below_its_maximum_forms_after_the_last_call(void **state)
{
    struct rig *rig = *state;
    const struct range range = {.min = 2, .max = 4};
    uint64_t id = launch(rig, 0, range, NEW);
    rig_wait(rig, 2 * LAST_CALL_MS);
    assert_contains(rig_status(rig)->waits[0]->message,
                    "1 more node; 1 of 2 nodes joined, from n0");
    launch(rig, 1, range, NEW);
    rig_wait(rig, LAST_CALL_MS - 1);
    launch(rig, 2, range, NEW);
    assert_null(client_take(&rig->clients[0], id));
    rig_wait(rig, 1);
    assert_int_equal(client_take(&rig->clients[0], id)->joined->world_size, 6);
}

static void the_first_failure_is_everyones_root_cause_and_the_store_counts_restarts(void **state)
{
    struct rig *rig = *state;
    const struct range range = {.min = 2, .max = 2, .restarts = 1};
    launch_all(rig, 0, 2, range, false);
    uint64_t old = rig->clients[0].generation;
    report(&rig->clients[1], WIRE__LEAVE__KIND__FAILED, 3);
    report(&rig->clients[0], WIRE__LEAVE__KIND__FAILED, 0);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(rig->clients[i].notice->verdict, WIRE__NOTICE__VERDICT__RESTART);
        assert_string_equal(rig->clients[i].notice->cause, "rank 3 (n1) exited with code 3");
    }
    assert_int_equal(launch_all(rig, 0, 2, range, true)->restarts, 1);

    Wire__Request *late = REQUEST(APPEND, append, &(Wire__Pair)WIRE__PAIR__INIT);
    late->generation = old;
    assert_failed(client_ask(&rig->clients[0], late), WIRE__CODE__STALE, "old generation");
    report(&rig->clients[0], WIRE__LEAVE__KIND__FAILED, 1);
    assert_int_equal(rig->clients[1].notice->verdict, WIRE__NOTICE__VERDICT__FAILED);
    assert_int_equal(rig->clients[1].notice->exit_code, 3);
}

static void a_spare_takes_a_lost_nodes_place_and_the_others_keep_theirs(void **state)
{
    struct rig *rig = *state;
    const struct range range = {.min = 3, .max = 3, .restarts = 1};
    launch_all(rig, 2, 3, range, false);
    uint64_t spare = launch(rig, 0, range, NEW);
    uint64_t unneeded = launch(rig, 1, range, NEW);
    assert_string_equal(rig_status(rig)->waiting[0]->state, "spare");
    client_drop(&rig->clients[3]);
    rig_wait(rig, LEASE_MS);
    uint64_t first = launch(rig, 2, range, 0);
    uint64_t last = launch(rig, 4, range, 2);
    assert_int_equal(client_take(&rig->clients[2], first)->joined->rank, 0);
    assert_int_equal(client_take(&rig->clients[0], spare)->joined->rank, 2);
    assert_int_equal(client_take(&rig->clients[4], last)->joined->rank, 4);

    for (size_t i = 0; i <= 4; i += 2) {
        assert_null(client_take(&rig->clients[1], unneeded));
        report(&rig->clients[i], WIRE__LEAVE__KIND__DONE, -1);
    }
    assert_int_equal(client_take(&rig->clients[1], unneeded)->notice->verdict,
                     WIRE__NOTICE__VERDICT__SUCCEEDED);
}

static void growth_and_preemption_spend_no_restart(void **state)
{
    struct rig *rig = *state;
    const struct range range = {.min = 1, .max = 2};
    launch_all(rig, 0, 1, range, false);
    uint64_t newcomer = launch(rig, 1, range, NEW);
    assert_string_equal(rig->clients[0].notice->cause, "n1 joined the job");
    assert_int_equal(launch_all(rig, 0, 1, range, true)->world_size, 4);
    assert_succeeded(client_take(&rig->clients[1], newcomer));

    report(&rig->clients[1], WIRE__LEAVE__KIND__PREEMPTED, -1);
    client_send(&rig->clients[1], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    const Wire__Joined *joined = launch_all(rig, 0, 1, range, true);
    assert_true(joined->world_size == 2 && joined->number == 3 && joined->restarts == 0);
}

static const struct range FIRST_JOB = {.min = 2, .max = 2, .restarts = 1, .scheduler_job = "1"};
static const struct range NEXT_JOB = {.min = 2, .max = 2, .restarts = 1, .scheduler_job = "2"};

/* Nodes n0 and n1 spend their restart, and then n0 gets a signal and lets its workers save. */
static void begin_preemption(struct rig *rig)
{
    launch_all(rig, 0, 2, FIRST_JOB, false);
    report(&rig->clients[0], WIRE__LEAVE__KIND__FAILED, 0);
    launch_all(rig, 0, 2, FIRST_JOB, true);
    assert_failed(client_take(&rig->clients[2], launch(rig, 2, NEXT_JOB, NEW)),
                  WIRE__CODE__MISMATCH, "already running");
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
    leave.impending = true;
    assert_succeeded(client_ask(&rig->clients[0], REQUEST(LEAVE, leave, &leave)));
}

static void leave_preempted(struct rig *rig, size_t index)
{
    report(&rig->clients[index], WIRE__LEAVE__KIND__PREEMPTED, -1);
    client_send(&rig->clients[index], REQUEST(GOODBYE, goodbye, &(Wire__Empty)WIRE__EMPTY__INIT));
    rig_wait(rig, LEASE_MS);
}

/* Returns the restarts that two nodes find spent, who come while both old ones are still saving. */
static uint32_t follow_preempted_nodes(struct rig *rig, struct range range)
{
    begin_preemption(rig);
    uint64_t id = launch(rig, 2, range, NEW);
    rig_wait(rig, LEASE_MS);
    leave_preempted(rig, 0);
    launch(rig, 3, range, NEW);
    assert_null(client_take(&rig->clients[2], id));
    leave_preempted(rig, 1);
    const Wire__Reply *reply = client_take(&rig->clients[2], id);
    assert_succeeded(reply);
    return reply->joined->restarts;
}

static void another_job_waits_for_a_preempted_one_and_starts_afresh(void **state)
{
    assert_int_equal(follow_preempted_nodes(*state, NEXT_JOB), 0);
}

static void replacements_for_all_preempted_nodes_carry_the_run_on(void **state)
{
    assert_int_equal(follow_preempted_nodes(*state, FIRST_JOB), 1);
}

static void another_job_is_refused_once_a_preempted_one_goes_on(void **state)
{
    struct rig *rig = *state;
    begin_preemption(rig);
    uint64_t id = launch(rig, 2, NEXT_JOB, NEW);
    leave_preempted(rig, 0);
    assert_null(client_take(&rig->clients[2], id));
    launch(rig, 1, FIRST_JOB, 1);
    assert_failed(client_take(&rig->clients[2], id), WIRE__CODE__MISMATCH, "already running");
    assert_failed(client_take(&rig->clients[2], launch(rig, 2, NEXT_JOB, NEW)),
                  WIRE__CODE__MISMATCH, "already running");
    assert_int_equal(
        client_take(&rig->clients[3], launch(rig, 3, FIRST_JOB, NEW))->joined->restarts, 1);
}

static void survivors_can_be_left_running(void **state)
{
    struct rig *rig = *state;
    launch_all(rig, 0, 2, (struct range){.min = 2, .max = 2, .keep_survivors = true}, false);
    report(&rig->clients[1], WIRE__LEAVE__KIND__FAILED, 2);
    assert_int_equal(rig->clients[0].notice->verdict, WIRE__NOTICE__VERDICT__RUNNING);
    assert_ranks(rig->clients[0].notice->lost, "2");
    report(&rig->clients[0], WIRE__LEAVE__KIND__DONE, -1);
    report(&rig->clients[1], WIRE__LEAVE__KIND__DONE, -1);
    assert_int_equal(rig->clients[0].notice->verdict, WIRE__NOTICE__VERDICT__SUCCEEDED);
}

static void a_launcher_with_other_terms_cannot_disturb_a_running_job(void **state)
{
    struct rig *rig = *state;
    launch_all(rig, 0, 1, (struct range){.min = 1, .max = 1}, false);
    uint64_t id = launch(rig, 1, (struct range){.min = 2, .max = 4}, NEW);
    assert_failed(client_take(&rig->clients[1], id), WIRE__CODE__MISMATCH,
                  "n0 declared 1 node, but the launcher on n1 declared 2 to 4 nodes");
    assert_null(rig->clients[0].notice);
}

static const Wire__Reply *attach(struct client *client, uint32_t rank, uint32_t threads)
{
    Wire__Attach message = WIRE__ATTACH__INIT;
    message.rank = rank;
    message.threads = threads;
    return client_ask(client, REQUEST(ATTACH, attach, &message));
}

static void the_first_worker_with_threads_widens_the_world(void **state)
{
    struct rig *rig = *state;
    launch_all(rig, 0, 2, (struct range){.min = 2, .max = 2}, false);
    const Wire__Joined *joined = attach(&rig->clients[1], 7, 2)->joined;
    assert_true(joined->world_size == 8 && joined->local_rank == 3 && joined->local_size == 4);
    assert_failed(attach(&rig->clients[1], 7, 2), WIRE__CODE__CONFLICT, "claimed twice");
    assert_failed(attach(&rig->clients[0], 7, 2), WIRE__CODE__INVALID, "not one of this node's");
    assert_failed(attach(&rig->clients[0], 0, 3), WIRE__CODE__MISMATCH, "3 threads");
    assert_ranks(rig_status(rig)->members->never_connected, "0-6");
    report(&rig->clients[0], WIRE__LEAVE__KIND__FAILED, 1);
    assert_ranks(rig->clients[1].notice->lost, "2-3");
}

/* Asks twice, `ms` apart, and returns whether both replies are one encoding. */
static bool is_shared(struct rig *rig, Wire__Request *request, uint64_t ms)
{
    struct core_reply replies[2];
    for (size_t i = 0; i < 2; i++) {
        request->id = ++rig->clients[i].last_id;
        core_receive(rig->core, &rig->clients[i].peer, request);
        assert_true(core_next_reply(rig->core, &replies[i]));
        rig_wait(rig, ms);
    }
    bool same = replies[0].body == replies[1].body;
    blob_drop(replies[0].body);
    blob_drop(replies[1].body);
    return same;
}

static void a_large_jobs_launchers_share_a_recent_status(void **state)
{
    struct rig *rig = *state;
    client_join(client_connect(rig, 0, 0), "n0", -1, 1024, 4096);
    client_join(client_connect(rig, 1, 0), "n1", -1, 1024, 4096);
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job = wire_string("job");
    query.brief = true;
    Wire__Request *request = REQUEST(STATUS, status, &query);
    const Wire__JobStatus *job = client_ask(&rig->clients[0], request)->status->jobs[0];
    assert_contains(job->waits[0]->message, "2048 more ranks");
    assert_int_equal(job->n_waiting, 0);
    assert_true(is_shared(rig, request, 10));
    assert_false(is_shared(rig, request, 500));
}

static void launchers_share_one_list_of_nodes(void **state)
{
    struct rig *rig = *state;
    launch_all(rig, 0, 2, (struct range){.min = 2, .max = 2}, false);
    Wire__Request *request = REQUEST(NODE_RANKS, node_ranks, &(Wire__Empty)WIRE__EMPTY__INIT);
    request->generation = rig->clients[0].generation;
    assert_true(is_shared(rig, request, 1000));
    assert_succeeded(attach(&rig->clients[1], 7, 2));
    const Wire__Node *node = client_ask(&rig->clients[0], request)->nodes[1];
    assert_string_equal(node->host, "n1");
    assert_ranks(node->ranks, "4-7");
    assert_string_equal(node->state, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_world_below_its_maximum_forms_after_the_last_call),
        RIG_TEST(the_first_failure_is_everyones_root_cause_and_the_store_counts_restarts),
        RIG_TEST(a_spare_takes_a_lost_nodes_place_and_the_others_keep_theirs),
        RIG_TEST(growth_and_preemption_spend_no_restart),
        RIG_TEST(another_job_waits_for_a_preempted_one_and_starts_afresh),
        RIG_TEST(replacements_for_all_preempted_nodes_carry_the_run_on),
        RIG_TEST(another_job_is_refused_once_a_preempted_one_goes_on),
        RIG_TEST(survivors_can_be_left_running),
        RIG_TEST(a_launcher_with_other_terms_cannot_disturb_a_running_job),
        RIG_TEST(the_first_worker_with_threads_widens_the_world),
        RIG_TEST(a_large_jobs_launchers_share_a_recent_status),
        RIG_TEST(launchers_share_one_list_of_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
