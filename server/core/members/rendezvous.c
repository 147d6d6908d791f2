/* Keeps the wait list, and chooses the next generation's participants from it. */
#include "server/core/members/rendezvous.h"

#include <assert.h>

#include "server/core/job.h"
#include "server/core/members/admission.h"
#include "server/core/members/identity.h"
#include "server/core/members/master.h"
#include "server/core/members/spares.h"
#include "server/core/members/survivors.h"
#include "server/core/members/verdict.h"
#include "server/core/members/witnesses.h"

bool rendezvous_is_restart(const struct job *job)
{
    return job->restarting && job->generation != NULL && !job->rendezvous.is_next_run;
}

static void mark_pins(struct rendezvous *rendezvous, const struct participant *participant,
                      enum pin_state state)
{
    assert(rendezvous->pins != NULL);
    if (pin_length(participant) > 0) {
        memset(rendezvous->pins + first_pin(participant), (int)state, pin_length(participant));
    }
}

static void on_last_call(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, rendezvous.last_call);
    job->rendezvous.last_call_over = true;
    rendezvous_review(job);
}

static void on_spare_gone(struct timer *timer)
{
    struct generation *running = job_running(OWNER(timer, struct job, rendezvous.spare_gone));
    if (running != NULL && generation_is_running(running)) {
        verdict_schedule_notice(running);
    }
}

static void on_restart_deadline(struct timer *timer);

void rendezvous_init(struct rendezvous *rendezvous)
{
    *rendezvous = (struct rendezvous){.last_call = {.fire = on_last_call},
                                      .restart_deadline = {.fire = on_restart_deadline},
                                      .spare_gone = {.fire = on_spare_gone}};
    list_init(&rendezvous->wait_list);
    checks_init(&rendezvous->checks);
}

void rendezvous_free(struct job *job)
{
    timer_cancel(&job->core->timers, &job->rendezvous.restart_deadline);
    timer_cancel(&job->core->timers, &job->rendezvous.spare_gone);
    timer_cancel(&job->core->timers, &job->rendezvous.checks.round_over);
}

static void forget_timeout(struct rendezvous *rendezvous)
{
    outcome_drop(rendezvous->timeout);
    rendezvous->timeout = NULL;
}

static void reset_last_call(struct job *job)
{
    timer_cancel(&job->core->timers, &job->rendezvous.last_call);
    job->rendezvous.last_call_over = false;
}

static void dequeue(struct job *job, struct participant *participant, enum pin_state state)
{
    assert(participant->state == PARTICIPANT_WAITING);
    struct rendezvous *rendezvous = &job->rendezvous;
    mark_pins(rendezvous, participant, state);
    rendezvous->pins_taken -= pin_length(participant);
    rendezvous->wait_count--;
    rendezvous->rank_count -= participant->count;
    list_remove(&participant->in_wait_list);
    checks_on_departure(job, participant);
    free(participant->check);
    participant->check = NULL;
    if (rendezvous->wait_count == 0) {
        assert(list_empty(&rendezvous->wait_list) && rendezvous->rank_count == 0);
        timer_cancel(&job->core->timers, &rendezvous->checks.round_over);
        reset_last_call(job);
        forget_timeout(rendezvous);
        timer_cancel(&job->core->timers, &rendezvous->restart_deadline);
        free(rendezvous->pins);
        rendezvous->pins = NULL;
        rendezvous->pin_count = rendezvous->arrivals = 0;
        rendezvous->is_next_run = false;
    }
}

static void withdraw(struct job *job, struct participant *participant)
{
    if (job_running(job) != NULL && job->generation->run != 0 && !job->rendezvous.is_next_run) {
        core_set_timer(job->core, &job->rendezvous.spare_gone, participant->session->lease_ms);
    }
    dequeue(job, participant, PIN_ABANDONED);
    participant_set_state(participant, PARTICIPANT_DEPARTED, NULL, NULL);
    participant_free(participant);
}

void rendezvous_refuse(struct job *job, struct participant *participant, struct outcome *outcome)
{
    call_settle(participant->call, outcome);
    withdraw(job, participant);
}

