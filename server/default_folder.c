/* Chooses the data folder of a store that was not told where to keep its state. */
#include "server/default_folder.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "base/parse.h"
#include "proto/socket.h"

/* The first at which clients will find the store again after a restart. */
static bool find_lasting_address(const struct server_options *options, struct address *address)
{
    if (options->listen_fds.count > 0) {
        struct endpoint inherited = socket_local_endpoint(options->listen_fds.items[0]);
        *address = endpoint_address(&inherited);
        return true;
    }
    for (size_t i = 0; i < options->listen.count; i++) {
        *address = options->listen.items[i];
        if (address->is_unix || address->port != 0) {
            return true;
        }
    }
    return false;
}

/* Slashes are percent-encoded, so that no two paths give one name. */
static void add_encoded(struct text *name, const char *part)
{
    for (const char *at = part; *at != '\0'; at++) {
        text_add(name, *at == '/' || *at == '%' ? "%%%02X" : "%c", *at);
    }
}

static void add_socket_path(struct text *name, const char *path)
{
    char cwd[PATH_MAX];
    if (path[0] != '/' && path[0] != '@' && getcwd(cwd, sizeof cwd) != NULL) {
        add_encoded(name, cwd);
        add_encoded(name, "/");
    }
    add_encoded(name, path);
}

/* Normalizes a numeric address. A host name is not resolved, since the result may change. */
static void add_host_and_port(struct text *name, struct address address)
{
    struct endpoints numeric;
    if (address_resolve_now(&address, &numeric)) {
        address = endpoint_address(&numeric.items[0]);
    }
    for (const char *at = address.name; *at != '\0'; at++) {
        text_add(name, "%c", tolower((unsigned char)*at));
    }
    text_add(name, "_%u", address.port);
}

/* Ignores a relative path, as XDG requires: the state would depend on the working directory. */
static const char *absolute_path_in(const char *variable)
{
    const char *path = parse_env_trimmed(variable);
    return path != NULL && path[0] == '/' ? path : NULL;
}

bool default_folder(const struct server_options *options, char path[PATH_MAX], struct text *why)
{
    struct address address;
    if (!find_lasting_address(options, &address)) {
        return text_fail(why, "a store on port 0 has no lasting address to keep its state under");
    }
    /* systemd separates several by colons. */
    const char *of_service = absolute_path_in("STATE_DIRECTORY");
    if (of_service != NULL) {
        snprintf(path, PATH_MAX, "%.*s", (int)strcspn(of_service, ":"), of_service);
        return true;
    }
    const char *state_home = absolute_path_in("XDG_STATE_HOME");
    const char *root = state_home != NULL ? state_home : absolute_path_in("HOME");
    if (root == NULL) {
        return text_fail(why, "there is no folder for the state, since none of STATE_DIRECTORY, "
                              "XDG_STATE_HOME and HOME holds an absolute path");
    }
    /* The name includes the host, since hosts may share a home folder. */
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    struct text name = {0};
    add_encoded(&name, host);
    text_add(&name, "_");
    if (address.is_unix) {
        add_socket_path(&name, address.name);
    } else {
        add_host_and_port(&name, address);
    }
    return snprintf(path, PATH_MAX, "%s%s/muster/%s", root,
                    state_home != NULL ? "" : "/.local/state", name.chars) < PATH_MAX ||
           text_fail(why, "%s is too long a path for the data folder", QUOTED(root));
}
