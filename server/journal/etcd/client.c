/* Sends calls to etcd's members, logs in, classifies the answers, and retries. */
#include "server/journal/etcd/client.h"

#include <stdlib.h>

#include "base/clock.h"
#include "server/journal/etcd/login.h"

enum {
    /* A renewal must get past two silent members before the lease runs out. */
    TRIES_PER_LEASE = 5,
    SHORTEST_TRY_MS = 250,
    LONGEST_TRY_MS = 2000,
    LOGIN_MS = 2000, /* etcd makes a login slow on purpose. */
    SLOWEST_BYTES_PER_MS = 256,
    SHORTEST_TIMEOUT_MS = 3000, /* Outlasts an election among etcd's members. */
    LONGEST_TIMEOUT_MS = 10000,
    PAUSE_MS = 50,
};

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

/* The result of asking one member once. */
enum attempt_result {
    ANSWERED,
    NO_SPACE,
    REJECTED, /* Any member would say the same. */
    TOKEN_EXPIRED,
    DENIED,
    SILENT,
    UNABLE,
};

enum journal_result etcd_fail(struct etcd_client *client, enum journal_result result,
                              const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    *client->why = text;
    return result;
}

enum journal_result etcd_fail_no_memory(struct etcd_client *client)
{
    return etcd_fail(client, JOURNAL_UNSURE, "the store is out of memory");
}

uint64_t number_at(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return json_is_string(value) ? strtoull(json_string_value(value), NULL, 10)
                                 : (uint64_t)json_integer_value(value);
}

uint64_t revision_of(const json_t *reply)
{
    return number_at(json_object_get(reply, "header"), "revision");
}

static enum attempt_result classify_error(struct etcd_client *client, const char *url,
                                          const json_t *error)
{
    const char *message = json_string_value(json_object_get(error, "message"));
    uint64_t code = MAX(number_at(error, "code"), number_at(error, "grpc_code"));
    struct text *why = client->why;
    text_fail(why, "etcd at %s says %s", url, QUOTED(message));
    if (strstr(message, "space exceeded") != NULL) {
        text_add(why, "; free some space there or raise its --quota-backend-bytes, then run "
                      "`etcdctl alarm disarm`");
        return NO_SPACE;
    }
    if (strstr(message, "too large") != NULL || strstr(message, "larger than max") != NULL) {
        text_add(why, "; raise its --max-request-bytes");
        client->too_large = true;
        return REJECTED;
    }
    if (code == GRPC_UNAUTHENTICATED || strstr(message, "auth store is old") != NULL) {
        return TOKEN_EXPIRED;
    }
    if (code == GRPC_PERMISSION_DENIED || strstr(message, "authentication") != NULL ||
        strstr(message, "user name") != NULL) {
        text_add(why,
                 "; if etcd has users, --etcd-login-file must name one who may read and write "
                 "the prefix %s, and otherwise it must be left out",
                 QUOTED(client->cluster->config.prefix.chars));
        return DENIED;
    }
    /* A failed precondition is the member's own: it is a learner, or too old, or not the leader. */
    bool final =
        code == GRPC_INVALID_ARGUMENT || code == GRPC_NOT_FOUND || code == GRPC_OUT_OF_RANGE;
    return final ? REJECTED : UNABLE;
}

/* Refuses a member of another cluster, since each cluster could elect a leader of its own. */
static enum attempt_result classify_origin(struct etcd_client *client, const char *url,
                                           const json_t *reply)
{
    uint64_t id = number_at(json_object_get(reply, "header"), "cluster_id");
    uint64_t known = 0;
    if (id == 0 || atomic_compare_exchange_strong(&client->cluster->id, &known, id) ||
        known == id) {
        return ANSWERED;
    }
    text_fail(client->why,
              "%s belongs to another etcd cluster than the first that answered; correct --etcd, or "
              "restart musterd if etcd was rebuilt",
              url);
    return DENIED;
}

