/* Keeps the wait list, chooses the next generation's participants, and explains timeouts. */
#include "server/core/members/lobby.h"

#include <assert.h>
#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/members/admission.h"
#include "server/core/members/identity.h"
#include "server/core/members/master.h"
#include "server/core/members/spares.h"
#include "server/core/members/survivors.h"
#include "server/core/members/verdict.h"
#include "server/core/members/witnesses.h"
#include "server/core/status/diagnosis.h"

static struct claim *first_claim(const struct lobby *lobby)
{
    return LIST_FRONT(&lobby->claims, struct claim, in_lobby);
}

bool lobby_is_restart(const struct job *job)
{
    return job->restarting && job->generation != NULL && !job->lobby.is_next_run;
}

static void mark_seats(struct lobby *lobby, const struct claim *claim, enum seat seat)
{
    assert(lobby->seats != NULL);
    if (seats_needed(claim) > 0) {
        memset(lobby->seats + seat_of(claim), (int)seat, seats_needed(claim));
    }
}

static void on_last_call(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, lobby.last_call);
    job->lobby.last_call_over = true;
    lobby_review(job);
}

static void on_spare_gone(struct timer *timer)
{
    struct generation *running = job_running(OWNER(timer, struct job, lobby.spare_gone));
    if (running != NULL && generation_is_running(running)) {
        verdict_schedule_notice(running);
    }
}

static void on_restart_deadline(struct timer *timer);

void lobby_init(struct lobby *lobby)
{
    *lobby = (struct lobby){.last_call = {.fire = on_last_call},
                            .restart_deadline = {.fire = on_restart_deadline},
                            .spare_gone = {.fire = on_spare_gone}};
    list_init(&lobby->claims);
    checks_init(&lobby->checks);
}

void lobby_free(struct job *job)
{
    timer_cancel(&job->core->timers, &job->lobby.restart_deadline);
    timer_cancel(&job->core->timers, &job->lobby.spare_gone);
    timer_cancel(&job->core->timers, &job->lobby.checks.round_over);
}

static void forget_timeout(struct lobby *lobby)
{
    outcome_drop(lobby->timeout);
    lobby->timeout = NULL;
}

static void reset_last_call(struct job *job)
{
    timer_cancel(&job->core->timers, &job->lobby.last_call);
    job->lobby.last_call_over = false;
}

static void take_out(struct job *job, struct claim *claim, enum seat seat)
{
    assert(claim->state == CLAIM_WAITING);
    struct lobby *lobby = &job->lobby;
    mark_seats(lobby, claim, seat);
    lobby->seats_taken -= seats_needed(claim);
    lobby->claim_count--;
    lobby->rank_count -= claim->count;
    list_remove(&claim->in_lobby);
    checks_on_departure(job, claim);
    free(claim->check);
    claim->check = NULL;
    if (lobby->claim_count == 0) {
        assert(list_empty(&lobby->claims) && lobby->rank_count == 0);
        timer_cancel(&job->core->timers, &lobby->checks.round_over);
        reset_last_call(job);
        forget_timeout(lobby);
        timer_cancel(&job->core->timers, &lobby->restart_deadline);
        free(lobby->seats);
        lobby->seats = NULL;
        lobby->seat_count = lobby->arrivals = 0;
        lobby->is_next_run = false;
    }
}

static void withdraw(struct job *job, struct claim *claim)
{
    if (job_running(job) != NULL && job->generation->run != 0 && !job->lobby.is_next_run) {
        timer_set(&job->core->timers, &job->lobby.spare_gone,
                  job->core->now_ms + claim->session->lease_ms);
    }
    take_out(job, claim, SEAT_GIVEN_UP);
    claim_set_state(claim, CLAIM_DEPARTED, NULL, NULL);
    claim_free(claim);
}

void lobby_refuse(struct job *job, struct claim *claim, struct outcome *outcome)
{
    call_settle(claim->call, outcome);
    withdraw(job, claim);
}

void lobby_turn_away(struct job *job, struct outcome *outcome)
{
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        call_answer(claim->call, outcome);
        withdraw(job, claim);
    }
    outcome_drop(outcome);
}

