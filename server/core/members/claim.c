/* Makes participants from joins, changes their state, and compares their settings. */
#include "server/core/members/claim.h"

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

void claim_set_state(struct claim *claim, enum claim_state next, struct session *session,
                     struct call *join)
{
    /* Only the loader skips CLAIM_WAITING. */
    static const bool ALLOWED[CLAIM_STATES][CLAIM_STATES] = {
        [CLAIM_NEW] = {[CLAIM_WAITING] = true, [CLAIM_MEMBER] = true, [CLAIM_DEPARTED] = true},
        [CLAIM_WAITING] = {[CLAIM_MEMBER] = true, [CLAIM_DEPARTED] = true},
        [CLAIM_MEMBER] = {[CLAIM_DEPARTED] = true},
    };
    assert(ALLOWED[claim->state][next]);
    assert((session == NULL) == (next == CLAIM_DEPARTED));
    assert((join != NULL) == (next == CLAIM_WAITING));
    if (claim->session != NULL) {
        assert(claim->session->claim == claim);
        claim->session->claim = NULL;
    }
    if (session != NULL) {
        assert(session->claim == NULL); /* A session joins once at a time. */
        session->claim = claim;
    }
    claim->session = session;
    claim->call = join;
    claim->state = next;
}

bool session_is_member(const struct session *session)
{
    return session->claim != NULL && session->claim->state == CLAIM_MEMBER;
}

bool claim_is_heard(const struct claim *claim)
{
    return claim->session != NULL && !session_is_silent(claim->session);
}

struct terms terms_of(const Wire__Join *join)
{
    const Wire__Launcher *launcher = join->launcher;
    if (launcher == NULL) {
        return (struct terms){.world_size = join->world_size};
    }
    return (struct terms){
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
static bool copy_launcher_parts(struct claim *claim, const Wire__Launcher *launcher)
{
    claim->offer = launcher->master != NULL ? master_offer_new(launcher) : NULL;
    claim->survivors = launcher->survivors != NULL ? survivors_new(launcher->survivors) : NULL;
    claim->check = launcher->check != NULL ? check_new(launcher->check) : NULL;
    return (launcher->master == NULL || claim->offer != NULL) &&
           (launcher->survivors == NULL || claim->survivors != NULL) &&
           (launcher->check == NULL || claim->check != NULL);
}

struct claim *claim_new(const Wire__Join *join)
{
    size_t host_size = strlen(join->host) + 1;
    size_t topology_size = strlen(join->topology) + 1;
    const char *role = join->launcher != NULL ? join->launcher->role : "";
    size_t role_size = strlen(role) + 1;
    size_t source_size = strlen(join->topology_source) + 1;
    struct claim *claim =
        malloc(sizeof *claim + host_size + topology_size + role_size + source_size);
    if (claim == NULL) {
        return NULL;
    }
    *claim = (struct claim){
        .terms = terms_of(join),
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
    claim->host = memcpy(claim->names, join->host, host_size);
    claim->topology = copy_topology(claim->names + host_size, join->topology);
    claim->role = memcpy(claim->names + host_size + topology_size, role, role_size);
    claim->topology_source = memcpy(claim->names + host_size + topology_size + role_size,
                                    join->topology_source, source_size);
    claim->nvlink_domain = topology_nvlink_domain(claim->topology, claim->topology_source);
    list_init(&claim->in_lobby);
    claim->identity = join->identity != NULL ? identity_copy(join->identity) : NULL;
    if ((join->identity != NULL && claim->identity == NULL) ||
        (join->launcher != NULL && !copy_launcher_parts(claim, join->launcher))) {
        claim_free(claim);
        return NULL;
    }
    return claim;
}

void claim_free(struct claim *claim)
{
    if (claim == NULL) {
        return;
    }
    assert(claim->session == NULL);
    sample_free(claim->sample);
    free(claim->identity);
    free(claim->offer);
    free(claim->check);
    survivors_free(claim->survivors);
    free(claim->cause);
    free(claim);
}

struct phrase phrase_claim(const struct claim *claim)
{
    if (claim->rank_pin != UNPINNED) {
        return phrase_of("rank %d on %s", claim->rank_pin, ESCAPED(claim->host));
    }
    return phrase_of("%s on %s", claim->terms.launcher ? "the launcher" : "a worker",
                     ESCAPED(claim->host));
}

static struct phrase phrase_terms(const struct terms *terms)
{
    if (!terms->launcher) {
        return phrase_of("a world of %u", terms->world_size);
    }
    const char *survivors = terms->keep_survivors ? " whose survivors keep running" : "";
    if (terms->min_nodes == terms->max_nodes) {
        return phrase_of("%u node%s%s", terms->min_nodes, PLURAL(terms->min_nodes), survivors);
    }
    return phrase_of("%u to %u nodes%s", terms->min_nodes, terms->max_nodes, survivors);
}

bool claims_agree(const struct claim *earlier, const struct claim *later, struct text *why)
{
    const struct terms *a = &earlier->terms;
    const struct terms *b = &later->terms;
    if (a->launcher == b->launcher && a->world_size == b->world_size &&
        a->min_nodes == b->min_nodes && a->max_nodes == b->max_nodes &&
        a->keep_survivors == b->keep_survivors) {
        return true;
    }
    return text_fail(why,
                     "%s declared %s, but %s declared %s; start all members with the same "
                     "settings, or give unrelated jobs different names",
                     CLAIM(earlier), phrase_terms(a).chars, CLAIM(later), phrase_terms(b).chars);
}
