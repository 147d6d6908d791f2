/* Embeds the hook's Python files in muster-run, and writes them out for the workers. */
#include "run/hook/hook.h"

#include <errno.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "run/os/path.h"

/* Assembles the name and then the text of a file of this folder, each with a NUL. */
#define EMBED(file) ".asciz \"" file "\"\n.incbin \"" HOOK_FOLDER "/" file "\"\n.byte 0\n"

/* clang-format off */
__asm__(".pushsection .rodata\n"
        "HOOK_SOURCES:\n"
        EMBED("_muster_groups.py")
        EMBED("_muster_gpus.py")
        EMBED("_muster_handover.py")
        EMBED("_muster_hook.py")
        EMBED("_muster_imports.py")
        EMBED("_muster_patches.py")
        EMBED("_muster_preload.py")
        EMBED("_muster_probe.py")
        EMBED("_muster_protocol.py")
        EMBED("_muster_sampler.py")
        EMBED("_muster_seeds.py")
        EMBED("_muster_stacks.py")
        EMBED("_muster_standby.py")
        EMBED("sitecustomize.py")
        ".byte 0\n"
        ".popsection");
/* clang-format on */
extern const char HOOK_SOURCES[] __attribute__((visibility("hidden")));

enum {
    WORDS_BEFORE_SCRIPT = 4 /* As in: env bash -e script. Later files are the script's data. */
};

/* A file appears whole, since several workers may write it while another reads it. */
static bool write_if_missing(const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    if (!path_format(path, "%s/%s", folder, name) || !path_format(draft, "%s.%d", path, getpid())) {
        return false;
    }
    if (access(path, F_OK) == 0) {
        return true;
    }
    FILE *file = fopen(draft, "we");
    bool written = file != NULL && fputs(text, file) >= 0;
    return file != NULL && fclose(file) == 0 && written && rename(draft, path) == 0;
}

bool hook_write(const char *folder)
{
    bool written = mkdir(folder, S_IRWXU) == 0 || errno == EEXIST;
    for (const char *name = HOOK_SOURCES; *name != '\0' && written;) {
        const char *text = name + strlen(name) + 1;
        written = write_if_missing(folder, name, text);
        name = text + strlen(text) + 1;
    }
    return written;
}

/* Whether a wrapper script would act otherwise if PYTHONPATH were no longer empty. */
static bool tests_python_path(const struct command *command)
{
    static const char TEST[] = "\\$\\{PYTHONPATH:?([+=]|-[^}])|-[nz] +\"?\\$\\{?PYTHONPATH";
    regex_t test;
    if (parse_env("PYTHONPATH") != NULL || regcomp(&test, TEST, REG_EXTENDED | REG_NOSUB) != 0) {
        return false;
    }
    bool found = false;
    /* The script is the program, an argument, or the file that an argument names. */
    for (char **word = command->words; *word != NULL && !found; word++) {
        const char *path = word == command->words ? command->path : *word;
        char script[64 * 1024];
        size_t size = 0;
        if (word < command->words + WORDS_BEFORE_SCRIPT && file_is_regular(path)) {
            file_read(path, script, sizeof script - 1, &size);
        }
        script[size] = '\0';
        found = (strstr(script, "PYTHONPATH") != NULL && regexec(&test, script, 0, NULL, 0) == 0) ||
                regexec(&test, *word, 0, NULL, 0) == 0;
    }
    regfree(&test);
    return found;
}

void hook_install(const struct command *command, const char *scratch, char folder[PATH_MAX])
{
    /* PYTHONPATH has no way to quote its separator. */
    if (strchr(scratch, ':') != NULL || tests_python_path(command) ||
        !path_format(folder, "%s/muster-hook", scratch) || !hook_write(folder)) {
        folder[0] = '\0';
    }
}
