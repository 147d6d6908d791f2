/* The driver's thread, against a stand-in journal that fails when it is told to. */
#include <stdatomic.h>

#include "proto/stream.h"
#include "server/journal/driver.h"
#include "tests/support/testing.h"

struct bench {
    struct journal journal;
    _Atomic enum journal_result load, commit, tend;
    struct batch stored; /* The driver's thread has it until the journal is closed. */
    bool closed;

    struct event_base *base;
    struct driver *driver;
    struct driver_news news;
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

static enum journal_result tend(struct journal *journal)
{
    return answer(journal, OWNER(journal, struct bench, journal)->tend);
}

static void close_journal(struct journal *journal)
{
    OWNER(journal, struct bench, journal)->closed = true;
}

static void on_news(void *owner, const struct driver_news *news)
{
    struct bench *bench = owner;
    bench->news = *news;
    event_base_loopbreak(bench->base);
}

static void expect(struct bench *bench, enum driver_event event, enum journal_result result)
{
    event_base_dispatch(bench->base);
    assert_int_equal(bench->news.event, event);
    assert_int_equal(bench->news.result, result);
}

static void commit_a_byte(struct bench *bench)
{
    struct batch changes = {0};
    batch_append(&changes, "x", 1);
    driver_commit(bench->driver, &changes);
}

static int start(void **state)
{
    static const struct journal_type TYPE = {
        .load = load, .commit = commit, .tend = tend, .close = close_journal};
    static struct bench bench;
    bench = (struct bench){.journal.type = &TYPE, .base = loop_new()};
    bench.driver = driver_new(bench.base, &bench.journal, on_news, &bench);
    *state = &bench;
    expect(&bench, DRIVER_LOADED, JOURNAL_OK);
    return 0;
}

static int stop(void **state)
{
    struct bench *bench = *state;
    driver_free(bench->driver);
    event_base_free(bench->base);
    batch_free(&bench->stored);
    return bench->closed ? 0 : -1;
}

static void a_failed_commit_leads_to_a_load(void **state)
{
    struct bench *bench = *state;
    for (int i = 0; i < 1000; i++) {
        commit_a_byte(bench);
        expect(bench, DRIVER_COMMITTED, JOURNAL_OK);
    }
    bench->commit = JOURNAL_UNSURE;
    commit_a_byte(bench);
    expect(bench, DRIVER_LOST, JOURNAL_UNSURE);
    expect(bench, DRIVER_LOADED, JOURNAL_OK);
    assert_int_equal(bench->news.records.size, 1000);
}

static void an_incomplete_batch_never_reaches_the_journal(void **state)
{
    struct bench *bench = *state;
    struct batch changes = {0};
    batch_append(&changes, "x", 1);
    changes.incomplete = true;
    driver_commit(bench->driver, &changes);
    expect(bench, DRIVER_LOST, JOURNAL_UNSURE);
    expect(bench, DRIVER_LOADED, JOURNAL_OK);
    assert_int_equal(bench->news.records.size, 0);
}

static void constant_commits_leave_time_for_tending_and_none_outlives_a_loss(void **state)
{
    struct bench *bench = *state;
    bench->tend = JOURNAL_STANDBY;
    size_t committed = 0;
    do {
        commit_a_byte(bench);
        event_base_dispatch(bench->base);
        committed += bench->news.event == DRIVER_COMMITTED;
    } while (bench->news.event == DRIVER_COMMITTED);
    assert_int_equal(bench->news.event, DRIVER_LOST);
    assert_string_equal(bench->news.leader, "elsewhere");
    expect(bench, DRIVER_LOADED, JOURNAL_OK);
    expect(bench, DRIVER_LOST, JOURNAL_STANDBY);
    expect(bench, DRIVER_LOADED, JOURNAL_OK);
    assert_int_equal(bench->news.records.size, committed);
}

static void a_full_journal_is_loaded_as_full_until_it_has_room(void **state)
{
    struct bench *bench = *state;
    bench->commit = JOURNAL_FULL;
    commit_a_byte(bench);
    expect(bench, DRIVER_LOST, JOURNAL_FULL);
    expect(bench, DRIVER_LOADED, JOURNAL_FULL);
    assert_string_equal(bench->news.why.chars, PHRASE("result %d", JOURNAL_FULL));
    expect(bench, DRIVER_ROOM, JOURNAL_OK);
}

static void loading_is_tried_again_and_again(void **state)
{
    struct bench *bench = *state;
    bench->load = bench->commit = JOURNAL_UNSURE;
    commit_a_byte(bench);
    expect(bench, DRIVER_LOST, JOURNAL_UNSURE);
    expect(bench, DRIVER_NOT_LOADED, JOURNAL_UNSURE);
    expect(bench, DRIVER_NOT_LOADED, JOURNAL_UNSURE);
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
