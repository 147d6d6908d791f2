/* A stand-in for NVIDIA's driver library, with as many GPUs as STANDIN_GPUS says. */
#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int index);
int cuDeviceGetPCIBusId(char *id, int size, int device);

int cuInit(unsigned flags)
{
    return flags == 0 ? 0 : 1;
}

int cuDeviceGetCount(int *count)
{
    const char *gpus = getenv("STANDIN_GPUS");
    *count = gpus != NULL ? (int)strtol(gpus, NULL, 10) : 0;
    return 0;
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return 0;
}

int cuDeviceGetPCIBusId(char *id, int size, int device)
{
    snprintf(id, (size_t)size, "FFFF:%02X:00.0", device);
    return 0;
}