void rendezvous_refuse_all(struct job *job, struct outcome *outcome)
{
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        call_answer(participant->call, outcome);
        withdraw(job, participant);
    }
    outcome_drop(outcome);
}

static void describe_timeout(const struct job *job, uint64_t since_ms, struct ranks *missing,
                             struct text *text)
{
    text_add(text, "joining job %s timed out after %s waiting for ", QUOTED(job->name),
             DURATION(job->core->now_ms - since_ms));
    rendezvous_describe(job, missing, text);
    text_add(text, "; check that every member was started with this store and job name, or raise "
                   "the timeout");
}

static struct outcome *timeout_of(struct job *job, const struct call *call)
{
    if (job->rendezvous.timeout == NULL) {
        struct ranks missing = {0};
        struct text text = {0};
        describe_timeout(job, call->since_ms, &missing, &text);
        job->rendezvous.timeout = outcome_failure(WIRE__CODE__TIMEOUT, &missing, "%s", text.chars);
        ranks_free(&missing);
        history_note_failure(job, job->rendezvous.timeout);
    }
    return job->rendezvous.timeout;
}

static void start_restart_deadline(struct job *job)
{
    job->rendezvous.restart_since_ms = job->core->now_ms;
    core_set_timer(job->core, &job->rendezvous.restart_deadline,
                   job->generation->settings.join_timeout_ms);
}

static void on_restart_deadline(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, rendezvous.restart_deadline);
    if (!rendezvous_is_restart(job)) {
        return;
    }
    /* Silent nodes have a deadline of their own, after which those who wait may take over. */
    bool awaits_only_those = job->liveness.awaited > 0 &&
                             job->rendezvous.wait_count >= job->generation->settings.min_nodes;
    if (hold_left_ms(job) > 0 || awaits_only_those) {
        start_restart_deadline(job);
        return;
    }
    struct ranks missing = {0};
    struct text text = {0};
    describe_timeout(job, job->rendezvous.restart_since_ms, &missing, &text);
    verdict_on_timeout(job->generation, text.chars, &missing);
    ranks_free(&missing);
}

static void interrupt_join(struct call *call, enum interruption why)
{
    struct job *job = call_session(call)->job;
    struct participant *participant = call->wait;
    if (why == CALL_EXPIRED) {
        call_answer(call, timeout_of(job, call));
    } else if (why == CALL_CANCELLED) {
        CALL_FAIL(call, INTERRUPTED, "the join was interrupted");
    } else {
        call_free(call);
    }
    withdraw(job, participant);
    if (rendezvous_is_restart(job) &&
        job->generation->given_up == job->generation->participant_count) {
        rendezvous_review(job); /* The others may have been waiting for this one's release. */
    }
}

static const struct wait_type JOIN_WAIT = {.interrupt = interrupt_join};

enum priority {
    SILENT,
    SET_ASIDE,
    NEWCOMER,
    HAS_A_PLACE,
    HAS_A_PIN,
};

static enum priority priority_of(const struct job *job, const struct participant *participant)
{
    if (first_pin(participant) != UNPINNED) {
        return HAS_A_PIN;
    }
    if (participant->settings.launcher && session_is_silent(participant->session)) {
        return SILENT;
    }
    if (suspects_find(job, participant) != NULL) {
        return suspects_excludes(job, participant) ? SET_ASIDE : NEWCOMER;
    }
    return participant->last_node != UNPINNED || master_is_named(participant) ? HAS_A_PLACE
                                                                              : NEWCOMER;
}

/* `spares` is scratch, with room for every participant. */
static void give_places_to_spares(const struct job *job, struct participant **spares)
{
    size_t count = 0;
    size_t room = rendezvous_first(&job->rendezvous)->settings.max_nodes;
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        enum priority priority = priority_of(job, participant);
        if (priority > NEWCOMER) {
            room -= MIN(room, 1);
        } else if (priority == NEWCOMER && suspects_find(job, participant) == NULL) {
            spares[count++] = participant;
        }
    }
    spares_take_places(job, spares, count, room);
}

/*
 * Fills `chosen` in order of priority. Participants that had a place come first, so that the spares
 * are the ones left waiting.
 */
