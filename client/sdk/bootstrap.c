/*
 * Opens communicators: exchanges their unique ids and devices through the store, then runs each
 * init.
 */
#include "sdk/bootstrap.h"

#include <stdlib.h>

#include "base/random.h"
#include "sdk/device_claims.h"
#include "sdk/unique_ids.h"

/* The state of one bootstrap_run(). */
struct bootstrap_state {
    struct bootstrap *bootstrap;
    struct mesh_part parts[MOST_PARTS]; /* The caller's part in each communicator. */
    size_t opened;

    struct exchange_slots slots; /* The first wanted slot is the nonce. */
    uint64_t nonce;
    struct unique_ids ids;
    struct device_claims claims;
};

uint64_t nonce_new(void)
{
    uint64_t nonce = 0;
    random_fill(&nonce, sizeof nonce);
    return nonce | 1;
}

uint64_t nonce_read(muster_view offered)
{
    uint64_t nonce = 0;
    if (offered.size == sizeof nonce) {
        memcpy(&nonce, offered.data, sizeof nonce);
    }
    return nonce;
}

/* Chooses the backend. A rank without a cell does so too, since the members compare it. */
static muster_status choose_backend(struct bootstrap_state *state, muster_error *error)
{
    struct comm_options *options = &state->bootstrap->options;
    struct engine *probe = NULL;
    muster_status status = engine_new(options, &probe, error);
    if (status == MUSTER_OK) {
        options->backend = engine_backend(probe);
        state->ids.ranks_per_id =
            engine_driver(probe)->takes_many_ids ? options->ranks_per_id : UINT32_MAX;
        engine_release(probe);
    }
    return status;
}

static muster_status prepare_comms(struct bootstrap_state *state, muster_error *error)
{
    struct bootstrap *bootstrap = state->bootstrap;
    const muster_layout *layout = bootstrap->layout;
    int32_t cell = layout_cell(layout, muster_rank(bootstrap->parent));
    struct mesh_part parts[MOST_PARTS];
    size_t count = cell < 0 ? 0 : mesh_plan(layout, bootstrap->wanted, (uint32_t)cell, parts);
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (bootstrap->groups[first] != bootstrap->groups[i]) {
            first++;
        }
        if (first < i) {
            continue;
        }
        muster_status status = comm_new(bootstrap->groups[i], &bootstrap->options,
                                        &bootstrap->comms[bootstrap->comm_count], error);
        if (status != MUSTER_OK) {
            return status;
        }
        state->parts[bootstrap->comm_count++] = parts[i];
    }
    return MUSTER_OK;
}

static muster_status plan_exchange(struct bootstrap_state *state, muster_error *error)
{
    const struct bootstrap *bootstrap = state->bootstrap;
    struct exchange_slots *slots = &state->slots;
    size_t most_wants = 1 + MOST_CLAIMS;
    for (size_t i = 0; i < bootstrap->comm_count; i++) {
        most_wants += unique_ids_count(&state->ids, state->parts[i].size);
    }
    slots->wants = calloc(most_wants, sizeof *slots->wants);
    if (slots->wants == NULL) {
        return error_no_memory(error);
    }
    slots_want(slots, SLOT_NONCE);
    if (bootstrap->parent->rank == 0) {
        state->nonce = nonce_new();
        slots_offer(slots, SLOT_NONCE, &state->nonce, sizeof state->nonce);
    }
    device_claims_plan(&state->claims, bootstrap, slots);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < bootstrap->comm_count && status == MUSTER_OK; i++) {
        status = unique_ids_plan(&state->ids, i, &state->parts[i], slots, error);
    }
    return status;
}

static void add_terms(const struct bootstrap_state *state, struct text *terms)
{
    const struct bootstrap *bootstrap = state->bootstrap;
    const muster_layout *layout = bootstrap->layout;
    if (bootstrap->is_mesh) {
        layout_add_terms(layout, terms);
    }
    if (bootstrap->wanted == 0) {
        return;
    }
    text_add(terms, "%s%s", bootstrap->is_mesh ? "; " : "", bootstrap->options.backend->name);
    struct axis_groups along = {.layout = layout, .axes = bootstrap->wanted & (PLAN_WHOLE - 1)};
    if (along.axes != (1U << layout->axis_count) - 1) {
        text_add(terms, " on %s", along.axes != 0 ? phrase_axes(&along).chars : "no axis");
    }
    text_add(terms, "%s", bootstrap->wanted & PLAN_WHOLE ? " and the whole" : "");
    if (layout->size > state->ids.ranks_per_id) {
        text_add(terms, "; %u ranks per id", state->ids.ranks_per_id);
    }
}

