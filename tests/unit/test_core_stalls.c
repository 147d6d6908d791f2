/* PyTorch's collectives as launchers' samples show them, and inspections, in virtual time. */
#include "tests/unit/rig.h"

#define STATE(name) WIRE__WORKER_SAMPLE__STATE__##name
#define PURPOSE(name) WIRE__INSPECT__PURPOSE__##name

enum {
    WORLD = 4, /* Each on a node of its own. */
    MOST_GROUPS = 2,
    STALLED_MS = 20000,
    ROUND_MS = 2000,
    PAUSE_MS = 500
};

static const char IN_TORCH[] = "/v/site-packages/torch/c10d.py:9 in all_reduce\n"
                               "/w/train.py:90 in step";
static const char IN_LOADER[] = "/usr/lib/python3.12/queue.py:7 in get\n"
                                "/w/train.py:88 in load_batch";

/* Of all ranks, unless `count` is given. */
struct position {
    const char *group;
    int32_t first, count;
    uint64_t entered;
    const char *pending; /* The operation, if the latest entered is not finished. */
    const char *size;
    bool async;
};

struct worker {
    Wire__WorkerSample__State state;
    const char *stack, *blocked_in, *exception, *unavailable;
    uint64_t answers;
    struct position groups[MOST_GROUPS];
};

#define WAITS(...) ((struct worker){STATE(STALLED), IN_TORCH, .groups = {__VA_ARGS__}})
#define IDLES(...) ((struct worker){STATE(STALLED), IN_LOADER, .groups = {__VA_ARGS__}})
#define IN(name, number, ...)                                                                      \
    {                                                                                              \
        .group = name, .entered = number, .pending = __VA_ARGS__                                   \
    }
#define AFTER(name, number) IN(name, number, NULL)

static struct rig *launch(void **state)
{
    struct rig *rig = *state;
    uint64_t ids[WORLD];
    for (uint32_t i = 0; i < WORLD; i++) {
        Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
        launcher.min_nodes = launcher.max_nodes = WORLD;
        struct phrase host = phrase_of("n%u", i);
        Wire__Join join = WIRE__JOIN__INIT;
        join.host = host.chars;
        join.count = 1;
        join.launcher = &launcher;
        ids[i] = client_send(client_connect(rig, i, 0), REQUEST(JOIN, join, &join));
    }
    for (uint32_t i = 0; i < WORLD; i++) {
        assert_succeeded(client_take(&rig->clients[i], ids[i]));
        Wire__Mark mark = WIRE__MARK__INIT;
        mark.kind = WIRE__MARK__KIND__CONNECTED;
        mark.n_processes = 1;
        mark.processes = &i;
        assert_succeeded(client_ask(&rig->clients[i], REQUEST(MARK, mark, &mark)));
    }
    rig_wait(rig, 2 * (uint64_t)STALLED_MS);
    return rig;
}

static const Wire__Reply *send_node(struct rig *rig, uint32_t rank, Wire__NodeSample node,
                                    Wire__WorkerSample *worker)
{
    node.n_workers = 1;
    node.workers = &worker;
    return client_ask(&rig->clients[rank], REQUEST(SAMPLE, sample, &node));
}

static void report_after(struct rig *rig, uint32_t rank, uint64_t state_ms, struct worker worker)
{
    Wire__GroupPosition positions[MOST_GROUPS];
    Wire__GroupPosition *groups[MOST_GROUPS];
    Wire__Ranks members[MOST_GROUPS];
    struct run runs[MOST_GROUPS];
    Wire__WorkerSample sample = WIRE__WORKER_SAMPLE__INIT;
    for (size_t i = 0; i < MOST_GROUPS && worker.groups[i].group != NULL; i++) {
        const struct position *own = &worker.groups[i];
        runs[i] = (struct run){own->first, own->count > 0 ? own->count : WORLD, 1};
        members[i] = wire_ranks(&(struct ranks){.runs = &runs[i], .run_count = 1});
        Wire__GroupPosition *position = groups[sample.n_groups++] = &positions[i];
        wire__group_position__init(position);
        position->id = position->name = wire_string(own->group);
        position->members = &members[i];
        position->entered = own->entered;
        position->pending = own->pending != NULL ? own->entered : 0;
        position->operation = wire_string(own->pending);
        position->size = wire_string(own->size);
        position->blocked = own->pending != NULL && !own->async;
    }
    sample.groups = groups;
    sample.state = worker.state;
    sample.state_ms = state_ms;
    sample.pid = 100 + rank;
    sample.stack = wire_bytes(worker.stack, strlen(wire_string(worker.stack)));
    sample.blocked_in = wire_string(worker.blocked_in);
    sample.exception = wire_string(worker.exception);
    sample.unavailable = wire_string(worker.unavailable);
    Wire__NodeSample node = WIRE__NODE_SAMPLE__INIT;
    node.answers = worker.answers;
    assert_succeeded(send_node(rig, rank, node, &sample));
}

