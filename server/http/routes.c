/* Authenticates HTTP requests, and serves each path. */
#include <arpa/inet.h>
#include <event2/bufferevent.h>
#include <strings.h>

#include "proto/json.h"
#include "server/http/assets.h"
#include "server/http/client.h"
#include "server/http/local_request.h"
#include "server/http/metrics.h"
#include "server/http/query.h"

static const char *header_of(const struct http_client *client, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(client->request), name);
}

static const char *query_of(const struct http_client *client)
{
    return evhttp_uri_get_query(evhttp_request_get_evhttp_uri(client->request));
}

static int socket_of(const struct http_client *client)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(client->request);
    return bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
}

static void answer_word(struct http_client *client, enum http_status status, const char *word)
{
    evbuffer_add_printf(http_response_body(client), "%s\n", word);
    http_respond(client, status, "text/plain; charset=utf-8");
}

/* Succeeds whenever the loop runs, since restarting musterd would cure neither a disk nor etcd. */
static void serve_health(struct http_client *client)
{
    answer_word(client, STATUS_OK, "ok");
}

/* A standby counts as ready, or a rolling update would wait for it for ever. */
static void serve_readiness(struct http_client *client)
{
    enum service service = client->server->durability.service;
    const char *query = query_of(client);
    bool leader_only = query != NULL && query[0] != '\0';
    if (leader_only && strcmp(query, "leader") != 0) {
        http_respond_error(client, STATUS_BAD_REQUEST, "ask for /readyz or /readyz?leader");
        return;
    }
    bool ready = leader_only ? service_has_state(service) : service_is_ready(service);
    answer_word(client, ready ? STATUS_OK : STATUS_UNAVAILABLE, service_name(service));
}

/* Ends the local request. If `reply` is an error, it responds with that and returns false. */
static bool accept_reply(struct http_client *client, const Wire__Reply *reply)
{
    client->local_request = NULL;
    if (reply->error == NULL) {
        return true;
    }
    Wire__Code code = reply->error->code;
    http_respond_error(client,
                       code == WIRE__CODE__NOT_FOUND ? STATUS_NOT_FOUND
                       : code == WIRE__CODE__INVALID ? STATUS_BAD_REQUEST
                                                     : STATUS_UNAVAILABLE,
                       "%s", reply->error->message);
    return false;
}

/* Stacks need the right to write, which a client on another machine cannot show without tokens. */
static void withhold_stacks(const struct http_client *client, Wire__Request *request)
{
    if (request->op_case == WIRE__REQUEST__OP_STATUS && !client->via_loopback &&
        !auth_has_tokens(client->server->auth)) {
        request->status->stacks = false;
    }
}

/*
 * Reads the URL's parameters into `query`, checks its `job` against the token, and asks the core.
 */
static void ask(struct http_client *client, Wire__Request *request, ProtobufCMessage *query,
                char **job, local_request_handler *handler)
{
    const struct durability *durability = &client->server->durability;
    struct arena arena = {0};
    struct text why;
    if (!query_read(query_of(client), query, &arena, &why)) {
        http_respond_error(client, STATUS_BAD_REQUEST, "%s", why.chars);
    } else if (!grant_allows(&client->grant, request, &why)) {
        http_respond_error(client, STATUS_FORBIDDEN, "this token is for job %s, not for %s",
                           QUOTED(client->grant.job), QUOTED(*job));
    } else if (!service_has_state(durability->service)) {
        http_respond_error(client, STATUS_UNAVAILABLE, "%s", durability->why.chars);
    } else {
        withhold_stacks(client, request);
        client->local_request = local_request_start(client->server, request, handler, client);
        if (client->local_request == NULL) {
            http_respond_error(client, STATUS_UNAVAILABLE, "the store is out of memory");
        }
    }
    arena_free(&arena);
}

static void ask_status(struct http_client *client, local_request_handler *handler)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    ask(client, REQUEST(STATUS, status, &query), &query.base, &query.job, handler);
}

/* Sends whichever of the three messages the reply has. */
static void on_json_reply(void *client, const Wire__Reply *reply)
{
    if (accept_reply(client, reply)) {
        http_respond_json(client, STATUS_OK,
                          reply->history != NULL ? json_of_history(reply->history)
                          : reply->links != NULL ? json_of_message(&reply->links->base)
                                                 : json_of_message(&reply->status->base));
    }
}

static void serve_status(struct http_client *client)
{
    ask_status(client, on_json_reply);
}

static json_t *json_of_job_briefly(const Wire__JobStatus *job)
{
    const Wire__Diagnosis *diagnosis = job->diagnosis;
    char *id = evhttp_encode_uri(job->name);
    json_t *brief =
        json_pack("{s:s, s:o, s:s, s:I, s:I, s:o}", "id", id, "name",
                  json_of_bytes(job->name, strlen(job->name)), "state", job->state, "world_size",
                  (json_int_t)job->world_size, "hold_ms", (json_int_t)job->hold_ms, "diagnosis",
                  diagnosis == NULL ? json_null()
                                    : json_pack("{s:s, s:I}", "kind", diagnosis->kind, "waited_ms",
                                                (json_int_t)diagnosis->waited_ms));
    free(id);
    return brief;
}

