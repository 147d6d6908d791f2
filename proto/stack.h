/* The lines of a worker's stack, as muster.proto's Stack describes them. */
#pragma once

#include "proto/message.h"

static inline bool stack_line_has(ProtobufCBinaryData line, const char *part)
{
    return line.len > 0 && memmem(line.data, line.len, part, strlen(part)) != NULL;
}

static inline bool stack_line_starts_thread(ProtobufCBinaryData line)
{
    return line.len > 0 && line.data[line.len - 1] == ':';
}

/* Whether the line is in Python itself or an installed package, and not in the user's own code. */
static inline bool stack_line_is_in_a_library(ProtobufCBinaryData line)
{
    return (line.len > 0 && line.data[0] == '<') || stack_line_has(line, "-packages/") ||
           stack_line_has(line, "/lib/python3") || stack_line_has(line, "/lib64/python3");
}
