#include "common/gpus.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/macros.h"
#include "common/apart.h"

/* The vendors' own libraries know best what CUDA_VISIBLE_DEVICES and its like leave visible. */
static const struct driver {
    const char *library, *init, *count, *device, *bus_id;
} DRIVERS[] = {
    {"libcuda.so.1", "cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetPCIBusId"},
    {"libamdhip64.so", "hipInit", "hipGetDeviceCount", "hipDeviceGet", "hipDeviceGetPCIBusId"},
};

static void ask_driver(const struct driver *driver, struct gpus *gpus)
{
    void *library = dlopen(driver->library, RTLD_LAZY);
    if (library == NULL) {
        return;
    }
    int (*init)(unsigned flags) = NULL;
    int (*get_count)(int *count) = NULL;
    int (*get_device)(int *device, int index) = NULL;
    int (*get_bus_id)(char *id, int size, int device) = NULL;
    *(void **)&init = dlsym(library, driver->init);
    *(void **)&get_count = dlsym(library, driver->count);
    *(void **)&get_device = dlsym(library, driver->device);
    *(void **)&get_bus_id = dlsym(library, driver->bus_id);
    int count = 0;
    if (init == NULL || get_count == NULL || get_device == NULL || get_bus_id == NULL ||
        init(0) != 0 || get_count(&count) != 0) {
        return;
    }
    gpus->count = MIN(count, MOST_GPUS);
    for (int i = 0, device = 0; i < gpus->count && get_device(&device, i) == 0; i++) {
        get_bus_id(gpus->bus_ids[i], BUS_ID_SIZE - 1, device);
    }
}

/* What we use of Level Zero, Intel's interface. The rest of each struct is only given room. */
enum {
    ZE_GPUS_ONLY = 1,
    ZE_INTEGRATED = 1,
    ZE_DEVICE_PROPERTIES = 0x3,
    ZE_PCI_PROPERTIES = 0x10008,
};

struct ze_device_properties {
    uint32_t struct_type;
    void *next;
    uint32_t type, vendor, model, flags;
    uint64_t rest[64];
};

struct ze_pci_properties {
    uint32_t struct_type;
    void *next;
    uint32_t domain, bus, device, function;
    uint64_t rest[2];
};

struct level_zero {
    int (*init)(uint32_t flags);
    int (*get_drivers)(uint32_t *count, void **drivers);
    int (*get_devices)(void *driver, uint32_t *count, void **devices);
    int (*get_properties)(void *device, struct ze_device_properties *properties);
    int (*get_pci)(void *device, struct ze_pci_properties *properties);
};

static bool open_level_zero(struct level_zero *ze)
{
    void *library = dlopen("libze_loader.so.1", RTLD_LAZY);
    if (library == NULL) {
        return false;
    }
    *(void **)&ze->init = dlsym(library, "zeInit");
    *(void **)&ze->get_drivers = dlsym(library, "zeDriverGet");
    *(void **)&ze->get_devices = dlsym(library, "zeDeviceGet");
    *(void **)&ze->get_properties = dlsym(library, "zeDeviceGetProperties");
    *(void **)&ze->get_pci = dlsym(library, "zeDevicePciGetPropertiesExt");
    return ze->init != NULL && ze->get_drivers != NULL && ze->get_devices != NULL &&
           ze->get_properties != NULL && ze->init(ZE_GPUS_ONLY) == 0;
}

static void add_intel_gpus(const struct level_zero *ze, void *driver, bool integrated,
                           struct gpus *gpus)
{
    void *devices[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (ze->get_devices(driver, &count, devices) != 0) {
        return;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct ze_device_properties device = {.struct_type = ZE_DEVICE_PROPERTIES};
        if (ze->get_properties(devices[i], &device) != 0 ||
            ((device.flags & ZE_INTEGRATED) != 0) != integrated) {
            continue;
        }
        struct ze_pci_properties pci = {.struct_type = ZE_PCI_PROPERTIES};
        if (ze->get_pci != NULL && ze->get_pci(devices[i], &pci) == 0) {
            snprintf(gpus->bus_ids[gpus->count], BUS_ID_SIZE, "%04x:%02x:%02x.%x", pci.domain,
                     (uint8_t)pci.bus, (uint8_t)pci.device, (uint8_t)pci.function);
        }
        gpus->count++;
    }
}

/* Like PyTorch, takes one driver's GPUs, and integrated ones only for want of others. */
static void ask_level_zero(struct gpus *gpus)
{
    struct level_zero ze;
    void *drivers[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (!open_level_zero(&ze) || ze.get_drivers(&count, drivers) != 0) {
        return;
    }
    for (int integrated = 0; integrated <= 1; integrated++) {
        for (uint32_t i = 0; i < count && gpus->count == 0; i++) {
            add_intel_gpus(&ze, drivers[i], integrated, gpus);
        }
    }
}

int gpus_count_level_zero(void)
{
    struct level_zero ze;
    void *drivers[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (!open_level_zero(&ze) || ze.get_drivers(&count, drivers) != 0) {
        return 0;
    }
    uint32_t most = 0;
    for (uint32_t i = 0; i < count; i++) {
        void *devices[MOST_GPUS];
        uint32_t found = MOST_GPUS;
        if (ze.get_devices(drivers[i], &found, devices) == 0) {
            most = MAX(most, found);
        }
    }
    return (int)most;
}

struct census {
    enum vendors vendors;
    struct gpus gpus;
};

static void ask_vendors(void *data)
{
    struct census *census = data;
    struct gpus *gpus = &census->gpus;
    for (size_t i = 0;
         i < LENGTH(DRIVERS) && (census->vendors & NVIDIA_OR_AMD) != 0 && gpus->count == 0; i++) {
        ask_driver(&DRIVERS[i], gpus);
    }
    if ((census->vendors & INTEL) != 0 && gpus->count == 0) {
        ask_level_zero(gpus);
    }
}

struct gpus gpus_find(enum vendors vendors)
{
    struct census census = {.vendors = vendors};
    run_apart(ask_vendors, &census, sizeof census);
    return census.gpus;
}
