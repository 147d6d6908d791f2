#include "server/capacity.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/parse.h"

/* For the journal, listeners, HTTP and clients that have yet to say hello. */
enum {
    SPARE_FILES = 256
};

/* The file holds a number, or "max". */
static uint64_t read_limit(const char *path)
{
    uint64_t bytes = 0;
    struct text why;
    return parse_size(file_phrase(path).chars, &bytes, &why) ? bytes : UINT64_MAX;
}

/* A group is bound by each one above it. A container sees its own as the root. */
static uint64_t group_limit(const char *root, char *group, const char *name)
{
    uint64_t least = UINT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end != NULL; end = strrchr(group, '/')) {
        *end = '\0';
        struct text path = {0};
        text_add(&path, "%s%s/%s", root, group, name);
        uint64_t limit = read_limit(path.chars);
        least = MIN(least, limit);
    }
    return least;
}

static uint64_t control_group_memory(void)
{
    static const char UNIFIED[] = "0::";
    static const char LEGACY[] = ":memory:";
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (groups == NULL) {
        return UINT64_MAX;
    }
    uint64_t least = UINT64_MAX;
    for (char line[TEXT_CAPACITY]; fgets(line, sizeof line, groups) != NULL;) {
        char *legacy = strstr(line, LEGACY);
        uint64_t limit = UINT64_MAX;
        if (strncmp(line, UNIFIED, strlen(UNIFIED)) == 0) {
            limit = group_limit("/sys/fs/cgroup", line + strlen(UNIFIED), "memory.max");
        } else if (legacy != NULL) {
            limit = group_limit("/sys/fs/cgroup/memory", legacy + strlen(LEGACY),
                                "memory.limit_in_bytes");
        }
        least = MIN(least, limit);
    }
    fclose(groups);
    return least;
}

uint64_t capacity_memory(void)
{
    struct rlimit space = {.rlim_cur = RLIM_INFINITY};
    struct rlimit data = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t group = control_group_memory();
    return MIN(MIN(machine, group), MIN(space.rlim_cur, data.rlim_cur));
}

static uint64_t most_files(void)
{
    struct rlimit files = {.rlim_max = INT32_MAX};
    getrlimit(RLIMIT_NOFILE, &files);
    return MIN(files.rlim_max, INT32_MAX);
}

uint64_t capacity_connections(void)
{
    uint64_t files = most_files();
    return files - MIN(files / 2, SPARE_FILES);
}

uint64_t capacity_backlog(void)
{
    return read_limit("/proc/sys/net/core/somaxconn");
}

void capacity_check_connections(uint64_t connections)
{
    if (connections > capacity_connections()) {
        log_line(LOG_WARNING,
                 "--max-connections %" PRIu64 " needs %" PRIu64 " open files but the limit is "
                 "%" PRIu64 ", so clients beyond that must wait; raise it with `ulimit -Hn` or "
                 "LimitNOFILE=",
                 connections, connections + SPARE_FILES, most_files());
    }
}
