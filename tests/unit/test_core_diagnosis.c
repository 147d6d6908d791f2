/* Diagnoses, events, the pace of a job and holds, in virtual time. */
#include "tests/unit/rig.h"

/* `rank`, which is also its client's number, enters a barrier with one other rank. */
static void meet_pair(struct rig *rig, const char *name, uint32_t rank, uint32_t other)
{
    Wire__Ranks selection = WIRE__RANKS__INIT;
    selection.n_runs = 3;
    selection.runs = (int32_t[]){(int32_t)rank, 2, (int32_t)other - (int32_t)rank};
    Wire__Group group = WIRE__GROUP__INIT;
    group.selection = &selection;
    group.label = wire_string("pair");
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.group = &group;
    arrive.name = wire_string(name);
    arrive.n_ranks = 1;
    arrive.ranks = (uint32_t[]){0};
    client_send(&rig->clients[rank], REQUEST(ARRIVE, arrive, &arrive));
}

static uint64_t await_key(struct rig *rig, uint32_t rank, uint32_t timeout_ms)
{
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = (ProtobufCBinaryData[]){wire_bytes("id", 2)};
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = rank;
    Wire__Request *request = REQUEST(GET, get, &get);
    request->asker = &asker;
    request->timeout_ms = timeout_ms;
    return client_send(&rig->clients[rank], request);
}

static void assert_diagnosis(struct rig *rig, const char *kind, const char *culprits,
                             const char *summary)
{
    const Wire__Diagnosis *diagnosis = rig_status(rig)->diagnosis;
    assert_string_equal(diagnosis->summary, summary);
    assert_string_equal(diagnosis->kind, kind);
    assert_ranks(diagnosis->ranks, culprits);
}

static void waits_are_followed_back_to_the_rank_in_trouble(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 6, 1);
    assert_null(rig_status(rig)->diagnosis);
    meet_pair(rig, "a", 0, 1);
    rig_wait(rig, 1000);
    meet_pair(rig, "b", 1, 2);
    assert_diagnosis(rig, "waiting", "2",
                     "barrier \"a\" on group \"pair\" has waited 1 s for rank 1 (n1), which waits "
                     "in barrier \"b\" on group \"pair\" for rank 2 (n2)");
    meet_pair(rig, "c", 2, 3);
    meet_pair(rig, "d", 3, 4);
    rig->clients[4].quiet = true;
    rig_wait(rig, 6000);
    const Wire__Diagnosis *diagnosis = rig_status(rig)->diagnosis;
    assert_string_equal(diagnosis->kind, "stuck");
    assert_int_equal(diagnosis->n_chain, 4);
    assert_int_equal(diagnosis->blocked_count, 4);
    assert_contains(diagnosis->summary, "; 2 waits further on, barrier \"d\" on group \"pair\" has "
                                        "waited 6 s for rank 4 (n4, silent for 6 s)");
    assert_int_equal(diagnosis->n_culprits, 1);
    assert_string_equal(diagnosis->culprits[0]->host, "n4");
}

static void trouble_is_told_even_if_no_wait_leads_to_it(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    client_drop(&rig->clients[2]);
    rig_wait(rig, 2000);
    assert_diagnosis(
        rig, "unwell", "2",
        "rank 2 (n2, disconnected for 2 s) may be holding up others outside the store");
    meet_pair(rig, "a", 0, 1);
    assert_string_equal(rig_status(rig)->diagnosis->kind, "unwell");
    assert_contains(rig_status(rig)->diagnosis->summary, "for rank 1 (n1); rank 2 (n2, disc");
}

static void a_key_comes_from_a_rank_that_does_not_wait_or_from_none(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    await_key(rig, 0, 0);
    rig_wait(rig, 1000);
    client_barrier(&rig->clients[1], "step", 1, 0);
    assert_diagnosis(rig, "waiting", "2",
                     "rank 0 has waited 1 s for key \"id\", which could come from rank 2 (n2)");
    client_barrier(&rig->clients[2], "step", 2, 0);
    assert_diagnosis(rig, "deadlock", "0",
                     "barrier \"step\" has waited 0 ms for rank 0 (n0), which waits for key "
                     "\"id\", and every living rank is waiting");
}

