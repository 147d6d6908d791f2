/* A failure reaches a real store, whatever befalls its first sending. */
#include "run/workers/reports.h"
#include "tests/support/allocations.h"
#include "tests/support/harness.h"
#include "tests/support/testing.h"

static bool starving;

bool allocation_must_fail(void)
{
    return starving;
}

struct rig {
    struct phrase job;
    struct probe probe;
    struct reports reports;
    struct report failure, sign_off;
};

static void open_rig(struct rig *rig, const struct store *store)
{
    *rig = (struct rig){.job = unique_job(),
                        .failure = {.leave = WIRE__LEAVE__INIT, .cause = {"broke down"}},
                        .sign_off = {.leave = WIRE__LEAVE__INIT}};
    rig->failure.leave.kind = WIRE__LEAVE__KIND__FAILED;
    rig->sign_off.leave.all = true;
    probe_open(&rig->probe, store->addr, rig->job.chars);
    uint64_t generation = probe_join(&rig->probe, 0, 1);
    reports_init(&rig->reports, rig->probe.base, rig->probe.link, generation);
}

static bool blames_the_failure(const Wire__JobStatus *status, const void *context)
{
    (void)context;
    return strstr(status->cause, "broke down") != NULL;
}

static void expect_blame(struct rig *rig)
{
    probe_until(&rig->probe, rig->job.chars, blames_the_failure, NULL);
    probe_close(&rig->probe);
}

static void await_delivery(struct rig *rig)
{
    while (!list_empty(&rig->reports.open)) {
        event_base_loop(rig->probe.base, EVLOOP_ONCE);
    }
    reports_stop(&rig->reports);
}

static void a_failure_outlasts_a_lack_of_memory(void **state)
{
    struct rig rig;
    open_rig(&rig, *state);
    starving = true;
    reports_file(&rig.reports, &rig.failure);
    starving = false;
    assert_null(rig.failure.call);
    await_delivery(&rig);
    expect_blame(&rig);
}

static void a_refused_failure_is_repeated_before_the_sign_off(void **state)
{
    struct rig rig;
    open_rig(&rig, *state);
    rig.failure.rank = 7; /* Not ours, so the store refuses it. */
    reports_file(&rig.reports, &rig.failure);
    reports_file(&rig.reports, &rig.sign_off);
    rig.failure.rank = 0;
    await_delivery(&rig);
    assert_int_equal(rig.failure.retries, 1);
    expect_blame(&rig);
}

static void a_failure_on_its_way_outlasts_its_owner(void **state)
{
    struct rig rig;
    open_rig(&rig, *state);
    reports_file(&rig.reports, &rig.failure);
    reports_stop(&rig.reports);
    rig.failure = (struct report){0};
    expect_blame(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_outlasts_a_lack_of_memory),
        cmocka_unit_test(a_refused_failure_is_repeated_before_the_sign_off),
        cmocka_unit_test(a_failure_on_its_way_outlasts_its_owner),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
