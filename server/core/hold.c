/* Starts and ends holds, and restarts the leases and deadlines that they suspended. */
#include "server/core/hold.h"

#include "server/core/groups/arrive.h"
#include "server/core/groups/channel.h"
#include "server/core/job.h"

uint32_t hold_left_ms(const struct job *job)
{
    if (job == NULL || job->hold.ms == 0) {
        return 0;
    }
    /*
     * The hold lasts until its own timer has fired, and other timers that are due may fire first.
     */
    return (uint32_t)(MAX(job->hold.end.due_ms, job->core->now_ms + 1) - job->core->now_ms);
}

static void restart_session(struct session *session)
{
    struct core *core = session->core;
    if (session->lease_ms > 0) {
        /* After a restart of the store, it may have longer than that to come back. */
        uint64_t due_ms = MAX(session->lease.due_ms, core->now_ms + session->lease_ms);
        timer_set(&core->timers, &session->lease, due_ms);
    }
    LIST_EACH (struct call, call, &session->calls, in_session) {
        struct instance *instance = arrive_instance(call);
        if (instance != NULL) {
            instance_limit(instance, call->timeout_ms);
        } else if (call->state == CALL_PARKED && call->timeout_ms != WAIT_FOREVER) {
            core_set_timer(core, &call->deadline, call->timeout_ms);
        }
    }
}

static void cancel_collectives_deadlines(struct generation *generation)
{
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
            timer_cancel(&generation->job->core->timers, &instance->deadline);
        }
    }
}

static void on_end(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, hold.end);
    core_report(job->core, false, "job %s: its hold is over", QUOTED(job->name));
    history_note(job, EVENT_RELEASED, NULL, "the hold of %s is over", DURATION(job->hold.ms));
    hold_set(job, 0);
}

void hold_restore(struct job *job, uint32_t ms)
{
    struct core *core = job->core;
    timer_cancel(&core->timers, &job->hold.end);
    job->hold = (struct hold){.ms = ms, .end = {.fire = on_end}};
    if (ms > 0) {
        core_set_timer(core, &job->hold.end, ms);
    }
}

void hold_lapse(struct job *job)
{
    if (job->hold.ms > 0) {
        core_set_timer(job->core, &job->hold.end, 0);
    }
}

void hold_set(struct job *job, uint32_t ms)
{
    if (ms == 0 && job->hold.ms == 0) {
        return;
    }
    hold_restore(job, ms);
    job_touch(job);
    if (ms == 0 && job_running(job) != NULL) {
        cancel_collectives_deadlines(job->generation);
    }
    Wire__Hold hold = WIRE__HOLD__INIT;
    hold.ms = ms;
    struct outcome *news = OUTCOME(.hold = &hold);
    LIST_EACH (struct session, session, &job->core->sessions, in_core) {
        if (session->job != job) {
            continue;
        }
        if (ms == 0) {
            restart_session(session);
        }
        /* A session without a lease speaks another protocol. */
        if (session->peer != NULL && session->lease_ms > 0 && !session_push(session, news)) {
            peer_dismiss(job->core, session->peer, NULL); /* Its next welcome will tell it. */
        }
    }
    outcome_drop(news);
}
