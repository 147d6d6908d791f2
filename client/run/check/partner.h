/* A blocking connection to the other node of a test. */
#pragma once

#include "run/check/tester.h"

struct partner {
    int fd;
    bool leads; /* True at the end that dialled. */
    uint32_t patience_ms;
};

/* Dials the partner or waits for its call, and lets nobody else in. */
bool partner_meet(struct partner *partner, const struct test_request *request, struct text *why);

/* Each fails once nothing has moved for `patience_ms`. */
bool partner_send(const struct partner *partner, const void *data, size_t size, struct text *why);
bool partner_receive(const struct partner *partner, void *data, size_t size, struct text *why);
