#include <poll.h>
#include <semaphore.h>

#include "tests/support/sdk.h"

RANKS_TEST(roles_follow_the_group_and_only_masters_print, 4)
{
    muster_group *reversed = NULL;
    OK(muster_split(self->world, NULL, 0, -self->rank, FOREVER, &reversed, ERROR));
    EXPECT(muster_is_master(self->world) == (self->rank == 0) &&
           muster_is_master(reversed) == (self->rank == 3));
    EXPECT(muster_is_last(self->world) == (self->rank == 3) &&
           muster_is_last(reversed) == (self->rank == 0));
    EXPECT(muster_is_node_master(reversed) == (self->rank % 2 == 0));

    char printed[32] = "";
    FILE *file = fmemopen(printed, sizeof printed, "w");
    muster_print_on_master(reversed, file, "master %d;", 7);
    muster_print_on_node_master(reversed, file, "node;");
    fclose(file);
    EXPECT(strcmp(printed, ((const char *[]){"node;", "", "node;", "master 7;"})[self->rank]) == 0);
}

static void expect_first(struct rank *self, int first, bool goes_first, int how_many)
{
    struct phrase name = phrase_of("section %d", first);
    int64_t position = 0;
    OK(muster_priority_begin(self->world, name.chars, first, FOREVER, ERROR));
    if (goes_first && how_many == 1) {
        await_missing(self, name.chars, PHRASE("%d", first));
    }
    OK(muster_add(muster_generation_keys(self->world), muster_text(name.chars), 1, &position,
                  ERROR));
    OK(muster_priority_end(self->world, name.chars, first, NULL, FOREVER, ERROR));
    EXPECT((position <= how_many) == goes_first);
}

RANKS_TEST(a_priority_section_runs_first_on_one_rank_or_on_each_node, 6)
{
    expect_first(self, 3, self->rank == 3, 1);
    expect_first(self, MUSTER_NODE_MASTERS, self->rank % 2 == 0, 3);
}

RANKS_TEST(a_failed_section_releases_the_others_with_the_reason, 3)
{
    muster_status status = muster_priority_begin(self->world, NULL, 0, FOREVER, ERROR);
    if (self->rank == 0) {
        OK(status);
        status = muster_priority_end(self->world, NULL, 0, "the disk is full", FOREVER, ERROR);
    }
    FAILS(status, MUSTER_PEER_FAILED);
    SAYS("rank 0 (n0): the disk is full");
    FAILS(muster_priority_begin(self->world, NULL, 3, FOREVER, ERROR), MUSTER_INVALID);
    SAYS("rank 3 cannot go first");
}

struct heard {
    sem_t rung;
    muster_error alarm;
};

static void on_alarm(void *context, const muster_error *alarm)
{
    struct heard *heard = context;
    if (heard->alarm.status == MUSTER_OK) {
        heard->alarm = *alarm;
        sem_post(&heard->rung);
    }
}

/* Through the descriptor, then through a callback that is set only afterwards. */
static void expect_alarm(struct rank *self, muster_status status)
{
    EXPECT(poll(&(struct pollfd){.fd = muster_alarm_fd(self->world), .events = POLLIN}, 1,
                PATIENCE_MS) == 1);
    FAILS(muster_health(self->world, ERROR), status);
    struct heard heard = {0};
    sem_init(&heard.rung, 0, 0);
    OK(muster_on_alarm(self->world, on_alarm, &heard, ERROR));
    sem_wait(&heard.rung);
    OK(muster_on_alarm(self->world, NULL, NULL, ERROR));
    EXPECT(heard.alarm.status == status && strcmp(heard.alarm.message, self->error.message) == 0);
}

RANKS_TEST(an_abort_reaches_those_who_wait_and_those_who_compute, 4)
{
    muster_bytes got;
    if (self->rank == 0) {
        FAILS(muster_barrier(self->world, "step", FOREVER, ERROR), MUSTER_ABORTED);
    } else if (self->rank == 1) {
        FAILS(muster_get(muster_job_keys(self->world), muster_text("data"), FOREVER, &got, ERROR),
              MUSTER_ABORTED);
    } else if (self->rank == 3) {
        await_missing(self, "data", "2-3");
        OK(muster_abort(self->world, "loss is NaN\nforged line", ERROR));
    }
    expect_alarm(self, MUSTER_ABORTED);
    SAYS("rank 3 (n1) aborted the job: loss is NaN\\nforged line");
    BLAMES("3");
    FAILS(muster_barrier(self->world, "later", FOREVER, ERROR), MUSTER_ABORTED);
    announce(self, "a checkpoint can still be recorded");
}

THREADS_TEST(a_loss_sounds_the_alarm_of_a_rank_that_waits_for_nothing, 2)
{
    if (self->rank == 1) {
        struct probe doomed;
        probe_open(&doomed, self->store->addr, self->job);
        probe_join(&doomed, self->rank, self->size);
        probe_close(&doomed);
        return;
    }
    join_as_configured(self);
    expect_alarm(self, MUSTER_PEER_LOST);
    SAYS("rank 1 (n0) disconnected without leaving");
    BLAMES("1");
}

static bool shows_the_laggard(const Wire__JobStatus *status, const void *context)
{
    (void)context;
    const Wire__Progress *progress = status->progress;
    return progress != NULL && progress->lowest == 90 && progress->highest == 100 &&
           strcmp(phrase_wire_ranks(progress->lagging).chars, "2") == 0;
}

THREADS_TEST(status_names_the_rank_whose_progress_lags, 4)
{
    muster_config config = rank_config(self->store, self->job, self->rank, self->size);
    config.lease_ms = 4500; /* Heartbeats come three to a lease. */
    OK(muster_join(&config, &self->world, ERROR));
    muster_progress(self->world, self->rank == 2 ? 90 : 100);
    if (self->rank == 0) {
        struct probe probe;
        probe_open(&probe, self->store->addr, NULL);
        probe_until(&probe, self->job, shows_the_laggard, NULL);
        probe_close(&probe);
    }
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roles_follow_the_group_and_only_masters_print),
        cmocka_unit_test(a_priority_section_runs_first_on_one_rank_or_on_each_node),
        cmocka_unit_test(a_failed_section_releases_the_others_with_the_reason),
        cmocka_unit_test(an_abort_reaches_those_who_wait_and_those_who_compute),
        cmocka_unit_test(a_loss_sounds_the_alarm_of_a_rank_that_waits_for_nothing),
        cmocka_unit_test(status_names_the_rank_whose_progress_lags),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
