/* Keeps each job's events, limits floods of them, and answers queries. */
#include "server/core/status/history.h"

#include <inttypes.h>

#include "base/array.h"
#include "server/core/job.h"

enum {
    MOST_EVENTS = 256,
    TOLD_OF_A_FLOOD = 8,
    FLOOD_MS = 60 * 1000,
    /*
     * The least time between summaries, so that a client which follows a flood does not fill the
     * history with them.
     */
    SUM_UP_MS = 5 * 1000,
    MOST_IN_A_REPLY = 1024
};

struct past_event {
    struct list in_history;
    const struct job *job;
    struct charge charge;
    uint64_t number, time_ms;
    uint32_t generation;
    enum event_kind kind;
    char *message;
    char host[];
};

static const struct {
    const char *name;
    bool bad_news;
} KINDS[] = {
    [EVENT_JOINED] = {"joined", false},
    [EVENT_DISCONNECTED] = {"disconnected", true},
    [EVENT_RECONNECTED] = {"reconnected", false},
    [EVENT_STOPPED] = {"stopped", true},
    [EVENT_RESUMED] = {"resumed", false},
    [EVENT_LOST] = {"lost", true},
    [EVENT_TIMEOUT] = {"timeout", true},
    [EVENT_ERROR] = {"error", true},
    [EVENT_FORMED] = {"formed", false},
    [EVENT_RESTART] = {"restart", true},
    [EVENT_FAILED] = {"failed", true},
    [EVENT_SUCCEEDED] = {"succeeded", false},
    [EVENT_FENCED] = {"fenced", true},
    [EVENT_EVICTED] = {"evicted", true},
    [EVENT_HELD] = {"held", false},
    [EVENT_RELEASED] = {"released", false},
    [EVENT_SET_ASIDE] = {"set aside", true},
    [EVENT_CLEARED] = {"cleared", false},
    [EVENT_RECOVERED] = {"recovered", false},
};

void history_init(struct history *history)
{
    *history = (struct history){0};
    list_init(&history->events);
}

void history_clear(struct history *history)
{
    LIST_EACH (struct past_event, event, &history->events, in_history) {
        charge_clear(&event->charge);
        free(event);
    }
    history_init(history);
}

static void forget_oldest(struct history *history)
{
    struct past_event *oldest = LIST_FRONT(&history->events, struct past_event, in_history);
    history->forgotten = oldest->number;
    history->count--;
    list_remove(&oldest->in_history);
    charge_clear(&oldest->charge);
    free(oldest);
}

static struct past_event *add(struct job *job, enum event_kind kind, const char *host,
                              const char *message)
{
    size_t host_size = strlen(host) + 1;
    size_t message_size = strlen(message) + 1;
    size_t size = sizeof(struct past_event) + host_size + message_size;
    struct past_event *event = malloc(size);
    if (event == NULL) {
        return NULL;
    }
    *event = (struct past_event){
        .job = job,
        .number = ++job->core->events_noted,
        .time_ms = job->core->now_ms,
        .generation = job->generation != NULL ? job->generation->number : 0,
        .kind = kind,
        .message = event->host + host_size,
    };
    charge_set(&event->charge, job->budget.memory, size + OVERHEAD_BYTES);
    memcpy(event->host, host, host_size);
    memcpy(event->message, message, message_size);
    list_append(&job->history.events, &event->in_history);
    if (++job->history.count > MOST_EVENTS) {
        forget_oldest(&job->history);
    }
    return event;
}

/* Makes an event of each count that is at least `age_ms` old. */
static void sum_up(struct job *job, uint64_t age_ms)
{
    for (enum event_kind kind = 0; kind < LENGTH(job->history.floods); kind++) {
        struct flood *flood = &job->history.floods[kind];
        if (flood->untold == 0 || job->core->now_ms - flood->first_untold_ms < age_ms) {
            continue;
        }
        struct past_event *sum =
            add(job, kind, "", PHRASE("and %" PRIu64 " more like that", flood->untold));
        if (sum != NULL) {
            sum->time_ms = flood->last_untold_ms;
            flood->untold = 0;
        }
    }
}

/* Returns whether the next event of this kind gets a message. If not, it has been counted. */
static bool is_news(struct job *job, enum event_kind kind)
{
    struct history *history = &job->history;
    uint64_t now_ms = job->core->now_ms;
    if (kind >= LENGTH(history->floods)) {
        sum_up(job, 0);
        memset(history->floods, 0, sizeof history->floods);
        return true;
    }
    struct flood *flood = &history->floods[kind];
    if (flood->told == 0 || now_ms - flood->since_ms >= FLOOD_MS) {
        flood->since_ms = now_ms;
        flood->told = 0;
    }
    if (flood->told < TOLD_OF_A_FLOOD) {
        sum_up(job, 0);
        flood->told++;
        return true;
    }
    flood->first_untold_ms = flood->untold++ == 0 ? now_ms : flood->first_untold_ms;
    flood->last_untold_ms = now_ms;
    return false;
}