/* Ranks `first` to `last` have been so for STALLED_MS. */
static void report(struct rig *rig, uint32_t first, uint32_t last, struct worker worker)
{
    for (uint32_t rank = first; rank <= last; rank++) {
        report_after(rig, rank, STALLED_MS, worker);
    }
}

static const Wire__JobStatus *status_with_stacks(struct rig *rig)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.stacks = true;
    return client_ask(&rig->observer, REQUEST(STATUS, status, &query))->status->jobs[0];
}

static const Wire__Diagnosis *assert_diagnosis(struct rig *rig, const char *kind,
                                               const char *culprits, const char *part)
{
    const Wire__Diagnosis *diagnosis = status_with_stacks(rig)->diagnosis;
    assert_non_null(diagnosis);
    assert_contains(diagnosis->summary, part);
    assert_string_equal(diagnosis->kind, kind);
    assert_ranks(diagnosis->ranks, culprits);
    return diagnosis;
}

static uint64_t inspect(struct rig *rig, Wire__Inspect__Purpose purpose)
{
    Wire__Inspect request = WIRE__INSPECT__INIT;
    request.job = wire_string("job");
    request.purpose = purpose;
    return client_send(&rig->observer, REQUEST(INSPECT, inspect, &request));
}

/* The id of the request that the rank's launcher has got since the last call, or 0. */
static uint64_t take_request(struct rig *rig, uint32_t rank)
{
    const Wire__SampleRequest *request = rig->clients[rank].sample_request;
    rig->clients[rank].sample_request = NULL;
    return request != NULL ? request->id : 0;
}

static void a_missing_rank_is_named_with_its_line(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 2, WAITS(IN("dp", 41, "all_reduce")));
    report(rig, 3, 3, IDLES(AFTER("dp", 40)));
    const char *line = "all_reduce 41 of group \"dp\" has waited 20 s for rank 3 (n3), which is at "
                       "train.py:88 in load_batch";
    const Wire__Diagnosis *diagnosis = assert_diagnosis(rig, "waiting", "3", line);
    assert_string_equal(diagnosis->stack->who, "rank 3 (n3, pid 103)");
    assert_int_equal(diagnosis->culprits[0]->pids[0], 103);
    const Wire__WaitStatus *wait = status_with_stacks(rig)->waits[0];
    assert_string_equal(wait->message, line);
    assert_ranks(wait->waiting, "0-2");
    assert_ranks(wait->missing, "3");

    const Wire__JobStatus *plain = rig_status(rig);
    assert_null(plain->diagnosis->stack);
    assert_null(strstr(plain->diagnosis->summary, "train.py"));
    assert_null(strstr(plain->diagnosis->chain[0]->message, "train.py"));
    assert_null(strstr(plain->waits[0]->message, "train.py"));

    report(rig, 0, 3, (struct worker){.state = STATE(RUNNING)});
    assert_null(rig_status(rig)->diagnosis);
}

static void waits_are_followed_across_groups(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 1, WAITS(IN("dp", 5, "all_reduce", .count = 3)));
    report(rig, 2, 2, WAITS(AFTER("dp", 4), IN("tp", 9, "all_gather", .first = 2, .count = 2)));
    report(rig, 3, 3, IDLES(AFTER("tp", 8)));
    assert_diagnosis(rig, "waiting", "3",
                     "all_reduce 5 of group \"dp\" has waited 20 s for rank 2 (n2), which waits in "
                     "all_gather 9 of group \"tp\" for rank 3 (n3), which is at train.py:88");
}

static void crossed_groups_are_a_deadlock_of_the_minority(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 3, WAITS(IN("a", 2, "all_reduce"), AFTER("b", 1)));
    report(rig, 1, 1, WAITS(AFTER("a", 1), IN("b", 2, "all_reduce")));
    assert_int_equal(assert_diagnosis(rig, "deadlock", "1", "group \"b\"")->n_chain, 2);
}