static enum attempt_result classify_answer(struct etcd_client *client, const char *url,
                                           const struct http_post *post, json_t **reply)
{
    const char *chars = post->answer.size > 0 ? (const char *)post->answer.bytes : "";
    json_t *body = json_loadb(chars, post->answer.size, JSON_DISABLE_EOF_CHECK, NULL);
    /* The answer of a streaming call comes wrapped. */
    json_t *result = json_object_get(body, "result");
    json_t *error = json_object_get(body, "error");
    result = result != NULL ? result : body;
    error = json_is_object(error) ? error : body;
    enum attempt_result outcome = UNABLE;
    if (json_is_string(json_object_get(error, "message"))) {
        outcome = classify_error(client, url, error);
    } else if (post->status == 200 && json_is_object(result)) {
        outcome = classify_origin(client, url, result);
    } else {
        struct phrase said = phrase_escaped(chars, MIN(post->answer.size, 160), "\"");
        text_fail(
            client->why,
            "%s answers with HTTP status %ld and %s; --etcd needs the client port of etcd 3.4 "
            "or newer, with its gRPC gateway on",
            url, post->status, said.chars);
        outcome = post->status >= 300 && post->status < 500 ? DENIED : UNABLE;
    }
    *reply = outcome == ANSWERED ? json_incref(result) : NULL;
    json_decref(body);
    return outcome;
}

static enum attempt_result ask(struct etcd_client *client, const char *url, const char *path,
                               struct http_post post, json_t **reply)
{
    struct text whole_url = {0};
    text_add(&whole_url, "%s/v3/%s", url, path);
    post.url = whole_url.chars;
    post.token = client->token;
    http_transport_send(&client->transport, &post);
    enum attempt_result outcome = post.result == POST_TIMED_OUT ? SILENT : UNABLE;
    if (post.result == POST_ANSWERED) {
        outcome = classify_answer(client, url, &post, reply);
    } else if (post.result == POST_DISTRUSTED) {
        text_fail(client->why,
                  "TLS with etcd at %s failed (%s); check --etcd-ca, --etcd-cert and --etcd-key",
                  url, post.failure.chars);
        outcome = DENIED;
    } else {
        text_fail(client->why, "etcd at %s is out of reach (%s); check it, and --etcd", url,
                  post.failure.chars);
    }
    if (outcome == DENIED) {
        http_transport_close(&client->transport);
    }
    batch_free(&post.answer);
    return outcome;
}

/* The file is read each time, so a new password needs no restart. */
static enum attempt_result log_in(struct etcd_client *client, const char *url,
                                  struct http_post post)
{
    json_t *request = login_read(client->cluster->config.login_file, client->why);
    char *body = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    if (body == NULL) {
        return DENIED;
    }
    post.body = body;
    post.timeout_ms = post.connect_ms + LOGIN_MS;
    json_t *reply = NULL;
    enum attempt_result outcome = ask(client, url, "auth/authenticate", post, &reply);
    const char *token = json_string_value(json_object_get(reply, "token"));
    client->token = token != NULL ? strdup(token) : NULL;
    json_decref(reply);
    explicit_bzero(body, strlen(body));
    free(body);
    return outcome;
}

static enum attempt_result ask_as_user(struct etcd_client *client, const char *url,
                                       const char *path, struct http_post post, json_t **reply)
{
    enum attempt_result outcome = TOKEN_EXPIRED;
    for (int tries = 0; tries < 2 && outcome == TOKEN_EXPIRED; tries++) {
        bool logged_out = client->cluster->config.login_file != NULL && client->token == NULL;
        outcome = logged_out ? log_in(client, url, post) : ANSWERED;
        if (outcome == ANSWERED) {
            outcome = ask(client, url, path, post, reply);
        }
        if (outcome == TOKEN_EXPIRED) {
            free(client->token);
            client->token = NULL;
        }
    }
    return outcome;
}

/*
 * Asks each member once, starting with the last that answered. Returns DENIED only if all deny it.
 */
static enum attempt_result ask_each_member(struct etcd_client *client, const struct etcd_call *call,
                                           struct http_post post, json_t **reply)
{
    const struct etcd_urls *urls = &client->cluster->config.urls;
    if (call->only_url != NULL) {
        return ask_as_user(client, call->only_url->chars, call->path, post, reply);
    }
    enum attempt_result overall = DENIED;
    for (size_t i = 0; i < urls->count; i++) {
        if (atomic_load(&client->stop)) {
            text_fail(client->why, "the store is stopping");
            return REJECTED;
        }
        enum attempt_result outcome =
            ask_as_user(client, urls->items[client->member].chars, call->path, post, reply);
        if (outcome == ANSWERED || outcome == NO_SPACE || outcome == REJECTED) {
            return outcome;
        }
        overall = outcome == DENIED || overall == SILENT ? overall : outcome;
        client->member = (client->member + 1) % urls->count;
    }
    return overall;
}