static muster_status exchange(struct bootstrap_state *state, muster_error *error)
{
    const struct bootstrap *bootstrap = state->bootstrap;
    struct exchange_slots *slots = &state->slots;
    struct text terms = {0};
    add_terms(state, &terms);
    struct exchange exchange = {
        .name = bootstrap->name,
        .terms = terms.chars,
        .is_mesh = bootstrap->is_mesh,
        .offers = slots->offers,
        .values = slots->values,
        .offer_count = slots->offer_count,
        .wants = slots->wants,
        .want_count = slots->want_count,
    };
    return group_exchange(bootstrap->parent, &exchange, bootstrap->deadline_ms, &slots->received,
                          error);
}

static muster_status open_next(struct bootstrap_state *state, struct group_watchdog watchdog,
                               muster_error *error)
{
    muster_comm *comm = state->bootstrap->comms[state->opened];
    struct phrase task =
        phrase_of("opening %s for group %s", muster_comm_backend(comm), QUOTED(comm->group->name));
    watchdog.base.task = task.chars;
    struct init_args args = {
        .oob = &comm->channel.oob, .rank = comm->group->rank, .size = comm->group->size};
    muster_status status =
        unique_ids_collect(&state->ids, state->opened, &state->slots, &args, error);
    if (status == MUSTER_OK) {
        struct engine_call call = {.init = &args, .memory = args.ids};
        status = engine_run(comm->engine, &call, &watchdog.base, error);
    }
    if (status == MUSTER_OK) {
        free(args.ids);
        state->opened++;
    }
    return status;
}

/* All ranks open their communicators in the order of the plan, so none waits in a circle. */
static muster_status open_comms(struct bootstrap_state *state, muster_error *error)
{
    const struct bootstrap *bootstrap = state->bootstrap;
    uint64_t nonce = nonce_read(state->slots.received.items[0]);
    for (size_t i = 0; i < bootstrap->comm_count; i++) {
        comm_set_channel(bootstrap->comms[i], nonce, state->parts[i].slot);
    }
    struct group_watchdog watchdog =
        group_watchdog_new(bootstrap->parent, NULL, bootstrap->deadline_ms, nonce);
    muster_status status =
        device_claims_compare(&state->claims, &state->slots, muster_host(bootstrap->parent), error);
    while (status == MUSTER_OK && state->opened < bootstrap->comm_count) {
        status = open_next(state, watchdog, error);
    }
    if (status != MUSTER_OK && !group_watchdog_report(&watchdog, error)) {
        /* Each communicator would wait for the store again, to tell its members. */
        for (size_t i = 0; i < bootstrap->comm_count; i++) {
            bootstrap->comms[i]->channel.group = NULL;
        }
        return status;
    }
    for (size_t i = state->opened;
         i < bootstrap->comm_count && bootstrap->options.backend->opens_out_of_band; i++) {
        store_oob_fail_allgather(&bootstrap->comms[i]->channel, error);
    }
    return status;
}

/* The store fails a collective for all its members or for none. */
static bool failed_for_all(muster_status status)
{
    return status == MUSTER_TIMEOUT || status == MUSTER_MISMATCH || status == MUSTER_PEER_FAILED ||
           status == MUSTER_PEER_LOST;
}

static muster_status run(struct bootstrap_state *state, muster_error *error)
{
    const struct bootstrap *bootstrap = state->bootstrap;
    if (bootstrap->wanted == 0) {
        return exchange(state, error);
    }
    muster_status status = choose_backend(state, error);
    status = status != MUSTER_OK ? status : prepare_comms(state, error);
    status = status != MUSTER_OK ? status : plan_exchange(state, error);
    if (status != MUSTER_OK) {
        unique_ids_keep(&state->ids);
        return group_fail_collective(bootstrap->parent, bootstrap->name, error, error);
    }
    status = exchange(state, error);
    if (status == MUSTER_TIMEOUT) {
        unique_ids_name_missing(&state->ids, error);
    }
    if (failed_for_all(status)) {
        unique_ids_keep(&state->ids);
    }
    return status != MUSTER_OK ? status : open_comms(state, error);
}

muster_status bootstrap_run(struct bootstrap *bootstrap, muster_error *error)
{
    struct bootstrap_state state = {.bootstrap = bootstrap, .ids.bootstrap = bootstrap};
    muster_error cause;
    muster_status status = run(&state, &cause);
    muster_list_free(&state.slots.received);
    free(state.slots.wants);
    if (status != MUSTER_OK) {
        /* The peers may never finish theirs, so nothing is closed in good order. */
        for (size_t i = 0; i < bootstrap->comm_count; i++) {
            engine_abort(bootstrap->comms[i]->engine);
        }
        while (bootstrap->comm_count > 0) {
            muster_comm_free(bootstrap->comms[--bootstrap->comm_count]);
        }
    }
    unique_ids_free(&state.ids, state.opened);
    return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &cause);
}