static void a_rank_that_works_on_meanwhile_is_in_no_deadlock(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 3, WAITS(IN("a", 2, "all_reduce"), AFTER("b", 1)));
    report(rig, 1, 1, IDLES(AFTER("a", 1), IN("b", 2, "all_reduce", .async = true)));
    assert_diagnosis(rig, "waiting", "1", "for rank 1 (n1), which is at train.py:88");
}

static void a_mismatch_is_the_minoritys_or_in_a_tie_everybodys(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 3, WAITS(IN("dp", 7, "all_reduce", "8 Float")));
    report(rig, 2, 2, WAITS(IN("dp", 7, "all_reduce", "4 Float")));
    assert_diagnosis(rig, "mismatch", "2", "rank 2 (n2) entered all_reduce of 4 Float, but ranks ");
    report(rig, 2, 2, WAITS(IN("dp", 7, "broadcast", "8 Float")));
    assert_diagnosis(rig, "mismatch", "2", "rank 2 (n2) entered broadcast of 8 Float, but ranks ");
    report(rig, 3, 3, WAITS(IN("dp", 7, "broadcast", "8 Float")));
    assert_diagnosis(rig, "mismatch", "0-3", "as its ranks disagree");
}

static void if_all_have_entered_the_network_is_suspected(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 3, WAITS(IN("dp", 7, "all_reduce")));
    assert_contains(assert_diagnosis(rig, "waiting", "", "every member has entered it")->advice,
                    "check the network");
}

static void sends_and_receives_wait_for_whoever_does_not(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 3, (struct worker){STATE(STALLED), IN_TORCH, .blocked_in = "recv"});
    assert_diagnosis(rig, "waiting", "", "and every other rank is waiting too");
    report(rig, 2, 2, IDLES(AFTER("pp", 0)));
    assert_diagnosis(rig, "waiting", "2", "rank 0's recv has waited 20 s for rank 2 (n2), which");
}

static void a_worker_that_cannot_answer_is_evidence(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 1, WAITS(IN("dp", 41, "all_reduce")));
    report(rig, 2, 2, (struct worker){.state = STATE(SILENT)});
    assert_diagnosis(rig, "waiting", "2", "for rank 2 (n2), which does not answer");
    report(rig, 2, 2, (struct worker){.state = STATE(SILENT), .stack = IN_LOADER});
    assert_diagnosis(rig, "waiting", "2", "which does not answer and is at train.py:88");
}

static void ranks_that_have_not_reported_get_time_to(void **state)
{
    struct rig *rig = launch(state);
    report_after(rig, 0, 3000, WAITS(IN("dp", 41, "all_reduce")));
    assert_null(rig_status(rig)->diagnosis);
    report_after(rig, 1, 3000, WAITS(IN("dp", 41, "all_reduce")));
    rig_wait(rig, 3000);
    assert_diagnosis(rig, "waiting", "2-3", "has waited 6 s for ranks 2-3");
    report(rig, 3, 3, IDLES(AFTER("dp", 40)));
    assert_diagnosis(rig, "waiting", "3", "for rank 3 (n3)");
}

static void half_the_reports_name_no_bystander(void **state)
{
    struct rig *rig = launch(state);
    report_after(rig, 0, 4000, WAITS(IN("dp", 5, "all_reduce", .count = 2)));
    report_after(rig, 1, 4000,
                 WAITS(AFTER("dp", 4), IN("tp", 9, "reduce", .first = 1, .count = 3)));
    assert_null(rig_status(rig)->diagnosis);
    report_after(rig, 2, 4000, WAITS(IN("tp", 9, "broadcast", .first = 1, .count = 3)));
    assert_null(rig_status(rig)->diagnosis);
    report_after(rig, 3, 4000, WAITS(IN("tp", 9, "reduce", .first = 1, .count = 3)));
    assert_diagnosis(rig, "mismatch", "2", "rank 2 (n2) entered broadcast");
}

static void a_rank_that_has_raised_is_named_without_those_that_are_late(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 1, WAITS(IN("dp", 41, "all_reduce")));
    report(rig, 2, 2, IDLES(AFTER("dp", 40)));
    report(rig, 3, 3, (struct worker){STATE(FAILED), .exception = "ValueError"});
    assert_diagnosis(rig, "waiting", "3", "for rank 3 (n3), which has raised ValueError");
}