static void list_seats(const struct lobby *lobby, enum seat seat, struct ranks *ranks)
{
    for (uint32_t i = 0; i < lobby->seat_count; i++) {
        if (lobby->seats[i] == seat) {
            ranks_add(ranks, i);
        }
    }
}

static void describe_hosts(const struct lobby *lobby, struct text *text)
{
    enum {
        SHOWN = 4
    };
    const char *shown[SHOWN];
    size_t count = 0;
    LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
        bool known = false;
        for (size_t i = 0; i < count; i++) {
            known = known || strcmp(shown[i], claim->host) == 0;
        }
        if (!known && count == SHOWN) {
            text_add(text, " and others");
            return;
        }
        if (!known) {
            text_add(text, count == 0 ? ", from %s" : ", %s", ESCAPED(claim->host));
            shown[count++] = claim->host;
        }
    }
}

static bool has_host(const struct lobby *lobby, const char *host)
{
    LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
        if (strcmp(claim->host, host) == 0) {
            return true;
        }
    }
    return false;
}

/*
 * Names the last generation's hosts that a restart still lacks. The root cause names only the first
 * to go.
 */
static void describe_absentees(const struct lobby *lobby, struct generation *last,
                               struct text *text)
{
    enum {
        SHOWN = 4,
        /*
         * Bounds the search by host, which launchers need that were started anew and name no last
         * node.
         */
        MOST_SEARCHES = 32
    };
    LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
        const struct claim *former =
            (uint32_t)claim->last_node < last->claim_count ? last->claims[claim->last_node] : NULL;
        if (former != NULL && strcmp(former->host, claim->host) == 0) {
            last->members[former->first].scratch = 1;
        }
    }
    uint32_t searches = 0;
    uint32_t absent = 0;
    for (uint32_t i = 0; i < last->claim_count; i++) {
        const struct claim *former = last->claims[i];
        uint8_t *is_back = &last->members[former->first].scratch;
        if (*is_back == 0 && searches++ < MOST_SEARCHES && !has_host(lobby, former->host) &&
            ++absent <= SHOWN) {
            text_add(text, absent == 1 ? "; not back: %s" : ", %s", ESCAPED(former->host));
        }
        *is_back = 0;
    }
    text_add(text, absent > SHOWN ? " and others" : "");
}

static void describe_running(const struct generation *generation, struct ranks *missing,
                             struct text *text)
{
    if (generation->terms.launcher && generation_is_running(generation)) {
        text_add(text, "a place: generation %u is running on %u node%s", generation->number,
                 generation->node_count, PLURAL(generation->node_count));
        return;
    }
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        const struct claim *claim = generation_claim(generation, rank);
        if (claim->terms.launcher ? claim->session != NULL
                                  : generation_is_alive(generation, rank)) {
            ranks_add(missing, rank);
        }
    }
    diagnose_ranks(generation, missing, text);
    text_add(text, " to leave generation %u", generation->number);
}

void lobby_describe(const struct job *job, struct ranks *missing, struct text *text)
{
    const struct lobby *lobby = &job->lobby;
    const struct terms *terms = &first_claim(lobby)->terms;
    if (job_running(job) != NULL) {
        describe_running(job->generation, missing, text);
        return;
    }
    uint64_t present = terms->launcher ? lobby->claim_count : lobby->rank_count;
    uint32_t needed = terms->launcher ? terms->min_nodes : terms->world_size;
    struct ranks absent = {0};
    if (lobby->seats_taken == present && present < needed) {
        list_seats(lobby, SEAT_EMPTY, &absent);
        if (absent.count == 0) {
            list_seats(lobby, SEAT_GIVEN_UP, &absent);
        }
    }
    const char *noun = terms->launcher ? "node" : "rank";
    if (present >= needed && lobby->checks.running > 0) {
        text_add(text, "the node check");
    } else if (present >= needed) {
        text_add(text, "the last call for more %ss", noun);
    } else if (absent.count > 0) {
        text_add(text, "%s", phrase_ranks(&absent, terms->launcher ? "node rank" : "rank").chars);
    } else {
        text_add(text, "%" PRIu64 " more %s%s", needed - present, noun, PLURAL(needed - present));
    }
    text_add(text, "; %" PRIu64 " of %u %ss joined", present,
             present >= needed ? lobby->seat_count : needed, noun);
    describe_hosts(lobby, text);
    if (lobby_is_restart(job) && present < needed) {
        describe_absentees(lobby, job->generation, text);
    }
    if (terms->launcher && present < needed && !lobby_is_restart(job) &&
        job->core->config.loopback_only) {
        text_add(text, "; the store listens on loopback only, so a node on another host needs it "
                       "at an address that both can reach");
    }
    if (terms->launcher) {
        ranks_free(&absent);
    }
    *missing = absent;
}

