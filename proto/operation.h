/* What both ends must know of each operation in muster.proto. */
#pragma once

#include "proto/message.h"

enum {
    READ_LEASE_MS = 500 /* A read lease lasts this long from when the read was sent. */
};

/* Starts the row of operation NAME in a table. */
#define OP(NAME) [WIRE__REQUEST__OP_##NAME]

/*
 * Each right includes those before it. Stored session ids depend on the numbers, so do not change
 * them.
 */
enum right {
    RIGHT_NONE = 0,
    RIGHT_READ = 1,
    RIGHT_WRITE = 2,
    RIGHT_ADMIN = 3
};

/* The right that the sender's token must grant. */
enum right request_right(const Wire__Request *request);

/* Whether running the request twice could differ from running it once. */
bool request_changes_state(const Wire__Request *request);
