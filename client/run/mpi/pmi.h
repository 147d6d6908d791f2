/* The parser of PMI-1 requests, which are lines of KEY=VALUE words. It is fed with bytes. */
#pragma once

#include "proto/frame.h"

/* The limits that the launcher announces. As in MPICH, each counts a NUL. */
enum {
    PMI_NAME_SIZE = 256,
    PMI_KEY_SIZE = 64,
    PMI_VALUE_SIZE = 1024,
    PMI_LINE_SIZE = 2048,
};

enum pmi_command {
    PMI_INIT,
    PMI_GET_MAXES,
    PMI_GET_APPNUM,
    PMI_GET_MY_KVSNAME,
    PMI_GET_UNIVERSE_SIZE,
    PMI_PUT,
    PMI_GET,
    PMI_BARRIER_IN,
    PMI_FINALIZE,
    PMI_ABORT,
    PMI_PUBLISH_NAME,
    PMI_UNPUBLISH_NAME,
    PMI_LOOKUP_NAME,
    PMI_SPAWN, /* It spans many lines, and comes once, after the last. */
};

/* Its strings are in the reader, and last until the next pmi_read(). */
struct pmi_request {
    enum pmi_command command;
    const char *key;   /* Of a put or a get. */
    const char *value; /* Of a put. */
    int version;       /* Of an init. */
    int exit_code;     /* Of an abort. */
};

enum pmi_result {
    PMI_READY,
    PMI_NEEDS_MORE,
    PMI_TOO_LONG, /* The line, its key or its value is too long. */
    PMI_MALFORMED,
};

/* Start one with `= {0}`. It is of no more use after a failure. */
struct pmi_reader {
    char line[PMI_LINE_SIZE];
    size_t length;
    bool in_spawn;
    int spawns, spawns_so_far; /* MPI_Comm_spawn_multiple() sends a block for each program. */
};

/* Takes the next request off the front of `input`. */
enum pmi_result pmi_read(struct pmi_reader *reader, struct frame *input,
                         struct pmi_request *request);
