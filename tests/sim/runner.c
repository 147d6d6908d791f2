#include "tests/sim/runner.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

enum {
    SEEDS_TO_FIND_A_BUG = 20000,
    /* Fewer than this might rightly lack some kind of event. */
    TELLING_SEEDS = 100
};

static const char *expected;
static uint64_t seed;
static struct phrase how_to_repeat;

void runner_fail(const struct check_name *check, uint64_t now_ms, const char *what,
                 const char *file, int line)
{
    if (expected != NULL && strcmp(expected, check->name) != 0) {
        return;
    }
    printf("seed %" PRIu64 ", at %" PRIu64 " ms, breaks \"%s\"\n%s:%d: %s\n%s", seed, now_ms,
           check->claim, file, line, what, how_to_repeat.chars);
    fflush(stdout);
    _exit(expected != NULL ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void on_crash(int number)
{
    ssize_t written = write(STDERR_FILENO, how_to_repeat.chars, strlen(how_to_repeat.chars));
    _exit(written > 0 ? 128 + number : EXIT_FAILURE);
}

static bool report(const struct simulation *simulation, uint64_t seeds)
{
    bool reached_all = true;
    printf("%" PRIu64 " seeds broke no check\n", seeds);
    for (size_t i = 0; i < simulation->tally_count; i++) {
        const struct tally_name *tally = &simulation->tallies[i];
        printf("%12" PRIu64 " %s\n", *tally->count, tally->what);
        reached_all = reached_all && (*tally->count > 0 || seeds < TELLING_SEEDS);
    }
    return reached_all;
}

int runner_main(const struct simulation *simulation, int argc, char **argv)
{
    uint64_t count = simulation->default_seeds;
    uint64_t first = 1;
    if (argc == 3 && strcmp(argv[1], "--expect") == 0) {
        expected = argv[2];
        count = SEEDS_TO_FIND_A_BUG;
    } else if (argc > 1) {
        count = strtoull(argv[1], NULL, 10);
        first = argc > 2 ? strtoull(argv[2], NULL, 10) : first;
    }
    if (count == 0 || argc > 3) {
        fprintf(stderr, "Usage: %s [COUNT [FIRST]] | --expect CHECK\n", simulation->program);
        return 2;
    }
    signal(SIGABRT, on_crash);
    signal(SIGSEGV, on_crash);
    for (seed = first; seed < first + count; seed++) {
        how_to_repeat = phrase_of("repeat it with: %s 1 %" PRIu64 "\n", simulation->program, seed);
        simulation->run(seed);
    }
    return report(simulation, count) && expected == NULL ? EXIT_SUCCESS : EXIT_FAILURE;
}
