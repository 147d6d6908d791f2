/*
 * A stand-in for Intel's loader, with as many GPUs as STANDIN_XPUS says and an integrated one.
 * STANDIN_ZE_ERROR is what it answers when it starts. STANDIN_FIRST_XPU sets UUIDs apart.
 */
#include <stdint.h>
#include <stdlib.h>

struct properties {
    uint32_t struct_type;
    void *next;
    uint32_t type, vendor, model, flags;
    uint64_t limits[8];
    uint8_t uuid[16];
};

int zeInit(uint32_t flags);
int zeDriverGet(uint32_t *count, void **drivers);
int zeDeviceGet(void *driver, uint32_t *count, void **devices);
int zeDeviceGetProperties(void *device, struct properties *properties);

static char gpus[64]; /* The first is the integrated one. */

int zeInit(uint32_t flags)
{
    enum {
        UNINITIALIZED = 0x78000001
    };
    const char *error = getenv("STANDIN_ZE_ERROR");
    if (error != NULL) {
        return (int)strtol(error, NULL, 0);
    }
    return flags == 1 && getenv("STANDIN_XPUS") != NULL ? 0 : UNINITIALIZED;
}

int zeDriverGet(uint32_t *count, void **drivers)
{
    *count = 1;
    drivers[0] = NULL;
    return 0;
}

int zeDeviceGet(void *driver, uint32_t *count, void **devices)
{
    (void)driver;
    const char *xpus = getenv("STANDIN_XPUS");
    *count = 1 + (xpus != NULL ? (uint32_t)strtoul(xpus, NULL, 10) : 0);
    for (uint32_t i = 0; i < *count; i++) {
        devices[i] = &gpus[i];
    }
    return 0;
}

int zeDeviceGetProperties(void *device, struct properties *properties)
{
    const char *first = getenv("STANDIN_FIRST_XPU");
    properties->flags = device == gpus;
    properties->uuid[0] =
        (uint8_t)((char *)device - gpus + (first != NULL ? strtol(first, NULL, 10) : 0));
    return 0;
}
