#pragma once

#include "base/parse.h"

/* Whether a worker's last words are those of one that a peer has failed, left or kept waiting. */
bool is_peer_error(struct span words);
