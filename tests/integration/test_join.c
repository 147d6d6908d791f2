#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/sdk.h"

static muster_config own_config(const struct rank *self)
{
    return rank_config(self->store, self->job, self->rank, self->size);
}

THREADS_TEST(ranks_follow_topology_then_natural_host_order, 6)
{
    static const struct {
        const char *host, *topology;
        int lowest, node, local_size;
    } PLACES[] = {
        {"n10", "rack2", 3, 2, 3}, {"n9", "rack2", 2, 1, 1},  {"n10", "rack2", 3, 2, 3},
        {"n99", "rack1", 0, 0, 2}, {"n10", "rack2", 3, 2, 3}, {"n99", "rack1", 0, 0, 2},
    };
    muster_config config = own_config(self);
    config.rank = MUSTER_UNSET;
    config.host = PLACES[self->rank].host;
    config.topology = PLACES[self->rank].topology;
    OK(muster_join(&config, &self->world, ERROR));
    EXPECT(muster_rank(self->world) == PLACES[self->rank].lowest + muster_local_rank(self->world));
    EXPECT(muster_node_rank(self->world) == PLACES[self->rank].node &&
           muster_node_count(self->world) == 3);
    EXPECT(muster_local_size(self->world) == PLACES[self->rank].local_size);
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR)); /* Which needs every rank once. */
}

THREADS_TEST(threads_of_a_process_take_consecutive_ranks, 6)
{
    muster_config config = own_config(self);
    config.world_size = 2;
    config.rank = self->rank / 3;
    config.threads = 3;
    config.thread = self->rank % 3;
    OK(muster_join(&config, &self->world, ERROR));
    EXPECT(muster_rank(self->world) == self->rank && muster_size(self->world) == 6);
}

THREADS_TEST(different_world_sizes_fail_at_once_with_both_sides, 2)
{
    muster_config config = own_config(self);
    config.world_size = self->rank == 0 ? 4 : 8;
    config.host = self->rank == 0 ? "left" : "right";
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_MISMATCH);
    SAYS("rank 0 on left declared a world of 4");
    SAYS("rank 1 on right declared a world of 8");
}

THREADS_TEST(a_rank_claimed_twice_is_refused_and_the_others_do_not_notice, 2)
{
    if (self->rank == 1) {
        await_missing(self, "join", "1");
        muster_config twin = rank_config(self->store, self->job, 0, 2);
        twin.host = "intruder";
        FAILS(muster_join(&twin, &self->world, ERROR), MUSTER_CONFLICT);
        SAYS("rank 0 of job");
        SAYS("first from n0 and now from intruder");
    }
    join_as_configured(self);
    muster_group *second = NULL;
    muster_config again = own_config(self);
    FAILS(muster_join(&again, &second, ERROR), MUSTER_CONFLICT);
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

THREADS_TEST(bad_settings_are_named, 1)
{
    muster_config config = rank_config(self->store, self->job, 4, 4);
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("rank 4 is out of range for a world of 4; give 0 to 3");
    config = rank_config(self->store, self->job, 0, 1 << 30);
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_TOO_LARGE);
    SAYS("--max-world-size");
    config = rank_config(self->store, self->job, 0, 0);
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("a world of 0 is impossible");
    config = own_config(self);
    config.node_rank = -2;
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("node rank -2 is negative");
    config = own_config(self);
    config.threads = 2;
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("its own index");
    config = own_config(self);
    config.addr = "host:port";
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("\"host:port\" is not an address");
    FAILS(muster_join(&(muster_config){0}, &self->world, ERROR), MUSTER_INVALID);
    SAYS("MUSTER_CONFIG_INIT");
    config = own_config(self);
    config.size = offsetof(muster_config, context);
    FAILS(muster_join(&config, &self->world, ERROR), MUSTER_INVALID);
    SAYS("MUSTER_CONFIG_INIT");
}

THREADS_TEST(a_newer_attempt_takes_over_at_once_and_finds_the_jobs_keys, 1)
{
    muster_config config = own_config(self);
    muster_group *old = NULL;
    muster_bytes got;
    config.attempt = 1;
    OK(muster_join(&config, &old, ERROR));
    OK(muster_set(muster_job_keys(old), muster_text("step"), muster_text("41"), ERROR));
    config.attempt = 2;
    OK(muster_join(&config, &self->world, ERROR));

    FAILS(muster_set(muster_job_keys(old), muster_text("step"), muster_text("0"), ERROR),
          MUSTER_STALE);
    FAILS(muster_barrier(old, NULL, FOREVER, ERROR), MUSTER_STALE);
    FAILS(muster_health(old, ERROR), MUSTER_STALE);
    muster_leave(old);
    OK(muster_get(muster_job_keys(self->world), muster_text("step"), 0, &got, ERROR));
    EXPECT_BYTES(&got, "41");
    config.attempt = 1;
    FAILS(muster_join(&config, &old, ERROR), MUSTER_STALE);
    SAYS("attempt 2 has taken over");
}

RANKS_TEST(a_world_can_be_left_and_formed_again, 4)
{
    for (int generation = 2; generation < 6; generation++) {
        muster_leave(self->world);
        join_as_configured(self);
        EXPECT(muster_generation(self->world) == generation);
    }
}

RANKS_TEST(a_forked_child_cannot_disturb_its_parent, 1)
{
    pid_t child = fork();
    if (child == 0) {
        bool refused = muster_barrier(self->world, NULL, FOREVER, ERROR) == MUSTER_INVALID;
        muster_leave(self->world);
        _exit(refused && strstr(self->error.message, "fork") != NULL ? 0 : 1);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_follow_topology_then_natural_host_order),
        cmocka_unit_test(threads_of_a_process_take_consecutive_ranks),
        cmocka_unit_test(different_world_sizes_fail_at_once_with_both_sides),
        cmocka_unit_test(a_rank_claimed_twice_is_refused_and_the_others_do_not_notice),
        cmocka_unit_test(bad_settings_are_named),
        cmocka_unit_test(a_newer_attempt_takes_over_at_once_and_finds_the_jobs_keys),
        cmocka_unit_test(a_world_can_be_left_and_formed_again),
        cmocka_unit_test(a_forked_child_cannot_disturb_its_parent),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
