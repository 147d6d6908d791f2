#include "server/http/visitor.h"

#include "proto/json.h"

static const char *const HEADERS[][2] = {
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
};

struct evbuffer *visitor_body(const struct visitor *visitor)
{
    return evhttp_request_get_output_buffer(visitor->request);
}

static void clear_body(const struct visitor *visitor)
{
    evbuffer_drain(visitor_body(visitor), evbuffer_get_length(visitor_body(visitor)));
}

void visitor_add_header(const struct visitor *visitor, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(visitor->request), name, value);
}

void visitor_answer(struct visitor *visitor, enum http_status status, const char *content_type)
{
    struct evhttp_request *request = visitor->request;
    for (size_t i = 0; i < LENGTH(HEADERS); i++) {
        visitor_add_header(visitor, HEADERS[i][0], HEADERS[i][1]);
    }
    visitor_add_header(visitor, "Content-Type", content_type);
    visitor_add_header(visitor, "Content-Length",
                       PHRASE("%zu", evbuffer_get_length(visitor_body(visitor))));
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD) {
        clear_body(visitor); /* libevent would send it. */
    }
    visitor->request = NULL;
    evhttp_send_reply(request, (int)status, NULL, NULL);
}

static int add_chunk(const char *chunk, size_t size, void *body)
{
    return evbuffer_add(body, chunk, size);
}

void visitor_answer_json(struct visitor *visitor, enum http_status status, json_t *value)
{
    /* In ASCII, no name can smuggle a control sequence to the terminal of somebody's curl. */
    struct evbuffer *body = visitor_body(visitor);
    if (value == NULL ||
        json_dump_callback(value, add_chunk, body, JSON_COMPACT | JSON_ENSURE_ASCII) != 0 ||
        evbuffer_add(body, "\n", 1) != 0) {
        clear_body(visitor);
        status = STATUS_UNAVAILABLE;
    }
    json_decref(value);
    visitor_answer(visitor, status, "application/json");
}

void visitor_refuse(struct visitor *visitor, enum http_status status, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    clear_body(visitor);
    visitor_answer_json(
        visitor, status,
        json_pack("{s:{s:o}}", "error", "message", json_of_bytes(text.chars, text.length)));
}
