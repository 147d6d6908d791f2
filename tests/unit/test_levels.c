/* Planted networks, measured with noise and shared uplinks, and the meshes chosen for them. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "layout/levels.h"
#include "tests/support/testing.h"

enum {
    MOST_RANKS = 16384,
    MOST_DEPTH = 4
};

static const double FASTEST = 1e-11, LATENCY = 1e-6, STEP = 5, NOISE = 0.15;

/* A stand-in for a real network. Each level is STEP times as slow as the one before. */
static struct {
    uint32_t size, depth;
    uint32_t islands[MOST_DEPTH][MOST_RANKS];
    uint32_t hints[MOST_RANKS];
    unsigned short random[3];
    double stall_rate; /* Of measurements that come out ten times too slow. */
} planted;

static uint32_t draw(uint32_t low, uint32_t high)
{
    return low + (uint32_t)nrand48(planted.random) % (high - low + 1);
}

static void seed(unsigned number)
{
    memcpy(planted.random, (unsigned short[]){0x330e, (unsigned short)number, 7},
           sizeof planted.random);
    planted.stall_rate = 0;
}

/* Islands of these sizes, up to a 0, and then one of all ranks. */
static void plant(uint32_t size, const uint32_t *widths)
{
    planted.size = size;
    planted.depth = 0;
    for (uint32_t width = 0; width != size; planted.depth++) {
        width = widths[planted.depth] != 0 ? widths[planted.depth] : size;
        for (uint32_t rank = 0; rank < size; rank++) {
            planted.islands[planted.depth][rank] = rank / width;
            planted.hints[rank] = rank;
        }
    }
}

/* Shuffles runs of `width` ranks, so that the hints are right only within a run. */
static void scatter(uint32_t width)
{
    for (uint32_t run = 1; run < planted.size / width; run++) {
        uint32_t other = draw(0, run);
        for (uint32_t i = 0; i < planted.depth * width; i++) {
            uint32_t *islands = planted.islands[i / width] + i % width;
            uint32_t kept = islands[(size_t)run * width];
            islands[(size_t)run * width] = islands[(size_t)other * width];
            islands[(size_t)other * width] = kept;
        }
    }
}

static uint32_t planted_level(uint32_t rank, uint32_t peer)
{
    uint32_t level = 0;
    while (planted.islands[level][rank] != planted.islands[level][peer]) {
        level++;
    }
    return level;
}

static double slowness(uint32_t level)
{
    return level == 0 ? 1 : STEP * slowness(level - 1);
}

static double noise(void)
{
    double stall = erand48(planted.random) < planted.stall_rate ? 10 : 1;
    return stall * (1 + NOISE * (2 * erand48(planted.random) - 1));
}

/* The pairs that leave an island share its uplink. */
static muster_status measure(void *context, const uint32_t *partners, muster_link *links,
                             muster_error *error)
{
    (void)context, (void)error;
    static uint32_t flows[MOST_DEPTH][MOST_RANKS];
    for (uint32_t level = 0; level < planted.depth; level++) {
        memset(flows[level], 0, planted.size * sizeof **flows);
    }
    for (uint32_t rank = 0; rank < planted.size; rank++) {
        uint32_t peer = partners[rank];
        assert_true(peer == UNPAIRED || (peer != rank && partners[peer] == rank));
        for (uint32_t i = peer != UNPAIRED ? planted_level(rank, peer) : 0; i-- > 0;) {
            flows[i][planted.islands[i][rank]]++;
        }
    }
    for (uint32_t rank = 0; rank < planted.size; rank++) {
        uint32_t peer = partners[rank];
        if (peer == UNPAIRED || peer < rank) {
            continue;
        }
        uint32_t level = planted_level(rank, peer);
        double worst = 1;
        for (uint32_t i = 0; i < level; i++) {
            const uint32_t *islands = planted.islands[i];
            uint32_t sharers = MAX(flows[i][islands[rank]], flows[i][islands[peer]]);
            worst = MAX(worst, slowness(i + 1) * sharers);
        }
        links[rank] = (muster_link){LATENCY * slowness(level) * noise(), FASTEST * worst * noise()};
    }
    return MUSTER_OK;
}

static void assert_near(double value, double wanted, double share)
{
    assert_true(value >= wanted * (1 - share) && value <= wanted * (1 + share));
}

static void assert_same_islands(const uint32_t *found, const uint32_t *wanted)
{
    static uint32_t to_wanted[MOST_RANKS], to_found[MOST_RANKS];
    for (uint32_t rank = 0; rank < planted.size; rank++) {
        to_wanted[found[rank]] = wanted[rank];
        to_found[wanted[rank]] = found[rank];
    }
    for (uint32_t rank = 0; rank < planted.size; rank++) {
        assert_int_equal(to_wanted[found[rank]], wanted[rank]);
        assert_int_equal(to_found[wanted[rank]], found[rank]);
    }
}

