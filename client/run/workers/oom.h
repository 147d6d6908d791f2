/*
 * Tells a kill by the kernel's OOM killer from any other SIGKILL. The kernel only counts its kills,
 * so each explains one death, and only one that follows at once.
 */
#pragma once

#include "base/text.h"
#include "link/timer.h"

struct oom_watch {
    struct event timer;
    uint64_t seen;    /* The count of kills at the last look. */
    uint64_t settled; /* How many kills have explained a death, or are too old to. */
};

void oom_watch_start(struct oom_watch *watch, struct event_base *base);
void oom_watch_stop(struct oom_watch *watch);

/* If the OOM killer is behind this wait status of a worker, replaces `cause` with that. */
void oom_explain(struct oom_watch *watch, int status, struct phrase *cause);
