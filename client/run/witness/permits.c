#include "run/witness/permits.h"

#include <stdio.h>

enum {
    LONGEST_PROMISE_MS = 3000, /* A restart may have to wait for one to run out. */
    QUERIES_PER_PROMISE = 3,
    SHORTEST_PROMISE_MS = 30
};

void permits_free(struct permits *permits)
{
    ranks_free(&permits->gone_nodes);
}

/* ---- The store's news ---- */

/* Returns whether the generation is the latest that this launcher has heard of. */
static bool follow(struct permits *permits, uint64_t run, uint32_t number)
{
    if (run != 0 && number > permits->number) {
        permits->run = run;
        permits->number = number;
        permits->over = number - 1;
        permits->witness_count = 0;
        permits->revoked = false;
        ranks_free(&permits->gone_nodes);
    }
    return run != 0 && number == permits->number;
}

static struct witness witness_of(const Wire__Witness *wire, const char *store_host)
{
    struct witness witness = {.address.port = (uint16_t)wire->port,
                              .node = wire->node != NULL ? (int32_t)wire->node->value : -1};
    snprintf(witness.address.name, sizeof witness.address.name, "%s",
             wire->host[0] != '\0' ? wire->host : store_host);
    return witness;
}

static struct witness *find_witness(struct permits *permits, const struct address *address)
{
    for (size_t i = 0; i < permits->witness_count; i++) {
        struct witness *witness = &permits->witnesses[i];
        if (witness->address.port == address->port &&
            strcmp(witness->address.name, address->name) == 0) {
            return witness;
        }
    }
    return NULL;
}

/* One that is known already keeps the later of the two promises. */
static void add_witness(struct permits *permits, struct witness witness)
{
    struct witness *known = find_witness(permits, &witness.address);
    if (known != NULL) {
        known->promised_until_ms = MAX(known->promised_until_ms, witness.promised_until_ms);
    } else if (permits->witness_count < LENGTH(permits->witnesses)) {
        permits->witnesses[permits->witness_count++] = witness;
    }
}

void permits_on_joined(struct permits *permits, const Wire__Joined *joined, const char *store_host)
{
    permits->node = joined->node_rank;
    bool is_latest = follow(permits, joined->run, joined->number);
    for (size_t i = 0; i < joined->n_witnesses && is_latest; i++) {
        add_witness(permits, witness_of(joined->witnesses[i], store_host));
    }
}

static void replace_spares(struct permits *permits, const Wire__Notice *notice,
                           const char *store_host, uint64_t unrenewed_ms)
{
    /* A notice that may be old frees of no witness, as the job may have gone on since. */
    bool may_be_old = unrenewed_ms > permits->lease_ms / 2;
    const struct permits before = *permits;
    permits->witness_count = 0;
    for (size_t i = 0; i < before.witness_count; i++) {
        if (before.witnesses[i].node >= 0) {
            add_witness(permits, before.witnesses[i]);
        }
    }
    for (size_t i = 0; i < notice->n_witnesses; i++) {
        add_witness(permits, witness_of(notice->witnesses[i], store_host));
    }
    for (size_t i = 0; i < before.witness_count; i++) {
        if (may_be_old || find_witness(permits, &before.witnesses[i].address) != NULL) {
            add_witness(permits, before.witnesses[i]);
        }
    }
}

void permits_on_notice(struct permits *permits, const Wire__Notice *notice, const char *store_host,
                       uint64_t unrenewed_ms)
{
    if (!follow(permits, notice->run, notice->number)) {
        return;
    }
    if (notice->verdict != WIRE__NOTICE__VERDICT__RUNNING) {
        permits->over = notice->number;
        return;
    }
    replace_spares(permits, notice, store_host, unrenewed_ms);
    struct ranks gone;
    if (ranks_from_wire(notice->gone_nodes, INT32_MAX, &gone)) {
        ranks_free(&permits->gone_nodes);
        permits->gone_nodes = ranks_copy(&gone);
    }
}

/* ---- As a member ---- */

static bool is_gone(const struct permits *permits, uint32_t node)
{
    return ranks_index(&permits->gone_nodes, node) >= 0;
}

bool permits_depend_on(const struct permits *permits, const struct witness *witness)
{
    return witness->node < 0 ||
           ((uint32_t)witness->node != permits->node && !is_gone(permits, (uint32_t)witness->node));
}

/* The first of the witnesses' promises to run out. */
static uint64_t promised_until_ms(const struct permits *permits)
{
    uint64_t until_ms = NEVER;
    for (size_t i = 0; i < permits->witness_count; i++) {
        if (permits_depend_on(permits, &permits->witnesses[i])) {
            until_ms = MIN(until_ms, permits->witnesses[i].promised_until_ms);
        }
    }
    return until_ms;
}

uint64_t permits_expiry(const struct permits *permits, uint64_t renewed_ms)
{
    /* The last tenth is for stopping the workers, and for clocks that run at other speeds. */
    return MAX(renewed_ms + permits->lease_ms - permits->lease_ms / 10, promised_until_ms(permits));
}

uint64_t permits_doubt_ms(const struct permits *permits, uint64_t renewed_ms)
{
    return promised_until_ms(permits) == NEVER ? NEVER : renewed_ms + permits->lease_ms / 2;
}

static uint32_t promise_ms(const struct permits *permits)
{
    return MAX(MIN(permits->lease_ms / 3, LONGEST_PROMISE_MS), SHORTEST_PROMISE_MS);
}

uint32_t permits_interval_ms(const struct permits *permits)
{
    return promise_ms(permits) / QUERIES_PER_PROMISE;
}

Wire__WitnessQuery permits_query(const struct permits *permits)
{
    Wire__WitnessQuery query = WIRE__WITNESS_QUERY__INIT;
    query.run = permits->run;
    query.number = permits->number;
    query.node = permits->node;
    query.promise_ms = promise_ms(permits);
    return query;
}

void permits_on_testimony(struct permits *permits, const struct address *witness,
                          const Wire__WitnessQuery *query, uint64_t asked_ms,
                          Wire__Testimony__Kind kind)
{
    if (query->number != permits->number) {
        return;
    }
    permits->revoked = permits->revoked || kind == WIRE__TESTIMONY__KIND__GONE_ON;
    struct witness *known = find_witness(permits, witness);
    if (known != NULL && kind == WIRE__TESTIMONY__KIND__RUNNING) {
        uint64_t until_ms = asked_ms + query->promise_ms - query->promise_ms / 10;
        known->promised_until_ms = MAX(known->promised_until_ms, until_ms);
    }
}

void permits_lift(struct permits *permits)
{
    permits->witness_count = 0;
}

/* ---- As a witness ---- */

Wire__Testimony__Kind permits_testify(struct permits *permits, const Wire__WitnessQuery *query,
                                      uint64_t now_ms)
{
    if (permits->run == 0 || query->run != permits->run || query->number > permits->number) {
        return WIRE__TESTIMONY__KIND__UNKNOWN;
    }
    if (query->number <= permits->over || is_gone(permits, query->node)) {
        return WIRE__TESTIMONY__KIND__GONE_ON;
    }
    if (permits->resigned || query->promise_ms > LONGEST_PROMISE_MS) {
        return WIRE__TESTIMONY__KIND__UNKNOWN;
    }
    permits->promised_until_ms = MAX(permits->promised_until_ms, now_ms + query->promise_ms);
    return WIRE__TESTIMONY__KIND__RUNNING;
}
