/* Steps in PyTorch's protocol, for seeds. */
#pragma once

#include "proto/tcpstore.h"
#include "tests/fuzz/script.h"

/* Adds a valid request of that kind. */
void script_add_tcpstore(struct script *script, uint8_t tag, enum tcpstore_op op);
