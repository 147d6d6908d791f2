/* The ids from which a library opens communicators: who makes them, and what becomes of them. */
#pragma once

#include "sdk/bootstrap.h"

/* The ids of one bootstrap. */
struct unique_ids {
    const struct bootstrap *bootstrap;
    uint32_t ranks_per_id; /* UINT32_MAX if the library takes one id. */
    struct {
        size_t first_want;
        struct own_id *own; /* The id that the caller made for it, or NULL. */
    } of_comm[MOST_PARTS];
};

/* Returns how many ids a communicator of `size` ranks is opened from. */
uint32_t unique_ids_count(const struct unique_ids *ids, uint32_t size);

/* Wants the ids of the bootstrap's communicator `index`, and offers the caller's own. */
muster_status unique_ids_plan(struct unique_ids *ids, size_t index, const struct mesh_part *part,
                              struct exchange_slots *slots, muster_error *error);

/* Sets the ids of `args` from those received. The caller frees them. */
muster_status unique_ids_collect(const struct unique_ids *ids, size_t index,
                                 const struct exchange_slots *slots, struct init_args *args,
                                 muster_error *error);

/* Adds to a timeout's message which groups' ids the late ranks were to bring. */
void unique_ids_name_missing(const struct unique_ids *ids, muster_error *error);

/* Keeps the caller's ids for the next bootstrap. No other rank may have received them. */
void unique_ids_keep(struct unique_ids *ids);

/* Frees the caller's ids. Those from communicator `opened` on went unused, and stop listening. */
void unique_ids_free(struct unique_ids *ids, size_t opened);
