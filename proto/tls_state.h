/* For whatever uses OpenSSL inside a host program. tls_context.c readies it. */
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
