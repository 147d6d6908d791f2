/* muster-sim-launchers, whose command line is in runner.h. With SIM_TRACE set it tells each run. */
#include "tests/sim/launchers/world.h"
#include "tests/sim/runner.h"

struct world world;
struct tallies tallies;

static const struct check_name CHECKS[] = {
    [CHECK_HOLDERS] = {"holders", "no rank has two running holders"},
    [CHECK_WAY] = {"way", "no job ends while a way to go on was left"},
    [CHECK_RERUN] = {"rerun", "no ended job runs again"},
    [CHECK_ALIKE] = {"alike", "all launchers of a job exit alike"},
    [CHECK_UNHARMED] = {"unharmed", "trouble at the store alone pauses no worker"},
    [CHECK_ENDS] = {"ends", "every launcher exits"},
    [CHECK_JOURNAL] = {"journal", "the journal holds the live state"},
    [CHECK_SURVIVORS] = {"survivors",
                         "a survivor keeps its rank and world, and misses no generation"},
};

static const struct tally_name TALLIES[] = {
    {"generations", &tallies.generations},
    {"runs that succeeded", &tallies.successes},
    {"runs that failed", &tallies.failures},
    {"runs that were taken over", &tallies.takeovers},
    {"cuts", &tallies.cuts},
    {"suspensions", &tallies.suspensions},
    {"deaths", &tallies.deaths},
    {"preemptions", &tallies.preemptions},
    {"crashed workers", &tallies.crashes},
    {"holds", &tallies.holds},
    {"aborts", &tallies.aborts},
    {"restarts of the store", &tallies.store_restarts},
    {"stalls of the store", &tallies.store_stalls},
    {"full journals", &tallies.full_journals},
    {"pauses of workers", &tallies.pauses},
    {"killings of workers", &tallies.kills},
    {"survivors that rejoined", &tallies.rejoins},
    {"survivors that came too late", &tallies.laggards},
    {"nodes that were set aside", &tallies.swaps},
    {"nodes that were cleared", &tallies.clearings},
};

void world_fail(enum check check, const char *what, const char *file, int line)
{
    runner_fail(&CHECKS[check], world.now_ms, what, file, line);
}

int main(int argc, char **argv)
{
    return runner_main(
        &(struct simulation){"muster-sim-launchers", 1000, scenario_run, TALLIES, LENGTH(TALLIES)},
        argc, argv);
}
