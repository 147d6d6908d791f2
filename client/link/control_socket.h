/* What a launcher and storectl must agree on about the launcher's control socket. */
#pragma once

#include <unistd.h>

#include "base/text.h"
#include "proto/message.h"

/*
 * Returns the start of the socket's name, which random digits follow. Anybody can take an abstract
 * name, so both ends check the other's user.
 */
static inline struct phrase control_socket_prefix(void)
{
    return phrase_of("@muster-control-%u-", (unsigned)geteuid());
}

/* Returns the field in which a query names its job, or NULL if it has none. */
static inline char **request_subject(const Wire__Request *request)
{
    switch (request->op_case) {
    case WIRE__REQUEST__OP_STATUS:
        return request->status->no_jobs ? NULL : &request->status->job;
    case WIRE__REQUEST__OP_EVENTS:
        return &request->events->job;
    case WIRE__REQUEST__OP_LINKS:
        return &request->links->job;
    case WIRE__REQUEST__OP_INSPECT:
        return &request->inspect->job;
    default:
        return NULL;
    }
}

/* Whether a launcher forwards the request to its store: a query, or an act on its running job. */
static inline bool request_is_forwarded(const Wire__Request *request)
{
    if (request->op_case == WIRE__REQUEST__OP_INTERVENE) {
        Wire__Intervene__Kind kind = request->intervene->kind;
        return kind == WIRE__INTERVENE__KIND__HOLD || kind == WIRE__INTERVENE__KIND__RELEASE ||
               kind == WIRE__INTERVENE__KIND__EVICT || kind == WIRE__INTERVENE__KIND__ABORT;
    }
    return request_subject(request) != NULL || request->op_case == WIRE__REQUEST__OP_NODES;
}