static void a_key_that_all_await_was_due_from_a_rank_that_left(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 1);
    await_key(rig, 0, 0);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.all = true;
    assert_succeeded(client_ask(&rig->clients[1], REQUEST(LEAVE, leave, &leave)));
    assert_diagnosis(rig, "deadlock", "1",
                     "rank 0 has waited 0 ms for key \"id\", and every living rank is waiting; it "
                     "may have been due from rank 1 (n1, left)");
}

/* Each rank waits for one other or is busy, so that the truth is found by following them. */
static void random_waits_are_diagnosed_as_following_them_shows(void **state)
{
    unsigned cycles = 0;
    for (unsigned seed = 1; seed <= 300; seed++) {
        rig_teardown(state);
        assert_int_equal(rig_setup(state), 0);
        struct rig *rig = *state;
        rig_form(rig, MOST_CLIENTS, 1);
        uint32_t awaited[MOST_CLIENTS];
        unsigned random = seed;
        for (uint32_t rank = 0; rank < MOST_CLIENTS; rank++) {
            awaited[rank] =
                rand_r(&random) % 3 > 0 ? (uint32_t)rand_r(&random) % MOST_CLIENTS : rank;
            if (awaited[rank] != rank) {
                meet_pair(rig, PHRASE("of %u", rank), rank, awaited[rank]);
            }
        }
        unsigned in_cycles = 0;
        unsigned ends = 0;
        for (uint32_t rank = 0; rank < MOST_CLIENTS; rank++) {
            uint32_t at = rank;
            for (int step = 0; step < MOST_CLIENTS; step++) {
                at = awaited[at];
            }
            in_cycles |= awaited[at] != at ? 1U << at : 0;
            ends |= awaited[at] == at && at != rank ? 1U << at : 0;
        }
        const Wire__Diagnosis *diagnosis = rig_status(rig)->diagnosis;
        struct ranks culprits;
        ranks_from_wire(diagnosis != NULL ? diagnosis->ranks : NULL, MOST_CLIENTS, &culprits);
        unsigned named = 0;
        RANKS_EACH (each, &culprits) {
            named |= 1U << each.rank;
        }
        if (in_cycles == 0) {
            assert_int_equal(named, ends);
            continue;
        }
        cycles++;
        assert_string_equal(diagnosis->kind, "deadlock");
        assert_int_equal(named & ~in_cycles, 0);
        assert_int_equal(culprits.count, diagnosis->n_chain);
        RANKS_EACH (each, &culprits) {
            assert_true((named >> awaited[each.rank] & 1) != 0);
        }
    }
    assert_in_range(cycles, 50, 250);
}

static const Wire__RankMap *map_of(struct rig *rig, uint32_t known)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job = wire_string("job");
    query.map = true;
    query.known_map = known;
    return client_ask(&rig->observer, REQUEST(STATUS, status, &query))->status->jobs[0]->map;
}

static void a_map_sends_its_hosts_once(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 2);
    client_barrier(&rig->clients[0], "step", 1, 0);
    const Wire__RankMap *map = map_of(rig, 0);
    assert_string_equal(map->states, "BwBBBB");
    assert_true(map->n_hosts == 3 && map->n_sizes == 3 && map->sizes[2] == 2);
    client_drop(&rig->clients[2]);
    map = map_of(rig, map->id);
    assert_string_equal(map->states, "bwbbDD");
    assert_int_equal(map->n_hosts, 0);
}

static const Wire__History *events_after(struct rig *rig, const Wire__History *earlier)
{
    Wire__EventQuery query = WIRE__EVENT_QUERY__INIT;
    query.epoch = earlier != NULL ? earlier->epoch : 0;
    query.after = earlier != NULL ? earlier->latest : 0;
    return client_ask(&rig->observer, REQUEST(EVENTS, events, &query))->history;
}

static void flap(struct rig *rig)
{
    client_drop(&rig->clients[0]);
    client_connect(rig, 0, 0);
}

