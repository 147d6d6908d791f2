/* Finds damaged jobs, and turns their clients away. */
#include "server/core/records/damage.h"

#include "server/core/peer.h"

struct damaged_job *damaged_job_find(const struct core *core, const char *name)
{
    LIST_EACH (struct damaged_job, job, &core->damaged_jobs, in_core) {
        if (strcmp(job->name, name) == 0) {
            return job;
        }
    }
    return NULL;
}

void damaged_job_free(struct damaged_job *job)
{
    list_remove(&job->in_core);
    charge_clear(&job->charge);
    batch_free(&job->records);
    free(job);
}

struct text damage_notice(const struct damaged_job *job)
{
    struct text notice = {0};
    text_add(&notice,
             "job %s is set aside, with its data kept, because %s; the store's operator can get "
             "back what is whole with `storectl salvage`",
             QUOTED(job->name), job->cause.chars);
    return notice;
}

bool damage_check(struct core *core, struct peer *peer, const char *name)
{
    const struct damaged_job *job = damaged_job_find(core, name);
    if (job != NULL) {
        struct text notice = damage_notice(job);
        peer_refuse(core, peer, outcome_failure(WIRE__CODE__CONFLICT, NULL, "%s", notice.chars));
    }
    return job == NULL;
}
