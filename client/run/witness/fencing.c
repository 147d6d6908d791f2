/* Tracks the witnesses and their promises, and from those how long the workers may run. */
#include "run/witness/fencing.h"

#include <assert.h>
#include <stdio.h>

enum {
    /* It is short, since a restart may have to wait for a promise to end. */
    LONGEST_PROMISE_MS = 3000,
    QUERIES_PER_PROMISE = 3,
    SHORTEST_PROMISE_MS = 30
};

void fencing_free(struct fencing *fencing)
{
    ranks_free(&fencing->gone_nodes);
}

/* ---- The store's messages ---- */

/* Generations only move forward, one that is over stays so, and only the latest can be running. */
static void set_generations(struct fencing *fencing, uint32_t number, uint32_t over)
{
    assert(number >= fencing->number && over >= fencing->over);
    assert(over == number || over + 1 == number);
    fencing->number = number;
    fencing->over = over;
}

void fencing_end_generation(struct fencing *fencing)
{
    set_generations(fencing, fencing->number, fencing->number);
}

/* Returns whether the generation is the latest that this launcher has heard of. */
static bool follow(struct fencing *fencing, uint64_t run, uint32_t number)
{
    if (run != 0 && number > fencing->number) {
        fencing->run = run;
        set_generations(fencing, number, number - 1);
        fencing->witness_count = 0;
        fencing->revoked = false;
        ranks_free(&fencing->gone_nodes);
    }
    return run != 0 && number == fencing->number;
}

static struct witness witness_of(const Wire__Witness *wire, const char *store_host)
{
    struct witness witness = {.address.port = (uint16_t)wire->port,
                              .node = wire->node != NULL ? (int32_t)wire->node->value : -1};
    snprintf(witness.address.name, sizeof witness.address.name, "%s",
             wire->host[0] != '\0' ? wire->host : store_host);
    return witness;
}

static struct witness *find_witness(struct fencing *fencing, const struct address *address)
{
    for (size_t i = 0; i < fencing->witness_count; i++) {
        struct witness *witness = &fencing->witnesses[i];
        if (witness->address.port == address->port &&
            strcmp(witness->address.name, address->name) == 0) {
            return witness;
        }
    }
    return NULL;
}

/* Adds a witness. One that is known already keeps the later of the two promises. */
static void add_witness(struct fencing *fencing, struct witness witness)
{
    struct witness *known = find_witness(fencing, &witness.address);
    if (known != NULL) {
        known->promised_until_ms = MAX(known->promised_until_ms, witness.promised_until_ms);
    } else if (fencing->witness_count < LENGTH(fencing->witnesses)) {
        fencing->witnesses[fencing->witness_count++] = witness;
    }
}

void fencing_on_joined(struct fencing *fencing, const Wire__Joined *joined, const char *store_host)
{
    fencing->node = joined->node_rank;
    bool is_latest = follow(fencing, joined->run, joined->number);
    for (size_t i = 0; i < joined->n_witnesses && is_latest; i++) {
        add_witness(fencing, witness_of(joined->witnesses[i], store_host));
    }
}

static void replace_spares(struct fencing *fencing, const Wire__Notice *notice,
                           const char *store_host, uint64_t unrenewed_ms)
{
    /*
     * A notice that may be old removes no witness, since the job may have gone on since it was
     * sent.
     */
    bool may_be_old = unrenewed_ms > fencing->lease_ms / 2;
    const struct fencing before = *fencing;
    fencing->witness_count = 0;
    for (size_t i = 0; i < before.witness_count; i++) {
        if (before.witnesses[i].node >= 0) {
            add_witness(fencing, before.witnesses[i]);
        }
    }
    for (size_t i = 0; i < notice->n_witnesses; i++) {
        add_witness(fencing, witness_of(notice->witnesses[i], store_host));
    }
    for (size_t i = 0; i < before.witness_count; i++) {
        if (may_be_old || find_witness(fencing, &before.witnesses[i].address) != NULL) {
            add_witness(fencing, before.witnesses[i]);
        }
    }
}

