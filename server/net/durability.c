/* Hands the core's changes to the journal, and moves the store between its service states. */
#include "server/net/durability.h"

#include <assert.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/core/journal.h"
#include "server/net/server.h"

enum {
    /* Less than the silence after which clients stop renewing their leases, and reconnect. */
    STALLED_MS = 1000,
    /*
     * In a failover, this many clients are turned away with the reason. Later ones are kept
     * waiting.
     */
    MOST_TURNED_AWAY = 256,
};

#define TO(service) (1U << SERVICE_##service)

enum {
    AFTER_A_LOSS = TO(LOADING) | TO(STANDBY) | TO(FAILED),
    AFTER_A_LOAD = TO(READY) | TO(FULL) | TO(STANDBY) | TO(UNREACHABLE) | TO(FAILED),
};

static const struct {
    const char *name;
    unsigned next; /* The states that may follow it. */
} SERVICES[] = {
    [SERVICE_READY] = {"ready", AFTER_A_LOSS},
    [SERVICE_FULL] = {"full", AFTER_A_LOSS | TO(READY)},
    [SERVICE_LOADING] = {"loading", AFTER_A_LOAD},
    [SERVICE_STANDBY] = {"standby", AFTER_A_LOAD},
    [SERVICE_UNREACHABLE] = {"unreachable", AFTER_A_LOAD},
    [SERVICE_FAILED] = {"failed", TO(FAILED)},
};

const char *service_name(enum service service)
{
    return SERVICES[service].name;
}

static void set_service(struct durability *durability, enum service service, const char *why)
{
    assert((SERVICES[durability->service].next & 1U << service) != 0);
    assert(!durability->committing || service_has_state(service));
    durability->service = service;
    text_fail(&durability->why, "%s", why);
}

/*
 * Clients that are turned away in a failover dial again and again, which overloads the standbys
 * just when one must take over. A client that is kept waiting costs nothing, and may already be at
 * the next leader.
 */
bool durability_keeps_waiting(const struct durability *durability)
{
    return durability->service == SERVICE_LOADING ||
           (durability->service == SERVICE_STANDBY && durability->failing_over &&
            durability->turned_away >= MOST_TURNED_AWAY);
}

/* Changes the service state, and logs `why` unless it is the same as before. */
static void enter(struct server *server, enum service service, enum log_level level,
                  const char *why)
{
    struct durability *durability = &server->durability;
    if (service != durability->service || strcmp(why, durability->why.chars) != 0) {
        log_line(level, "%s", why);
    }
    set_service(durability, service, why);
    if (service == SERVICE_FAILED) {
        event_base_loopbreak(server->base);
    }
    server_pause_or_resume_new_clients(server);
}

static struct core *load_core(const struct server *server, const struct batch *records,
                              struct text *why)
{
    struct core *core = server_new_core(server, false);
    if (core == NULL) {
        text_fail(why, "out of memory");
    } else if (!core_recover(core, records, why)) {
        core_free(core);
        core = NULL;
    }
    return core;
}

static void end_replacement(struct server *server, const struct journal_event *failure)
{
    struct replacement replacement = server->durability.replacement;
    server->durability.replacement = (struct replacement){0};
    batch_free(&replacement.changes);
    replacement.done(server, failure);
    if (failure != NULL) {
        core_free(replacement.core);
        return;
    }
    text_fail(&server->durability.why, "a backup has been restored");
    log_line(LOG_WARNING, "%s", server->durability.why.chars);
    server_replace_core(server, replacement.core);
}

void durability_review(struct server *server)
{
    const struct durability *durability = &server->durability;
    if (durability->journal != NULL) {
        core_note_capacity(server->core, journal_thread_capacity(durability->journal));
        journal_thread_note_silence(durability->journal, durability->heard_ms != 0
                                                             ? server->now_ms - durability->heard_ms
                                                             : UINT64_MAX);
    }
}

static void on_loaded(struct server *server, const struct journal_event *event)
{
    struct durability *durability = &server->durability;
    uint64_t began_ms = clock_now_ms();
    struct text why = {0};
    struct core *core = load_core(server, &event->records, &why);
    if (core == NULL) {
        text_fail(&why, "cannot load the journal: %s", why.chars);
        enter(server, SERVICE_FAILED, LOG_ERROR, why.chars);
        return;
    }
    server_replace_core(server, core);
    durability->heard_ms = server->now_ms;
    durability_review(server);
    durability->counts.loads++;
    durability->leader[0] = '\0';
    durability->failing_over = false;
    if (event->result == JOURNAL_FULL) {
        text_fail(&why, "the store takes no changes for now: %s", event->why.chars);
        enter(server, SERVICE_FULL, LOG_ERROR, why.chars);
        core_freeze(core, event->why.chars);
    } else {
        enter(server, SERVICE_READY, LOG_INFO,
              PHRASE("ready: loaded %zu bytes of state in %s", event->records.size,
                     DURATION(event->took_us / 1000 + clock_now_ms() - began_ms)));
    }
}