static void the_rank_that_gloo_aborts_is_named_unless_another_differs(void **state)
{
    struct rig *rig = launch(state);
    struct worker cut_off = {STATE(BYSTANDER), .exception = "RuntimeError",
                             .groups = {IN("dp", 7, "all_reduce", "8 Float")}};
    report(rig, 0, 3, cut_off);
    report(rig, 1, 1, (struct worker){.state = STATE(BYSTANDER)});
    assert_diagnosis(rig, "waiting", "1", "all_reduce 7");
    cut_off.groups[0].size = "16 Float";
    report(rig, 2, 2, cut_off);
    assert_diagnosis(rig, "mismatch", "2", "rank 2 (n2) entered all_reduce of 16 Float");
}

/* Rank 2's size has made gloo abort rank 1. Ranks 0 and 3 answer as `others`. */
static void answer_after_a_wrong_size(struct rig *rig, struct worker others)
{
    struct worker workers[WORLD] = {
        others, {.state = STATE(BYSTANDER)}, WAITS(IN("dp", 7, "all_reduce", "16 Float")), others};
    for (uint32_t rank = 0; rank < WORLD; rank++) {
        workers[rank].answers = take_request(rig, rank);
        assert_int_not_equal(workers[rank].answers, 0);
        report_after(rig, rank, 20, workers[rank]);
    }
}

static void a_failure_is_explained_once_those_a_moment_behind_have_entered(void **state)
{
    struct rig *rig = launch(state);
    uint64_t id = inspect(rig, PURPOSE(FAILURE));
    answer_after_a_wrong_size(rig, IDLES(AFTER("dp", 6)));
    assert_null(client_take(&rig->observer, id));
    rig_wait(rig, PAUSE_MS);
    answer_after_a_wrong_size(rig, WAITS(IN("dp", 7, "all_reduce", "8 Float")));
    assert_ranks(client_take(&rig->observer, id)->inspection->culprits, "2");
}

static void those_behind_are_waited_for_only_once(void **state)
{
    struct rig *rig = launch(state);
    uint64_t id = inspect(rig, PURPOSE(FAILURE));
    answer_after_a_wrong_size(rig, IDLES(AFTER("dp", 6)));
    rig_wait(rig, PAUSE_MS);
    answer_after_a_wrong_size(rig, IDLES(AFTER("dp", 6)));
    assert_null(client_take(&rig->observer, id)->inspection->culprits);
}

static void what_the_hook_cannot_tell_is_said(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 1, 2, (struct worker){.unavailable = "no counters\n"});
    assert_string_equal(rig_status(rig)->unavailable, "ranks 1-2: no counters\\n");
}

static void an_inspection_ends_without_a_launcher_that_never_answers(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 3, 3, IDLES(AFTER("dp", 40)));
    uint64_t id = inspect(rig, PURPOSE(STACKS));
    for (uint32_t rank = 0; rank < 3; rank++) {
        report(rig, rank, rank,
               (struct worker){.stack = IN_TORCH, .answers = take_request(rig, rank)});
    }
    rig_wait(rig, ROUND_MS - 1);
    assert_null(client_take(&rig->observer, id));
    rig_wait(rig, 1);
    const Wire__Inspection *inspection = client_take(&rig->observer, id)->inspection;
    assert_int_equal(inspection->n_stacks, 2);
    assert_ranks(inspection->stacks[0]->ranks, "3");
    assert_string_equal(inspection->stacks[0]->frames[0], "(its launcher did not answer)");
    assert_ranks(inspection->stacks[1]->ranks, "0-2");
    assert_int_equal(inspection->stacks[1]->n_frames, 2);
}

static void polling_interrupts_only_culprits_and_those_seldom(void **state)
{
    struct rig *rig = launch(state);
    assert_succeeded(client_take(&rig->observer, inspect(rig, PURPOSE(CULPRITS))));
    report(rig, 0, 2, WAITS(IN("dp", 1, "all_reduce")));
    unsigned interruptions = 0;
    for (int second = 0; second < 30; second++) {
        uint64_t id = inspect(rig, PURPOSE(CULPRITS));
        uint64_t request = take_request(rig, 3);
        if (request != 0) {
            report(rig, 3, 3, (struct worker){.stack = IN_LOADER, .answers = request});
            interruptions++;
        }
        assert_succeeded(client_take(&rig->observer, id));
        assert_diagnosis(rig, "waiting", "3", "which is at train.py:88");
        rig_wait(rig, 1000);
    }
    assert_int_equal(interruptions, 3);
    assert_int_equal(take_request(rig, 0) + take_request(rig, 1) + take_request(rig, 2), 0);

    /* Where the rank was during that wait says nothing of the next. */
    for (uint32_t rank = 0; rank < 3; rank++) {
        report_after(rig, rank, 6000, WAITS(IN("dp", 2, "all_reduce")));
    }
    assert_null(assert_diagnosis(rig, "waiting", "3", "all_reduce 2")->stack);
}

