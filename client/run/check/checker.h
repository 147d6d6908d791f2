/*
 * The checker runs this node's tests for --check-nodes. The store names the partners, and each test
 * runs in a child, so that a hung driver cannot hang the launcher.
 */
#pragma once

#include "link/link.h"

struct checker;

/* NULL without memory. */
struct checker *checker_new(struct event_base *base, struct link *link, uint32_t workers);
void checker_free(struct checker *checker); /* Accepts NULL. */

/* Opens the port that partners call, unless it is open. Returns it, or 0 with errno set. */
uint16_t checker_listen(struct checker *checker, bool loopback_only);

/* `store_host` is the numeric address at which this node reaches the store. */
void checker_on_request(struct checker *checker, const Wire__Check *check, const char *store_host,
                        bool gpus_are_free);

/* Ends the test under way, if any, without a result. Accepts NULL. */
void checker_stop(struct checker *checker);
