/*
 * The launcher's control socket, by which storectl finds the job on any of its nodes. It passes its
 * user's questions about the job on to the store. Unlike a gateway, it is there between
 * generations.
 */
#pragma once

#include "link/link.h"

struct control;

/* `link` and `job` must outlive it. NULL, with errno set, on failure. */
struct control *control_new(struct event_base *base, struct link *link, const char *job);

/* Accepts NULL. */
void control_free(struct control *control);

/* Call this before the link drops its calls. Accepts NULL. */
void control_hang_up(struct control *control);
