/* Makes participants from joins, changes their state, and compares their settings. */
#include "server/core/members/participant.h"

#include <assert.h>

#include "proto/topology.h"
#include "server/core/members/checks.h"
#include "server/core/members/identity.h"
#include "server/core/members/master.h"
#include "server/core/members/survivors.h"
#include "server/core/session.h"
#include "server/core/status/samples.h"

static int32_t pin_of(const Wire__Index *index)
{
    return index != NULL ? (int32_t)MIN(index->value, INT32_MAX) : UNPINNED;
}

void participant_set_state(struct participant *participant, enum participant_state next,
                           struct session *session, struct call *join)
{
    /* Only the loader skips PARTICIPANT_WAITING. */
    static const bool ALLOWED[PARTICIPANT_STATES][PARTICIPANT_STATES] = {
        [PARTICIPANT_NEW] = {[PARTICIPANT_WAITING] = true,
                             [PARTICIPANT_MEMBER] = true,
                             [PARTICIPANT_DEPARTED] = true},
        [PARTICIPANT_WAITING] = {[PARTICIPANT_MEMBER] = true, [PARTICIPANT_DEPARTED] = true},
        [PARTICIPANT_MEMBER] = {[PARTICIPANT_DEPARTED] = true},
    };
    assert(ALLOWED[participant->state][next]);
    assert((session == NULL) == (next == PARTICIPANT_DEPARTED));
    assert((join != NULL) == (next == PARTICIPANT_WAITING));
    if (participant->session != NULL) {
        assert(participant->session->participant == participant);
        participant->session->participant = NULL;
    }
    if (session != NULL) {
        assert(session->participant == NULL); /* A session joins once at a time. */
        session->participant = participant;
    }
    participant->session = session;
    participant->call = join;
    participant->state = next;
}

bool session_is_member(const struct session *session)
{
    return session->participant != NULL && session->participant->state == PARTICIPANT_MEMBER;
}

bool participant_is_heard(const struct participant *participant)
{
    return participant->session != NULL && !session_is_silent(participant->session);
}

struct rendezvous_settings settings_of(const Wire__Join *join)
{
    const Wire__Launcher *launcher = join->launcher;
    if (launcher == NULL) {
        return (struct rendezvous_settings){.world_size = join->world_size};
    }
    return (struct rendezvous_settings){
        .launcher = true,
        .min_nodes = launcher->min_nodes,
        .max_nodes = launcher->max_nodes,
        .last_call_ms = launcher->last_call_ms,
        .max_restarts = launcher->max_restarts,
        .keep_survivors = launcher->keep_survivors != 0,
        .join_timeout_ms = launcher->join_timeout_ms,
    };
}

/*
 * Copies the labels in lower case and without white space, so that such differences do not count.
 */
static const char *copy_topology(char *to, const char *typed)
{
    char *end = to;
    for (; *typed != '\0'; typed++) {
        if (strchr(" \t\r\n", *typed) == NULL) {
            *end++ = (char)(*typed >= 'A' && *typed <= 'Z' ? *typed - 'A' + 'a' : *typed);
        }
    }
    *end = '\0';
    return to;
}

/* Returns false if out of memory. */
static bool copy_launcher_parts(struct participant *participant, const Wire__Launcher *launcher)
{
    participant->offer = launcher->master != NULL ? master_offer_new(launcher) : NULL;
    participant->survivors =
        launcher->survivors != NULL ? survivors_new(launcher->survivors) : NULL;
    participant->check = launcher->check != NULL ? check_new(launcher->check) : NULL;
    return (launcher->master == NULL || participant->offer != NULL) &&
           (launcher->survivors == NULL || participant->survivors != NULL) &&
           (launcher->check == NULL || participant->check != NULL);
}

struct participant *participant_new(const Wire__Join *join)
{
    size_t host_size = strlen(join->host) + 1;
    size_t topology_size = strlen(join->topology) + 1;
    const char *role = join->launcher != NULL ? join->launcher->role : "";
    size_t role_size = strlen(role) + 1;
    size_t source_size = strlen(join->topology_source) + 1;
    struct participant *participant =
        malloc(sizeof *participant + host_size + topology_size + role_size + source_size);
    if (participant == NULL) {
        return NULL;
    }
    *participant = (struct participant){
        .settings = settings_of(join),
        .attempt = join->n_attempt > 0 ? join->attempt[0] : 0,
        .machine = join->machine,
        .run = join->launcher != NULL ? join->launcher->run : 0,
        .has_run = join->launcher != NULL && join->launcher->last_node_rank != NULL,
        .count = join->count,
        .rank_pin = join->launcher == NULL ? pin_of(join->rank) : UNPINNED,
        .node_pin = pin_of(join->node_rank),
        .local_pin = pin_of(join->local_rank),
        .last_node = join->launcher != NULL ? pin_of(join->launcher->last_node_rank) : UNPINNED,
    };
    participant->host = memcpy(participant->names, join->host, host_size);
    participant->topology = copy_topology(participant->names + host_size, join->topology);
    participant->role = memcpy(participant->names + host_size + topology_size, role, role_size);
    participant->topology_source =
        memcpy(participant->names + host_size + topology_size + role_size, join->topology_source,
               source_size);
    participant->nvlink_domain =
        topology_nvlink_domain(participant->topology, participant->topology_source);
    list_init(&participant->in_wait_list);
    participant->identity = join->identity != NULL ? identity_copy(join->identity) : NULL;
    if ((join->identity != NULL && participant->identity == NULL) ||
        (join->launcher != NULL && !copy_launcher_parts(participant, join->launcher))) {
        participant_free(participant);
        return NULL;
    }
    return participant;
}

void participant_free(struct participant *participant)
{
    if (participant == NULL) {
        return;
    }
    assert(participant->session == NULL);
    sample_free(participant->sample);
    free(participant->identity);
    free(participant->offer);
    free(participant->check);
    survivors_free(participant->survivors);
    free(participant->cause);
    free(participant);
}

struct phrase phrase_participant(const struct participant *participant)
{
    if (participant->rank_pin != UNPINNED) {
        return phrase_of("rank %d on %s", participant->rank_pin, ESCAPED(participant->host));
    }
    return phrase_of("%s on %s", participant->settings.launcher ? "the launcher" : "a worker",
                     ESCAPED(participant->host));
}

static struct phrase phrase_settings(const struct rendezvous_settings *settings)
{
    if (!settings->launcher) {
        return phrase_of("a world of %u", settings->world_size);
    }
    const char *survivors = settings->keep_survivors ? " whose survivors keep running" : "";
    if (settings->min_nodes == settings->max_nodes) {
        return phrase_of("%u node%s%s", settings->min_nodes, PLURAL(settings->min_nodes),
                         survivors);
    }
    return phrase_of("%u to %u nodes%s", settings->min_nodes, settings->max_nodes, survivors);
}

bool participants_agree(const struct participant *earlier, const struct participant *later,
                        struct text *why)
{
    const struct rendezvous_settings *a = &earlier->settings;
    const struct rendezvous_settings *b = &later->settings;
    if (a->launcher == b->launcher && a->world_size == b->world_size &&
        a->min_nodes == b->min_nodes && a->max_nodes == b->max_nodes &&
        a->keep_survivors == b->keep_survivors) {
        return true;
    }
    return text_fail(why,
                     "%s declared %s, but %s declared %s; start all members with the same "
                     "settings, or give unrelated jobs different names",
                     PARTICIPANT(earlier), phrase_settings(a).chars, PARTICIPANT(later),
                     phrase_settings(b).chars);
}
