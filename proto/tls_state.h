/* Shared by tls_context.c, which readies OpenSSL, and tls.c, which runs connections. */
#pragma once

#include "proto/tls.h"

/*
 * Brackets each use of OpenSSL. That keeps it apart from a fork, whose child would inherit
 * OpenSSL's locks taken, and from OpenSSL's clean-up at exit, after which tls_enter() fails. The
 * thread's queue of errors, which may be the host program's, is left as it was.
 */
bool tls_enter(void);
void tls_leave(void);

/* The reason for the latest of OpenSSL's errors. */
const char *tls_reason(void);