void fencing_on_notice(struct fencing *fencing, const Wire__Notice *notice, const char *store_host,
                       uint64_t unrenewed_ms)
{
    if (!follow(fencing, notice->run, notice->number)) {
        return;
    }
    if (notice->verdict != WIRE__NOTICE__VERDICT__RUNNING) {
        fencing_end_generation(fencing);
        return;
    }
    replace_spares(fencing, notice, store_host, unrenewed_ms);
    struct ranks gone;
    if (ranks_from_wire(notice->gone_nodes, INT32_MAX, &gone)) {
        ranks_free(&fencing->gone_nodes);
        fencing->gone_nodes = ranks_copy(&gone);
    }
}

/* ---- As a member ---- */

static bool is_gone(const struct fencing *fencing, uint32_t node)
{
    return ranks_index(&fencing->gone_nodes, node) >= 0;
}

bool fencing_depends_on(const struct fencing *fencing, const struct witness *witness)
{
    return witness->node < 0 ||
           ((uint32_t)witness->node != fencing->node && !is_gone(fencing, (uint32_t)witness->node));
}

/* Returns when the first of the witnesses' promises runs out. */
static uint64_t promised_until_ms(const struct fencing *fencing)
{
    uint64_t until_ms = NEVER;
    for (size_t i = 0; i < fencing->witness_count; i++) {
        if (fencing_depends_on(fencing, &fencing->witnesses[i])) {
            until_ms = MIN(until_ms, fencing->witnesses[i].promised_until_ms);
        }
    }
    return until_ms;
}

uint64_t fencing_deadline_ms(const struct fencing *fencing, uint64_t renewed_ms)
{
    /* The lease's last tenth is left for stopping the workers, and for clock drift. */
    return MAX(renewed_ms + fencing->lease_ms - fencing->lease_ms / 10, promised_until_ms(fencing));
}

uint64_t fencing_first_query_ms(const struct fencing *fencing, uint64_t renewed_ms)
{
    return promised_until_ms(fencing) == NEVER ? NEVER : renewed_ms + fencing->lease_ms / 2;
}

static uint32_t promise_ms(const struct fencing *fencing)
{
    return MAX(MIN(fencing->lease_ms / 3, LONGEST_PROMISE_MS), SHORTEST_PROMISE_MS);
}

uint32_t fencing_interval_ms(const struct fencing *fencing)
{
    return promise_ms(fencing) / QUERIES_PER_PROMISE;
}

Wire__WitnessQuery fencing_query(const struct fencing *fencing)
{
    Wire__WitnessQuery query = WIRE__WITNESS_QUERY__INIT;
    query.run = fencing->run;
    query.number = fencing->number;
    query.node = fencing->node;
    query.promise_ms = promise_ms(fencing);
    return query;
}

void fencing_on_answer(struct fencing *fencing, const struct address *witness,
                       const Wire__WitnessQuery *query, uint64_t asked_ms,
                       Wire__Testimony__Kind kind)
{
    if (query->number != fencing->number) {
        return;
    }
    fencing->revoked = fencing->revoked || kind == WIRE__TESTIMONY__KIND__GONE_ON;
    struct witness *known = find_witness(fencing, witness);
    if (known != NULL && kind == WIRE__TESTIMONY__KIND__RUNNING) {
        uint64_t until_ms = asked_ms + query->promise_ms - query->promise_ms / 10;
        known->promised_until_ms = MAX(known->promised_until_ms, until_ms);
    }
}

void fencing_disable(struct fencing *fencing)
{
    fencing->witness_count = 0;
}

/* ---- As a witness ---- */

Wire__Testimony__Kind fencing_answer_query(struct fencing *fencing, const Wire__WitnessQuery *query,
                                           uint64_t now_ms)
{
    if (fencing->run == 0 || query->run != fencing->run || query->number > fencing->number) {
        return WIRE__TESTIMONY__KIND__UNKNOWN;
    }
    if (query->number <= fencing->over || is_gone(fencing, query->node)) {
        return WIRE__TESTIMONY__KIND__GONE_ON;
    }
    if (fencing->is_leaving || query->promise_ms > LONGEST_PROMISE_MS) {
        return WIRE__TESTIMONY__KIND__UNKNOWN;
    }
    fencing->promised_until_ms = MAX(fencing->promised_until_ms, now_ms + query->promise_ms);
    return WIRE__TESTIMONY__KIND__RUNNING;
}
