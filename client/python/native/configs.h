/* The configs that a mesh shares with layouts and communicators, each from several arguments. */
#pragma once

#include "convert.h"

muster_layout_config take_layout_config(struct py_call *call);
muster_comm_config take_comm_config(struct py_call *call);
