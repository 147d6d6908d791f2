/* Lets the launchers of one host keep out of each other's way, with nothing to clean up. */
#pragma once

/*
 * Holds `name` until the returned descriptor is closed or the process ends. -1, with errno set,
 * on failure: EADDRINUSE if it is held already.
 */
int reserve(const char *name);