static void on_not_loaded(struct server *server, const struct journal_event *event)
{
    struct durability *durability = &server->durability;
    memcpy(durability->leader, event->leader, sizeof event->leader);
    durability->turned_away = durability->failing_over ? durability->turned_away : 0;
    durability->failing_over = event->failing_over;
    if (event->result == JOURNAL_REFUSED) {
        enter(server, SERVICE_FAILED, LOG_ERROR, event->why.chars);
    } else if (event->result == JOURNAL_STANDBY) {
        enter(server, SERVICE_STANDBY, LOG_INFO, event->why.chars);
    } else {
        enter(server, SERVICE_UNREACHABLE, LOG_WARNING, event->why.chars);
    }
}

static void on_lost(struct server *server, const struct journal_event *event)
{
    struct durability *durability = &server->durability;
    durability->committing = false;
    durability->counts.failures++;
    if (durability->replacement.core != NULL) {
        end_replacement(server, event);
    }
    if (event->result == JOURNAL_STANDBY || event->result == JOURNAL_REFUSED) {
        on_not_loaded(server, event);
    } else {
        struct text why;
        text_fail(&why, "loading the journal again: %s", event->why.chars);
        enter(server, SERVICE_LOADING, LOG_WARNING, why.chars);
    }
    struct core *placeholder = server_new_core(server, true);
    if (placeholder != NULL) {
        server_replace_core(server, placeholder);
    } else {
        enter(server, SERVICE_FAILED, LOG_ERROR, "out of memory");
    }
}

static void on_committed(struct server *server, const struct journal_event *event)
{
    struct durability *durability = &server->durability;
    assert(durability->committing);
    server_advance(server); /* Done first, so that a slow commit still counts as a stall. */
    durability->committing = false;
    durability->counts.commits++;
    durability->counts.bytes += durability->commit_bytes;
    durability->counts.microseconds += event->took_us;
    if (durability->replacement.committing) {
        end_replacement(server, NULL);
    } else {
        core_committed(server->core);
    }
}

static void on_journal_event(void *owner, const struct journal_event *event)
{
    struct server *server = owner;
    switch (event->kind) {
    case JOURNAL_EVENT_LOADED:
        on_loaded(server, event);
        break;
    case JOURNAL_EVENT_NOT_LOADED:
        on_not_loaded(server, event);
        break;
    case JOURNAL_EVENT_COMMITTED:
        on_committed(server, event);
        break;
    case JOURNAL_EVENT_LOST:
        on_lost(server, event);
        break;
    case JOURNAL_EVENT_HAS_SPACE:
        core_freeze(server->core, NULL);
        enter(server, SERVICE_READY, LOG_INFO, "ready: the journal has room again");
        break;
    }
    server_pump_soon(server);
}

bool durability_start(struct server *server, struct journal *journal)
{
    struct durability *durability = &server->durability;
    server->config.durability = journal->type->shared ? CORE_SHARED : CORE_DURABLE;
    set_service(durability, SERVICE_LOADING, "loading the journal");
    durability->journal = journal_thread_new(server->base, journal, on_journal_event, server);
    return durability->journal != NULL;
}

static void start_commit(struct durability *durability, struct batch *changes)
{
    durability->committing = true;
    durability->commit_bytes = changes->size;
    durability->commit_began_ms = clock_now_ms();
    journal_thread_commit(durability->journal, changes);
}

void durability_commit(struct server *server)
{
    struct durability *durability = &server->durability;
    struct replacement *replacement = &durability->replacement;
    if (durability->committing || !service_has_state(durability->service)) {
        return;
    }
    if (replacement->core != NULL && durability->journal == NULL) {
        end_replacement(server, NULL);
    } else if (replacement->core != NULL) {
        replacement->committing = true;
        start_commit(durability, &replacement->changes);
    } else if (durability->journal != NULL && core_wants_commit(server->core)) {
        struct batch changes = {0};
        core_seal(server->core, &changes); /* An incomplete batch fails its commit. */
        start_commit(durability, &changes);
    }
}

void durability_replace(struct server *server, struct core *core, struct batch *changes,
                        replacement_handler *done)
{
    assert(server->durability.service == SERVICE_READY);
    assert(server->durability.replacement.core == NULL);
    server->durability.replacement =
        (struct replacement){.core = core, .changes = *changes, .done = done};
    *changes = (struct batch){0};
    server_pump_soon(server);
}

bool durability_stalled(const struct durability *durability, uint64_t real_ms)
{
    return durability->committing && real_ms - durability->commit_began_ms > STALLED_MS;
}

void durability_stop(struct server *server)
{
    struct durability *durability = &server->durability;
    for (durability_commit(server); durability->committing; durability_commit(server)) {
        journal_thread_wait(durability->journal);
    }
    journal_thread_free(durability->journal);
    durability->journal = NULL;
}