static void describe_timeout(const struct job *job, uint64_t since_ms, struct ranks *missing,
                             struct text *text)
{
    text_add(text, "joining job %s timed out after %s waiting for ", QUOTED(job->name),
             DURATION(job->core->now_ms - since_ms));
    lobby_describe(job, missing, text);
    text_add(text, "; check that every member was started with this store and job name, or raise "
                   "the timeout");
}

static struct outcome *timeout_of(struct job *job, const struct call *call)
{
    if (job->lobby.timeout == NULL) {
        struct ranks missing = {0};
        struct text text = {0};
        describe_timeout(job, call->since_ms, &missing, &text);
        job->lobby.timeout = outcome_failure(WIRE__CODE__TIMEOUT, &missing, "%s", text.chars);
        ranks_free(&missing);
        history_note_failure(job, job->lobby.timeout);
    }
    return job->lobby.timeout;
}

static void start_restart_deadline(struct job *job)
{
    job->lobby.restart_since_ms = job->core->now_ms;
    timer_set(&job->core->timers, &job->lobby.restart_deadline,
              job->core->now_ms + job->generation->terms.join_timeout_ms);
}

static void on_restart_deadline(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, lobby.restart_deadline);
    if (!lobby_is_restart(job)) {
        return;
    }
    /* Silent nodes have a deadline of their own, after which those who wait may take over. */
    bool awaits_only_those =
        job->absence.awaited > 0 && job->lobby.claim_count >= job->generation->terms.min_nodes;
    if (hold_left_ms(job) > 0 || awaits_only_those) {
        start_restart_deadline(job);
        return;
    }
    struct ranks missing = {0};
    struct text text = {0};
    describe_timeout(job, job->lobby.restart_since_ms, &missing, &text);
    verdict_on_timeout(job->generation, text.chars, &missing);
    ranks_free(&missing);
}

static void interrupt_join(struct call *call, enum interruption why)
{
    struct job *job = call_session(call)->job;
    struct claim *claim = call->wait;
    if (why == CALL_EXPIRED) {
        call_answer(call, timeout_of(job, call));
    } else if (why == CALL_CANCELLED) {
        CALL_FAIL(call, INTERRUPTED, "the join was interrupted");
    } else {
        call_free(call);
    }
    withdraw(job, claim);
    if (lobby_is_restart(job) && job->generation->given_up == job->generation->claim_count) {
        lobby_review(job); /* The others may have been waiting for this one's release. */
    }
}

static const struct wait_type JOIN_WAIT = {.interrupt = interrupt_join};

enum priority {
    SILENT,
    SET_ASIDE,
    NEWCOMER,
    HAS_A_PLACE,
    HAS_A_SEAT,
};

static enum priority priority_of(const struct job *job, const struct claim *claim)
{
    if (seat_of(claim) != UNPINNED) {
        return HAS_A_SEAT;
    }
    if (claim->terms.launcher && session_is_silent(claim->session)) {
        return SILENT;
    }
    if (suspects_find(job, claim) != NULL) {
        return suspects_excludes(job, claim) ? SET_ASIDE : NEWCOMER;
    }
    return claim->last_node != UNPINNED || master_is_named(claim) ? HAS_A_PLACE : NEWCOMER;
}

