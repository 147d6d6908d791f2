#include "server/journal/etcd/login.h"

#include <errno.h>
#include <stdio.h>

static json_t *parse(const char *chars, size_t size)
{
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    const char *end = chars + size;
    if (size >= strlen(BYTE_ORDER_MARK) &&
        memcmp(chars, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        chars += strlen(BYTE_ORDER_MARK);
    }
    while (end > chars && (end[-1] == '\n' || end[-1] == '\r')) {
        end--;
    }
    const char *colon = memchr(chars, ':', (size_t)(end - chars));
    if (colon == NULL || colon == chars || memchr(chars, '\n', (size_t)(end - chars)) != NULL) {
        return NULL;
    }
    return json_pack("{s:s%, s:s%}", "name", chars, (size_t)(colon - chars), "password", colon + 1,
                     (size_t)(end - colon - 1));
}

json_t *login_read(const char *path, struct text *why)
{
    char chars[4096];
    FILE *file = fopen(path, "re");
    size_t size = file != NULL ? fread(chars, 1, sizeof chars, file) : 0;
    json_t *request = NULL;
    if (file == NULL || ferror(file) != 0) {
        text_fail(why, "--etcd-login-file: cannot read %s: %s", QUOTED(path), strerror(errno));
    } else {
        request = size < sizeof chars ? parse(chars, size) : NULL;
        if (request == NULL) {
            text_fail(why, "--etcd-login-file: %s must hold one line of USER:PASSWORD, in UTF-8",
                      QUOTED(path));
        }
    }
    if (file != NULL) {
        fclose(file);
    }
    explicit_bzero(chars, sizeof chars);
    return request;
}
