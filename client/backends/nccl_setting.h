/* NCCL's settings, which come from the environment or from nccl.conf. */
#pragma once

#include "base/text.h"

/* The value that NCCL will see for a name such as "NCCL_COMM_ID". Empty if there is none. */
struct phrase nccl_setting(const char *name);
