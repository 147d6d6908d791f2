/* The child that runs one test with one partner. It is muster-run itself, under another name. */
#pragma once

#include "run/os/listeners.h"

#define TESTER_NAME "muster-check"

struct test_request {
    uint64_t secret; /* Only the two partners have it. */
    bool dials, gpus_are_free;
    uint32_t workers;           /* How many this node starts. */
    struct address partner;     /* The address to dial, if `dials` is set. */
    struct listeners listeners; /* The child inherits these sockets. */
};

struct test_result {
    uint64_t latency_ns;
    uint64_t bytes_per_second; /* 0 after a failure. */
    bool used_nccl;
    struct phrase failure; /* The words that follow the node's name in a sentence. */
};

/* Reads a request from the socket that is its standard input, and writes the result there. */
_Noreturn void tester_main(void);