static size_t choose(const struct job *job, struct participant **chosen, uint64_t *size)
{
    const struct rendezvous *rendezvous = &job->rendezvous;
    const struct rendezvous_settings *settings = &rendezvous_first(rendezvous)->settings;
    if (settings->launcher && rendezvous_is_restart(job)) {
        give_places_to_spares(job, chosen);
    }
    size_t count = 0;
    for (int priority = HAS_A_PIN; priority >= SILENT; priority--) {
        LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
            bool fits = settings->launcher ? count < settings->max_nodes
                                           : *size + participant->count <= settings->world_size;
            if ((int)priority_of(job, participant) != priority) {
                continue;
            }
            participant->is_chosen = fits;
            if (fits) {
                chosen[count++] = participant;
                *size += participant->count;
            }
        }
    }
    return count;
}

/* A node that is set aside keeps nothing of its place, so that any other can have it. */
static void make_spare(struct rendezvous *rendezvous, struct participant *participant)
{
    mark_pins(rendezvous, participant, PIN_FREE);
    rendezvous->pins_taken -= pin_length(participant);
    participant->node_pin = participant->last_node = UNPINNED;
    survivors_free(participant->survivors);
    participant->survivors = NULL;
    participant->has_run = true; /* It had a place, so it shares the job's outcome. */
}

static void fail_check(struct job *job)
{
    struct text cause = {0};
    text_add(&cause, "the node check failed, and no spare can step in: ");
    checks_describe(job, CHECK_BROKEN, true, &cause);
    text_add(&cause, "; repair the node or its network, or start one more launcher as a spare");
    if (rendezvous_is_restart(job)) {
        verdict_on_timeout(job->generation, cause.chars, &(struct ranks){0});
        return;
    }
    rendezvous_refuse_all(job, outcome_failure(WIRE__CODE__PEER_FAILED, NULL, "%s", cause.chars));
}

/*
 * Refuses the broken nodes that were already set aside, and returns whether there were any. They
 * held no place, so the job waits as it would have without them.
 */
static bool refuse_still_broken(struct job *job, struct participant **chosen, size_t count)
{
    bool any = false;
    for (size_t i = 0; i < count && rendezvous_is_restart(job); i++) {
        if (check_result_of(chosen[i]) == CHECK_BROKEN && suspects_find(job, chosen[i]) != NULL) {
            rendezvous_refuse(job, chosen[i],
                              outcome_failure(WIRE__CODE__PEER_FAILED, NULL,
                                              "the job cannot use this node, which %s",
                                              chosen[i]->check->record.reason.chars));
            any = true;
        }
    }
    if (any) {
        checks_forget(job);
        core_set_timer(job->core, &job->rendezvous.checks.round_over, 0);
    }
    return any;
}

/*
 * Swaps the nodes that failed the check for spares. A broken node without a spare is refused, as it
 * would only make an elastic job grow again. Returns false if too few nodes are left.
 */
static bool drop_failed_nodes(struct job *job, struct participant **chosen, size_t *count,
                              uint64_t *size)
{
    size_t broken = 0;
    for (enum check_result result = CHECK_BROKEN; result != CHECK_PASSED; result--) {
        for (size_t i = 0; i < *count; i++) {
            if (check_result_of(chosen[i]) == result) {
                suspects_replace(job, &chosen[i]);
                broken += check_result_of(chosen[i]) == CHECK_BROKEN ? 1 : 0;
            }
        }
    }
    if (broken > 0 && *count - broken < chosen[0]->settings.min_nodes) {
        if (!refuse_still_broken(job, chosen, *count)) {
            fail_check(job);
        }
        return false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        struct participant *participant = chosen[i];
        if (check_result_of(participant) != CHECK_BROKEN) {
            chosen[kept++] = participant;
            continue;
        }
        *size -= participant->count;
        rendezvous_refuse(job, participant,
                          outcome_failure(WIRE__CODE__PEER_FAILED, NULL,
                                          "the job goes on without this node, which %s",
                                          participant->check->record.reason.chars));
    }
    *count = kept;
    return true;
}

