#include "base/blob.h"

void blob_drop(struct blob *blob)
{
    if (blob != NULL && --blob->owners == 0) {
        free(blob);
    }
}
