/* Lists the backends, and finds one by name. */
#include "backends/backend.h"

#include <strings.h>

#include "base/parse.h"

const struct backend *const BACKENDS[] = {&BACKEND_NCCL, &BACKEND_XCCL, &BACKEND_UCC,
                                          &BACKEND_STORE};
const size_t BACKEND_COUNT = LENGTH(BACKENDS);

bool backend_find(const char *name, const struct backend **backend, struct text *why)
{
    struct span span = span_trimmed(name, strlen(name));
    struct phrase word = phrase_escaped(span.chars, span.length, "");
    *backend = NULL;
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        *backend = strcasecmp(word.chars, BACKENDS[i]->name) == 0 ? BACKENDS[i] : *backend;
    }
    if (*backend != NULL || strcasecmp(word.chars, "auto") == 0) {
        return true;
    }
    text_fail(why, "there is no backend %s; use auto", QUOTED(name));
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        text_add(why, "%s%s", i + 1 < BACKEND_COUNT ? ", " : " or ", BACKENDS[i]->name);
    }
    return false;
}
