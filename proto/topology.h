/* Reading a Join's topology: labels from the widest to the narrowest, with slashes between. */
#pragma once

#include <string.h>

/* A source that ends in this has given the last label, which is an NVLink domain. */
#define NVLINK_SOURCE "NVML"

/* The end of `topology` that names its NVLink domain, or "". */
static inline const char *topology_nvlink_domain(const char *topology, const char *source)
{
    size_t length = strlen(source);
    if (length < strlen(NVLINK_SOURCE) ||
        strcmp(source + length - strlen(NVLINK_SOURCE), NVLINK_SOURCE) != 0) {
        return "";
    }
    const char *slash = strrchr(topology, '/');
    return slash != NULL ? slash + 1 : topology;
}

/* How many labels the two start with in common. */
static inline unsigned topology_shared_labels(const char *a, const char *b)
{
    unsigned shared = 0;
    while (*a != '\0' && *b != '\0') {
        size_t length = strcspn(a, "/");
        if (strcspn(b, "/") != length || memcmp(a, b, length) != 0) {
            break;
        }
        shared++;
        a += length + (a[length] == '/');
        b += length + (b[length] == '/');
    }
    return shared;
}
