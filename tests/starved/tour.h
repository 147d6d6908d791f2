/* Two ranks use every part of the SDK once, and stop at the first error. */
#pragma once

#include "tests/support/harness.h"

/* Whether both got to the end. A wrong answer, or an error that memory cannot explain, is fatal. */
bool tour(const struct store *store);
