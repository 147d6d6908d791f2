/* Which variables travel to the hosts. */
#pragma once

#include <event2/buffer.h>

#include "base/text.h"

/* Writes an order for each. `named` is the value of --export, or NULL. */
bool exports_write(const char *named, struct evbuffer *out, struct text *why);
