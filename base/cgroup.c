/* Reads control groups' limits from where systemd and container runtimes mount them. */
#include "base/cgroup.h"

#include <stdlib.h>

#include "base/file.h"

#define MOUNT "/sys/fs/cgroup"

/* Combines one group's setting with `so_far`, which is UINT64_MAX until a group has had a value. */
typedef uint64_t group_reader(const char *folder, bool unified, uint64_t so_far);

static struct phrase read_setting(const char *folder, const char *name)
{
    struct text path = {0};
    text_add(&path, "%s/%s", folder, name);
    return file_phrase(path.chars);
}

static uint64_t read_memory(const char *folder, bool unified, uint64_t least)
{
    struct phrase limit = read_setting(folder, unified ? "memory.max" : "memory.limit_in_bytes");
    uint64_t bytes = 0;
    struct text why;
    return parse_size(limit.chars, &bytes, &why) ? MIN(bytes, least) : least;
}

/* Version 2 has "QUOTA PERIOD" in one file. No quota is "max" there, and -1 in version 1. */
static uint64_t read_cpus(const char *folder, bool unified, uint64_t least)
{
    struct phrase limit = read_setting(folder, unified ? "cpu.max" : "cpu.cfs_quota_us");
    char *rest = NULL;
    long long quota = strtoll(limit.chars, &rest, 10);
    long long period =
        strtoll(unified ? rest : read_setting(folder, "cpu.cfs_period_us").chars, NULL, 10);
    return quota > 0 && period > 0 ? MIN((uint64_t)((quota - 1) / period + 1), least) : least;
}

/* Reads the oom_kill count from a file that has a name and a number on each line. */
static uint64_t read_oom_kill_line(const char *path)
{
    static const char NAME[] = "oom_kill ";
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return UINT64_MAX;
    }
    uint64_t kills = UINT64_MAX;
    for (char line[256]; kills == UINT64_MAX && fgets(line, sizeof line, file) != NULL;) {
        if (strncmp(line, NAME, strlen(NAME)) == 0) {
            kills = strtoull(line + strlen(NAME), NULL, 10);
        }
    }
    fclose(file);
    return kills;
}

/* Uses the nearest group that counts kills, since it includes the fewest of other programs. */
static uint64_t read_oom_kills(const char *folder, bool unified, uint64_t nearer)
{
    struct text path = {0};
    text_add(&path, "%s/%s", folder, unified ? "memory.events" : "memory.oom_control");
    return nearer != UINT64_MAX ? nearer : read_oom_kill_line(path.chars);
}

/*
 * Reads the group and each one above it, since all their limits apply. A container sees its own
 * group as the root.
 */
static uint64_t read_up_to_root(const char *root, char *group, bool unified, group_reader *read,
                                uint64_t value)
{
    for (char *end = group + strcspn(group, "\n"); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        struct text folder = {0};
        text_add(&folder, "%s%s", root, group);
        value = read(folder.chars, unified, value);
    }
    return value;
}

static uint64_t read_groups(const char *controller, group_reader *read)
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (groups == NULL) {
        return UINT64_MAX;
    }
    uint64_t value = UINT64_MAX;
    /* Each line is "ID:CONTROLLER,...:GROUP". That of version 2 names no controllers. */
    for (char line[TEXT_CAPACITY]; fgets(line, sizeof line, groups) != NULL;) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group != NULL && *controllers == '\0') {
            value = read_up_to_root(MOUNT, group, true, read, value);
        } else if (group != NULL &&
                   strstr(PHRASE(",%s,", controllers), PHRASE(",%s,", controller)) != NULL) {
            value = read_up_to_root(PHRASE(MOUNT "/%s", controller), group, false, read, value);
        }
    }
    fclose(groups);
    return value;
}

uint64_t cgroup_memory_limit(void)
{
    return read_groups("memory", read_memory);
}

uint64_t cgroup_cpu_limit(void)
{
    return read_groups("cpu", read_cpus);
}

uint64_t cgroup_oom_kills(void)
{
    uint64_t kills = read_groups("memory", read_oom_kills);
    kills = kills != UINT64_MAX ? kills : read_oom_kill_line("/proc/vmstat");
    return kills != UINT64_MAX ? kills : 0;
}
