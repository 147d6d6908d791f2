/*
 * The launcher's control socket lets storectl find the job on any of its nodes. It forwards its
 * user's requests about the job to the store. Unlike a gateway, it stays open between generations.
 */
#pragma once

#include "link/link.h"

struct control;

/* What these point to must outlive the control socket. */
struct control_config {
    struct event_base *base;
    struct link *link;
    struct link_config store; /* For further sessions with the store of `link`. */
    const char *job;
    struct event *acted; /* Made active when control_is_acting() may have turned false. */
};

/* NULL, with errno set, on failure. */
struct control *control_new(const struct control_config *config);

/* Whether storectl awaits the outcome of an intervention, which takes seconds at most. Accepts
 * NULL. */
bool control_is_acting(const struct control *control);

/* Accepts NULL. */
void control_free(struct control *control);

/* Closes every connection. Call this before the link drops its calls. Accepts NULL. */
void control_hang_up(struct control *control);
