/* Takes the place of this folder in a build without libcurl. */
#include "server/journal/etcd/etcd.h"

struct journal *etcd_journal_new(const struct etcd_config *config, const char *address,
                                 struct text *why)
{
    (void)config;
    (void)address;
    text_fail(why, "--etcd: this musterd was built without libcurl; use the Debian package or the "
                   "image, or install libcurl's headers and build it again");
    return NULL;
}
