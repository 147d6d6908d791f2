/*
 * muster-sim [COUNT [FIRST]]   runs COUNT seeds, from FIRST on
 * muster-sim --expect CHECK    for a core with a planted bug: succeeds if that check catches it
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/sim/sim.h"

enum {
    DEFAULT_SEEDS = 3000,
    SEEDS_TO_FIND_A_BUG = 20000,
    /* Fewer than this might rightly lack some kind of event. */
    TELLING_SEEDS = 100
};

static const struct {
    const char *name, *claim;
} CHECKS[] = {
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

static const char *expected;
static struct phrase how_to_repeat;

void sim_fail(const struct sim *sim, enum check check, const char *what, const char *file, int line)
{
    if (expected != NULL && strcmp(expected, CHECKS[check].name) != 0) {
        return;
    }
    printf("seed %" PRIu64 ", at %" PRIu64 " ms, breaks \"%s\"\n%s:%d: %s\n%s", sim->seed,
           sim->now_ms, CHECKS[check].claim, file, line, what, how_to_repeat.chars);
    fflush(stdout);
    _exit(expected != NULL ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void on_crash(int number)
{
    ssize_t written = write(STDERR_FILENO, how_to_repeat.chars, strlen(how_to_repeat.chars));
    _exit(written > 0 ? 128 + number : EXIT_FAILURE);
}

static bool report(const struct tallies *tallies, uint64_t seeds)
{
    const struct {
        const char *what;
        uint64_t count;
    } rows[] = {
        {"requests", tallies->requests},
        {"collectives completed", tallies->completed},
        {"collectives failed", tallies->failed},
        {"cuts", tallies->cuts},
        {"stalls", tallies->stalls},
        {"needless resends", tallies->resends},
        {"deaths", tallies->deaths},
        {"evictions", tallies->evictions},
        {"crashes before a commit", tallies->crashes_before_commit},
        {"crashes after a commit", tallies->crashes_after_commit},
        {"failovers", tallies->failovers},
    };
    bool reached_all = true;
    printf("%" PRIu64 " seeds broke no check\n", seeds);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        printf("%12" PRIu64 " %s\n", rows[i].count, rows[i].what);
        reached_all = reached_all && (rows[i].count > 0 || seeds < TELLING_SEEDS);
    }
    return reached_all;
}

int main(int argc, char **argv)
{
    uint64_t count = DEFAULT_SEEDS;
    uint64_t first = 1;
    if (argc == 3 && strcmp(argv[1], "--expect") == 0) {
        expected = argv[2];
        count = SEEDS_TO_FIND_A_BUG;
    } else if (argc > 1) {
        count = strtoull(argv[1], NULL, 10);
        first = argc > 2 ? strtoull(argv[2], NULL, 10) : first;
    }
    if (count == 0 || argc > 3) {
        fprintf(stderr, "Usage: muster-sim [COUNT [FIRST]] | --expect CHECK\n");
        return 2;
    }
    signal(SIGABRT, on_crash);
    signal(SIGSEGV, on_crash);
    struct tallies tallies = {0};
    for (uint64_t seed = first; seed < first + count; seed++) {
        how_to_repeat = phrase_of("repeat it with: muster-sim 1 %" PRIu64 "\n", seed);
        sim_run(seed, &tallies);
    }
    return report(&tallies, count) && expected == NULL ? EXIT_SUCCESS : EXIT_FAILURE;
}
