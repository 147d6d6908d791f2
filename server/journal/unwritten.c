/* Lets the server link until the core has these. */
#include "server/core/journal.h"

#define WEAK __attribute__((weak))
#pragma GCC diagnostic ignored "-Wunused-parameter"

WEAK bool core_load(struct core *core, const struct batch *records, struct text *why)
{
    return true;
}
WEAK bool core_wants_commit(const struct core *core)
{
    return false;
}
WEAK bool core_seal(struct core *core, struct batch *changes)
{
    return true;
}
WEAK void core_committed(struct core *core)
{
}
WEAK void core_freeze(struct core *core, const char *reason)
{
}
WEAK bool core_snapshot(struct core *core, struct batch *records)
{
    return true;
}
