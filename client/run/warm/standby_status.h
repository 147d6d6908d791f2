/* In the launcher: what the keeper reports of its standbys. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/text.h"

enum {
    LONGEST_STANDBY_NOTE = 400,
    REMEMBERED_NOTES = 32,
};

/* It goes through a pipe in one piece. */
struct standby_report {
    bool is_warm;
    char note[LONGEST_STANDBY_NOTE + 1]; /* For the user, or empty. */
};

/* Start one with its pipe, or -1. */
struct standby_status {
    int fd;
    bool is_warm;
    struct event readable, *changed;
    uint64_t said[REMEMBERED_NOTES]; /* Hashes, as every standby tends to say the same. */
    size_t said_count;
};

/* With NULL for `changed`, it stops. */
void standby_status_watch(struct XX, struct event_base *base, struct event *changed);
