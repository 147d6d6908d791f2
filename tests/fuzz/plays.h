/* Scripts for a stage that between them make every kind of request succeed. */
#pragma once

#include "tests/fuzz/stage.h"

void plays_each(void (*take)(const struct script *script));
