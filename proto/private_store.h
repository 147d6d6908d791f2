/*
 * What a launcher tells its private store. These are real-time signals, because a scheduler may
 * send any of the usual ones to every process of a job.
 */
#pragma once

#include <signal.h>

/* Stop once the last client has gone. */
#define PRIVATE_STORE_DRAIN SIGRTMIN

/* Drain, and take no new launcher: the store will end with its own after the grace period. */
#define PRIVATE_STORE_CLOSE (SIGRTMIN + 1)
