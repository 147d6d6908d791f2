/* Native frames into the core. An input is a script for a stage. */
#include "server/core/job.h"
#include "server/core/journal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/plays.h"

/* Whatever clients did, the journal must load, and into a core that counts the same. */
static void check_journal(const struct stage *stage)
{
    struct batch records;
    struct stage next;
    struct text why;
    stage_open(&next, CORE_DURABLE);
    assert(batch_fold(&stage->journal, &records) && core_load(next.core, &records, &why));
    LIST_EACH (struct job, job, &next.core->jobs, in_core) {
        const struct job *before = job_find(stage->core, job->name);
        assert(before == NULL || (before->budget.keys == job->budget.keys &&
                                  before->budget.stored_bytes == job->budget.stored_bytes));
    }
    batch_free(&records);
    stage_free(&next);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stage stage;
    stage_open(&stage, CORE_DURABLE);
    struct frame rest = {data, size};
    for (struct step step; script_next(&rest, &step);) {
        stage_play(&stage, step);
    }
    stage_play(&stage, (struct step){.tag = TAG(0, CUE_WAIT)});
    check_journal(&stage);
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
