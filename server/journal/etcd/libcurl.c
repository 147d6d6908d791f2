/* Loads libcurl with dlopen(). */
#include "server/journal/etcd/libcurl.h"

#include <dlfcn.h>

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

bool libcurl_load(struct libcurl *curl, struct text *why)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define FIND(name) found = found && find(library, "curl_" #name, &curl->name);
    LIBCURL_FUNCTIONS(FIND)
#undef FIND
    if (!found) {
        return text_fail(why, "--etcd needs libcurl (%s); install the package libcurl4", dlerror());
    }
    CURLcode code = curl->global_init(CURL_GLOBAL_DEFAULT);
    return code == CURLE_OK ||
           text_fail(why, "libcurl cannot start: %s", curl->easy_strerror(code));
}
