/* Runs the rounds of the node check, and judges and announces the results. */
#include "server/core/members/checks.h"

#include "server/core/job.h"
#include "server/core/members/identity.h"
#include "server/core/members/pairing.h"

enum {
    LONGEST_ROUND_MS = 150 * 1000, /* Launchers give a test up before that. */
    SILENCE_POLL_MS = 500,
    FRESH_FOR_MS = 2000,
    MOST_NAMED = 4,
};

struct node_check *check_new(const Wire__CheckPort *port)
{
    size_t length = strnlen(port->host, LONGEST_NAME);
    struct node_check *check = calloc(1, sizeof *check + length + 1);
    if (check != NULL) {
        check->port = port->port;
        memcpy(check->host, port->host, length);
    }
    return check;
}

/*
 * Sends a launcher its orders. It leaves the wait list if it disconnects, so they are never resent.
 */
static void push(const struct participant *participant, Wire__Check *check)
{
    struct outcome *message = OUTCOME(.check = check);
    session_push(participant->session, message);
    outcome_drop(message);
}

/* ---- Tests ---- */

static void start_test(struct job *job, struct participant *caller, struct participant *callee)
{
    Wire__Check order = WIRE__CHECK__INIT;
    order.id = caller->check->id = callee->check->id = core_draw_id(job->core);
    caller->check->received = callee->check->received = 0;
    push(callee, &order);
    Wire__CheckPort port = WIRE__CHECK_PORT__INIT;
    port.host = callee->check->host;
    port.port = callee->check->port;
    order.dial = &port;
    push(caller, &order);
    job->rendezvous.checks.running++;
}

static void end_test(struct job *job, struct participant *participant)
{
    participant->check->partner->check->partner = NULL;
    participant->check->partner = NULL;
    if (--job->rendezvous.checks.running == 0) {
        core_set_timer(job->core, &job->rendezvous.checks.round_over, 0);
    }
}

static void score(struct participant *participant, enum transport transport, uint64_t rate)
{
    struct check_record *record = &participant->check->record;
    const struct participant *partner = participant->check->partner;
    record->tests++;
    record->best[transport] = MAX(record->best[transport], rate);
    record->last_partner = partner->arrival;
    /* A busy CPU can make a link look slow, so that takes one test more than a failure does. */
    record->is_confirmed = record->tests >= (rate > 0 ? 3 : 2) && partner->check->record.passes;
}

static void finish_test(struct job *job, struct participant *participant, enum transport transport,
                        struct link_speed speed)
{
    struct participant *partner = participant->check->partner;
    score(participant, transport, speed.bytes_per_second);
    score(partner, transport, speed.bytes_per_second);
    if (strcmp(participant->host, partner->host) != 0) {
        links_note_check(job, participant->host, partner->host, speed);
    }
    end_test(job, participant);
}

static void fail_test(struct job *job, struct participant *participant, const char *how)
{
    struct participant *partner = participant->check->partner;
    struct text text = {0};
    text_add(&text, "%s, with %s, ", ESCAPED(participant->host), ESCAPED(partner->host));
    text_add_printable(&text, how);
    participant->check->record.failure = partner->check->record.failure =
        phrase_of("%s", text.chars);
    participant->check->record.failed_ms = partner->check->record.failed_ms = job->core->now_ms;
    finish_test(job, participant, OVER_TCP, (struct link_speed){0});
}

void checks_on_result(struct job *job, struct participant *participant,
                      const Wire__CheckResult *result)
{
    struct node_check *check = participant->check;
    if (check == NULL || check->partner == NULL || check->id != result->id) {
        return;
    }
    check->received = result->bytes_per_second;
    uint64_t slower = MIN(check->received, check->partner->check->received);
    if (check->received == 0) {
        fail_test(job, participant, result->failure);
    } else if (slower > 0) {
        finish_test(job, participant, result->used_nccl ? OVER_NCCL : OVER_TCP,
                    (struct link_speed){result->latency_ns, slower});
    }
}

void checks_on_departure(struct job *job, struct participant *participant)
{
    if (participant->check != NULL && participant->check->partner != NULL) {
        end_test(job, participant);
    }
}

static void on_round_over(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, rendezvous.checks.round_over);
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (participant->check != NULL && participant->check->partner != NULL &&
            participant->check->received == 0) {
            fail_test(job, participant, "gave no result");
        }
    }
    timer_cancel(&job->core->timers, timer);
    job->rendezvous.checks.last_round_ms = job->core->now_ms;
    rendezvous_review(job);
}

void checks_init(struct checks *checks)
{
    *checks = (struct checks){.round_over = {.fire = on_round_over}};
}

void checks_forget(struct job *job)
{
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (participant->check != NULL) {
            participant->check->record = (struct check_record){0};
        }
    }
}

/* ---- Results ---- */

static struct phrase phrase_rate(uint64_t bytes_per_second)
{
    double megabytes = (double)bytes_per_second / 1e6;
    return megabytes < 1000 ? phrase_of("%.1f MB/s", megabytes)
                            : phrase_of("%.1f GB/s", megabytes / 1000);
}

static struct phrase phrase_figure(const uint64_t rates[TRANSPORTS])
{
    return rates[OVER_NCCL] > 0 ? phrase_of("%s over NCCL", phrase_rate(rates[OVER_NCCL]).chars)
                                : phrase_of("%s over TCP", phrase_rate(rates[OVER_TCP]).chars);
}

