/* Tracks which run a generation belongs to, and tells late launchers how theirs ended. */
#include "server/core/members/run.h"

#include "server/core/job.h"
#include "server/core/members/identity.h"
#include "server/core/members/verdict.h"

static struct ending ending_of(const struct generation *last)
{
    return (struct ending){
        .run = last->run,
        .verdict = verdict_is_open(last) ? WIRE__NOTICE__VERDICT__FENCED : last->verdict,
        .exit_code = verdict_is_open(last) ? 0 : last->cause.exit_code,
    };
}

bool run_is_open(const struct job *job)
{
    return (job_running(job) != NULL || job->restarting) && verdict_is_open(job->generation);
}

void run_continue(struct job *job, struct generation *next)
{
    const struct generation *last = job->generation;
    if (last != NULL && last->run != 0 && !job->restarting) {
        job->ending = ending_of(last);
    }
    bool continues = last != NULL && last->run != 0 && job->restarting;
    next->run = continues ? last->run : next->terms.join_timeout_ms != 0 ? next->id : 0;
}

/* A spare shares the job's outcome, but not a success in which it could never have had a part. */
static bool shares(const struct claim *claim, const struct terms *terms,
                   Wire__Notice__Verdict verdict)
{
    bool usable =
        !terms->keep_survivors && (terms->max_restarts > 0 || terms->min_nodes < terms->max_nodes);
    return usable || claim->has_run || verdict != WIRE__NOTICE__VERDICT__SUCCEEDED;
}

static struct outcome *never_ran(const struct job *job)
{
    return outcome_failure(WIRE__CODE__STALE, NULL,
                           "this launcher's program never ran: job %s was full, has ended, and "
                           "had no restart that could have used a spare; if this is another "
                           "job, give it a name of its own",
                           QUOTED(job->name));
}

static struct outcome *final_notice(const struct job *job)
{
    struct phrase message =
        phrase_of("job %s ended while this node was a spare", QUOTED(job->name));
    Wire__Error error = wire_error(WIRE__CODE__STALE, message.chars);
    return verdict_notice(job->generation, &error);
}

static struct outcome *brief_notice(struct ending ending)
{
    Wire__Error error = wire_error(WIRE__CODE__STALE, "a later run of the job has taken over");
    Wire__Notice notice = WIRE__NOTICE__INIT;
    notice.run = ending.run;
    notice.verdict = ending.verdict;
    notice.exit_code = ending.exit_code;
    notice.cause = wire_string("its run ended while this node was out of touch, and a later one "
                               "has taken over");
    return OUTCOME(.error = &error, .notice = &notice);
}

/* Finds the run of a launcher that was given up before the answer to its first join reached it. */
static void recognise(const struct generation *last, struct claim *claim)
{
    for (uint32_t i = 0; i < last->claim_count && last->given_up > 0 && claim->run == 0; i++) {
        if (last->claims[i]->given_up && identity_same_process(last->claims[i], claim)) {
            claim->run = last->run;
        }
    }
}

bool run_has_ended(const struct job *job, struct claim *claim, struct outcome **answer)
{
    const struct generation *last = job->generation;
    if (last != NULL) {
        recognise(last, claim);
    }
    bool is_latest = last != NULL && last->run == claim->run;
    if (claim->run == 0 || (is_latest && run_is_open(job))) {
        return false;
    }
    struct ending ending = is_latest ? ending_of(last) : job->ending;
    if (ending.run != claim->run) {
        *answer = outcome_failure(WIRE__CODE__STALE, NULL,
                                  "job %s ended while this node was out of touch, and the store no "
                                  "longer knows how",
                                  QUOTED(job->name));
    } else if (!shares(claim, &claim->terms, ending.verdict)) {
        *answer = never_ran(job);
    } else {
        *answer = is_latest && !verdict_is_open(last) ? final_notice(job) : brief_notice(ending);
    }
    return true;
}

void run_dismiss_lobby(struct job *job)
{
    const struct generation *last = job->generation;
    struct outcome *notice = final_notice(job);
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (!shares(claim, &last->terms, last->verdict)) {
            lobby_refuse(job, claim, never_ran(job));
        }
    }
    lobby_turn_away(job, notice);
}
