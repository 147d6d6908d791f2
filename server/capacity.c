/* Reads the system's limits on memory, open files and listen backlogs. */
#include "server/capacity.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/parse.h"

/* Descriptors kept for the journal, listeners, HTTP and clients that have yet to say hello. */
enum {
    SPARE_FILES = 256
};

uint64_t capacity_memory(void)
{
    struct rlimit space = {.rlim_cur = RLIM_INFINITY};
    struct rlimit data = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t group = cgroup_memory_limit();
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
    uint64_t length = 0;
    struct text why;
    bool known = parse_size(file_phrase("/proc/sys/net/core/somaxconn").chars, &length, &why);
    return known ? length : UINT64_MAX;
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
