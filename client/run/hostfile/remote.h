/*
 * What ssh runs on each host of a hostfile, and what the two ends say to each other:
 *
 *   host, on standard output   a line with its `struct greeting`, then the launcher's output
 *   to its standard input      commands, each an `enum remote_command`, a string and a NUL
 *   after REMOTE_START          a byte for each signal. The end of the input stops the launcher.
 */
#pragma once

#include "proto/address.h"

#define REMOTE_FLAG "--hostfile-remote"

struct greeting {
    struct address endpoint; /* Where the host could run the store. */
    /* Where it saw ssh come from. The name is empty unless that was over a network. */
    struct address client;
};

enum remote_command {
    REMOTE_CHDIR = 'f',
    REMOTE_SETENV = 'v',   /* NAME=VALUE */
    REMOTE_ARGUMENT = 'a', /* The launcher's next argument, from argv[0] on. */
    REMOTE_START = 's',
};

/* False if the line has none. A login shell's start-up files may have begun the line. */
bool remote_parse_greeting(const char *line, struct greeting *greeting);

/* Returns the launcher's exit code. */
int remote_main(void);
