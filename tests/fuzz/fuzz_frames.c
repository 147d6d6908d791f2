/* Native frames into the core. An input is a script for a stage. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/plays.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stage stage;
    stage_open(&stage, CORE_VOLATILE);
    struct frame rest = {data, size};
    for (struct step step; script_next(&rest, &step);) {
        stage_play(&stage, step);
    }
    stage_close(&stage);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return script_mutate(stage_typing, data, size, most, seed);
}

static void seed_with(const struct script *script)
{
    fuzz_seed(script->bytes, script->size);
}

void fuzz_seeds(void)
{
    plays_each(seed_with);
}
