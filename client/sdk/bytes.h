/* Copies a reply's values into memory that the caller owns. */
#pragma once

#include "common/error.h"
#include "proto/message.h"

muster_status bytes_copy(ProtobufCBinaryData from, muster_bytes *bytes, muster_error *error);

/* Allocates `count` items and room for `size` bytes, which it returns. NULL without memory. */
uint8_t *list_allocate(muster_list *list, size_t count, size_t size);

muster_status list_copy(const ProtobufCBinaryData *from, size_t count, muster_list *list,
                        muster_error *error);

/*
 * Readers for io_call(): of a reply's only value into muster_bytes, and of all into a muster_list.
 */
muster_status read_value(const Wire__Reply *reply, void *bytes, muster_error *error);
muster_status read_values(const Wire__Reply *reply, void *list, muster_error *error);

muster_status error_bad_reply(muster_error *error);

static inline ProtobufCBinaryData wire_view(muster_view view)
{
    return wire_bytes(view.data, view.size);
}

/* Returns an array that borrows the views' bytes. The caller frees it. NULL without memory. */
ProtobufCBinaryData *wire_views(const muster_view *views, size_t count);
