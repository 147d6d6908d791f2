/* Sends HTTP responses, each with the same security headers. */
#include "server/http/client.h"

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

struct evbuffer *http_response_body(const struct http_client *client)
{
    return evhttp_request_get_output_buffer(client->request);
}

static void clear_body(const struct http_client *client)
{
    evbuffer_drain(http_response_body(client), evbuffer_get_length(http_response_body(client)));
}

void http_add_header(const struct http_client *client, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(client->request), name, value);
}

void http_respond(struct http_client *client, enum http_status status, const char *content_type)
{
    struct evhttp_request *request = client->request;
    for (size_t i = 0; i < LENGTH(HEADERS); i++) {
        http_add_header(client, HEADERS[i][0], HEADERS[i][1]);
    }
    http_add_header(client, "Content-Type", content_type);
    http_add_header(client, "Content-Length",
                    PHRASE("%zu", evbuffer_get_length(http_response_body(client))));
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD) {
        clear_body(client); /* libevent would send it. */
    }
    client->request = NULL;
    evhttp_send_reply(request, (int)status, NULL, NULL);
}

static int add_chunk(const char *chunk, size_t size, void *body)
{
    return evbuffer_add(body, chunk, size);
}

void http_respond_json(struct http_client *client, enum http_status status, json_t *value)
{
    /* In ASCII, no name can smuggle a control sequence to the terminal of somebody's curl. */
    struct evbuffer *body = http_response_body(client);
    if (value == NULL ||
        json_dump_callback(value, add_chunk, body, JSON_COMPACT | JSON_ENSURE_ASCII) != 0 ||
        evbuffer_add(body, "\n", 1) != 0) {
        clear_body(client);
        status = STATUS_UNAVAILABLE;
    }
    json_decref(value);
    http_respond(client, status, "application/json");
}

void http_respond_error(struct http_client *client, enum http_status status, const char *format,
                        ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    clear_body(client);
    http_respond_json(
        client, status,
        json_pack("{s:{s:o}}", "error", "message", json_of_bytes(text.chars, text.length)));
}
