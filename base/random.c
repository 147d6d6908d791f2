/* Gets random bytes from getrandom(). */
#include "base/random.h"

#include <sys/random.h>

void random_fill(void *out, size_t size)
{
    /* With valid arguments, only a signal can cut the call short. */
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)out + done, size - done, 0);
        done += got > 0 ? (size_t)got : 0;
    }
}
