/* Seeded properties of the timer heap and of rank placement. */
#include "server/core/members/placement.h"
#include "tests/support/testing.h"

static struct {
    struct timer timers[200];
    size_t fired;
} heap;

static void on_timer(struct timer *timer)
{
    assert_true(timer->due_ms == 0 && !timer_is_set(timer));
    heap.fired++;
}

static void timers_fire_when_due_and_never_after_cancelling(void **state)
{
    (void)state;
    uint64_t due[LENGTH(heap.timers)] = {0};
    struct timers timers = {0};
    unsigned seed = 1;
    for (uint64_t now = 1; now < 20000; now++) {
        size_t i = (size_t)rand_r(&seed) % LENGTH(due);
        heap.timers[i].fire = on_timer;
        due[i] = rand_r(&seed) % 4 == 0 ? 0 : now + (uint64_t)rand_r(&seed) % 300;
        if (due[i] == 0) {
            timer_cancel(&timers, &heap.timers[i]);
        } else {
            timer_set(&timers, &heap.timers[i], due[i]);
        }
        heap.fired = 0;
        timers_fire(&timers, now);
        for (size_t j = 0; j < LENGTH(due); j++) {
            heap.fired -= due[j] == now ? 1 : 0;
            assert_int_equal(timer_is_set(&heap.timers[j]), due[j] > now);
        }
        assert_int_equal(heap.fired, 0);
    }
}

enum {
    MOST_PARTICIPANTS = 24
};

struct world {
    struct participant *order[MOST_PARTICIPANTS];
    size_t count;
    uint32_t size, node_count;
};

static struct participant *add_participant(struct world *world, const char *host, uint32_t count)
{
    static struct arena arena; /* Lasts as long as the program. */
    struct participant *participant = arena_alloc(&arena, sizeof *participant);
    *participant = (struct participant){.host = host,
                                        .topology = "",
                                        .nvlink_domain = "",
                                        .count = count,
                                        .arrival = (uint32_t)world->count};
    participant->rank_pin = participant->node_pin = participant->local_pin =
        participant->last_node = UNPINNED;
    world->order[world->count++] = participant;
    world->size += count;
    return participant;
}

static void place(struct world *world)
{
    assert_int_equal(placement_assign(world->order, world->count, world->size, &world->node_count),
                     PLACED);
}

static void ranks_are_gapless_pins_hold_and_hosts_stay_together(void **state)
{
    (void)state;
    static const char *const HOSTS[] = {"n1", "n2", "n9", "n10", "n011"};
    for (unsigned seed = 1; seed <= 2000; seed++) {
        unsigned random = seed;
        struct world world = {0};
        bool pins = seed % 2 == 0;
        for (int i = 1 + rand_r(&random) % MOST_PARTICIPANTS; i > 0; i--) {
            add_participant(&world, HOSTS[(size_t)rand_r(&random) % LENGTH(HOSTS)],
                            pins ? 1 : 1 + (uint32_t)rand_r(&random) % 4);
        }
        for (size_t i = 0; i < world.count && pins; i++) {
            world.order[i]->rank_pin =
                rand_r(&random) % 3 == 0 ? (int32_t)((i + seed) % world.count) : UNPINNED;
        }
        place(&world);
        uint32_t next = 0;
        for (size_t i = 0; i < world.count; next += world.order[i++]->count) {
            const struct participant *participant = world.order[i];
            assert_int_equal(participant->first, next);
            assert_true(participant->rank_pin == UNPINNED ||
                        participant->first == (uint32_t)participant->rank_pin);
            assert_true(participant->local_rank + participant->count <= participant->local_size &&
                        participant->node < world.node_count);
            assert_true(pins || i == 0 ||
                        text_compare_natural(world.order[i - 1]->host, participant->host) <= 0);
        }
    }
}

static void a_pinned_rank_draws_its_neighbours_along(void **state)
{
    (void)state;
    struct world world = {0};
    const struct participant *other = add_participant(&world, "b", 2);
    const struct participant *neighbour = add_participant(&world, "a", 1);
    add_participant(&world, "a", 1)->rank_pin = 3;
    place(&world);
    assert_true(other->first == 0 && neighbour->first == 2 && neighbour->node == 1);
}

static void a_node_pinned_to_zero_gets_rank_zero_though_it_comes_last(void **state)
{
    (void)state;
    struct world world = {0};
    const struct participant *first = add_participant(&world, "a", 4);
    struct participant *pinned = add_participant(&world, "z", 2);
    pinned->node_pin = 0;
    place(&world);
    assert_true(pinned->first == 0 && first->first == 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_when_due_and_never_after_cancelling),
        cmocka_unit_test(ranks_are_gapless_pins_hold_and_hosts_stay_together),
        cmocka_unit_test(a_pinned_rank_draws_its_neighbours_along),
        cmocka_unit_test(a_node_pinned_to_zero_gets_rank_zero_though_it_comes_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
