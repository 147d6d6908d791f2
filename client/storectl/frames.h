/* Prints a worker's stack in as many lines as there is room for. */
#pragma once

#include "storectl/screen.h"

/*
 * Prints the `most_lines` most telling frames, each with the number left out after it. The first
 * that differs from `other`, which may be NULL, is among them. Returns whether that was all.
 */
bool frames_print(const Wire__Stack *stack, const Wire__Stack *other, size_t most_lines,
                  int indent);
