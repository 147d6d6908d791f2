/* Copies and frees reference-counted buffers. */
#include "base/blob.h"

#include <string.h>

struct blob *blob_copy(const void *data, size_t size)
{
    struct blob *blob = blob_new(size);
    if (blob != NULL && size > 0) {
        memcpy(blob->data, data, size);
    }
    return blob;
}

void blob_drop(struct blob *blob)
{
    if (blob != NULL && --blob->owners == 0) {
        charge_clear(&blob->charge);
        free(blob);
    }
}
