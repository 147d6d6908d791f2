#include "server/journal/etcd/gateway.h"

#include <stdlib.h>

#include "base/clock.h"
#include "server/journal/etcd/login.h"

enum {
    /* A renewal must get past two silent members before the lease runs out. */
    TRIES_PER_LEASE = 5,
    SHORTEST_TRY_MS = 250,
    LONGEST_TRY_MS = 2000,
    LOGIN_MS = 2000, /* etcd makes that slow on purpose. */
    SLOWEST_BYTES_PER_MS = 256,
    SHORTEST_PATIENCE_MS = 3000, /* Outlasts an election among etcd's members. */
    LONGEST_PATIENCE_MS = 10000,
    PAUSE_MS = 50,
};

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

/* Of asking one member once. */
enum verdict {
    ANSWERED,
    NO_SPACE,
    REJECTED, /* Any member would say the same. */
    TOKEN_EXPIRED,
    DENIED,
    SILENT,
    UNABLE,
};

enum journal_result gateway_fail(struct gateway *gateway, enum journal_result result,
                                 const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    *gateway->why = text;
    return result;
}

enum journal_result gateway_no_memory(struct gateway *gateway)
{
    return gateway_fail(gateway, JOURNAL_UNSURE, "the store is out of memory");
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

static enum verdict judge_error(struct gateway *gateway, const char *url, const json_t *error)
{
    const char *message = json_string_value(json_object_get(error, "message"));
    uint64_t code = MAX(number_at(error, "code"), number_at(error, "grpc_code"));
    struct text *why = gateway->why;
    text_fail(why, "etcd at %s says %s", url, QUOTED(message));
    if (strstr(message, "space exceeded") != NULL) {
        text_add(why, "; free some space there or raise its --quota-backend-bytes, then run "
                      "`etcdctl alarm disarm`");
        return NO_SPACE;
    }
    if (strstr(message, "too large") != NULL || strstr(message, "larger than max") != NULL) {
        text_add(why, "; raise its --max-request-bytes");
        gateway->too_large = true;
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
                 QUOTED(gateway->cluster->config.prefix.chars));
        return DENIED;
    }
    /* A failed precondition is the member's own: it is a learner, or too old, or not the leader. */
    bool final =
        code == GRPC_INVALID_ARGUMENT || code == GRPC_NOT_FOUND || code == GRPC_OUT_OF_RANGE;
    return final ? REJECTED : UNABLE;
}

/* With members of two clusters in one list, each could have a leader of its own. */
static enum verdict judge_origin(struct gateway *gateway, const char *url, const json_t *reply)
{
    uint64_t id = number_at(json_object_get(reply, "header"), "cluster_id");
    uint64_t known = 0;
    if (id == 0 || atomic_compare_exchange_strong(&gateway->cluster->id, &known, id) ||
        known == id) {
        return ANSWERED;
    }
    text_fail(gateway->why,
              "%s belongs to another etcd cluster than the first that answered; correct --etcd, or "
              "restart musterd if etcd was rebuilt",
              url);
    return DENIED;
}

static enum verdict judge_answer(struct gateway *gateway, const char *url, const struct post *post,
                                 json_t **reply)
{
    const char *chars = post->answer.size > 0 ? (const char *)post->answer.bytes : "";
    json_t *body = json_loadb(chars, post->answer.size, JSON_DISABLE_EOF_CHECK, NULL);
    /* The answer of a streaming call comes wrapped. */
    json_t *result = json_object_get(body, "result");
    json_t *error = json_object_get(body, "error");
    result = result != NULL ? result : body;
    error = json_is_object(error) ? error : body;
    enum verdict verdict = UNABLE;
    if (json_is_string(json_object_get(error, "message"))) {
        verdict = judge_error(gateway, url, error);
    } else if (post->status == 200 && json_is_object(result)) {
        verdict = judge_origin(gateway, url, result);
    } else {
        struct phrase said = phrase_escaped(chars, MIN(post->answer.size, 160), "\"");
        text_fail(
            gateway->why,
            "%s answers with HTTP status %ld and %s; --etcd needs the client port of etcd 3.4 "
            "or newer, with its gRPC gateway on",
            url, post->status, said.chars);
        verdict = post->status >= 300 && post->status < 500 ? DENIED : UNABLE;
    }
    *reply = verdict == ANSWERED ? json_incref(result) : NULL;
    json_decref(body);
    return verdict;
}

static enum verdict ask(struct gateway *gateway, const char *url, const char *path,
                        struct post post, json_t **reply)
{
    struct text whole_url = {0};
    text_add(&whole_url, "%s/v3/%s", url, path);
    post.url = whole_url.chars;
    post.token = gateway->token;
    poster_send(&gateway->poster, &post);
    enum verdict verdict = post.result == POST_TIMED_OUT ? SILENT : UNABLE;
    if (post.result == POST_ANSWERED) {
        verdict = judge_answer(gateway, url, &post, reply);
    } else if (post.result == POST_DISTRUSTED) {
        text_fail(gateway->why,
                  "TLS with etcd at %s failed (%s); check --etcd-ca, --etcd-cert and --etcd-key",
                  url, post.trouble.chars);
        verdict = DENIED;
    } else {
        text_fail(gateway->why, "etcd at %s is out of reach (%s); check it, and --etcd", url,
                  post.trouble.chars);
    }
    if (verdict == DENIED) {
        poster_close(&gateway->poster);
    }
    batch_free(&post.answer);
    return verdict;
}

