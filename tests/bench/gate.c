/* Starts and ends many workers together. A gate is a file, which is shut while it is locked. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/bench/bench.h"

static void pass(const struct options *options, int gate)
{
    if (options->gates == NULL) {
        return;
    }
    report(options, json_pack("{sf}", "arrived_at", seconds_now()));
    int fd = open(PHRASE("%s/%d", options->gates, gate), O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) != 0) {
        die("cannot wait at gate %d in %s: %s", gate, QUOTED(options->gates), strerror(errno));
    }
    close(fd);
}

void gate_start(const struct options *options)
{
    pass(options, 0);
}

void gate_finish(const struct options *options)
{
    pass(options, 1);
}
