/* Shorthands for tests that write and read the messages of muster.proto. */
#pragma once

#include "proto/message.h"

/* A Wire__Type with some of its fields, until the end of the block. Strings left out are NULL. */
#define MESSAGE(Type, type, ...)                                                                   \
    (&(Wire__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&wire__##type##__descriptor), __VA_ARGS__})

static inline Wire__Code code_of(const Wire__Reply *reply)
{
    return reply->error != NULL ? reply->error->code : WIRE__CODE__OK;
}