static uint32_t try_ms(const struct etcd_client *client)
{
    uint32_t lease_ms = client->cluster->config.lease_ms;
    return MIN(MAX(lease_ms / TRIES_PER_LEASE, SHORTEST_TRY_MS), LONGEST_TRY_MS);
}

static enum attempt_result ask_with_retries(struct etcd_client *client,
                                            const struct etcd_call *call, const char *body,
                                            json_t **reply)
{
    uint32_t lease_ms = client->cluster->config.lease_ms;
    uint64_t deadline_ms =
        clock_now_ms() + MIN(MAX(lease_ms, SHORTEST_TIMEOUT_MS), LONGEST_TIMEOUT_MS);
    struct http_post post = {.body = body, .connect_ms = try_ms(client)};
    post.timeout_ms =
        post.connect_ms + call->slow_ms + (uint32_t)(strlen(body) / SLOWEST_BYTES_PER_MS);
    for (bool first = true;; first = false) {
        enum attempt_result outcome = ask_each_member(client, call, post, reply);
        bool transient = outcome == SILENT || outcome == UNABLE || outcome == TOKEN_EXPIRED;
        /* If etcd has never answered, the operator should hear of it at once. */
        bool absent = outcome == UNABLE && atomic_load(&client->cluster->id) == 0;
        if (!transient || absent || call->once || (!first && clock_now_ms() >= deadline_ms)) {
            return outcome;
        }
        if (outcome == SILENT) {
            post.connect_ms *= 2;
            post.timeout_ms *= 2;
        }
        struct timespec pause = clock_timespec(PAUSE_MS);
        nanosleep(&pause, NULL);
    }
}

enum journal_result etcd_call(struct etcd_client *client, struct etcd_call call, json_t **reply)
{
    client->too_large = client->denied = false;
    char *body = json_dumps(call.request, JSON_COMPACT);
    json_decref(call.request);
    json_t *answer = NULL;
    if (body == NULL) {
        return etcd_fail_no_memory(client);
    }
    enum attempt_result outcome = ask_with_retries(client, &call, body, &answer);
    free(body);
    if (reply != NULL) {
        *reply = answer;
    } else {
        json_decref(answer);
    }
    switch (outcome) {
    case ANSWERED:
        return JOURNAL_OK;
    case NO_SPACE:
        return JOURNAL_FULL;
    case DENIED:
        client->denied = true;
        return atomic_load(&client->cluster->proven) ? JOURNAL_UNSURE : JOURNAL_REFUSED;
    default:
        return JOURNAL_UNSURE;
    }
}

bool etcd_read_metric(struct etcd_client *client, const char *name, double *value)
{
    struct text url = {0};
    text_add(&url, "%s/metrics", client->cluster->config.urls.items[client->member].chars);
    struct http_post post = {.url = url.chars, .body = "", .connect_ms = try_ms(client)};
    post.timeout_ms = 2 * post.connect_ms;
    http_transport_send(&client->transport, &post);
    batch_append(&post.answer, "", 1);
    struct phrase label = phrase_of("\n%s ", name);
    bool answered = post.result == POST_ANSWERED && post.status == 200 && !post.answer.incomplete;
    const char *line = answered ? strstr((const char *)post.answer.bytes, label.chars) : NULL;
    if (line != NULL) {
        *value = strtod(line + strlen(label.chars), NULL);
    }
    batch_free(&post.answer);
    return line != NULL;
}

void etcd_client_open(struct etcd_client *client, struct etcd_cluster *cluster, struct text *why)
{
    *client = (struct etcd_client){
        .cluster = cluster,
        .why = why,
        .transport = {.curl = &cluster->curl, .config = &cluster->config, .stop = &client->stop},
    };
}

void etcd_client_close(struct etcd_client *client)
{
    http_transport_close(&client->transport);
    free(client->token);
    client->token = NULL;
}
