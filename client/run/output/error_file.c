/* Reads a worker's error file without blocking, and writes the launcher's own. */
#include "run/output/error_file.h"

#include <errno.h>
#include <event2/buffer.h>
#include <jansson.h>
#include <time.h>
#include <unistd.h>

#include "base/parse.h"
#include "link/timer.h"
#include "run/output/fetch.h"
#include "run/output/say.h"
#include "run/output/sink.h"

enum {
    LARGEST_ERROR_FILE = 1024 * 1024,
    /*
     * It is short, because the failure's report waits meanwhile, and another rank could get the
     * blame.
     */
    PATIENCE_MS = 1000,
};

struct error_file_reader {
    struct event readable, deadline;
    struct evbuffer *content;
    error_file_handler *handler;
    void *context;
};

void error_file_cancel(struct error_file_reader *reader)
{
    if (reader != NULL) {
        event_del(&reader->deadline);
        event_del(&reader->readable);
        close(event_get_fd(&reader->readable));
        evbuffer_free(reader->content);
        free(reader);
    }
}

static void on_progress(evutil_socket_t fd, short what, void *argument)
{
    struct error_file_reader *reader = argument;
    fd = event_get_fd(&reader->readable);
    int size = 0;
    while ((size = evbuffer_read(reader->content, fd, -1)) > 0) {
    }
    if (size < 0 && errno == EAGAIN && what == EV_READ) {
        return;
    }
    size_t length = evbuffer_get_length(reader->content);
    const char *chars = size == 0 ? (const char *)evbuffer_pullup(reader->content, -1) : NULL;
    char *json = chars != NULL ? strndup(chars, length) : NULL;
    error_file_handler *handler = reader->handler;
    void *context = reader->context;
    error_file_cancel(reader);
    handler(context, json);
}

struct error_file_reader *error_file_read(struct event_base *base, const char *path,
                                          error_file_handler *handler, void *context)
{
    struct error_file_reader *reader = malloc(sizeof *reader);
    struct evbuffer *content = reader != NULL ? evbuffer_new() : NULL;
    int fd = content != NULL ? fetch_start(path, LARGEST_ERROR_FILE) : -1;
    if (fd < 0) {
        if (content != NULL) {
            evbuffer_free(content);
        }
        free(reader);
        return NULL;
    }
    *reader =
        (struct error_file_reader){.content = content, .handler = handler, .context = context};
    event_assign(&reader->readable, base, fd, EV_READ | EV_PERSIST, on_progress, reader);
    evtimer_assign(&reader->deadline, base, on_progress, reader);
    event_add(&reader->readable, NULL);
    timer_start(&reader->deadline, PATIENCE_MS);
    return reader;
}

static json_t *parse(const char *json)
{
    return json != NULL ? json_loads(json, JSON_ALLOW_NUL, NULL) : NULL;
}

char *error_file_traceback(const char *json)
{
    json_t *root = parse(json);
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

/* Replaces what is not printable UTF-8, since JSON holds only Unicode. */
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
    json_t *root = parse(original);
    if (!json_is_object(json_object_get(root, "message"))) {
        json_decref(root);
        root = json_pack("{s{sos{soss}}}", "message", "message", string_of(cause, strlen(cause)),
                         "extraInfo", "py_callstack", string_of(detail, detail_size), "timestamp",
                         PHRASE("%lld", (long long)time(NULL)));
    }
    json_object_set_new(json_object_get(root, "message"), "errorCode", json_integer(exit_code));
    char *json = root != NULL && mask_tokens(link, root) ? json_dumps(root, 0) : NULL;
    struct sink *sink = json != NULL ? sink_create(path, SINK_DOCUMENT) : NULL;
    if (sink != NULL) {
        sink_write(sink, (struct span){json, strlen(json)});
        sink_close(sink);
    } else {
        say("cannot write TORCHELASTIC_ERROR_FILE, %s (out of memory)", QUOTED(path));
    }
    free(json);
    json_decref(root);
}