static void on_jobs(void *client, const Wire__Reply *reply)
{
    if (!accept_reply(client, reply)) {
        return;
    }
    const Wire__Status *status = reply->status;
    json_t *jobs = json_array();
    for (size_t i = 0; i < status->n_jobs && jobs != NULL; i++) {
        if (json_array_append_new(jobs, json_of_job_briefly(status->jobs[i])) != 0) {
            json_decref(jobs);
            jobs = NULL;
        }
    }
    http_respond_json(client, STATUS_OK,
                      json_pack("{s:s, s:I, s:o}", "version", status->version, "uptime_ms",
                                (json_int_t)status->uptime_ms, "jobs", jobs));
}

static void serve_jobs(struct http_client *client)
{
    ask_status(client, on_jobs);
}

static void serve_events(struct http_client *client)
{
    Wire__EventQuery query = WIRE__EVENT_QUERY__INIT;
    ask(client, REQUEST(EVENTS, events, &query), &query.base, &query.job, on_json_reply);
}

static void serve_links(struct http_client *client)
{
    Wire__LinkQuery query = WIRE__LINK_QUERY__INIT;
    ask(client, REQUEST(LINKS, links, &query), &query.base, &query.job, on_json_reply);
}

/* `status` is NULL if the jobs are unavailable. The store's own metrics are still served. */
static void answer_metrics(struct http_client *client, const Wire__Status *status)
{
    bool whole_store = client->grant.job[0] == '\0';
    if (metrics_write(http_response_body(client), client->server, whole_store, status)) {
        http_respond(client, STATUS_OK, "text/plain; version=0.0.4; charset=utf-8");
    } else {
        http_respond_error(client, STATUS_UNAVAILABLE, "the store is out of memory");
    }
}

static void on_metrics(void *owner, const Wire__Reply *reply)
{
    struct http_client *client = owner;
    client->local_request = NULL;
    answer_metrics(client, reply->status);
}

static void serve_metrics(struct http_client *client)
{
    if (service_has_state(client->server->durability.service)) {
        ask_status(client, on_metrics);
    } else {
        answer_metrics(client, NULL);
    }
}

/*
 * Defends against DNS rebinding: a web site can point its own name at 127.0.0.1 and read what is
 * served there. Its requests carry that name, while a local user's carry an address or localhost.
 */
static bool names_this_machine(const char *host)
{
    if (host == NULL || host[0] == '[') {
        return true;
    }
    struct phrase name = phrase_of("%.*s", (int)strcspn(host, ":"), host);
    return strcasecmp(name.chars, "localhost") == 0 ||
           inet_pton(AF_INET, name.chars, &(struct in_addr){0}) == 1;
}

/* Authenticates the client. If that fails, it responds with an error and returns false. */
static bool admit(struct http_client *client)
{
    struct auth *auth = client->server->auth;
    const char *host = header_of(client, "Host");
    struct text why;
    if (client->via_loopback && !auth_has_tokens(auth) && !names_this_machine(host)) {
        http_respond_error(
            client, STATUS_WRONG_HOST,
            "a store without tokens is not served under the name %s; use localhost or "
            "an address, or give it --token-file",
            QUOTED(host));
        return false;
    }
    if (!auth_admit_user(auth, socket_of(client), true, &why)) {
        http_respond_error(client, STATUS_FORBIDDEN, "%s", why.chars);
        return false;
    }
    if (!auth_admit_http(auth, header_of(client, "Authorization"), client->tls, &client->grant,
                         &why)) {
        http_add_header(client, "WWW-Authenticate", "Bearer realm=\"muster\"");
        http_respond_error(client, STATUS_UNAUTHORIZED, "%s", why.chars);
        return false;
    }
    return true;
}

static const struct route {
    const char *path;
    void (*serve)(struct http_client *client);
    bool public; /* Probes have no token. */
} ROUTES[] = {
    {"/healthz", serve_health, true},     {"/readyz", serve_readiness, true},
    {"/metrics", serve_metrics, false},   {"/api/status", serve_status, false},
    {"/api/events", serve_events, false}, {"/api/jobs", serve_jobs, false},
    {"/api/links", serve_links, false},
};

void http_route(struct http_client *client)
{
    enum evhttp_cmd_type method = evhttp_request_get_command(client->request);
    if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
        http_add_header(client, "Allow", "GET, HEAD");
        http_respond_error(client, STATUS_WRONG_METHOD, "this port is read-only; use storectl");
        return;
    }
    /* libevent takes the body of a HEAD for the next request, unlike a proxy in front. */
    const char *length = header_of(client, "Content-Length");
    if ((length != NULL && strcmp(length, "0") != 0) ||
        header_of(client, "Transfer-Encoding") != NULL) {
        http_add_header(client, "Connection", "close");
        http_respond_error(client, STATUS_BAD_REQUEST, "send the request without a body");
        return;
    }
    const char *path =
        wire_string(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(client->request)));
    for (const struct route *route = ROUTES; route < ROUTES + LENGTH(ROUTES); route++) {
        if (strcmp(path, route->path) == 0) {
            if (route->public || admit(client)) {
                route->serve(client);
            }
            return;
        }
    }
    for (const struct asset *asset = ASSETS; asset->path != NULL; asset++) {
        if (strcmp(path, asset->path) == 0) {
            bool added = evbuffer_add_reference(http_response_body(client), asset->data,
                                                asset->size, NULL, NULL) == 0;
            http_respond(client, added ? STATUS_OK : STATUS_UNAVAILABLE, asset->content_type);
            return;
        }
    }
    http_respond_error(client, STATUS_NOT_FOUND,
                       "there is nothing at %s; try /, /metrics, /api/status or /api/events",
                       QUOTED(path));
}
