/* Implements the functions of muster/types.h for statuses, errors and the version. */
#include "base/macros.h"
#include "muster/types.h"

int muster_error_rank(const muster_error *error, int index)
{
    for (int i = 0; i < error->run_count && index >= 0; i++) {
        if (index < error->runs[i].count) {
            return error->runs[i].first + index * error->runs[i].stride;
        }
        index -= error->runs[i].count;
    }
    return -1;
}

const char *muster_status_name(muster_status status)
{
#define NAME(status) [status] = #status
    static const char *const NAMES[] = {
        NAME(MUSTER_OK),          NAME(MUSTER_INVALID),         NAME(MUSTER_TIMEOUT),
        NAME(MUSTER_PEER_LOST),   NAME(MUSTER_MISMATCH),        NAME(MUSTER_PEER_FAILED),
        NAME(MUSTER_ABORTED),     NAME(MUSTER_STALE),           NAME(MUSTER_NOT_FOUND),
        NAME(MUSTER_CONFLICT),    NAME(MUSTER_TOO_LARGE),       NAME(MUSTER_DENIED),
        NAME(MUSTER_UNAVAILABLE), NAME(MUSTER_OUTCOME_UNKNOWN), NAME(MUSTER_STATE_LOST),
        NAME(MUSTER_INTERRUPTED), NAME(MUSTER_NO_MEMORY),       NAME(MUSTER_PROTOCOL),
        NAME(MUSTER_UNSUPPORTED), NAME(MUSTER_BACKEND_FAILED),
    };
    return (size_t)status < LENGTH(NAMES) ? NAMES[status] : "an unknown status";
}

const char *muster_version(void)
{
#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define VERSION(major, minor, patch) SPELL(major, minor, patch)
    return VERSION(MUSTER_VERSION_MAJOR, MUSTER_VERSION_MINOR, MUSTER_VERSION_PATCH);
}