/* `spares` is scratch, with room for every claim. */
static void give_places_to_spares(const struct job *job, struct claim **spares)
{
    size_t count = 0;
    size_t room = first_claim(&job->lobby)->terms.max_nodes;
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        enum priority priority = priority_of(job, claim);
        if (priority > NEWCOMER) {
            room -= MIN(room, 1);
        } else if (priority == NEWCOMER && suspects_find(job, claim) == NULL) {
            spares[count++] = claim;
        }
    }
    spares_take_places(job, spares, count, room);
}

/*
 * Fills `chosen` in order of priority. Participants that had a place come first, so that the spares
 * are the ones left waiting.
 */
static size_t choose(const struct job *job, struct claim **chosen, uint64_t *size)
{
    const struct lobby *lobby = &job->lobby;
    const struct terms *terms = &first_claim(lobby)->terms;
    if (terms->launcher && lobby_is_restart(job)) {
        give_places_to_spares(job, chosen);
    }
    size_t count = 0;
    for (int priority = HAS_A_SEAT; priority >= SILENT; priority--) {
        LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
            bool fits = terms->launcher ? count < terms->max_nodes
                                        : *size + claim->count <= terms->world_size;
            if ((int)priority_of(job, claim) != priority) {
                continue;
            }
            claim->is_chosen = fits;
            if (fits) {
                chosen[count++] = claim;
                *size += claim->count;
            }
        }
    }
    return count;
}

/* A node that is set aside keeps nothing of its place, so that any other can have it. */
static void make_spare(struct lobby *lobby, struct claim *claim)
{
    mark_seats(lobby, claim, SEAT_EMPTY);
    lobby->seats_taken -= seats_needed(claim);
    claim->node_pin = claim->last_node = UNPINNED;
    survivors_free(claim->survivors);
    claim->survivors = NULL;
    claim->has_run = true; /* It had a place, so it shares the job's outcome. */
}

static void fail_check(struct job *job)
{
    struct text cause = {0};
    text_add(&cause, "the node check failed, and no spare can step in: ");
    checks_describe(job, FOUND_BROKEN, true, &cause);
    text_add(&cause, "; repair the node or its network, or start one more launcher as a spare");
    if (lobby_is_restart(job)) {
        verdict_on_timeout(job->generation, cause.chars, &(struct ranks){0});
        return;
    }
    lobby_turn_away(job, outcome_failure(WIRE__CODE__PEER_FAILED, NULL, "%s", cause.chars));
}

/*
 * Refuses the broken nodes that were already set aside, and returns whether there were any. They
 * held no place, so the job waits as it would have without them.
 */
static bool refuse_still_broken(struct job *job, struct claim **chosen, size_t count)
{
    bool any = false;
    for (size_t i = 0; i < count && lobby_is_restart(job); i++) {
        if (check_finding(chosen[i]) == FOUND_BROKEN && suspects_find(job, chosen[i]) != NULL) {
            lobby_refuse(job, chosen[i],
                         outcome_failure(WIRE__CODE__PEER_FAILED, NULL,
                                         "the job cannot use this node, which %s",
                                         chosen[i]->check->record.reason.chars));
            any = true;
        }
    }
    if (any) {
        checks_forget(job);
        timer_set(&job->core->timers, &job->lobby.checks.round_over, job->core->now_ms);
    }
    return any;
}

/*
 * Swaps the nodes that failed the check for spares. A broken node without a spare is refused, as it
 * would only make an elastic job grow again. Returns false if too few nodes are left.
 */
static bool weed(struct job *job, struct claim **chosen, size_t *count, uint64_t *size)
{
    size_t broken = 0;
    for (enum finding finding = FOUND_BROKEN; finding != FOUND_NOTHING; finding--) {
        for (size_t i = 0; i < *count; i++) {
            if (check_finding(chosen[i]) == finding) {
                suspects_replace(job, &chosen[i]);
                broken += check_finding(chosen[i]) == FOUND_BROKEN ? 1 : 0;
            }
        }
    }
    if (broken > 0 && *count - broken < chosen[0]->terms.min_nodes) {
        if (!refuse_still_broken(job, chosen, *count)) {
            fail_check(job);
        }
        return false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        struct claim *claim = chosen[i];
        if (check_finding(claim) != FOUND_BROKEN) {
            chosen[kept++] = claim;
            continue;
        }
        *size -= claim->count;
        lobby_refuse(job, claim,
                     outcome_failure(WIRE__CODE__PEER_FAILED, NULL,
                                     "the job goes on without this node, which %s",
                                     claim->check->record.reason.chars));
    }
    *count = kept;
    return true;
}

