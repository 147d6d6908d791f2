/* Tracks which run a generation belongs to, and tells late launchers how theirs ended. */
#include "server/core/members/run.h"

#include "server/core/job.h"
#include "server/core/members/identity.h"
#include "server/core/members/verdict.h"

static struct run_result result_of(const struct generation *last)
{
    return (struct run_result){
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
        job->last_run = result_of(last);
    }
    bool continues = last != NULL && last->run != 0 && job->restarting;
    next->run = continues ? last->run : next->settings.join_timeout_ms != 0 ? next->id : 0;
}

/* A spare shares the job's outcome, but not a success in which it could never have had a part. */
static bool shares(const struct participant *participant,
                   const struct rendezvous_settings *settings, Wire__Notice__Verdict verdict)
{
    bool usable = !settings->keep_survivors &&
                  (settings->max_restarts > 0 || settings->min_nodes < settings->max_nodes);
    return usable || participant->has_run || verdict != WIRE__NOTICE__VERDICT__SUCCEEDED;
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

static struct outcome *brief_notice(struct run_result result)
{
    Wire__Error error = wire_error(WIRE__CODE__STALE, "a later run of the job has taken over");
    Wire__Notice notice = WIRE__NOTICE__INIT;
    notice.run = result.run;
    notice.verdict = result.verdict;
    notice.exit_code = result.exit_code;
    notice.cause = wire_string("its run ended while this node was out of touch, and a later one "
                               "has taken over");
    return OUTCOME(.error = &error, .notice = &notice);
}

/* Finds the run of a launcher that was given up before the answer to its first join reached it. */
static void recognise(const struct generation *last, struct participant *participant)
{
    for (uint32_t i = 0; i < last->participant_count && last->given_up > 0 && participant->run == 0;
         i++) {
        if (last->participants[i]->given_up &&
            identity_same_process(last->participants[i], participant)) {
            participant->run = last->run;
        }
    }
}

bool run_has_ended(const struct job *job, struct participant *participant, struct outcome **answer)
{
    const struct generation *last = job->generation;
    if (last != NULL) {
        recognise(last, participant);
    }
    bool is_latest = last != NULL && last->run == participant->run;
    if (participant->run == 0 || (is_latest && run_is_open(job))) {
        return false;
    }
    struct run_result result = is_latest ? result_of(last) : job->last_run;
    if (result.run != participant->run) {
        *answer = outcome_failure(WIRE__CODE__STALE, NULL,
                                  "job %s ended while this node was out of touch, and the store no "
                                  "longer knows how",
                                  QUOTED(job->name));
    } else if (!shares(participant, &participant->settings, result.verdict)) {
        *answer = never_ran(job);
    } else {
        *answer = is_latest && !verdict_is_open(last) ? final_notice(job) : brief_notice(result);
    }
    return true;
}

void run_answer_wait_list(struct job *job)
{
    const struct generation *last = job->generation;
    struct outcome *notice = final_notice(job);
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (!shares(participant, &last->settings, last->verdict)) {
            rendezvous_refuse(job, participant, never_ran(job));
        }
    }
    rendezvous_refuse_all(job, notice);
}
