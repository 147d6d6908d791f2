/* Asks the drivers of NVIDIA, AMD and Intel which GPUs this process can see. */
#include "common/gpus.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/parse.h"
#include "common/subprocess.h"

enum {
    NO_DEVICE = 100, /* CUDA and HIP both use this code. */
    CUDA_STUB_LIBRARY = 34,
    HIP_INVALID_DEVICE = 101,
};

/* The vendors' own libraries know best what CUDA_VISIBLE_DEVICES and its like leave visible. */
static const struct gpu_driver {
    enum vendors vendor;
    const char *libraries[6]; /* File names to try, ended by NULL. */
    const char *init, *count, *device, *bus_id;
    int also_no_device;
    const char *from_pip; /* The variable in which the Python package names a wheel's copy. */
} DRIVERS[] = {
    {NVIDIA,
     {"libcuda.so.1"},
     "cuInit",
     "cuDeviceGetCount",
     "cuDeviceGet",
     "cuDeviceGetPCIBusId",
     CUDA_STUB_LIBRARY,
     NULL},
    /* Only ROCm's development package has the name without a version. */
    {AMD,
     {"libamdhip64.so", "libamdhip64.so.8", "libamdhip64.so.7", "libamdhip64.so.6",
      "libamdhip64.so.5"},
     "hipInit",
     "hipGetDeviceCount",
     "hipDeviceGet",
     "hipDeviceGetPCIBusId",
     HIP_INVALID_DEVICE,
     "_MUSTER_HIP_LIBRARY"},
};

struct gpu_query {
    enum vendors vendors;
    struct phrase library; /* The last one tried, to be blamed for a crash. */
    struct gpus gpus;
};

/* Returns NULL if the library is missing or broken. Only a broken one counts as a failure. */
static void *load(const char *name, struct gpu_query *query)
{
    query->library = phrase_of("%s", name);
    void *library = dlopen(name, RTLD_LAZY);
    const char *error = library == NULL ? dlerror() : NULL;
    size_t length = strlen(name);
    /* The loader's message starts with the bare name only if it did not find the file. */
    if (error != NULL && (strncmp(error, name, length) != 0 || error[length] != ':')) {
        query->gpus.failure = phrase_of("%s cannot be loaded (%s)", name, ESCAPED(error));
    }
    return library;
}

static void ask_driver(const struct gpu_driver *driver, struct gpu_query *query)
{
    const char *from_pip = driver->from_pip != NULL ? parse_env(driver->from_pip) : NULL;
    void *library = from_pip != NULL ? load(from_pip, query) : NULL;
    for (const char *const *name = driver->libraries; *name != NULL && library == NULL; name++) {
        library = load(*name, query);
    }
    if (library == NULL) {
        return;
    }
    query->gpus.asked |= driver->vendor;
    int (*init)(unsigned flags) = NULL;
    int (*get_count)(int *count) = NULL;
    int (*get_device)(int *device, int index) = NULL;
    int (*get_bus_id)(char *id, int size, int device) = NULL;
    *(void **)&init = dlsym(library, driver->init);
    *(void **)&get_count = dlsym(library, driver->count);
    *(void **)&get_device = dlsym(library, driver->device);
    *(void **)&get_bus_id = dlsym(library, driver->bus_id);
    struct gpus *gpus = &query->gpus;
    if (init == NULL || get_count == NULL || get_device == NULL || get_bus_id == NULL) {
        gpus->failure = phrase_of("%s lacks a driver's functions", query->library.chars);
        return;
    }
    int count = 0;
    int error = init(0);
    const char *call = error != 0 ? driver->init : driver->count;
    error = error != 0 ? error : get_count(&count);
    if (error != 0) {
        if (error != NO_DEVICE && error != driver->also_no_device) {
            gpus->failure =
                phrase_of("%s() of %s gave error %d", call, query->library.chars, error);
        }
        return;
    }
    gpus->count = MIN(count, MOST_GPUS);
    for (int i = 0, device = 0; i < gpus->count && get_device(&device, i) == 0; i++) {
        get_bus_id(gpus->bus_ids[i], BUS_ID_SIZE - 1, device);
    }
}

