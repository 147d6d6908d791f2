/* Reads etcd's user name and password from a file. */
#include "server/journal/etcd/login.h"

#include "base/file.h"
#include "base/parse.h"

static json_t *parse(struct span line)
{
    const char *colon = memchr(line.chars, ':', line.length);
    if (colon == NULL || colon == line.chars || memchr(line.chars, '\n', line.length) != NULL) {
        return NULL;
    }
    size_t name_length = (size_t)(colon - line.chars);
    return json_pack("{s:s%, s:s%}", "name", line.chars, name_length, "password", colon + 1,
                     line.length - name_length - 1);
}

json_t *login_read(const char *path, struct text *why)
{
    char chars[4096];
    size_t size = 0;
    int error = file_read(path, chars, sizeof chars, &size);
    json_t *request = error == 0 && size < sizeof chars ? parse(span_trimmed(chars, size)) : NULL;
    if (error != 0) {
        text_fail(why, "--etcd-login-file: cannot read %s: %s", QUOTED(path), strerror(error));
    } else if (request == NULL) {
        text_fail(why, "--etcd-login-file: %s must hold one line of USER:PASSWORD, in UTF-8",
                  QUOTED(path));
    }
    explicit_bzero(chars, sizeof chars);
    return request;
}
