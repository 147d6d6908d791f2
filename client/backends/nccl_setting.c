/* Reads one of NCCL's settings from the same places as NCCL does. */
#include "backends/nccl_setting.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

/* NCCL takes the first line that starts with NAME=, and neither trims nor unquotes the rest. */
static bool find_in(const char *path, const char *name, struct phrase *value)
{
    FILE *file = file_is_regular(path) ? fopen(path, "re") : NULL;
    if (file == NULL) {
        return false;
    }
    size_t length = strlen(name);
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, file) >= 0) {
        found = strncmp(line, name, length) == 0 && line[length] == '=';
    }
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        *value = phrase_of("%s", line + length + 1);
    }
    free(line);
    fclose(file);
    return found;
}

static bool find_in_users_file(const char *name, struct phrase *value)
{
    const char *chosen = getenv("NCCL_CONF_FILE");
    if (chosen != NULL && chosen[0] != '\0') {
        return find_in(chosen, name, value);
    }
    /* NCCL ignores HOME. */
    struct passwd entry;
    struct passwd *user = NULL;
    char strings[4096];
    if (getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) != 0 || user == NULL) {
        return false;
    }
    struct text path = {0};
    text_add(&path, "%s/.nccl.conf", user->pw_dir);
    return find_in(path.chars, name, value);
}

struct phrase nccl_setting(const char *name)
{
    const char *variable = getenv(name);
    if (variable != NULL) {
        return phrase_of("%s", variable); /* Even an empty one hides the files. */
    }
    struct phrase value = {0};
    if (!find_in_users_file(name, &value)) {
        find_in("/etc/nccl.conf", name, &value);
    }
    return value;
}
