/* Decides whether the program runs under Python, and finds the file to execute. */
#include "run/config/command.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/parse.h"
#include "run/os/path.h"
#include "run/os/template.h"

enum {
    MOST_PYTHON_WORDS = 5 /* Before the program: python -u -c RUN_PATH START_METHOD. */
};

/*
 * For --run-path. torchrun runs the script in a multiprocessing child of its own, so sys.path
 * starts with torchrun's folder, which is Python's, and the child's start method is the default.
 */
static char RUN_PATH[] = "import os, sys\n"
                         "if sys.path[0] == '': sys.path[0] = os.path.dirname(sys.executable)\n"
                         "import faulthandler, multiprocessing, runpy\n"
                         "faulthandler.enable()\n"
                         "multiprocessing.set_start_method(sys.argv[1])\n"
                         "del sys.argv[:2]\n"
                         "runpy.run_path(sys.argv[0], run_name='__main__')";

static int explain(const char *name, int error, struct text *why)
{
    if (error == EACCES) {
        text_fail(why, "cannot run %s: permission denied; make it executable with chmod +x",
                  QUOTED(name));
    } else if (error != ENOENT) {
        text_fail(why, "cannot run %s: %s; check its path", QUOTED(name), strerror(error));
    } else if (strchr(name, '/') == NULL && access(name, F_OK) == 0) {
        text_fail(why, "cannot run %s: it is not in PATH; for the file here, put ./ before it",
                  QUOTED(name));
    } else {
        text_fail(why, "cannot run %s: no such file; check its name and folder", QUOTED(name));
    }
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

/* As under torchrun, a file is Python unless it says otherwise. */
static bool looks_like_python(const char *name)
{
    const char *dot = strrchr(name, '.');
    if (dot != NULL && (strcmp(dot, ".py") == 0 || strcmp(dot, ".pyc") == 0)) {
        return true;
    }
    struct stat file;
    char path[PATH_MAX];
    if (stat(name, &file) != 0 || !S_ISREG(file.st_mode)) {
        return path_format(path, "%s/__main__.py", name) && access(path, F_OK) == 0;
    }
    char start[256] = "";
    bool readable = file_read(name, start, sizeof start - 1, &(size_t){0}) == 0;
    start[strcspn(start, "\n")] = '\0';
    if (strncmp(start, "#!", 2) == 0) {
        return strstr(start, "python") != NULL;
    }
    return readable && strncmp(start, "\177ELF", 4) != 0;
}

static int find_python(char path[PATH_MAX], struct text *why)
{
    const char *chosen = parse_env("PYTHON_EXEC");
    if (chosen != NULL) {
        int error = path_find_executable(chosen, path);
        int code = error != 0 ? explain(chosen, error, why) : 0;
        if (code != 0) {
            text_fail(why, "PYTHON_EXEC: %s", why->chars);
        }
        return code;
    }
    /* Like torchrun, a muster-run in a virtual environment uses that environment's Python. */
    if ((path_of_sibling("../pyvenv.cfg", path) && path_of_sibling("python3", path)) ||
        path_find_executable("python3", path) == 0 || path_find_executable("python", path) == 0) {
        return 0;
    }
    text_fail(why, "there is no python3 or python in PATH; add one, or set PYTHON_EXEC");
    return EXIT_NOT_FOUND;
}

/* `script` is the program's name with its macros filled in. */
static int find_program(const struct options *options, const char *script, bool *python,
                        char path[PATH_MAX], struct text *why)
{
    /* As in "-- -O train.py", the program may be a flag for Python. */
    bool is_file = options->run_path || (!options->module && script[0] != '-');
    *python = options->run_path || (!options->no_python && (!is_file || looks_like_python(script)));
    if (!*python) {
        int error = path_find_executable(options->words[0], path);
        return error != 0 ? explain(options->words[0], error, why) : 0;
    }
    if (is_file && access(script, R_OK) != 0) {
        int error = errno;
        text_fail(why, "cannot read the script %s (%s); check its path", QUOTED(script),
                  strerror(error));
        return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    return find_python(path, why);
}

static struct phrase base_name(const char *path)
{
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') {
        end--;
    }
    const char *slash = memrchr(path, '/', end);
    const char *name = slash != NULL ? slash + 1 : path;
    return phrase_of("%.*s", (int)(path + end - name), name);
}

static bool is_wrapper(const char *name)
{
    static const char *const WRAPPERS[] = {
        "sh",   "bash",  "env",    "nice", "time", "stdbuf",    "taskset",     "numactl",   "gdb",
        "nsys", "conda", "poetry", "pixi", "uv",   "apptainer", "singularity", "micromamba"};
    bool found = name[0] == '-' ||
                 (strncmp(name, "python", strlen("python")) == 0 && strstr(name, ".py") == NULL);
    for (size_t i = 0; i < LENGTH(WRAPPERS); i++) {
        found = found || strcmp(name, WRAPPERS[i]) == 0;
    }
    return found;
}

static bool is_script(const char *word)
{
    const char *suffix = strrchr(word, '.');
    return suffix != NULL && strpbrk(word, " =") == NULL &&
           (strcmp(suffix, ".py") == 0 || strcmp(suffix, ".sh") == 0);
}

/*
 * Finds what a wrapper runs: a script or module, else its first operand. For "sh -c TEXT" it
 * returns the wrapper itself.
 */
static char *const *find_wrapped(char *const *words)
{
    for (char *const *word = words + 1; *word != NULL; word++) {
        if (is_script(*word) || (strcmp(word[-1], "-m") == 0 && isalpha((uint8_t) * *word) != 0)) {
            return word;
        }
    }
    char *const *word = words + 1;
    while (*word != NULL && (*word)[0] == '-' && (*word)[strlen(*word) - 1] != 'c') {
        word++;
    }
    bool names_file = *word != NULL && (*word)[0] != '-' && access(*word, F_OK) == 0;
    return names_file ? word : words;
}

static void identify(struct command *command, char *const *words)
{
    /* torchrun's backend runs a placeholder, whose arguments are the real workers' command. */
    words += words[1] != NULL && strcmp(base_name(words[0]).chars, "_placeholder.py") == 0 ? 1 : 0;
    words = is_wrapper(base_name(words[0]).chars) ? find_wrapped(words) : words;
    command->program = base_name(words[0]);
    struct hash_key chain = {{0}};
    while (*++words != NULL) {
        chain.words[0] = hash_bytes(&chain, *words, strlen(*words));
    }
    command->arguments_hash = chain.words[0];
}

int command_resolve(struct command *command, const struct options *options, struct text *why)
{
    size_t count = 1;
    while (options->words[count] != NULL) {
        count++;
    }
    char **word = command->words = calloc(count + MOST_PYTHON_WORDS + 1, sizeof *word);
    /* The script's name may hold ${local_rank}. Only that of local rank 0 is checked. */
    char *script = template_expand(options->words[0], &(struct macro){"local_rank", "0"}, 1, "$");
    if (word == NULL || script == NULL) {
        free(script);
        text_fail(why, "out of memory");
        return EXIT_FAILURE;
    }
    identify(command, options->words);
    bool python = false;
    int code = find_program(options, script, &python, command->path, why);
    free(script);
    command->is_python = python;
    if (python) {
        *word++ = command->path;
        *word++ = "-u";
    }
    /* torchrun turns "$$" into "$". A command that torchrun could not run keeps it, for a shell. */
    command->two_dollars = python || options->no_python ? "$" : "$$";
    if (options->run_path) {
        *word++ = "-c";
        *word++ = RUN_PATH;
        *word++ = options->start_method != NULL ? options->start_method : "spawn";
    } else if (options->module) {
        *word++ = "-m";
    }
    memcpy(word, options->words, count * sizeof *word);
    return code;
}