/* The parts of Intel's Level Zero API that we use. The other fields are only padding here. */
enum {
    ZE_GPUS_ONLY = 1,
    ZE_INTEGRATED = 1,
    ZE_DEVICE_PROPERTIES = 0x3,
    ZE_PCI_PROPERTIES = 0x10008,
    ZE_UNINITIALIZED = 0x78000001, /* The loader has found no driver with a device. */
};

struct ze_device_properties {
    uint32_t struct_type;
    void *next;
    uint32_t type, vendor, model, flags;
    uint64_t limits[8];
    uint8_t uuid[UUID_SIZE];
    uint64_t rest[54];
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

static bool open_level_zero(struct level_zero *ze, struct gpu_query *query)
{
    void *library = load("libze_loader.so.1", query);
    if (library == NULL) {
        return false;
    }
    *(void **)&ze->init = dlsym(library, "zeInit");
    *(void **)&ze->get_drivers = dlsym(library, "zeDriverGet");
    *(void **)&ze->get_devices = dlsym(library, "zeDeviceGet");
    *(void **)&ze->get_properties = dlsym(library, "zeDeviceGetProperties");
    *(void **)&ze->get_pci = dlsym(library, "zeDevicePciGetPropertiesExt");
    if (ze->init == NULL || ze->get_drivers == NULL || ze->get_devices == NULL ||
        ze->get_properties == NULL) {
        query->gpus.failure = phrase_of("%s lacks a driver's functions", query->library.chars);
        return false;
    }
    int error = ze->init(ZE_GPUS_ONLY);
    if (error != 0 && error != ZE_UNINITIALIZED) {
        query->gpus.failure =
            phrase_of("zeInit() of %s gave error %#x", query->library.chars, (unsigned)error);
    }
    return error == 0;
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
        gpus->integrated = integrated;
    }
}

