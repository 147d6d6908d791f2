#include "storectl/input.h"

#include "base/array.h"

bool input_read(FILE *file, ProtobufCBinaryData *bytes)
{
    size_t capacity = 0;
    while (ARRAY_RESERVE(bytes->data, capacity, bytes->len + BUFSIZ)) {
        size_t size = fread(bytes->data + bytes->len, 1, capacity - bytes->len, file);
        if (size == 0) {
            return ferror(file) == 0;
        }
        bytes->len += size;
    }
    return false;
}
