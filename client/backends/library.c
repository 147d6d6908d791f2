/* Finds a vendor's library, loads it with dlopen(), and looks up its functions. */
#include "backends/library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/file.h"

struct library_search {
    const struct library *library;
    const char *name;
    struct text path;
};

static bool is_in(struct library_search *search, struct span folder, const char *below)
{
    search->path = (struct text){0};
    text_add(&search->path, "%.*s/%s%s%s", (int)folder.length, folder.chars, below,
             below[0] != '\0' ? "/" : "", search->name);
    return file_is_regular(search->path.chars);
}

static bool is_in_wheels(struct library_search *search, struct span nvidia)
{
    const char *const *below = search->library->wheel_folders;
    for (size_t i = 0; i < LENGTH(search->library->wheel_folders) && below[i] != NULL; i++) {
        if (is_in(search, nvidia, below[i])) {
            return true;
        }
    }
    return false;
}

static struct span parent_of(struct span path)
{
    const char *slash = memrchr(path.chars, '/', path.length);
    return (struct span){path.chars, slash != NULL ? (size_t)(slash - path.chars) : 0};
}

/* Looks in the folder of `file`, and in the other wheels if that folder is nvidia/NAME/lib. */
static bool is_beside(struct library_search *search, const char *file)
{
    struct span folder = parent_of((struct span){file, strlen(file)});
    struct span nvidia = parent_of(parent_of(folder));
    return (folder.length > 0 && is_in(search, folder, "")) ||
           (nvidia.length > 0 && is_in_wheels(search, nvidia));
}

/* Looks in pip's nvidia/ folders, which the Python package lists in this variable. */
static bool is_from_pip(struct library_search *search)
{
    const char *rest = getenv("_MUSTER_NVIDIA_PATH");
    while (rest != NULL && *rest != '\0') {
        struct span folder = {rest, strcspn(rest, ":")};
        if (folder.length > 0 && is_in_wheels(search, folder)) {
            return true;
        }
        rest += folder.length + (rest[folder.length] == ':' ? 1 : 0);
    }
    return false;
}

/* Pip's copy goes before the system's, which a later `import torch` would be stuck with. */
static const char *locate(struct library_search *search)
{
    const char *beside = search->library->beside;
    bool found = (beside != NULL && is_beside(search, beside)) || is_from_pip(search);
    return found ? search->path.chars : search->name;
}

static void *open_file(const struct library *library, struct text *why)
{
    const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    const char *chosen[LENGTH(library->files)] = {parse_env(library->variable)};
    const char *const *files = chosen[0] != NULL ? chosen : library->files;
    void *handle = NULL;
    for (size_t i = 0; i < LENGTH(chosen) && files[i] != NULL && handle == NULL; i++) {
        handle = dlopen(files[i], flags | RTLD_NOLOAD);
    }
    for (size_t i = 0; i < LENGTH(chosen) && files[i] != NULL && handle == NULL; i++) {
        struct library_search search = {.library = library, .name = files[i]};
        handle = dlopen(files == chosen ? files[i] : locate(&search), flags);
        const char *cause = handle == NULL && i == 0 ? dlerror() : NULL;
        if (cause != NULL) {
            text_add_escaped(why, cause, strlen(cause));
        }
    }
    return handle;
}

muster_status library_load(const struct library *library, void *table, muster_error *error)
{
    struct text why = {0};
    void *handle = open_file(library, &why);
    if (handle == NULL) {
        return error_set(error, MUSTER_UNSUPPORTED,
                         "cannot load %s (%s); %sput it on the library path or name its file in %s",
                         library->title, why.chars,
                         library->wheel != NULL ? PHRASE("pip install %s, ", library->wheel) : "",
                         library->variable);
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

const char *library_file(const struct library *library, const void *table)
{
    void *address = NULL;
    memcpy(&address, (const char *)table + library->symbols[0].offset, sizeof address);
    Dl_info info;
    return dladdr(address, &info) != 0 ? info.dli_fname : "";
}
