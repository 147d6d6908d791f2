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
static void push(const struct claim *claim, Wire__Check *check)
{
    struct outcome *message = OUTCOME(.check = check);
    session_push(claim->session, message);
    outcome_drop(message);
}

/* ---- Tests ---- */

static void start_test(struct job *job, struct claim *caller, struct claim *callee)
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
    job->lobby.checks.running++;
}

static void end_test(struct job *job, struct claim *claim)
{
    claim->check->partner->check->partner = NULL;
    claim->check->partner = NULL;
    if (--job->lobby.checks.running == 0) {
        timer_set(&job->core->timers, &job->lobby.checks.round_over, job->core->now_ms);
    }
}

static void score(struct claim *claim, enum carrier carrier, uint64_t rate)
{
    struct check_record *record = &claim->check->record;
    const struct claim *partner = claim->check->partner;
    record->tests++;
    record->best[carrier] = MAX(record->best[carrier], rate);
    record->last_partner = partner->arrival;
    /* A busy CPU can make a link look slow, so that takes one test more than a failure does. */
    record->is_confirmed = record->tests >= (rate > 0 ? 3 : 2) && partner->check->record.passes;
}

static void finish_test(struct job *job, struct claim *claim, enum carrier carrier,
                        struct link_speed speed)
{
    struct claim *partner = claim->check->partner;
    score(claim, carrier, speed.bytes_per_second);
    score(partner, carrier, speed.bytes_per_second);
    if (strcmp(claim->host, partner->host) != 0) {
        links_note_check(job, claim->host, partner->host, speed);
    }
    end_test(job, claim);
}

static void fail_test(struct job *job, struct claim *claim, const char *how)
{
    struct claim *partner = claim->check->partner;
    struct text text = {0};
    text_add(&text, "%s, with %s, ", ESCAPED(claim->host), ESCAPED(partner->host));
    text_add_printable(&text, how);
    claim->check->record.failure = partner->check->record.failure = phrase_of("%s", text.chars);
    claim->check->record.failed_ms = partner->check->record.failed_ms = job->core->now_ms;
    finish_test(job, claim, OVER_TCP, (struct link_speed){0});
}

void checks_on_result(struct job *job, struct claim *claim, const Wire__CheckResult *result)
{
    struct node_check *check = claim->check;
    if (check == NULL || check->partner == NULL || check->id != result->id) {
        return;
    }
    check->received = result->bytes_per_second;
    uint64_t slower = MIN(check->received, check->partner->check->received);
    if (check->received == 0) {
        fail_test(job, claim, result->failure);
    } else if (slower > 0) {
        finish_test(job, claim, result->used_nccl ? OVER_NCCL : OVER_TCP,
                    (struct link_speed){result->latency_ns, slower});
    }
}

void checks_on_departure(struct job *job, struct claim *claim)
{
    if (claim->check != NULL && claim->check->partner != NULL) {
        end_test(job, claim);
    }
}

static void on_round_over(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, lobby.checks.round_over);
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (claim->check != NULL && claim->check->partner != NULL && claim->check->received == 0) {
            fail_test(job, claim, "gave no result");
        }
    }
    timer_cancel(&job->core->timers, timer);
    job->lobby.checks.last_round_ms = job->core->now_ms;
    lobby_review(job);
}

void checks_init(struct checks *checks)
{
    *checks = (struct checks){.round_over = {.fire = on_round_over}};
}

