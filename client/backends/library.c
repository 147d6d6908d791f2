#include "backends/library.h"

#include <dlfcn.h>

#include "base/parse.h"

static void *open_file(const struct library *library, struct text *why)
{
    const char *chosen[LENGTH(library->files)] = {parse_env(library->variable)};
    const char *const *files = chosen[0] != NULL ? chosen : library->files;
    const int passes[] = {RTLD_NOLOAD, 0};
    for (size_t pass = 0; pass < LENGTH(passes); pass++) {
        for (size_t i = 0; i < LENGTH(chosen) && files[i] != NULL; i++) {
            void *handle = dlopen(files[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE | passes[pass]);
            if (handle != NULL) {
                return handle;
            }
            const char *cause = dlerror();
            if (i == 0 && cause != NULL) {
                text_fail(why, "%s", ESCAPED(cause));
            }
        }
    }
    return NULL;
}

muster_status library_load(const struct library *library, void *table, muster_error *error)
{
    struct text why = {0};
    void *handle = open_file(library, &why);
    if (handle == NULL) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "cannot load %s (%s); put it on the library path or name its file in %s",
                         library->title, why.chars, library->variable);
    }
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < library->symbol_count && status == MUSTER_OK; i++) {
        const struct symbol *symbol = &library->symbols[i];
        void *address = dlsym(handle, symbol->name);
        memcpy((char *)table + symbol->offset, &address, sizeof address);
        if (address == NULL && !symbol->optional) {
            status = error_set(error, MUSTER_UNSUPPORTED,
                               "this %s has no %s; install a newer one, or name its file in %s",
                               library->title, symbol->name, library->variable);
        }
    }
    dlclose(handle);
    return status;
}
