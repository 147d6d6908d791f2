/* Reads a file that may be on a stalled file server, in a way that can be given up. */
#pragma once

#include <stddef.h>

/*
 * Returns a non-blocking pipe that a thread fills with at most `most` bytes of a regular file, or
 * with none if there is no such file. Closing the pipe abandons the read. Returns -1 on failure.
 */
int fetch_start(const char *path, size_t most);
