/* Refuses --numa-binding, in a build without hwloc. */
#include "run/hardware/hardware.h"

cpu_set_t *hardware_bind(const struct options *options, uint32_t count, struct text *why)
{
    (void)options;
    (void)count;
    text_fail(why, "--numa-binding: this muster-run was built without hwloc; drop the flag, or "
                   "install hwloc's headers and build again");
    return NULL;
}