static void set_aside_unfit(struct generation *generation)
{
    struct rendezvous *rendezvous = &generation->job->rendezvous;
    LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
        if (check_result_of(participant) != CHECK_PASSED) {
            suspects_on_failed_check(generation, participant);
            make_spare(rendezvous, participant);
        }
    }
}

static void form(struct job *job)
{
    struct rendezvous *rendezvous = &job->rendezvous;
    uint32_t world_size = rendezvous_first(rendezvous)->settings.world_size;
    struct participant **chosen = calloc(rendezvous->wait_count, sizeof(struct participant *));
    uint64_t size = 0;
    size_t count = chosen != NULL ? choose(job, chosen, &size) : 0;
    if (chosen != NULL && (size < world_size || !checks_conclude(job) ||
                           !drop_failed_nodes(job, chosen, &count, &size))) {
        free(chosen);
        return;
    }
    struct swap swap = suspects_swap(job, chosen, count);
    struct outcome *failure = NULL;
    struct generation *generation =
        chosen != NULL ? generation_new(job, chosen, count, size, &failure) : NULL;
    if (generation == NULL) {
        rendezvous_refuse_all(job, failure);
        return;
    }
    if (rendezvous->is_next_run) {
        rendezvous->is_next_run = false;
        job_start_afresh(job);
    }
    suspects_on_forming(generation, swap);
    if (swap.suspect != NULL) {
        make_spare(rendezvous, swap.suspect);
    }
    for (size_t i = 0; i < generation->participant_count; i++) {
        dequeue(job, generation->participants[i], PIN_FREE);
    }
    LIST_EACH (struct participant, spare, &rendezvous->wait_list, in_wait_list) {
        spare->last_node = UNPINNED; /* Any place that it had is now another's. */
    }
    reset_last_call(job);
    forget_timeout(rendezvous);
    timer_cancel(&job->core->timers, &rendezvous->restart_deadline);
    generation_start(generation);
    set_aside_unfit(generation);
    checks_forget(job);
}

/* Starts the last call unless it is running or over. */
static bool last_call_is_over(struct job *job, const struct rendezvous_settings *settings)
{
    struct rendezvous *rendezvous = &job->rendezvous;
    if (!rendezvous->last_call_over && !timer_is_set(&rendezvous->last_call)) {
        core_set_timer(job->core, &rendezvous->last_call, settings->last_call_ms);
    }
    return rendezvous->last_call_over;
}

void rendezvous_review(struct job *job)
{
    struct rendezvous *rendezvous = &job->rendezvous;
    if (rendezvous->wait_count == 0) {
        return;
    }
    const struct rendezvous_settings *settings = &rendezvous_first(rendezvous)->settings;
    struct generation *running = job_running(job);
    if (rendezvous_is_restart(job) && job->generation->run != 0 &&
        job->generation->present < job->generation->participant_count &&
        !timer_is_set(&rendezvous->restart_deadline)) {
        start_restart_deadline(job);
    }
    if (running != NULL) {
        liveness_schedule_review(job);
        if (settings->launcher && !rendezvous->is_next_run && verdict_allows_growth(running) &&
            (running->node_count + rendezvous->wait_count >= settings->max_nodes ||
             last_call_is_over(job, settings))) {
            verdict_on_growth(running, rendezvous_first(rendezvous), rendezvous->wait_count);
        }
        return;
    }
    /* A run that is between generations may yet come back, until its successor forms. */
    rendezvous->is_next_run = rendezvous->is_next_run && job->restarting;
    if (!settings->launcher) {
        if (rendezvous->rank_count >= settings->world_size) {
            form(job);
        }
        return;
    }
    if (rendezvous->wait_count < settings->min_nodes ||
        (rendezvous_is_restart(job) && !witnesses_have_released(job))) {
        reset_last_call(job);
        return;
    }
    /* In a restart, every node that could come back has, or the old generation would still run. */
    bool all_back = rendezvous_is_restart(job) && !job->wait_list_was_lost;
    if (rendezvous->wait_count >= settings->max_nodes || all_back ||
        last_call_is_over(job, settings)) {
        form(job);
    }
}

