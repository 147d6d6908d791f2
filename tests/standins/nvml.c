/*
 * A stand-in for NVML's fabric queries. STANDIN_FABRIC has a word for each GPU: its cluster's UUID
 * as one repeated byte, its clique, its state and its status, as in "7:1:3:0"; or "crash" or
 * "hang". It writes at the offsets of nvml.h, and so shares no declaration with the code that it
 * tests.
 */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    NO_PERMISSION = 4,
    VERSION_MISMATCH = 25,
    FABRIC_INFO_V2 = 0x02000024
};

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, char **device);
int nvmlDeviceGetGpuFabricInfoV(char *device, uint8_t *info);

static char *gpus[8];
static unsigned gpu_count;

int nvmlInit_v2(void)
{
    static char words[256];
    const char *given = getenv("STANDIN_FABRIC");
    strncpy(words, given != NULL ? given : "", sizeof words - 1);
    if (strcmp(words, "crash") == 0) {
        raise(SIGKILL);
    }
    if (strcmp(words, "hang") == 0) {
        sigset_t all;
        sigfillset(&all);
        sigsuspend(&all);
    }
    for (char *rest = words; rest != NULL && gpu_count < 8;) {
        gpus[gpu_count++] = strsep(&rest, " ");
    }
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = gpu_count;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, char **device)
{
    *device = gpus[index];
    return strchr(*device, ':') != NULL ? 0 : NO_PERMISSION;
}

int nvmlDeviceGetGpuFabricInfoV(char *device, uint8_t *info)
{
    if (memcmp(info, &(uint32_t){FABRIC_INFO_V2}, 4) != 0) {
        return VERSION_MISMATCH;
    }
    memset(info + 4, (int)strtol(device, &device, 10), 16);
    memcpy(info + 24, &(uint32_t){(uint32_t)strtol(device + 1, &device, 10)}, 4);
    info[28] = (uint8_t)strtol(device + 1, &device, 10);
    memcpy(info + 20, &(uint32_t){(uint32_t)strtol(device + 1, &device, 10)}, 4);
    return 0;
}