void checks_forget(struct job *job)
{
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (claim->check != NULL) {
            claim->check->record = (struct check_record){0};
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

static struct phrase phrase_figure(const uint64_t rates[CARRIERS])
{
    return rates[OVER_NCCL] > 0 ? phrase_of("%s over NCCL", phrase_rate(rates[OVER_NCCL]).chars)
                                : phrase_of("%s over TCP", phrase_rate(rates[OVER_TCP]).chars);
}

static void judge(const struct field *field, struct check_record *record)
{
    enum carrier carrier = record->best[OVER_NCCL] > 0 ? OVER_NCCL : OVER_TCP;
    if (record->passes || record->tests < 2 || field->count < 2) {
        record->finding = FOUND_NOTHING;
    } else if (record->best[carrier] > 0) {
        record->finding = FOUND_SLOW;
        record->reason =
            phrase_of("is slow: %s, where the median is %s", phrase_figure(record->best).chars,
                      phrase_rate(field->median[carrier]).chars);
    } else {
        record->finding = FOUND_BROKEN;
        record->reason =
            phrase_of("%s broken: %u tests failed, the last when %s",
                      field->any_passes ? "is" : "may be", record->tests, record->failure.chars);
    }
}

void checks_describe(const struct job *job, enum finding least, bool chosen_only, struct text *text)
{
    uint32_t named = 0;
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (check_finding(claim) >= least && (claim->is_chosen || !chosen_only) &&
            named++ < MOST_NAMED) {
            text_add(text, "%s%s %s", named > 1 ? "; " : "", ESCAPED(claim->host),
                     claim->check->record.reason.chars);
        }
    }
    if (named > MOST_NAMED) {
        text_add(text, "; and %u more", named - MOST_NAMED);
    }
}

static void announce(struct job *job, const struct field *field)
{
    struct text findings = {0};
    checks_describe(job, FOUND_SLOW, false, &findings);
    struct text news = {0};
    text_add(&news, "node check: %s", findings.chars);
    if (field->count == 1) {
        text_add(&news, "one node alone has no link to test");
    } else if (findings.length == 0) {
        text_add(&news, "%zu nodes passed, at a median of %s", field->count,
                 phrase_figure(field->median).chars);
    } else {
        history_note(job, EVENT_ERROR, NULL, "%s", news.chars);
    }
    uint32_t unchecked = 0;
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        unchecked += claim->is_chosen && claim->check == NULL ? 1 : 0;
    }
    if (unchecked > 0) {
        text_add(&news, "; not checked: %u node%s without --check-nodes", unchecked,
                 PLURAL(unchecked));
    }
    core_report(job->core, findings.length > 0, "job %s: %s", QUOTED(job->name), news.chars);
    Wire__Check told = WIRE__CHECK__INIT;
    told.news = news.chars;
    for (size_t i = 0; i < field->count; i++) {
        push(field->nodes[i], &told);
    }
}

/* ---- Rounds ---- */

/*
 * Spares are checked too, so that one is ready to step in, and so that a third node can show which
 * of a failing pair is at fault.
 */
static bool takes_part(const struct job *job, const struct claim *claim)
{
    bool is_usable = claim_is_heard(claim) && !suspects_excludes(job, claim);
    return claim->check != NULL && (claim->is_chosen || is_usable);
}

static bool is_due(const struct job *job)
{
    bool is_wanted = false;
    bool has_newcomer = false;
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        is_wanted = is_wanted || (claim->is_chosen && claim->check != NULL);
        has_newcomer =
            has_newcomer || (claim->is_chosen && !identity_is_returning(job->generation, claim));
    }
    return is_wanted && (has_newcomer || !lobby_is_restart(job) || suspects_need_check(job));
}

/*
 * Returns whether a node that failed has been silent since. It may have died, and then the job must
 * wait for another node rather than fail.
 */
static bool has_silent_suspect(const struct field *field)
{
    for (size_t i = 0; i < field->count; i++) {
        const struct claim *claim = field->nodes[i];
        const struct check_record *record = &claim->check->record;
        if (record->tests > 0 && !record->passes &&
            (session_is_silent(claim->session) || claim->session->heard_ms < record->failed_ms)) {
            return true;
        }
    }
    return false;
}

bool checks_conclude(struct job *job)
{
    struct checks *checks = &job->lobby.checks;
    if (timer_is_set(&checks->round_over)) {
        return false;
    }
    /* Figures from different times cannot be compared, as the load may have changed. */
    if (job->core->now_ms > checks->last_round_ms + FRESH_FOR_MS) {
        checks_forget(job);
    }
    struct field field;
    if (!is_due(job) || !field_init(&field, job->lobby.claim_count)) {
        return true;
    }
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (takes_part(job, claim)) {
            field.nodes[field.count++] = claim;
        }
    }
    field_pair(&field);
    for (size_t i = 0; i < field.count; i++) {
        struct claim *claim = field.nodes[i];
        if (claim->check->partner != NULL && claim->arrival < claim->check->partner->arrival) {
            start_test(job, claim, claim->check->partner);
        }
    }
    if (checks->running > 0) {
        timer_set(&job->core->timers, &checks->round_over, job->core->now_ms + LONGEST_ROUND_MS);
    } else if (has_silent_suspect(&field)) {
        timer_set(&job->core->timers, &checks->round_over, job->core->now_ms + SILENCE_POLL_MS);
    } else {
        for (size_t i = 0; i < field.count; i++) {
            judge(&field, &field.nodes[i]->check->record);
        }
        announce(job, &field);
    }
    field_free(&field);
    return !timer_is_set(&checks->round_over);
}