static bool enqueue(struct job *job, struct participant *participant)
{
    struct rendezvous *rendezvous = &job->rendezvous;
    if (rendezvous->wait_count == 0) {
        rendezvous->pin_count = participant->settings.launcher ? participant->settings.max_nodes
                                                               : participant->settings.world_size;
        rendezvous->pins = calloc(rendezvous->pin_count, sizeof *rendezvous->pins);
        rendezvous->since_ms = job->core->now_ms;
        if (rendezvous->pins == NULL) {
            return false;
        }
    }
    mark_pins(rendezvous, participant, PIN_TAKEN);
    rendezvous->pins_taken += pin_length(participant);
    rendezvous->wait_count++;
    rendezvous->rank_count += participant->count;
    participant->arrival = rendezvous->arrivals++;
    list_append(&rendezvous->wait_list, &participant->in_wait_list);
    forget_timeout(rendezvous);
    return true;
}

/*
 * The run that the waiting participants took for dead goes on, so each becomes its spare or is
 * refused.
 */
static void recheck_next_run(struct job *job)
{
    struct rendezvous *rendezvous = &job->rendezvous;
    if (!rendezvous->is_next_run || !verdict_is_open(job->generation)) {
        return;
    }
    rendezvous->is_next_run = false;
    LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
        struct outcome *refusal = NULL;
        if (!admission_fits_run(job, participant, &refusal)) {
            rendezvous_refuse(job, participant, refusal);
        }
    }
    if (job->generation->run != 0) {
        verdict_schedule_notice(job->generation);
    }
}

void rendezvous_on_member_heard(struct job *job)
{
    if (job->rendezvous.is_next_run &&
        !admission_awaits_end(job, rendezvous_first(&job->rendezvous))) {
        recheck_next_run(job);
        rendezvous_review(job);
    }
}

void rendezvous_on_released(struct job *job, struct participant *participant, uint32_t number)
{
    if (number > participant->released) {
        participant->released = number;
        rendezvous_review(job);
    }
}

/* Tells a launcher which run it is of, and the others of a new witness. */
static void introduce(struct job *job, struct participant *participant)
{
    struct generation *last = job->generation;
    bool is_returning = identity_is_returning(last, participant);
    struct participant *former = is_returning ? last->participants[participant->last_node] : NULL;
    if (former == NULL) {
        /* Its place in an older generation has gone to another. */
        participant->last_node = UNPINNED;
    } else if (former->given_up && former->is_witness && job->restarting) {
        /* It now knows that it is out, so it is as good a witness as one that left. */
        former->given_up = false;
        last->given_up--;
        generation_touch_participant(last, former);
    }
    if (participant->run != 0 && generation_is_running(last)) {
        liveness_on_return(participant->session);
    }
    if (witnesses_include_latest_spare(job)) {
        verdict_schedule_notice(last);
    } else if (former == NULL || former->given_up) {
        struct outcome *news = verdict_notice(last, NULL);
        session_notify(participant->session, news);
        outcome_drop(news);
    }
}

void rendezvous_enter(struct call *call, struct participant *participant, uint32_t timeout_ms)
{
    struct session *session = call_session(call);
    struct job *job = session->job;
    struct outcome *refusal = NULL;
    bool is_next_run = !admission_finds_run(job, participant);
    if (!is_next_run) {
        recheck_next_run(job);
    }
    if (!admission_allows(job, participant, &refusal)) {
        call_settle(call, refusal);
        participant_free(participant);
        return;
    }
    if (!enqueue(job, participant)) {
        participant_free(participant);
        call_answer(call, NULL);
        return;
    }
    if (suspects_find(job, participant) != NULL) {
        make_spare(&job->rendezvous, participant);
    }
    job->rendezvous.is_next_run = is_next_run;
    session->admitted = true;
    participant_set_state(participant, PARTICIPANT_WAITING, session, call);
    call_park(call, &JOIN_WAIT, participant, timeout_ms);
    history_note_join(job, participant);
    session_hear(session);
    const struct generation *last = job->generation;
    if (!is_next_run && last != NULL && last->run != 0 && (!last->retired || job->restarting)) {
        introduce(job, participant);
    }
}