/* The file is read each time, so a new password needs no restart. */
static enum verdict log_in(struct gateway *gateway, const char *url, struct post post)
{
    json_t *request = login_read(gateway->cluster->config.login_file, gateway->why);
    char *body = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    if (body == NULL) {
        return DENIED;
    }
    post.body = body;
    post.timeout_ms = post.connect_ms + LOGIN_MS;
    json_t *reply = NULL;
    enum verdict verdict = ask(gateway, url, "auth/authenticate", post, &reply);
    const char *token = json_string_value(json_object_get(reply, "token"));
    gateway->token = token != NULL ? strdup(token) : NULL;
    json_decref(reply);
    explicit_bzero(body, strlen(body));
    free(body);
    return verdict;
}

static enum verdict ask_as_user(struct gateway *gateway, const char *url, const char *path,
                                struct post post, json_t **reply)
{
    enum verdict verdict = TOKEN_EXPIRED;
    for (int tries = 0; tries < 2 && verdict == TOKEN_EXPIRED; tries++) {
        bool logged_out = gateway->cluster->config.login_file != NULL && gateway->token == NULL;
        verdict = logged_out ? log_in(gateway, url, post) : ANSWERED;
        if (verdict == ANSWERED) {
            verdict = ask(gateway, url, path, post, reply);
        }
        if (verdict == TOKEN_EXPIRED) {
            free(gateway->token);
            gateway->token = NULL;
        }
    }
    return verdict;
}

/* Asks each member once, the one that answered last first. DENIED only if they all deny it. */
static enum verdict ask_around(struct gateway *gateway, const struct etcd_call *call,
                               struct post post, json_t **reply)
{
    const struct etcd_urls *urls = &gateway->cluster->config.urls;
    if (call->only_url != NULL) {
        return ask_as_user(gateway, call->only_url->chars, call->path, post, reply);
    }
    enum verdict overall = DENIED;
    for (size_t i = 0; i < urls->count; i++) {
        if (atomic_load(&gateway->stop)) {
            text_fail(gateway->why, "the store is stopping");
            return REJECTED;
        }
        enum verdict verdict =
            ask_as_user(gateway, urls->items[gateway->member].chars, call->path, post, reply);
        if (verdict == ANSWERED || verdict == NO_SPACE || verdict == REJECTED) {
            return verdict;
        }
        overall = verdict == DENIED || overall == SILENT ? overall : verdict;
        gateway->member = (gateway->member + 1) % urls->count;
    }
    return overall;
}

static uint32_t try_ms(const struct gateway *gateway)
{
    uint32_t lease_ms = gateway->cluster->config.lease_ms;
    return MIN(MAX(lease_ms / TRIES_PER_LEASE, SHORTEST_TRY_MS), LONGEST_TRY_MS);
}

static enum verdict persist(struct gateway *gateway, const struct etcd_call *call, const char *body,
                            json_t **reply)
{
    uint32_t lease_ms = gateway->cluster->config.lease_ms;
    uint64_t deadline_ms =
        clock_now_ms() + MIN(MAX(lease_ms, SHORTEST_PATIENCE_MS), LONGEST_PATIENCE_MS);
    struct post post = {.body = body, .connect_ms = try_ms(gateway)};
    post.timeout_ms =
        post.connect_ms + call->slow_ms + (uint32_t)(strlen(body) / SLOWEST_BYTES_PER_MS);
    for (bool first = true;; first = false) {
        enum verdict verdict = ask_around(gateway, call, post, reply);
        bool passing = verdict == SILENT || verdict == UNABLE || verdict == TOKEN_EXPIRED;
        /* If etcd has never answered, the operator should hear of it at once. */
        bool absent = verdict == UNABLE && atomic_load(&gateway->cluster->id) == 0;
        if (!passing || absent || call->once || (!first && clock_now_ms() >= deadline_ms)) {
            return verdict;
        }
        if (verdict == SILENT) {
            post.connect_ms *= 2;
            post.timeout_ms *= 2;
        }
        struct timespec pause = clock_timespec(PAUSE_MS);
        nanosleep(&pause, NULL);
    }
}

enum journal_result gateway_call(struct gateway *gateway, struct etcd_call call, json_t **reply)
{
    gateway->too_large = gateway->denied = false;
    char *body = json_dumps(call.request, JSON_COMPACT);
    json_decref(call.request);
    json_t *answer = NULL;
    if (body == NULL) {
        return gateway_no_memory(gateway);
    }
    enum verdict verdict = persist(gateway, &call, body, &answer);
    free(body);
    if (reply != NULL) {
        *reply = answer;
    } else {
        json_decref(answer);
    }
    switch (verdict) {
    case ANSWERED:
        return JOURNAL_OK;
    case NO_SPACE:
        return JOURNAL_FULL;
    case DENIED:
        gateway->denied = true;
        return atomic_load(&gateway->cluster->proven) ? JOURNAL_UNSURE : JOURNAL_REFUSED;
    default:
        return JOURNAL_UNSURE;
    }
}

bool gateway_metric(struct gateway *gateway, const char *name, double *value)
{
    struct text url = {0};
    text_add(&url, "%s/metrics", gateway->cluster->config.urls.items[gateway->member].chars);
    struct post post = {.url = url.chars, .body = "", .connect_ms = try_ms(gateway)};
    post.timeout_ms = 2 * post.connect_ms;
    poster_send(&gateway->poster, &post);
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

void gateway_open(struct gateway *gateway, struct cluster *cluster, struct text *why)
{
    *gateway = (struct gateway){
        .cluster = cluster,
        .why = why,
        .poster = {.curl = &cluster->curl, .config = &cluster->config, .stop = &gateway->stop},
    };
}

void gateway_close(struct gateway *gateway)
{
    poster_close(&gateway->poster);
    free(gateway->token);
    gateway->token = NULL;
}
