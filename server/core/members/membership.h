/* The requests by which sessions come to hold ranks, report on them and give them up. */
#pragma once

#include "server/core/call.h"

void membership_join(struct call *call, const Wire__Request *request);
void membership_attach(struct call *call, const Wire__Request *request);
void membership_leave(struct call *call, const Wire__Request *request);
void membership_mark(struct call *call, const Wire__Request *request);
void membership_sample(struct call *call, const Wire__Request *request);
void membership_abort(struct call *call, const Wire__Request *request);
void membership_ping(struct call *call, const Wire__Request *request);
