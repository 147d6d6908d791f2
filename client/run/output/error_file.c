#include "run/output/error_file.h"

#include <errno.h>
#include <jansson.h>
#include <sys/stat.h>
#include <time.h>

#include "base/parse.h"
#include "run/output/say.h"

enum {
    LARGEST_ERROR_FILE = 1024 * 1024
};

static json_t *load(const char *path)
{
    struct stat file;
    bool plain = stat(path, &file) == 0 && S_ISREG(file.st_mode);
    return plain && file.st_size <= LARGEST_ERROR_FILE ? json_load_file(path, JSON_ALLOW_NUL, NULL)
                                                       : NULL;
}

char *error_file_read(const char *path)
{
    json_t *root = load(path);
    json_t *message = json_object_get(root, "message");
    json_t *candidates[] = {json_object_get(json_object_get(message, "extraInfo"), "py_callstack"),
                            json_object_get(message, "message"), message};
    char *found = NULL;
    for (size_t i = 0; i < LENGTH(candidates) && found == NULL; i++) {
        if (json_string_length(candidates[i]) > 0) {
            found = strdup(json_string_value(candidates[i]));
        }
    }
    json_decref(root);
    return found;
}

/* JSON holds only Unicode. */
static json_t *string_of(const void *data, size_t size)
{
    char *chars = malloc(size + 1);
    if (chars == NULL) {
        return NULL;
    }
    memcpy(chars, size > 0 ? data : "", size);
    for (size_t at = 0, length = 0; at < size; at += MAX(length, 1)) {
        length = text_printable(chars + at, size - at);
        if (length == 0 && chars[at] != '\n' && chars[at] != '\t') {
            chars[at] = '?';
        }
    }
    json_t *string = json_stringn(chars, size);
    free(chars);
    return string;
}

static bool mask_tokens(const struct link *link, json_t *value)
{
    bool masked = true;
    if (json_is_string(value)) {
        struct blob *copy = blob_copy(json_string_value(value), json_string_length(value));
        if (copy == NULL) {
            return false;
        }
        link_mask_tokens(link, copy->data, copy->size);
        masked = json_string_setn(value, (const char *)copy->data, copy->size) == 0;
        blob_drop(copy);
    }
    for (size_t i = 0; i < json_array_size(value) && masked; i++) {
        masked = mask_tokens(link, json_array_get(value, i));
    }
    for (void *at = json_object_iter(value); at != NULL && masked;
         at = json_object_iter_next(value, at)) {
        masked = mask_tokens(link, json_object_iter_value(at));
    }
    return masked;
}

void error_file_write(const struct link *link, const char *original, const char *cause,
                      const void *detail, size_t detail_size, int exit_code)
{
    const char *path = parse_env("TORCHELASTIC_ERROR_FILE");
    if (path == NULL) {
        return;
    }
    json_t *root = original != NULL ? load(original) : NULL;
    if (!json_is_object(json_object_get(root, "message"))) {
        json_decref(root);
        root = json_pack("{s{sos{soss}}}", "message", "message", string_of(cause, strlen(cause)),
                         "extraInfo", "py_callstack", string_of(detail, detail_size), "timestamp",
                         PHRASE("%lld", (long long)time(NULL)));
    }
    json_object_set_new(json_object_get(root, "message"), "errorCode", json_integer(exit_code));
    if (root == NULL || !mask_tokens(link, root) || json_dump_file(root, path, 0) != 0) {
        say("cannot write TORCHELASTIC_ERROR_FILE, %s (%s)", QUOTED(path), strerror(errno));
    }
    json_decref(root);
}
