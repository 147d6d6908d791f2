/*
 * Markers tell the launchers on a host that a standing store was listening at an address just now,
 * so that none takes its port while it restarts.
 *
 * A marker is an empty file in a folder that all users share. Its name holds the address, and its
 * modification time says when the store was last alive.
 */
#pragma once

#include "proto/ip.h"

enum {
    MARKER_REFRESH_MS = 5000,
    MARKER_LIFETIME_MS = 60 * 1000,
    MARKER_FOLDERS = 2,
};

struct marker {
    struct ip_port address;
    int fds[MARKER_FOLDERS];
};

void marker_init(struct marker *marker, struct ip_port address);

/* Makes its files, or brings them up to date. False, with errno set, if no folder takes one. */
bool marker_refresh(struct marker *marker);

/* Closes the files but does not remove them, since they must outlive the store. */
void marker_close(struct marker *marker);

/*
 * Whether listening on `endpoints`, or on every address if that is NULL, would take `port` from a
 * store whose marker is fresh. If so, `why` says that.
 */
bool marker_find(const struct endpoints *endpoints, uint16_t port, struct text *why);