static void judge(const struct check_pool *pool, struct check_record *record)
{
    enum transport transport = record->best[OVER_NCCL] > 0 ? OVER_NCCL : OVER_TCP;
    if (record->passes || record->tests < 2 || pool->count < 2) {
        record->result = CHECK_PASSED;
    } else if (record->best[transport] > 0) {
        record->result = CHECK_SLOW;
        record->reason =
            phrase_of("is slow: %s, where the median is %s", phrase_figure(record->best).chars,
                      phrase_rate(pool->median[transport]).chars);
    } else {
        record->result = CHECK_BROKEN;
        record->reason =
            phrase_of("%s broken: %u tests failed, the last when %s",
                      pool->any_passes ? "is" : "may be", record->tests, record->failure.chars);
    }
}

void checks_describe(const struct job *job, enum check_result least, bool chosen_only,
                     struct text *text)
{
    uint32_t named = 0;
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (check_result_of(participant) >= least && (participant->is_chosen || !chosen_only) &&
            named++ < MOST_NAMED) {
            text_add(text, "%s%s %s", named > 1 ? "; " : "", ESCAPED(participant->host),
                     participant->check->record.reason.chars);
        }
    }
    if (named > MOST_NAMED) {
        text_add(text, "; and %u more", named - MOST_NAMED);
    }
}

static void announce(struct job *job, const struct check_pool *pool)
{
    struct text problems = {0};
    checks_describe(job, CHECK_SLOW, false, &problems);
    struct text news = {0};
    text_add(&news, "node check: %s", problems.chars);
    if (pool->count == 1) {
        text_add(&news, "one node alone has no link to test");
    } else if (problems.length == 0) {
        text_add(&news, "%zu nodes passed, at a median of %s", pool->count,
                 phrase_figure(pool->median).chars);
    } else {
        history_note(job, EVENT_ERROR, NULL, "%s", news.chars);
    }
    uint32_t unchecked = 0;
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        unchecked += participant->is_chosen && participant->check == NULL ? 1 : 0;
    }
    if (unchecked > 0) {
        text_add(&news, "; not checked: %u node%s without --check-nodes", unchecked,
                 PLURAL(unchecked));
    }
    core_report(job->core, problems.length > 0, "job %s: %s", QUOTED(job->name), news.chars);
    Wire__Check told = WIRE__CHECK__INIT;
    told.news = news.chars;
    for (size_t i = 0; i < pool->count; i++) {
        push(pool->nodes[i], &told);
    }
}

/* ---- Rounds ---- */

/*
 * Spares are checked too, so that one is ready to step in, and so that a third node can show which
 * of a failing pair is at fault.
 */
static bool takes_part(const struct job *job, const struct participant *participant)
{
    bool is_usable = participant_is_heard(participant) && !suspects_excludes(job, participant);
    return participant->check != NULL && (participant->is_chosen || is_usable);
}

static bool is_due(const struct job *job)
{
    bool is_wanted = false;
    bool has_newcomer = false;
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        is_wanted = is_wanted || (participant->is_chosen && participant->check != NULL);
        has_newcomer = has_newcomer || (participant->is_chosen &&
                                        !identity_is_returning(job->generation, participant));
    }
    return is_wanted && (has_newcomer || !rendezvous_is_restart(job) || suspects_need_check(job));
}

/*
 * Returns whether a node that failed has been silent since. It may have died, and then the job must
 * wait for another node rather than fail.
 */
static bool has_silent_suspect(const struct check_pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        const struct participant *participant = pool->nodes[i];
        const struct check_record *record = &participant->check->record;
        if (record->tests > 0 && !record->passes &&
            (session_is_silent(participant->session) ||
             participant->session->heard_ms < record->failed_ms)) {
            return true;
        }
    }
    return false;
}

bool checks_conclude(struct job *job)
{
    struct checks *checks = &job->rendezvous.checks;
    if (timer_is_set(&checks->round_over)) {
        return false;
    }
    /* Figures from different times cannot be compared, as the load may have changed. */
    if (job->core->now_ms > checks->last_round_ms + FRESH_FOR_MS) {
        checks_forget(job);
    }
    struct check_pool pool;
    if (!is_due(job) || !check_pool_init(&pool, job->rendezvous.wait_count)) {
        return true;
    }
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (takes_part(job, participant)) {
            pool.nodes[pool.count++] = participant;
        }
    }
    check_pool_pair(&pool);
    for (size_t i = 0; i < pool.count; i++) {
        struct participant *participant = pool.nodes[i];
        if (participant->check->partner != NULL &&
            participant->arrival < participant->check->partner->arrival) {
            start_test(job, participant, participant->check->partner);
        }
    }
    if (checks->running > 0) {
        core_set_timer(job->core, &checks->round_over, LONGEST_ROUND_MS);
    } else if (has_silent_suspect(&pool)) {
        core_set_timer(job->core, &checks->round_over, SILENCE_POLL_MS);
    } else {
        for (size_t i = 0; i < pool.count; i++) {
            judge(&pool, &pool.nodes[i]->check->record);
        }
        announce(job, &pool);
    }
    check_pool_free(&pool);
    return !timer_is_set(&checks->round_over);
}