static void set_aside_unfit(struct generation *generation)
{
    struct lobby *lobby = &generation->job->lobby;
    LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
        if (check_finding(claim) != FOUND_NOTHING) {
            suspects_on_failed_check(generation, claim);
            make_spare(lobby, claim);
        }
    }
}

static void form(struct job *job)
{
    struct lobby *lobby = &job->lobby;
    const struct terms terms = first_claim(lobby)->terms;
    struct claim **chosen = calloc(lobby->claim_count, sizeof(struct claim *));
    uint64_t size = 0;
    size_t count = chosen != NULL ? choose(job, chosen, &size) : 0;
    if (chosen != NULL &&
        (size < terms.world_size || !checks_conclude(job) || !weed(job, chosen, &count, &size))) {
        free(chosen);
        return;
    }
    struct swap swap = suspects_swap(job, chosen, count);
    struct outcome *failure = NULL;
    struct generation *generation =
        chosen != NULL ? generation_new(job, chosen, count, size, &failure) : NULL;
    if (generation == NULL) {
        lobby_turn_away(job, failure);
        return;
    }
    if (lobby->is_next_run) {
        lobby->is_next_run = false;
        job_start_afresh(job);
    }
    suspects_on_forming(generation, swap);
    if (swap.suspect != NULL) {
        make_spare(lobby, swap.suspect);
    }
    for (size_t i = 0; i < generation->claim_count; i++) {
        take_out(job, generation->claims[i], SEAT_EMPTY);
    }
    reset_last_call(job);
    forget_timeout(lobby);
    timer_cancel(&job->core->timers, &lobby->restart_deadline);
    generation_start(generation);
    set_aside_unfit(generation);
    checks_forget(job);
}

/* Starts the last call unless it is running or over. */
static bool last_call_is_over(struct job *job, const struct terms *terms)
{
    struct lobby *lobby = &job->lobby;
    if (!lobby->last_call_over && !timer_is_set(&lobby->last_call)) {
        timer_set(&job->core->timers, &lobby->last_call, job->core->now_ms + terms->last_call_ms);
    }
    return lobby->last_call_over;
}

void lobby_review(struct job *job)
{
    struct lobby *lobby = &job->lobby;
    if (lobby->claim_count == 0) {
        return;
    }
    const struct terms *terms = &first_claim(lobby)->terms;
    struct generation *running = job_running(job);
    if (lobby_is_restart(job) && job->generation->run != 0 &&
        job->generation->present < job->generation->claim_count &&
        !timer_is_set(&lobby->restart_deadline)) {
        start_restart_deadline(job);
    }
    if (running != NULL) {
        absence_reconsider(job);
        if (terms->launcher && !lobby->is_next_run && verdict_allows_growth(running) &&
            (running->node_count + lobby->claim_count >= terms->max_nodes ||
             last_call_is_over(job, terms))) {
            verdict_on_growth(running, first_claim(lobby), lobby->claim_count);
        }
        return;
    }
    /* A run that is between generations may yet come back, until its successor forms. */
    lobby->is_next_run = lobby->is_next_run && job->restarting;
    if (!terms->launcher) {
        if (lobby->rank_count >= terms->world_size) {
            form(job);
        }
        return;
    }
    if (lobby->claim_count < terms->min_nodes ||
        (lobby_is_restart(job) && !witnesses_have_released(job))) {
        reset_last_call(job);
        return;
    }
    /* In a restart, every node that could come back has, or the old generation would still run. */
    bool all_back = lobby_is_restart(job) && !job->lobby_was_lost;
    if (lobby->claim_count >= terms->max_nodes || all_back || last_call_is_over(job, terms)) {
        form(job);
    }
}

