/* Lists the errors that gloo, NCCL, MPI and PyTorch print on a rank that is not at fault. */
#include "run/diagnosis/peer_errors.h"

bool is_peer_error(struct span words)
{
    static const char *const SIGNS[] = {
        "gloo/transport/",
        "Connection closed by peer",
        "op.preamble.length",
        "failed to pass monitoredBarrier",
        "collective operation timeout",
        "collective operation timed out",
        "NCCL operation timed out",
        "watchdog detected operation timeout",
        "UniqueId from [0]",
        "nccl_storekey_",
        "ncclRemoteError",
        "remote process exited",
        "NCCL communicator was aborted",
        "Received a dump signal due to a collective timeout",
        "peer process has unexpectedly disconnected",
        "Connection reset by remote peer",
        "An error occurred in Socket closed",
        "Communication error with rank",
    };
    for (size_t i = 0; i < LENGTH(SIGNS) && words.length > 0; i++) {
        if (memmem(words.chars, words.length, SIGNS[i], strlen(SIGNS[i])) != NULL) {
            return true;
        }
    }
    return false;
}
