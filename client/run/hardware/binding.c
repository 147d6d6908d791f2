/* Implements --numa-binding with hwloc. */
#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>

#include "common/gpus.h"
#include "run/hardware/hardware.h"

/* The NUMA node nearest to a GPU, or NULL. */
static hwloc_obj_t node_of_gpu(hwloc_topology_t topology, const char *bus_id, hwloc_cpuset_t near)
{
    struct phrase path = phrase_of("/sys/bus/pci/devices/%s/local_cpus", bus_id);
    for (char *at = path.chars; *at != '\0'; at++) {
        *at = (char)tolower(*at);
    }
    if (hwloc_linux_read_path_as_cpumask(path.chars, near) != 0) {
        return NULL;
    }
    return hwloc_get_next_obj_covering_cpuset_by_type(topology, near, HWLOC_OBJ_NUMANODE, NULL);
}

/* Finds each worker's NUMA node: that of its GPU. Without GPUs, the workers are spread evenly. */
static void find_homes(hwloc_topology_t topology, hwloc_obj_t *homes, uint32_t count,
                       hwloc_cpuset_t scratch)
{
    struct gpus gpus = gpus_find(ANY_VENDOR);
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(topology);
    int nodes = hwloc_get_nbobjs_inside_cpuset_by_type(topology, all, HWLOC_OBJ_NUMANODE);
    for (uint32_t i = 0; i < count; i++) {
        hwloc_obj_t home = NULL;
        if (gpus.count > 0) {
            home = node_of_gpu(topology, gpus.bus_ids[i % (uint32_t)gpus.count], scratch);
        }
        if (home == NULL) {
            home = hwloc_get_obj_inside_cpuset_by_type(topology, all, HWLOC_OBJ_NUMANODE,
                                                       i * (uint32_t)nodes / count);
        }
        homes[i] = home != NULL ? home : hwloc_get_root_obj(topology);
    }
}

/* A worker's index among those on the same NUMA node, and their number. */
struct share {
    uint32_t index, count;
};

static struct share share_of(hwloc_obj_t *homes, uint32_t count, uint32_t worker)
{
    struct share share = {.count = 1};
    for (uint32_t i = 0; i < count; i++) {
        if (i != worker && homes[i] == homes[worker]) {
            share.index += i < worker ? 1 : 0;
            share.count++;
        }
    }
    return share;
}

/* Adds the CPUs of the objects of one type inside `home`, from the `first` until the `end`. */
static void add_parts(hwloc_topology_t topology, hwloc_obj_t home, hwloc_obj_type_t type,
                      uint32_t first, uint32_t end, hwloc_cpuset_t cpus)
{
    for (uint32_t i = first; i < end; i++) {
        hwloc_obj_t part = hwloc_get_obj_inside_cpuset_by_type(topology, home->cpuset, type, i);
        hwloc_bitmap_or(cpus, cpus, part->cpuset);
    }
}

static bool choose_cpus(hwloc_topology_t topology, enum binding binding, hwloc_obj_t home,
                        struct share share, hwloc_cpuset_t cpus, struct text *why)
{
    hwloc_obj_type_t type = binding == BIND_EXCLUSIVE ? HWLOC_OBJ_CORE : HWLOC_OBJ_L3CACHE;
    int found = hwloc_get_nbobjs_inside_cpuset_by_type(topology, home->cpuset, type);
    uint32_t parts = (uint32_t)MAX(found, 0);
    hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, home);
    hwloc_bitmap_zero(cpus);
    if (binding == BIND_EXCLUSIVE) {
        if (parts < share.count) {
            return text_fail(why,
                             "--numa-binding: %u workers cannot have %u core%s to themselves; "
                             "start fewer, or use --numa-binding=node",
                             share.count, parts, PLURAL(parts));
        }
        add_parts(topology, home, type, share.index * parts / share.count,
                  (share.index + 1) * parts / share.count, cpus);
    } else if (binding == BIND_CORE_COMPLEX && parts > 0) {
        add_parts(topology, home, type, share.index % parts, share.index % parts + 1, cpus);
    } else {
        hwloc_bitmap_copy(cpus,
                          (binding == BIND_SOCKET && package != NULL ? package : home)->cpuset);
    }
    return true;
}

static bool bind_all(hwloc_topology_t topology, const struct options *options, cpu_set_t *sets,
                     uint32_t count, hwloc_cpuset_t cpus, struct text *why)
{
    bool is_read = hwloc_topology_load(topology) == 0 &&
                   hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_PROCESS) == 0;
    /* A task that srun or mpirun has bound has its share of the node already. */
    bool is_alone = is_read && options->per_task &&
                    !hwloc_bitmap_isincluded(hwloc_topology_get_allowed_cpuset(topology), cpus);
    if (!is_read ||
        hwloc_topology_restrict(topology, cpus, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS) != 0) {
        return text_fail(why,
                         "--numa-binding: cannot read this machine's layout (%s); drop the flag",
                         strerror(errno));
    }
    hwloc_obj_t homes[MOST_PROCESSES];
    find_homes(topology, homes, count, cpus);
    for (uint32_t i = 0; i < count; i++) {
        struct share share = is_alone ? (struct share){.count = 1} : share_of(homes, count, i);
        if (!choose_cpus(topology, options->binding, homes[i], share, cpus, why)) {
            return false;
        }
        hwloc_cpuset_to_glibc_sched_affinity(topology, cpus, &sets[i], sizeof sets[i]);
    }
    return true;
}

cpu_set_t *hardware_bind(const struct options *options, uint32_t count, struct text *why)
{
    if (count > MOST_PROCESSES) {
        text_fail(why, "--numa-binding serves at most %d workers on a node", MOST_PROCESSES);
        return NULL;
    }
    hwloc_topology_t topology = NULL;
    cpu_set_t *sets = calloc(count, sizeof *sets);
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    bool bound = false;
    if (sets != NULL && cpus != NULL && hwloc_topology_init(&topology) == 0) {
        bound = bind_all(topology, options, sets, count, cpus, why);
        hwloc_topology_destroy(topology);
    } else {
        text_fail(why, "out of memory");
    }
    hwloc_bitmap_free(cpus);
    if (!bound) {
        free(sets);
        return NULL;
    }
    return sets;
}
