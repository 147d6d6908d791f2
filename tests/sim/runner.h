/*
 * The command line of a simulator:
 *
 *   PROGRAM [COUNT [FIRST]]   runs COUNT seeds, from FIRST on
 *   PROGRAM --expect CHECK    for code with a planted bug: succeeds if that check catches it
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct check_name {
    const char *name, *claim;
};

/* What the runs got to, which shows that the checks had something to look at. */
struct tally_name {
    const char *what;
    const uint64_t *count;
};

struct simulation {
    const char *program;
    uint64_t default_seeds;
    void (*run)(uint64_t seed);
    const struct tally_name *tallies;
    size_t tally_count;
};

int runner_main(const struct simulation *simulation, int argc, char **argv);

/* Ends the program, unless another check is expected to fail. */
void runner_fail(const struct check_name *check, uint64_t now_ms, const char *what,
                 const char *file, int line);