static muster_network *recover(void)
{
    muster_network *network = NULL;
    struct network_probe probe = {planted.size, planted.hints, measure, NULL};
    assert_int_equal(levels_find(&probe, &network, NULL), MUSTER_OK);
    assert_int_equal(network->level_count, planted.size > 1 ? planted.depth : 0);
    for (uint32_t i = 0; i < network->level_count; i++) {
        assert_same_islands(network->levels[i].islands, planted.islands[i]);
        assert_near(network->levels[i].link.time_per_byte, FASTEST * slowness(i), NOISE);
        assert_near(network->levels[i].link.latency, LATENCY * slowness(i), NOISE);
    }
    return network;
}

static int cells[MOST_RANKS];

/* Fills `cells`. */
static muster_layout *choose(const muster_network *network, const char *shape)
{
    muster_layout *layout = NULL;
    assert_int_equal(muster_best_mesh(network, shape, cells, &layout, NULL), MUSTER_OK);
    bool seen[MOST_RANKS] = {0};
    for (uint32_t cell = 0; cell < planted.size; cell++) {
        assert_in_range(cells[cell], 0, planted.size - 1);
        assert_false(seen[cells[cell]]);
        seen[cells[cell]] = true;
    }
    return layout;
}

/* Returns the rounds that it took. */
static int check_mesh(const char *wanted_shape)
{
    muster_network *network = recover();
    muster_layout *layout = choose(network, NULL);
    assert_string_equal(muster_layout_shape(layout), wanted_shape);
    for (uint32_t level = 0; level < network->level_count; level++) {
        muster_link link;
        const char *axis = PHRASE("%u", planted.depth - 1 - level);
        assert_int_equal(muster_network_axis(network, layout, axis, &link, NULL), MUSTER_OK);
        assert_near(link.time_per_byte, FASTEST * slowness(level), NOISE);
    }
    int rounds = muster_network_rounds(network);
    muster_layout_free(layout);
    muster_network_free(network);
    return rounds;
}

static void a_uniform_network_keeps_its_order(void **state)
{
    (void)state;
    for (uint32_t size = 1; size <= MOST_RANKS; size += size < 40 ? 1 : 3 * size) {
        seed(size);
        plant(size, (uint32_t[]){0});
        planted.stall_rate = size > 8 ? 0.02 : 0;
        check_mesh(PHRASE("%u", size));
        for (uint32_t cell = 0; cell < size; cell++) {
            assert_int_equal(cells[cell], cell);
        }
    }
}

static void scattered_islands_of_any_shape_are_found(void **state)
{
    (void)state;
    for (unsigned number = 0; number < 300; number++) {
        seed(number);
        uint32_t inner = draw(2, 9);
        uint32_t middle = draw(2, 5);
        uint32_t outer = draw(2, 5);
        plant(inner * middle * outer, (uint32_t[]){inner, inner * middle, 0});
        scatter(1);
        check_mesh(PHRASE("%u,%u,%u", outer, middle, inner));
    }
}

static void right_hints_take_a_logarithmic_number_of_rounds(void **state)
{
    (void)state;
    for (uint32_t power = 9; power <= 14; power++) {
        seed(power);
        plant(1U << power, (uint32_t[]){8, 128, 0});
        assert_in_range(check_mesh(PHRASE("%u,16,8", planted.size / 128)), 1, 3 * (power + 4));
    }
}

static void stalled_measurements_move_no_rank(void **state)
{
    (void)state;
    for (unsigned number = 0; number < 10; number++) {
        seed(number);
        plant(1024, (uint32_t[]){8, 128, 0});
        planted.stall_rate = 0.02;
        scatter(8);
        check_mesh("8,16,8");
    }
}

static void the_largest_networks_need_few_hints(void **state)
{
    (void)state;
    seed(1);
    plant(MOST_RANKS, (uint32_t[]){8, 256, 0});
    scatter(8);
    check_mesh("64,32,8");
    plant(MOST_RANKS, (uint32_t[]){2048, 0});
    scatter(1);
    check_mesh("8,2048");
}

