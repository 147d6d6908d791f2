/* Reads control groups' limits from where systemd and container runtimes mount them. */
#include "base/cgroup.h"

#include <stdlib.h>

#include "base/file.h"

#define MOUNT "/sys/fs/cgroup"

/* Reads one group's own limit, or gives UINT64_MAX. */
typedef uint64_t limit_reader(const char *folder, bool unified);

static struct phrase read_setting(const char *folder, const char *name)
{
    struct text path = {0};
    text_add(&path, "%s/%s", folder, name);
    return file_phrase(path.chars);
}

static uint64_t read_memory(const char *folder, bool unified)
{
    struct phrase limit = read_setting(folder, unified ? "memory.max" : "memory.limit_in_bytes");
    uint64_t bytes = 0;
    struct text why;
    return parse_size(limit.chars, &bytes, &why) ? bytes : UINT64_MAX;
}

/* Version 2 has "QUOTA PERIOD" in one file. No quota is "max" there, and -1 in version 1. */
static uint64_t read_cpus(const char *folder, bool unified)
{
    struct phrase limit = read_setting(folder, unified ? "cpu.max" : "cpu.cfs_quota_us");
    char *rest = NULL;
    long long quota = strtoll(limit.chars, &rest, 10);
    long long period =
        strtoll(unified ? rest : read_setting(folder, "cpu.cfs_period_us").chars, NULL, 10);
    return quota > 0 && period > 0 ? (uint64_t)((quota - 1) / period + 1) : UINT64_MAX;
}

/* A group is bound by each one above it. A container sees its own as the root. */
static uint64_t least_up_to_root(const char *root, char *group, bool unified, limit_reader *read)
{
    uint64_t least = UINT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        struct text folder = {0};
        text_add(&folder, "%s%s", root, group);
        uint64_t limit = read(folder.chars, unified);
        least = MIN(least, limit);
    }
    return least;
}

static uint64_t least_limit(const char *controller, limit_reader *read)
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (groups == NULL) {
        return UINT64_MAX;
    }
    uint64_t least = UINT64_MAX;
    /* Each line is "ID:CONTROLLER,...:GROUP". That of version 2 names no controllers. */
    for (char line[TEXT_CAPACITY]; fgets(line, sizeof line, groups) != NULL;) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        uint64_t limit = UINT64_MAX;
        if (group != NULL && *controllers == '\0') {
            limit = least_up_to_root(MOUNT, group, true, read);
        } else if (group != NULL &&
                   strstr(PHRASE(",%s,", controllers), PHRASE(",%s,", controller)) != NULL) {
            limit = least_up_to_root(PHRASE(MOUNT "/%s", controller), group, false, read);
        }
        least = MIN(least, limit);
    }
    fclose(groups);
    return least;
}

uint64_t cgroup_memory_limit(void)
{
    return least_limit("memory", read_memory);
}

uint64_t cgroup_cpu_limit(void)
{
    return least_limit("cpu", read_cpus);
}
