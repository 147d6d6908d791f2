/* Recognises the errors of a worker that failed only because a peer did. */
#pragma once

#include "base/parse.h"

/* Returns whether a worker's last output says that a peer has failed, left or kept it waiting. */
bool is_peer_error(struct span words);
