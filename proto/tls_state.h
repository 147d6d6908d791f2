/* Makes it safe to use OpenSSL inside a host program. tls_context.c implements it. */
#pragma once

#include "proto/tls.h"

/*
 * Call these around each use of OpenSSL. They hold off a fork, whose child would inherit OpenSSL's
 * locks taken, and OpenSSL's clean-up at exit, after which tls_enter() fails. They also preserve
 * the thread's error queue, which may be the host program's.
 */
bool tls_enter(void);
void tls_leave(void);

/* The reason for the latest of OpenSSL's errors. */
const char *tls_reason(void);
