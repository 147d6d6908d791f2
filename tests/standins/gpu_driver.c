/*
 * A stand-in for NVIDIA's driver library and for AMD's, with as many GPUs as STANDIN_GPUS says.
 * STANDIN_CUDA_ERROR is what NVIDIA's answers when it starts; a negative one is a signal to die of.
 * The first number in CUDA_VISIBLE_DEVICES says which GPU is the first. Only its UUID shows that.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int index);
int cuDeviceGetPCIBusId(char *id, int size, int device);
int cuDeviceGetUuid_v2(unsigned char *uuid, int device);
int hipInit(unsigned flags);
int hipGetDeviceCount(int *count) __attribute__((alias("cuDeviceGetCount")));
int hipDeviceGet(int *device, int index) __attribute__((alias("cuDeviceGet")));
int hipDeviceGetPCIBusId(char *id, int size, int device)
    __attribute__((alias("cuDeviceGetPCIBusId")));

int hipInit(unsigned flags)
{
    return flags == 0 ? 0 : 1;
}

int cuInit(unsigned flags)
{
    const char *setting = getenv("STANDIN_CUDA_ERROR");
    int error = setting != NULL ? (int)strtol(setting, NULL, 10) : 0;
    if (error < 0) {
        raise(-error);
    }
    return flags == 0 ? error : 1;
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

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    const char *first = getenv("CUDA_VISIBLE_DEVICES");
    memset(uuid, 0xab, 15);
    uuid[15] = (unsigned char)(device + (first != NULL ? strtol(first, NULL, 10) : 0));
    return 0;
}
