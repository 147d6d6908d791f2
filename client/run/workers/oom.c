/* Follows the cgroup's count of OOM kills, and matches each with a worker's death. */
#include "run/workers/oom.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "run/os/process.h"

enum {
    LOOK_EVERY_MS = 1000
};

/* SIGKILL stays pending until the process is reaped. A zombie's other threads may still be dying.
 */
static bool is_being_killed(pid_t pid)
{
    char status[4096] = "";
    file_read(PHRASE("/proc/%d/status", pid), status, sizeof status - 1, &(size_t){0});
    bool is_dead =
        strstr(status, "\nState:\tZ") != NULL && strstr(status, "\nThreads:\t1\n") != NULL;
    return !is_dead && process_has_signal_in(pid, "ShdPnd", SIGKILL);
}

static bool any_is_being_killed(void)
{
    struct processes descendants = process_descendants();
    bool found = false;
    for (size_t i = 0; i < descendants.count && !found; i++) {
        found = is_being_killed(descendants.items[i].pid);
    }
    free(descendants.items);
    return found;
}

/*
 * Writes off the kills that were counted a whole period ago, unless a victim is still dying: one
 * with much memory takes longer.
 */
static void on_look_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct oom_watch *watch = argument;
    if (watch->settled < watch->seen && !any_is_being_killed()) {
        watch->settled = watch->seen;
    }
    watch->seen = cgroup_oom_kills();
    timer_start(&watch->timer, LOOK_EVERY_MS);
}

void oom_watch_start(struct oom_watch *watch, struct event_base *base)
{
    watch->seen = watch->settled = cgroup_oom_kills();
    evtimer_assign(&watch->timer, base, on_look_due, watch);
    timer_start(&watch->timer, LOOK_EVERY_MS);
}

void oom_watch_stop(struct oom_watch *watch)
{
    evtimer_del(&watch->timer);
}

static struct phrase describe_limit(void)
{
    const uint64_t mib = 1 << 20;
    const uint64_t gib = 1 << 30;
    uint64_t limit = cgroup_memory_limit();
    if (limit >= (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE)) {
        return phrase_of("%s", "");
    }
    return phrase_of(" (the memory limit is %.4g %s)",
                     (double)limit / (double)(limit < gib ? mib : gib),
                     limit < gib ? "MiB" : "GiB");
}

void oom_explain(struct oom_watch *watch, int status, struct phrase *cause)
{
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    bool lost_child = WIFEXITED(status) && WEXITSTATUS(status) == 128 + SIGKILL;
    if ((killed || lost_child) && cgroup_oom_kills() > watch->settled) {
        watch->settled++;
        *cause =
            phrase_of("%swas killed by the OOM killer%s",
                      killed ? "" : "exited with code 137, as its child ", describe_limit().chars);
    }
}
