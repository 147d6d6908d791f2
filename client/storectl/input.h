#pragma once

#include <stdio.h>

#include "proto/message.h"

/* Reads to the end, into `bytes`, which starts empty and is the caller's to free. Sets errno. */
bool input_read(FILE *file, ProtobufCBinaryData *bytes);
