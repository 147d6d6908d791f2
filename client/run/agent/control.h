/*
 * The launcher's control socket lets storectl find the job on any of its nodes. It forwards its
 * user's questions about the job to the store. Unlike a gateway, it stays open between generations.
 */
#pragma once

#include "link/link.h"

struct control;

/* `link` and `job` must outlive it. NULL, with errno set, on failure. */
struct control *control_new(struct event_base *base, struct link *link, const char *job);

/* Accepts NULL. */
void control_free(struct control *control);

/* Closes every connection. Call this before the link drops its calls. Accepts NULL. */
void control_hang_up(struct control *control);
