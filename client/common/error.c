/* Fills in a muster_error's status, message and ranks. */
#include "common/error.h"

#include <assert.h>

static_assert(sizeof((muster_error *)0)->message == TEXT_CAPACITY, "a text fills a message");

muster_status error_set(muster_error *error, muster_status status, const char *format, ...)
{
    if (error == NULL) {
        return status;
    }
    struct text text = {0}; /* An argument may be the old message. */
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    struct text safe = {0}; /* An argument may hold a store's or a library's raw text. */
    text_add_printable(&safe, text.chars);
    *error = (muster_error){.status = status};
    memcpy(error->message, safe.chars, sizeof error->message);
    return status;
}

muster_status error_copy(muster_error *error, const muster_error *from)
{
    if (error != NULL && error != from) {
        *error = *from;
    }
    return from->status;
}

void error_blame(muster_error *error, const struct ranks *ranks)
{
    if (error == NULL) {
        return;
    }
    error->rank_count = (int32_t)ranks->count;
    error->run_count = (int)MIN(ranks->run_count, LENGTH(error->runs));
    for (int i = 0; i < error->run_count; i++) {
        const struct run *run = &ranks->runs[i];
        error->runs[i] = (muster_rank_run){run->first, run->count, run->stride};
    }
}
