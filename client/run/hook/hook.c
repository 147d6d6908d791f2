#include "run/hook/hook.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "run/path.h"

/* Declares `symbol` as the text of a file in this folder. */
#define EMBED(symbol, file)                                                                        \
    __asm__(".pushsection .rodata\n" #symbol ":\n"                                                 \
            ".incbin \"" HOOK_FOLDER "/" file "\"\n"                                               \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char symbol[] __attribute__((visibility("hidden")))

EMBED(HOOK_SOURCE, "_muster_hook.py");
EMBED(SITECUSTOMIZE_SOURCE, "sitecustomize.py");

static bool write_file(const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    FILE *file = path_format(path, "%s/%s", folder, name) ? fopen(path, "we") : NULL;
    bool written = file != NULL && fputs(text, file) >= 0;
    return file != NULL && fclose(file) == 0 && written;
}

void hook_install(const char *scratch, char folder[PATH_MAX])
{
    /* PYTHONPATH has no way to quote its separator. */
    if (strchr(scratch, ':') != NULL || !path_format(folder, "%s/muster-hook", scratch) ||
        mkdir(folder, 0700) != 0 || !write_file(folder, "_muster_hook.py", HOOK_SOURCE) ||
        !write_file(folder, "sitecustomize.py", SITECUSTOMIZE_SOURCE)) {
        folder[0] = '\0';
    }
}