static bool put_in(struct job *job, struct claim *claim)
{
    struct lobby *lobby = &job->lobby;
    if (lobby->claim_count == 0) {
        lobby->seat_count =
            claim->terms.launcher ? claim->terms.max_nodes : claim->terms.world_size;
        lobby->seats = calloc(lobby->seat_count, sizeof *lobby->seats);
        lobby->since_ms = job->core->now_ms;
        if (lobby->seats == NULL) {
            return false;
        }
    }
    mark_seats(lobby, claim, SEAT_TAKEN);
    lobby->seats_taken += seats_needed(claim);
    lobby->claim_count++;
    lobby->rank_count += claim->count;
    claim->arrival = lobby->arrivals++;
    list_append(&lobby->claims, &claim->in_lobby);
    forget_timeout(lobby);
    return true;
}

/*
 * The run that the waiting participants took for dead goes on, so each becomes its spare or is
 * refused.
 */
static void recheck_next_run(struct job *job)
{
    struct lobby *lobby = &job->lobby;
    if (!lobby->is_next_run || !verdict_is_open(job->generation)) {
        return;
    }
    lobby->is_next_run = false;
    LIST_EACH (struct claim, claim, &lobby->claims, in_lobby) {
        struct outcome *refusal = NULL;
        if (!admission_fits_run(job, claim, &refusal)) {
            lobby_refuse(job, claim, refusal);
        }
    }
    if (job->generation->run != 0) {
        verdict_schedule_notice(job->generation);
    }
}

void lobby_on_member_heard(struct job *job)
{
    if (job->lobby.is_next_run) {
        recheck_next_run(job);
        lobby_review(job);
    }
}

void lobby_on_released(struct job *job, struct claim *claim, uint32_t number)
{
    if (number > claim->released) {
        claim->released = number;
        lobby_review(job);
    }
}

/* Tells a launcher which run it is of, and the others of a new witness. */
static void introduce(struct job *job, struct claim *claim)
{
    struct generation *last = job->generation;
    bool is_returning = identity_is_returning(last, claim);
    struct claim *former = is_returning ? last->claims[claim->last_node] : NULL;
    if (former == NULL) {
        claim->last_node = UNPINNED; /* Its place in an older generation has gone to another. */
    } else if (former->given_up && former->is_witness && job->restarting) {
        /* It now knows that it is out, so it is as good a witness as one that left. */
        former->given_up = false;
        last->given_up--;
        generation_touch_claim(last, former);
    }
    if (witnesses_include_latest_spare(job)) {
        verdict_schedule_notice(last);
    } else if (former == NULL || former->given_up) {
        struct outcome *news = verdict_notice(last, NULL);
        session_notify(claim->session, news);
        outcome_drop(news);
    }
}

void lobby_enter(struct call *call, struct claim *claim, uint32_t timeout_ms)
{
    struct session *session = call_session(call);
    struct outcome *refusal = NULL;
    bool is_next_run = !admission_finds_run(session->job, claim);
    if (!is_next_run) {
        recheck_next_run(session->job);
    }
    if (!admission_allows(session->job, claim, &refusal)) {
        call_settle(call, refusal);
        claim_free(claim);
        return;
    }
    if (!put_in(session->job, claim)) {
        claim_free(claim);
        call_answer(call, NULL);
        return;
    }
    if (suspects_find(session->job, claim) != NULL) {
        make_spare(&session->job->lobby, claim);
    }
    session->job->lobby.is_next_run = is_next_run;
    session->admitted = true;
    claim_set_state(claim, CLAIM_WAITING, session, call);
    call_park(call, &JOIN_WAIT, claim, timeout_ms);
    history_note_join(session->job, claim);
    session_hear(session);
    const struct generation *last = session->job->generation;
    if (!is_next_run && last != NULL && last->run != 0 &&
        (!last->retired || session->job->restarting)) {
        introduce(session->job, claim);
    }
}
