/* A core with small limits, and four clients that play a script against it in virtual time. */
#pragma once

#include "server/core/core.h"
#include "tests/fuzz/script.h"

enum {
    ACTORS = 4,
    /* Stands for the id of the latest generation, which no mutation could guess. */
    LATEST_GENERATION = 1,
};

/* A tag's lowest two bits are the actor, and the next four the cue. Others mean CUE_FRAME. */
enum cue {
    CUE_FRAME,   /* Sends the payload as a frame. */
    CUE_BYTES,   /* Sends it bare. */
    CUE_HANG_UP, /* The next bytes open another connection. */
    CUE_WAIT,    /* Lets time pass: the square of the payload's first byte, in milliseconds. */
    CUE_BURST,   /* As CUE_FRAME, but no reply is taken before the next step. */
};

#define TAG(actor, cue) ((uint8_t)((actor) | (cue) << 2))

struct actor {
    struct peer peer;
    struct frame_reader reader;
};

struct stage {
    struct core *core;
    uint64_t now_ms, generation;
    struct actor actors[ACTORS];
    struct arena arena;
    struct batch journal; /* All that the core has committed. */
    bool tampered;        /* Its state holds replies and messages that no core wrote. */
};

void stage_open(struct stage *stage, enum core_durability durability);
void stage_play(struct stage *stage, struct step step);

/* Hangs up, outlasts ordinary leases and jobs, and frees the core. */
void stage_close(struct stage *stage);

/* For one that no actor has spoken to. */
void stage_free(struct stage *stage);

script_typing stage_typing;
