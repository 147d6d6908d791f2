#include "run/hook/hook.h"

#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "run/path.h"

struct hook_source {
    const char *name, *text;
};

/* Declares `symbol` as a file of this folder. */
#define EMBED(symbol, file)                                                                        \
    __asm__(".pushsection .rodata\n" #symbol "_TEXT:\n"                                            \
            ".incbin \"" HOOK_FOLDER "/" file "\"\n"                                               \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char symbol##_TEXT[] __attribute__((visibility("hidden")));                       \
    static const struct hook_source symbol = {file, symbol##_TEXT}

EMBED(GROUPS, "_muster_groups.py");
EMBED(HANDOVER, "_muster_handover.py");
EMBED(HOOK, "_muster_hook.py");
EMBED(IMPORTS, "_muster_imports.py");
EMBED(PATCHES, "_muster_patches.py");
EMBED(PRELOAD, "_muster_preload.py");
EMBED(PROBE, "_muster_probe.py");
EMBED(SAMPLER, "_muster_sampler.py");
EMBED(SEEDS, "_muster_seeds.py");
EMBED(STACKS, "_muster_stacks.py");
EMBED(STANDBY, "_muster_standby.py");
EMBED(WIRE, "_muster_protocol.py");
EMBED(SITECUSTOMIZE, "sitecustomize.py");

enum {
    WORDS_BEFORE_SCRIPT = 4 /* As in: env bash -e script. Later files are the script's data. */
};

static bool write_file(const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    FILE *file = path_format(path, "%s/%s", folder, name) ? fopen(path, "we") : NULL;
    bool written = file != NULL && fputs(text, file) >= 0;
    return file != NULL && fclose(file) == 0 && written;
}

static bool write_sources(const char *folder)
{
    static const struct hook_source *const SOURCES[] = {
        &GROUPS,   &HOOK,    &PROBE,   &SAMPLER, &STACKS, &WIRE,   &SITECUSTOMIZE,
        &HANDOVER, &IMPORTS, &PATCHES, &PRELOAD, &SEEDS,  &STANDBY};
    bool written = true;
    for (size_t i = 0; i < LENGTH(SOURCES) && written; i++) {
        written = write_file(folder, SOURCES[i]->name, SOURCES[i]->text);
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
        !path_format(folder, "%s/muster-hook", scratch) || mkdir(folder, 0700) != 0 ||
        !write_sources(folder)) {
        folder[0] = '\0';
    }
}