static void a_malformed_sample_changes_nothing(void **state)
{
    struct rig *rig = launch(state);
    report(rig, 0, 2, WAITS(IN("dp", 41, "all_reduce")));
    Wire__NodeSample node = WIRE__NODE_SAMPLE__INIT;
    assert_failed(client_ask(&rig->clients[0], REQUEST(SAMPLE, sample, &node)), WIRE__CODE__INVALID,
                  "each of the node's workers");
    Wire__WorkerSample worker = WIRE__WORKER_SAMPLE__INIT;
    worker.same_stack = &(Wire__Index)WIRE__INDEX__INIT;
    assert_failed(send_node(rig, 0, node, &worker), WIRE__CODE__INVALID, "earlier worker");
    assert_ranks(rig_status(rig)->waits[0]->waiting, "0-2");

    report(rig, 0, 2, WAITS(IN("dp", 41, "all_reduce", .count = WORLD + 1)));
    assert_null(rig_status(rig)->diagnosis);
}

static void a_straggler_is_found_whatever_the_clocks_show(void **state)
{
    enum {
        STEP_US = 100000,
        STEPS = 10,
        LATE_US = 20000
    };
    /* The slow rank's clock is the furthest behind. */
    static const uint64_t CLOCKS_US[WORLD] = {9000000000, 7000000000, 5000000, 8000000000};
    struct rig *rig = launch(state);
    uint64_t gaps_us[STEPS];
    for (size_t i = 0; i < STEPS; i++) {
        gaps_us[i] = STEP_US;
    }
    for (uint32_t rank = 0; rank < WORLD; rank++) {
        Wire__Arrivals arrivals = WIRE__ARRIVALS__INIT;
        arrivals.rank = rank;
        arrivals.group = wire_string("dp");
        arrivals.group_size = WORLD;
        arrivals.first = 100;
        arrivals.first_us = CLOCKS_US[rank] + (rank == 2 ? LATE_US : 0);
        arrivals.n_gaps_us = STEPS;
        arrivals.gaps_us = gaps_us;
        arrivals.stands_for = 5 * (uint64_t)STEPS;
        Wire__NodeSample node = WIRE__NODE_SAMPLE__INIT;
        node.n_arrivals = 1;
        node.arrivals = (Wire__Arrivals *[]){&arrivals};
        node.sent_us = CLOCKS_US[rank] + 2000000 + rank * UINT64_C(300000);
        assert_succeeded(
            send_node(rig, rank, node, &(Wire__WorkerSample)WIRE__WORKER_SAMPLE__INIT));
        rig_wait(rig, 300);
    }
    const Wire__JobStatus *status = rig_status(rig);
    assert_int_equal(status->n_stragglers, 1);
    assert_int_equal(status->stragglers[0]->rank, 2);
    assert_int_equal(status->stragglers[0]->times, 5 * STEPS);
    assert_int_equal(status->stragglers[0]->delay_ms, 5 * STEPS * LATE_US / 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_missing_rank_is_named_with_its_line),
        RIG_TEST(waits_are_followed_across_groups),
        RIG_TEST(crossed_groups_are_a_deadlock_of_the_minority),
        RIG_TEST(a_rank_that_works_on_meanwhile_is_in_no_deadlock),
        RIG_TEST(a_mismatch_is_the_minoritys_or_in_a_tie_everybodys),
        RIG_TEST(if_all_have_entered_the_network_is_suspected),
        RIG_TEST(sends_and_receives_wait_for_whoever_does_not),
        RIG_TEST(a_worker_that_cannot_answer_is_evidence),
        RIG_TEST(ranks_that_have_not_reported_get_time_to),
        RIG_TEST(half_the_reports_name_no_bystander),
        RIG_TEST(a_rank_that_has_raised_is_named_without_those_that_are_late),
        RIG_TEST(the_rank_that_gloo_aborts_is_named_unless_another_differs),
        RIG_TEST(a_failure_is_explained_once_those_a_moment_behind_have_entered),
        RIG_TEST(those_behind_are_waited_for_only_once),
        RIG_TEST(what_the_hook_cannot_tell_is_said),
        RIG_TEST(an_inspection_ends_without_a_launcher_that_never_answers),
        RIG_TEST(polling_interrupts_only_culprits_and_those_seldom),
        RIG_TEST(a_malformed_sample_changes_nothing),
        RIG_TEST(a_straggler_is_found_whatever_the_clocks_show),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