static void uneven_islands_fill_every_row_that_they_can(void **state)
{
    (void)state;
    for (unsigned number = 0; number < 200; number++) {
        seed(number);
        uint32_t row = draw(2, 6);
        plant(row * draw(8, 16), (uint32_t[]){2, 0});
        uint32_t possible = 0;
        for (uint32_t rank = 0, island = 0; rank < planted.size; island++) {
            uint32_t wanted = draw(2, 15);
            uint32_t width = MIN(wanted, planted.size - rank);
            possible += width / row;
            while (width-- > 0) {
                planted.islands[0][rank++] = island;
            }
        }
        scatter(1);
        muster_network *network = recover();
        muster_layout_free(choose(network, PHRASE("*,%u", row)));
        uint32_t fast = 0;
        for (uint32_t start = 0; start < planted.size; start += row) {
            uint32_t apart = 0;
            for (uint32_t i = 1; i < row; i++) {
                apart += planted_level((uint32_t)cells[start], (uint32_t)cells[start + i]);
            }
            fast += apart == 0;
        }
        assert_int_equal(fast, possible);
        muster_network_free(network);
    }
}

static void costs_follow_the_slowest_link_of_an_axis(void **state)
{
    (void)state;
    seed(1);
    plant(8, (uint32_t[]){4, 0});
    muster_network *network = recover();
    muster_layout *layout = choose(network, "dp=2,tp=4");
    muster_link fast = network->levels[0].link;
    muster_link slow = network->levels[1].link;
    double seconds = 0;
    muster_network_cost(network, layout, "tp", MUSTER_ALLREDUCE, 1000000, &seconds, NULL);
    assert_near(seconds, fast.latency + 1.5e6 * fast.time_per_byte, 1e-9);
    muster_network_cost(network, layout, "dp", MUSTER_ALLGATHER, 1000000, &seconds, NULL);
    assert_near(seconds, slow.latency + 0.5e6 * slow.time_per_byte, 1e-9);
    muster_network_cost(network, NULL, NULL, MUSTER_ALL_TO_ALL, 8000000, &seconds, NULL);
    assert_near(seconds, slow.latency + 7e6 * slow.time_per_byte, 1e-9);
    muster_layout_free(layout);

    assert_int_equal(muster_best_mesh(network, "3,*", NULL, &layout, NULL), MUSTER_INVALID);
    assert_int_equal(muster_network_link(network, 0, 8, &fast, NULL), MUSTER_INVALID);
    assert_int_equal(muster_network_level(network, 2, &fast, NULL, NULL), MUSTER_INVALID);
    muster_layout_new("4,4", MUSTER_UNSET, NULL, &layout, NULL);
    assert_int_equal(muster_network_axis(network, layout, "1", &fast, NULL), MUSTER_INVALID);
    muster_layout_free(layout);
    muster_network_free(network);
}

/* For the campaign. The time includes the stand-in's own, and the checks. */
static void pairs_are_kept_once_unless_they_shared_an_uplink(void **state)
{
    (void)state;
    seed(1);
    plant(64, (uint32_t[]){8, 32, 0});
    scatter(1);
    muster_network *network = NULL;
    struct network_probe probe = {planted.size, planted.hints, measure, NULL};
    assert_int_equal(levels_find(&probe, &network, NULL), MUSTER_OK);
    assert_true(network->pair_count >= 63);
    bool seen[64][64] = {0};
    for (size_t i = 0; i < network->pair_count; i++) {
        const struct measured_pair *pair = &network->pairs[i];
        double alone = FASTEST * slowness(planted_level(pair->rank, pair->peer));
        assert_true(pair->link.time_per_byte <= alone * (1 + NOISE));
        assert_false(seen[pair->rank][pair->peer]);
        seen[pair->rank][pair->peer] = true;
    }
    muster_network_free(network);
}

static void print_time(const char *hints, uint32_t run)
{
    seed(1);
    plant(MOST_RANKS, (uint32_t[]){8, 256, 0});
    scatter(run);
    uint64_t began_ms = clock_now_ms();
    int rounds = check_mesh("64,32,8");
    printf("%d ranks, %s: %d rounds, levels and mesh chosen in %.2f s\n", MOST_RANKS, hints, rounds,
           (double)(clock_now_ms() - began_ms) / 1000);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--time") == 0) {
        print_time("hosts in the order of their 64 racks", MOST_RANKS);
        print_time("hosts scattered over 64 racks", 8);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_uniform_network_keeps_its_order),
        cmocka_unit_test(scattered_islands_of_any_shape_are_found),
        cmocka_unit_test(right_hints_take_a_logarithmic_number_of_rounds),
        cmocka_unit_test(stalled_measurements_move_no_rank),
        cmocka_unit_test(the_largest_networks_need_few_hints),
        cmocka_unit_test(uneven_islands_fill_every_row_that_they_can),
        cmocka_unit_test(pairs_are_kept_once_unless_they_shared_an_uplink),
        cmocka_unit_test(costs_follow_the_slowest_link_of_an_axis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
