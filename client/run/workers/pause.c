/* Stops and continues the keeper's descendants with SIGSTOP and SIGCONT. */
#include "run/workers/pause.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"

bool pause_is_on(const struct pause *pause)
{
    return clock_now_ms() >= pause->until_ms;
}

/* Returns whether it found a new one, which may have forked just before. */
static bool stop_descendants(struct pause *pause)
{
    size_t known = pause->stopped.count;
    struct processes descendants = process_descendants();
    for (size_t i = 0; i < descendants.count; i++) {
        const struct process *each = &descendants.items[i];
        if (each->state == 'T' || each->state == 't') {
            continue;
        }
        kill(each->pid, SIGSTOP);
        if (!pids_hold(&pause->stopped, each->pid)) {
            pids_add(&pause->stopped, each->pid);
        }
    }
    free(descendants.items);
    return pause->stopped.count > known;
}

static void continue_descendants(struct pause *pause)
{
    struct processes descendants = process_descendants();
    for (size_t i = 0; i < descendants.count; i++) {
        if (pids_hold(&pause->stopped, descendants.items[i].pid)) {
            kill(descendants.items[i].pid, SIGCONT);
        }
    }
    free(descendants.items);
    pause->stopped.count = 0;
}

int pause_enforce(struct pause *pause)
{
    if (pause_is_on(pause)) {
        while (stop_descendants(pause)) {
        }
        return -1;
    }
    if (pause->stopped.count > 0) {
        continue_descendants(pause);
    }
    return pause->until_ms == UINT64_MAX ? -1 : (int)MIN(clock_left_ms(pause->until_ms), INT_MAX);
}
