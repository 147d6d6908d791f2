/* The driver's thread, against a stand-in journal that fails when it is told to. */
#include <stdatomic.h>

#include "proto/stream.h"
#include "server/journal/thread.h"
#include "tests/support/testing.h"

struct bench {
    struct journal journal;
    _Atomic enum journal_result load, commit, maintain;
    struct batch stored; /* The driver's thread has it until the journal is closed. */
    bool closed;

    struct event_base *base;
    struct journal_thread *thread;
    struct journal_event event;
};

static enum journal_result answer(struct journal *journal, enum journal_result result)
{
    text_fail(&journal->why, "result %d", result);
    strcpy(journal->leader, "elsewhere");
    return result;
}

static enum journal_result load(struct journal *journal, struct batch *records)
{
    struct bench *bench = OWNER(journal, struct bench, journal);
    batch_append(records, bench->stored.bytes, bench->stored.size);
    return answer(journal, bench->load);
}

static enum journal_result commit(struct journal *journal, const struct batch *changes)
{
    struct bench *bench = OWNER(journal, struct bench, journal);
    enum journal_result result = bench->commit;
    batch_append(&bench->stored, changes->bytes, result == JOURNAL_OK ? changes->size : 0);
    return answer(journal, result);
}

static enum journal_result maintain(struct journal *journal)
{
    return answer(journal, OWNER(journal, struct bench, journal)->maintain);
}

static void close_journal(struct journal *journal)
{
    OWNER(journal, struct bench, journal)->closed = true;
}

static void on_journal_event(void *owner, const struct journal_event *event)
{
    struct bench *bench = owner;
    bench->event = *event;
    event_base_loopbreak(bench->base);
}

static void expect(struct bench *bench, enum journal_event_kind kind, enum journal_result result)
{
    event_base_dispatch(bench->base);
    assert_int_equal(bench->event.kind, kind);
    assert_int_equal(bench->event.result, result);
}

static void commit_a_byte(struct bench *bench)
{
    struct batch changes = {0};
    batch_append(&changes, "x", 1);
    journal_thread_commit(bench->thread, &changes);
}

static int start(void **state)
{
    static const struct journal_type TYPE = {
        .load = load, .commit = commit, .maintain = maintain, .close = close_journal};
    static struct bench bench;
    bench = (struct bench){.journal.type = &TYPE, .base = loop_new()};
    bench.thread = journal_thread_new(bench.base, &bench.journal, on_journal_event, &bench);
    *state = &bench;
    expect(&bench, JOURNAL_EVENT_LOADED, JOURNAL_OK);
    return 0;
}

static int stop(void **state)
{
    struct bench *bench = *state;
    journal_thread_free(bench->thread);
    event_base_free(bench->base);
    batch_free(&bench->stored);
    return bench->closed ? 0 : -1;
}

static void a_failed_commit_leads_to_a_load(void **state)
{
    struct bench *bench = *state;
    for (int i = 0; i < 1000; i++) {
        commit_a_byte(bench);
        expect(bench, JOURNAL_EVENT_COMMITTED, JOURNAL_OK);
    }
    bench->commit = JOURNAL_UNSURE;
    commit_a_byte(bench);
    expect(bench, JOURNAL_EVENT_LOST, JOURNAL_UNSURE);
    expect(bench, JOURNAL_EVENT_LOADED, JOURNAL_OK);
    assert_int_equal(bench->event.records.size, 1000);
}

static void an_incomplete_batch_never_reaches_the_journal(void **state)
{
    struct bench *bench = *state;
    struct batch changes = {0};
    batch_append(&changes, "x", 1);
    changes.incomplete = true;
    journal_thread_commit(bench->thread, &changes);
    expect(bench, JOURNAL_EVENT_LOST, JOURNAL_UNSURE);
    expect(bench, JOURNAL_EVENT_LOADED, JOURNAL_OK);
    assert_int_equal(bench->event.records.size, 0);
}

static void constant_commits_leave_time_for_tending_and_none_outlives_a_loss(void **state)
{
    struct bench *bench = *state;
    bench->maintain = JOURNAL_STANDBY;
    size_t committed = 0;
    do {
        commit_a_byte(bench);
        event_base_dispatch(bench->base);
        committed += bench->event.kind == JOURNAL_EVENT_COMMITTED;
    } while (bench->event.kind == JOURNAL_EVENT_COMMITTED);
    assert_int_equal(bench->event.kind, JOURNAL_EVENT_LOST);
    assert_string_equal(bench->event.leader, "elsewhere");
    expect(bench, JOURNAL_EVENT_LOADED, JOURNAL_OK);
    expect(bench, JOURNAL_EVENT_LOST, JOURNAL_STANDBY);
    expect(bench, JOURNAL_EVENT_LOADED, JOURNAL_OK);
    assert_int_equal(bench->event.records.size, committed);
}

static void a_full_journal_is_loaded_as_full_until_it_has_room(void **state)
{
    struct bench *bench = *state;
    bench->commit = JOURNAL_FULL;
    commit_a_byte(bench);
    expect(bench, JOURNAL_EVENT_LOST, JOURNAL_FULL);
    expect(bench, JOURNAL_EVENT_LOADED, JOURNAL_FULL);
    assert_string_equal(bench->event.why.chars, PHRASE("result %d", JOURNAL_FULL));
    expect(bench, JOURNAL_EVENT_HAS_SPACE, JOURNAL_OK);
}

static void loading_is_tried_again_and_again(void **state)
{
    struct bench *bench = *state;
    bench->load = bench->commit = JOURNAL_UNSURE;
    commit_a_byte(bench);
    expect(bench, JOURNAL_EVENT_LOST, JOURNAL_UNSURE);
    expect(bench, JOURNAL_EVENT_NOT_LOADED, JOURNAL_UNSURE);
    expect(bench, JOURNAL_EVENT_NOT_LOADED, JOURNAL_UNSURE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_failed_commit_leads_to_a_load),
        TEST(an_incomplete_batch_never_reaches_the_journal),
        TEST(constant_commits_leave_time_for_tending_and_none_outlives_a_loss),
        TEST(a_full_journal_is_loaded_as_full_until_it_has_room),
        TEST(loading_is_tried_again_and_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
