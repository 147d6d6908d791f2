/* Reads, in the launcher, what the keeper reports about its standbys. */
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
    char note[LONGEST_STANDBY_NOTE + 1]; /* A message for the user, or empty. */
};

/* Start one with its pipe, or -1. */
struct standby_status {
    int fd;
    bool is_warm;
    struct event readable, *changed;
    /* Hashes of printed notes, since all standbys tend to send the same. */
    uint64_t said[REMEMBERED_NOTES];
    size_t said_count;
};

/* Makes `changed` active whenever `is_warm` changes. With NULL for `changed`, it stops watching. */
void standby_status_watch(struct standby_status *status, struct event_base *base,
                          struct event *changed);