/* Like PyTorch, takes one driver's GPUs, and integrated ones only if there are no others. */
static void ask_level_zero(struct gpu_query *query)
{
    struct gpus *gpus = &query->gpus;
    struct level_zero ze;
    void *drivers[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (!open_level_zero(&ze, query) || ze.get_drivers(&count, drivers) != 0) {
        return;
    }
    for (int integrated = 0; integrated <= 1; integrated++) {
        for (uint32_t i = 0; i < count && gpus->count == 0; i++) {
            add_intel_gpus(&ze, drivers[i], integrated, gpus);
        }
    }
}

/* Lists the devices of the driver that has the most, and returns their number. */
static int list_level_zero(struct level_zero *ze, void *devices[MOST_GPUS])
{
    void *drivers[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (!open_level_zero(ze, &(struct gpu_query){0}) || ze->get_drivers(&count, drivers) != 0) {
        return 0;
    }
    uint32_t most = 0;
    for (uint32_t i = 0; i < count; i++) {
        void *own[MOST_GPUS];
        uint32_t found = MOST_GPUS;
        if (ze->get_devices(drivers[i], &found, own) == 0 && found > most) {
            most = found;
            memcpy(devices, own, found * sizeof *own);
        }
    }
    return (int)most;
}

int gpus_count_level_zero(void)
{
    struct level_zero ze;
    void *devices[MOST_GPUS];
    return list_level_zero(&ze, devices);
}

static void ask_vendors(void *data)
{
    struct gpu_query *query = data;
    struct gpus *gpus = &query->gpus;
    for (size_t i = 0; i < LENGTH(DRIVERS) && gpus->count == 0; i++) {
        if ((query->vendors & DRIVERS[i].vendor) != 0) {
            ask_driver(&DRIVERS[i], query);
        }
    }
    if (gpus->count > 0) {
        gpus->failure = (struct phrase){0};
    } else if ((query->vendors & INTEL) != 0 && gpus->failure.chars[0] == '\0') {
        ask_level_zero(query); /* After a failure, the CPU's own graphics would only hide it. */
    }
}

struct gpus gpus_find(enum vendors vendors)
{
    struct gpu_query query = {.vendors = vendors};
    const unsigned timeout_s = 300; /* A driver may first have to wake every GPU. */
    int status = run_in_child(ask_vendors, &query, sizeof query, timeout_s);
    if (status == CHILD_HUNG) {
        return (struct gpus){.failure = phrase_of("%s does not answer", query.library.chars)};
    }
    if (status > 0) {
        const char *how = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it called exit()";
        return (struct gpus){.failure = phrase_of("%s crashed (%s)", query.library.chars, how)};
    }
    return query.gpus;
}

/* The variables by which a user, a launcher or a container's runtime hands out GPUs. */
static const struct gpu_mask {
    enum vendors vendors;
    const char *variable;
} MASKS[] = {
    {NVIDIA_OR_AMD, "CUDA_VISIBLE_DEVICES"},
    {NVIDIA, "NVIDIA_VISIBLE_DEVICES"},
    {AMD, "HIP_VISIBLE_DEVICES"},
    {AMD, "ROCR_VISIBLE_DEVICES"},
    {INTEL, "ZE_AFFINITY_MASK"},
};

struct gpus gpus_find_here(enum vendors vendors)
{
    /* Whoever has hidden every GPU does not care whether their driver works. */
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool hidden = visible != NULL && (visible[0] == '\0' || visible[0] == '-');
    struct gpu_query query = {.vendors = hidden ? vendors & INTEL : vendors};
    ask_vendors(&query);
    return query.gpus;
}

bool gpus_suffice(enum vendors vendor, int count, int ranks)
{
    /* GPUs count as the caller's own if someone chose them for this process. */
    for (size_t i = 0; i < LENGTH(MASKS) && count > 0; i++) {
        const char *mask = (MASKS[i].vendors & vendor) != 0 ? parse_env(MASKS[i].variable) : NULL;
        if (mask != NULL && strcmp(mask, "all") != 0 && strcmp(mask, "void") != 0) {
            return true;
        }
    }
    return count >= MAX(ranks, 1);
}

struct phrase phrase_uuid(const uint8_t uuid[UUID_SIZE])
{
    struct text name = {0};
    for (size_t i = 0; i < UUID_SIZE; i++) {
        text_add(&name, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
    }
    return phrase_of("%s", name.chars);
}

struct phrase gpus_intel_uuid(int index)
{
    struct level_zero ze;
    void *devices[MOST_GPUS];
    struct ze_device_properties device = {.struct_type = ZE_DEVICE_PROPERTIES};
    bool known = index >= 0 && index < list_level_zero(&ze, devices) &&
                 ze.get_properties(devices[index], &device) == 0;
    return known ? phrase_uuid(device.uuid) : (struct phrase){0};
}

struct phrase gpus_nvidia_uuid(int index)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE);
    if (library == NULL) {
        return (struct phrase){0};
    }
    int (*get_device)(int *device, int index) = NULL;
    int (*get_uuid)(uint8_t * uuid, int device) = NULL;
    *(void **)&get_device = dlsym(library, "cuDeviceGet");
    /* The first version gives the whole card's UUID for a MIG slice. */
    *(void **)&get_uuid = dlsym(library, "cuDeviceGetUuid_v2");
    int device = 0;
    uint8_t uuid[UUID_SIZE];
    bool known = get_device != NULL && get_uuid != NULL && get_device(&device, index) == 0 &&
                 get_uuid(uuid, device) == 0;
    dlclose(library);
    return known ? phrase_uuid(uuid) : (struct phrase){0};
}
