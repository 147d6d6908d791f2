/* The file of --etcd-login-file: one line of USER:PASSWORD. */
#pragma once

#include <jansson.h>

#include "base/text.h"

/* Returns the request that trades them for a token. `why` never shows the file's contents. */
json_t *login_read(const char *path, struct text *why);
