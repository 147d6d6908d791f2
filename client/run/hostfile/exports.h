/* Chooses the environment variables that are exported to the hosts. */
#pragma once

#include <event2/buffer.h>

#include "base/text.h"

/* Writes a REMOTE_SETENV for each. `named` is the value of --export, or NULL. */
bool exports_write(const char *named, struct evbuffer *out, struct text *why);
