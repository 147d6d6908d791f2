/* muster-sim, whose command line is in runner.h. */
#include "tests/sim/runner.h"
#include "tests/sim/sim.h"

static const struct check_name CHECKS[] = {
    [CHECK_RANKS] = {"ranks", "ranks are unique and gapless"},
    [CHECK_EARLY] = {"early", "no barrier releases early"},
    [CHECK_AGREE] = {"agree", "all members see one outcome"},
    [CHECK_SURVIVE] = {"survive", "acknowledged writes survive"},
    [CHECK_ONCE] = {"once", "nothing applies twice"},
    [CHECK_ENDS] = {"ends", "every wait ends"},
    [CHECK_FRESH] = {"fresh", "no read is stale"},
    [CHECK_LEASE] = {"lease", "only a silent client is evicted"},
    [CHECK_JOURNAL] = {"journal", "the journal holds the live state, and no more"},
    [CHECK_SANE] = {"sane", "every error has a cause in the run"},
};

static struct tallies tallies;

static const struct tally_name TALLIES[] = {
    {"requests", &tallies.requests},
    {"collectives completed", &tallies.completed},
    {"collectives failed", &tallies.failed},
    {"cuts", &tallies.cuts},
    {"stalls", &tallies.stalls},
    {"needless resends", &tallies.resends},
    {"deaths", &tallies.deaths},
    {"evictions", &tallies.evictions},
    {"crashes before a commit", &tallies.crashes_before_commit},
    {"crashes after a commit", &tallies.crashes_after_commit},
    {"failovers", &tallies.failovers},
};

void sim_fail(const struct sim *sim, enum check check, const char *what, const char *file, int line)
{
    runner_fail(&CHECKS[check], sim->now_ms, what, file, line);
}

static void run(uint64_t seed)
{
    sim_run(seed, &tallies);
}

int main(int argc, char **argv)
{
    return runner_main(&(struct simulation){"muster-sim", 3000, run, TALLIES, LENGTH(TALLIES)},
                       argc, argv);
}
