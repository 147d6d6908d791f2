/* The files of page/, which embed.cmake turns into C. */
#pragma once

#include <stddef.h>

struct asset {
    const char *path;
    const char *content_type;
    const unsigned char *data;
    size_t size;
};

extern const struct asset ASSETS[]; /* The last has no path. */
