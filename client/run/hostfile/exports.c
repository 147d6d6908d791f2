/* Gathers the variables to export: the usual ones, .deepspeed_env's, and those of --export. */
#include "run/hostfile/exports.h"

#include <fnmatch.h>
#include <unistd.h>

#include "base/parse.h"
#include "run/hostfile/lines.h"
#include "run/hostfile/remote.h"
#include "run/os/path.h"
#include "run/output/say.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"

/* A wheel's muster-run sets the last two and PYTHON_EXEC, but only on this host. */
static const char USUAL[] = "PATH,LD_LIBRARY_PATH,VIRTUAL_ENV,CONDA_PREFIX,PYTHON*,NCCL_*,GLOO_*,"
                            "UCX_*,FI_*,TORCH_*,PYTORCH_*,JAX_*,XLA_*,OMP_*,OMPI_MCA_*,I_MPI_*,"
                            "PET_*,MUSTER_*,_MUSTER_NVIDIA_PATH,_MUSTER_HIP_LIBRARY";
static const char OF_THIS_HOST[] = "MUSTER_HOST,MUSTER_*TOPOLOGY";

/* Takes the next pattern off a list with commas between them. */
static bool next_pattern(const char **list, struct phrase *pattern)
{
    *list += strspn(*list, ", ");
    size_t length = strcspn(*list, ", ");
    *pattern = phrase_of("%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static bool matches(const char *entry, const char *list)
{
    struct phrase name = phrase_of("%.*s", (int)strcspn(entry, "="), entry);
    struct phrase pattern;
    while (next_pattern(&list, &pattern)) {
        if (fnmatch(pattern.chars, name.chars, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* Returns how many variables are in `wanted` but not in `unwanted`, or -1 without memory. */
static int write_matching(const char *wanted, const char *unwanted, struct evbuffer *out)
{
    int count = 0;
    for (char **entry = environ; *entry != NULL; entry++) {
        if (matches(*entry, wanted) && !matches(*entry, unwanted)) {
            if (evbuffer_add_printf(out, "%c%s%c", REMOTE_SETENV, *entry, '\0') < 0) {
                return -1;
            }
            count++;
        }
    }
    return count;
}

static bool write_named(const char *list, struct evbuffer *out, struct text *why)
{
    struct phrase pattern;
    while (next_pattern(&list, &pattern)) {
        size_t length = strspn(pattern.chars, NAME_LETTERS "*");
        if (pattern.chars[length] != '\0') {
            /* The rest of the word is not shown, since it may be a secret. */
            return text_fail(why,
                             "--export: %s is not a name; set the variables before the command, "
                             "and list them like HF_HOME,WANDB_*",
                             QUOTED_BYTES(pattern.chars, length + 1));
        }
        int count = write_matching(pattern.chars, "", out);
        if (count < 0) {
            return text_fail(why, "out of memory");
        }
        if (count == 0) {
            say("note: --export names %s, which is not set", pattern.chars);
        }
    }
    return true;
}

static bool read_assignment(void *out, char *line, struct text *why)
{
    if (strncmp(line, "export ", strlen("export ")) == 0) {
        line += strlen("export ");
    }
    int name_length = (int)strspn(line, NAME_LETTERS);
    const char *equals = line + name_length + strspn(line + name_length, " \t");
    if (name_length == 0 || *equals != '=') {
        return text_fail(why, "this is no assignment; write NAME=VALUE");
    }
    struct span value = span_trimmed(equals + 1, strlen(equals + 1));
    char quote = value.chars[0];
    if (quote != '\'' && (strchr(value.chars, '$') != NULL || strstr(value.chars, " #") != NULL)) {
        return text_fail(why,
                         "no shell reads this file, so write the value without $ or a comment, "
                         "or put it in single quotes");
    }
    if ((quote == '"' || quote == '\'') && value.length > 1 &&
        value.chars[value.length - 1] == quote) {
        value = (struct span){value.chars + 1, value.length - 2};
    }
    return evbuffer_add_printf(out, "%c%.*s=%.*s%c", REMOTE_SETENV, name_length, line,
                               (int)value.length, value.chars, '\0') >= 0 ||
           text_fail(why, "out of memory");
}

static bool write_deepspeed_env(const char *folder, struct evbuffer *out, struct text *why)
{
    char path[PATH_MAX];
    return folder == NULL || !path_format(path, "%s/.deepspeed_env", folder) ||
           access(path, F_OK) != 0 || lines_read(path, read_assignment, out, why);
}

/* A later value of a variable overrides an earlier one. */
bool exports_write(const char *named, struct evbuffer *out, struct text *why)
{
    return (write_matching(USUAL, OF_THIS_HOST, out) >= 0 || text_fail(why, "out of memory")) &&
           write_deepspeed_env(parse_env("HOME"), out, why) && write_deepspeed_env(".", out, why) &&
           (named == NULL || write_named(named, out, why));
}
