/* Opens any number of communicators with one exchange. */
#pragma once

#include "sdk/comm.h"
#include "sdk/slots.h"

struct bootstrap {
    muster_group *parent;
    const char *name;
    uint64_t deadline_ms;
    struct comm_options options;

    const muster_layout *layout;
    bool is_mesh;    /* Or else the layout is just `parent`. */
    uint32_t wanted; /* As for mesh_plan(). */
    /* For each part of the caller's plan; none if it has no cell. Equal groups share one. */
    muster_group *groups[MOST_PARTS];

    muster_comm *comms[MOST_PARTS]; /* The result, in order and not yet kept. */
    size_t comm_count;
};

/* Every member of the parent calls it. Whatever fails, no peer is left waiting. */
muster_status bootstrap_run(struct bootstrap *bootstrap, muster_error *error);

/* Never 0. */
uint64_t nonce_new(void);
uint64_t nonce_read(muster_view offered);
