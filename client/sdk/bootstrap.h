/* Opens any number of communicators with one round trip to the store. */
#pragma once

#include "sdk/comm.h"
#include "sdk/slots.h"

struct bootstrap {
    muster_group *parent;
    const char *name;
    uint64_t deadline_ms;
    struct comm_options options;

    const muster_layout *layout;
    bool is_mesh;    /* If false, the layout is one axis over `parent`. */
    uint32_t wanted; /* The axes that get a communicator, as for mesh_plan(). */
    /*
     * The group of each part of the caller's plan, if it has a cell. Equal groups share one
     * communicator.
     */
    muster_group *groups[MOST_PARTS];

    /* The result, in opening order. The caller must comm_keep() each. */
    muster_comm *comms[MOST_PARTS];
    size_t comm_count;
};

/* Every member of the parent calls it. Whatever fails, no peer is left waiting. */
muster_status bootstrap_run(struct bootstrap *bootstrap, muster_error *error);

/* A nonce is a random number, never 0, by which members name one bootstrap to each other. */
uint64_t nonce_new(void);
uint64_t nonce_read(muster_view offered);