static void a_flood_of_events_is_counted_and_history_is_bounded(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    const Wire__History *formed = events_after(rig, NULL);
    assert_int_equal(formed->n_events, 2);
    assert_int_equal(events_after(rig, formed)->n_events, 0);
    for (int i = 0; i < 1000; i++) {
        flap(rig);
    }
    const Wire__History *flood = events_after(rig, formed);
    assert_true(flood->n_events == 16 && !flood->cut);
    assert_string_equal(flood->events[0]->message, "rank 0 (n0) lost the connection to the store");
    rig_wait(rig, 5000);
    flood = events_after(rig, flood);
    assert_string_equal(flood->events[1]->message, "and 992 more like that");
    flap(rig);
    assert_string_equal(events_after(rig, NULL)->events[21]->message, "and 1 more like that");
    for (int i = 0; i < 200; i++) {
        rig_wait(rig, 60 * 1000);
        flap(rig);
    }
    const Wire__History *all = events_after(rig, flood);
    assert_true(all->n_events == 256 && all->cut);
}

static void a_slow_node_is_charged_for_the_time_that_all_others_had_arrived(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 2, 2);
    static const uint32_t PAUSES_MS[] = {5, 100, 30, 0};
    for (uint32_t rank = 0; rank < 4; rank++) {
        client_barrier(&rig->clients[rank / 2], "step", rank, 0);
        rig_wait(rig, PAUSES_MS[rank]);
    }
    const Wire__JobStatus *job = rig_status(rig);
    assert_int_equal(job->n_stragglers, 1);
    assert_string_equal(job->stragglers[0]->host, "n1");
    assert_int_equal(job->stragglers[0]->delay_ms, 130);
    assert_int_equal(job->stragglers[0]->rank, 3);
    assert_string_equal(job->bringup[1]->name, "barrier \"step\"");
    assert_int_equal(job->bringup[1]->took_ms, 135);
}

static void hold(struct client *client, uint32_t ms)
{
    Wire__Intervene intervene = WIRE__INTERVENE__INIT;
    intervene.kind = ms > 0 ? WIRE__INTERVENE__KIND__HOLD : WIRE__INTERVENE__KIND__RELEASE;
    intervene.hold_ms = ms;
    assert_succeeded(client_ask(client, REQUEST(INTERVENE, intervene, &intervene)));
}

static void after_a_hold_each_lease_and_deadline_starts_over(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 3, 1);
    struct client *first = &rig->clients[0];
    uint64_t barrier = client_barrier(first, "step", 0, 2000);
    uint64_t get = await_key(rig, 0, 3000);
    client_drop(&rig->clients[2]);
    rig_wait(rig, 1999);
    hold(first, LONG_MS);
    rig_wait(rig, 10 * LEASE_MS);
    client_barrier(&rig->clients[1], "step", 1, 5000);
    assert_int_equal(rig_status(rig)->hold_ms, LONG_MS - 10 * LEASE_MS);
    hold(first, 0);
    rig_wait(rig, 1999);
    assert_null(client_take(first, barrier));
    rig_wait(rig, 1);
    assert_failed(client_take(first, barrier), WIRE__CODE__TIMEOUT, "rank 2");
    assert_null(client_take(first, get));
    rig_wait(rig, 1000);
    assert_failed(client_take(first, get), WIRE__CODE__TIMEOUT, "key");
    rig_wait(rig, LEASE_MS - 3001);
    assert_ranks(rig_status(rig)->members->lost, "");
    rig_wait(rig, 1);
    assert_ranks(rig_status(rig)->members->lost, "2");
}

static void a_hold_does_not_pass_to_the_next_run_under_the_name(void **state)
{
    struct rig *rig = *state;
    rig_form(rig, 1, 1);
    hold(&rig->clients[0], LONG_MS);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.all = true;
    assert_succeeded(client_ask(&rig->clients[0], REQUEST(LEAVE, leave, &leave)));
    assert_int_equal(rig_status(rig)->hold_ms, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(waits_are_followed_back_to_the_rank_in_trouble),
        RIG_TEST(trouble_is_told_even_if_no_wait_leads_to_it),
        RIG_TEST(a_key_comes_from_a_rank_that_does_not_wait_or_from_none),
        RIG_TEST(a_key_that_all_await_was_due_from_a_rank_that_left),
        RIG_TEST(random_waits_are_diagnosed_as_following_them_shows),
        RIG_TEST(a_map_sends_its_hosts_once),
        RIG_TEST(a_flood_of_events_is_counted_and_history_is_bounded),
        RIG_TEST(a_slow_node_is_charged_for_the_time_that_all_others_had_arrived),
        RIG_TEST(after_a_hold_each_lease_and_deadline_starts_over),
        RIG_TEST(a_hold_does_not_pass_to_the_next_run_under_the_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