void history_note(struct job *job, enum event_kind kind, const char *host, const char *format, ...)
{
    if (is_news(job, kind)) {
        struct text text = {0};
        va_list arguments;
        va_start(arguments, format);
        text_add_list(&text, format, arguments);
        va_end(arguments);
        add(job, kind, wire_string(host), text.chars);
    }
}

void history_report(struct job *job, enum event_kind kind, bool bad_news, const char *host,
                    const char *message)
{
    core_report(job->core, bad_news, "job %s: %s", QUOTED(job->name), message);
    history_note(job, kind, host, "%s", message);
}

void history_note_ranks(struct job *job, enum event_kind kind,
                        const struct participant *participant, const struct ranks *ranks,
                        const char *what)
{
    if (is_news(job, kind)) {
        struct text text = {0};
        text_add(&text, "%s (%s) %s", RANKS(ranks != NULL ? ranks : PARTICIPANT_RANKS(participant)),
                 ESCAPED(participant->host), what);
        add(job, kind, participant->host, text.chars);
    }
}

void history_note_join(struct job *job, const struct participant *participant)
{
    if (is_news(job, EVENT_JOINED)) {
        const struct generation *running = job_running(job);
        bool late = running != NULL && generation_is_running(running);
        struct text text = {0};
        text_add(&text, "%s joined%s", PARTICIPANT(participant), late ? " while the job runs" : "");
        add(job, EVENT_JOINED, participant->host, text.chars);
    }
}

void history_note_failure(struct job *job, const struct outcome *failure)
{
    if (failure == NULL || failure->code == WIRE__CODE__PEER_LOST) {
        return;
    }
    enum event_kind kind = failure->code == WIRE__CODE__TIMEOUT ? EVENT_TIMEOUT : EVENT_ERROR;
    if (is_news(job, kind)) {
        struct arena arena = {0};
        const Wire__Reply *reply = message_decode(&wire__reply__descriptor, failure->body->data,
                                                  failure->body->size, &arena);
        if (reply != NULL && reply->error != NULL) {
            add(job, kind, "", reply->error->message);
        }
        arena_free(&arena);
    }
}

/* The events that a query asks for. */
struct event_selection {
    struct arena arena;
    Wire__History history;
    size_t capacity;
};

static Wire__Event *describe(struct arena *arena, const struct past_event *past)
{
    Wire__Event event = WIRE__EVENT__INIT;
    event.number = past->number;
    event.age_ms = past->job->core->now_ms - past->time_ms;
    event.job = wire_string(past->job->name);
    event.generation = past->generation;
    event.kind = wire_string(KINDS[past->kind].name);
    event.bad_news = KINDS[past->kind].bad_news;
    event.host = wire_string(past->host);
    event.message = past->message;
    return arena_copy(arena, &event, sizeof event);
}

static void select_from(struct event_selection *selection, struct job *job, uint64_t after)
{
    sum_up(job, after > 0 ? SUM_UP_MS : 0);
    Wire__History *history = &selection->history;
    const struct list *events = &job->history.events;
    history->cut = history->cut || job->history.forgotten > after;
    for (struct list *link = events->prev; link != events; link = link->prev) {
        const struct past_event *event = OWNER(link, struct past_event, in_history);
        if (event->number <= after || selection->arena.exhausted) {
            return;
        }
        if (!array_reserve(&history->events, &selection->capacity, history->n_events + 1,
                           sizeof(Wire__Event *))) {
            selection->arena.exhausted = true;
            return;
        }
        history->events[history->n_events++] = describe(&selection->arena, event);
    }
}

static int compare_events(const void *left, const void *right)
{
    uint64_t a = (*(Wire__Event *const *)left)->number;
    uint64_t b = (*(Wire__Event *const *)right)->number;
    return COMPARE(a, b);
}

static struct outcome *latest_of(Wire__History history)
{
    if (history.n_events > 0) {
        qsort(history.events, history.n_events, sizeof(Wire__Event *), compare_events);
    }
    if (history.n_events > MOST_IN_A_REPLY) {
        history.events += history.n_events - MOST_IN_A_REPLY;
        history.n_events = MOST_IN_A_REPLY;
        history.cut = true;
    }
    return OUTCOME(.history = &history);
}

void history_query(struct call *call, const Wire__Request *request)
{
    const Wire__EventQuery *query = request->events;
    struct core *core = call_session(call)->core;
    struct job *only = job_find(core, query->job);
    if (query->job[0] != '\0' && only == NULL && !query->or_none) {
        call_settle(call, job_unknown(query->job));
        return;
    }
    struct event_selection selection = {.history = WIRE__HISTORY__INIT};
    selection.history.epoch = (uint32_t)hash_bytes(&core->config.seed, "", 0) | 1;
    uint64_t after = query->epoch == selection.history.epoch ? query->after : 0;
    if (only != NULL) {
        select_from(&selection, only, after);
    } else if (query->job[0] == '\0') {
        LIST_EACH (struct job, job, &core->jobs, in_core) {
            select_from(&selection, job, after);
        }
    }
    selection.history.latest = core->events_noted;
    call_settle(call, selection.arena.exhausted ? NULL : latest_of(selection.history));
    free(selection.history.events);
    arena_free(&selection.arena);
}
