/* Reloads the secrets and certificates, and authenticates native and HTTP clients. */
#include "server/net/auth.h"

#include <assert.h>
#include <event2/event_struct.h>
#include <openssl/ssl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/log.h"
#include "proto/socket_owner.h"

enum {
    REVIEW_MS = 500
};

/* Hashes of what stat() says of some files: when they were last loaded, and at the last check. */
struct file_version {
    uint64_t read, seen;
};

struct auth {
    struct auth_config config;
    bool is_private;
    struct keyring *keyring; /* NULL without tokens. */
    SSL_CTX *tls;
    struct file_version secrets_version, tls_version;
    struct event review;
    struct list authorizations;
    int64_t next_expiry; /* No authorization expires before this. */
};

struct authorization {
    struct list in_auth;
    struct verified_token verified;
    revocation_handler *revoked;
    void *owner;
};

static uint64_t version_of(const char *path)
{
    struct stat file = {0};
    if (path == NULL || stat(path, &file) != 0 || !S_ISREG(file.st_mode)) {
        return 0;
    }
    const int64_t facts[] = {(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec,
                             file.st_ctim.tv_nsec};
    return hash_bytes(&(struct hash_key){{0}}, facts, sizeof facts) | 1;
}

static uint64_t version_of_tls(const struct tls_files *files)
{
    return version_of(files->cert) + version_of(files->key) + version_of(files->ca);
}

/*
 * Whether the files have changed and then stayed the same for one check, so are not half written.
 */
static bool has_new_stable_version(struct file_version *version, uint64_t current)
{
    bool settled = current == version->seen;
    version->seen = current;
    return settled && current != version->read;
}

static bool read_secrets(const char *path, struct token_lines *secrets, struct text *why)
{
    if (!token_lines_read(path, secrets, why)) {
        return false;
    }
    for (size_t i = 0; i < secrets->count; i++) {
        if (token_parse(secrets->items[i], strlen(secrets->items[i]), &(struct token){0})) {
            return text_fail(why,
                             "the token file %s holds a job's token; give the secret that such "
                             "tokens are made from",
                             QUOTED(path));
        }
    }
    return true;
}

static bool load_secrets(struct auth *auth, struct text *why)
{
    const char *path = auth->config.token_file;
    struct token_lines secrets = {.count = 1};
    auth->secrets_version.read = version_of(path);
    bool loaded = path != NULL
                      ? read_secrets(path, &secrets, why)
                      : token_choose(parse_env("MUSTER_TOKEN"), parse_env("MUSTER_TOKEN_FILE"),
                                     secrets.items[0], why);
    if (loaded && secrets.items[0][0] != '\0') {
        struct keyring *keyring = keyring_new(&secrets);
        loaded = keyring != NULL || text_fail(why, "OpenSSL cannot set up HMAC-SHA256");
        if (loaded) {
            keyring_free(auth->keyring);
            auth->keyring = keyring;
        }
    }
    explicit_bzero(&secrets, sizeof secrets);
    return loaded;
}

static bool load_tls(struct auth *auth, struct text *why)
{
    auth->tls_version.read = version_of_tls(&auth->config.tls);
    SSL_CTX *tls = tls_context_new(&auth->config.tls, true, why);
    if (tls == NULL) {
        return false;
    }
    if (ASN1_TIME_cmp_time_t(X509_get0_notAfter(SSL_CTX_get0_certificate(tls)), time(NULL)) < 0) {
        log_line(LOG_WARNING, "the certificate %s has expired, so clients will refuse it; renew it",
                 QUOTED(auth->config.tls.cert));
    }
    tls_context_free(auth->tls);
    auth->tls = tls;
    return true;
}

static void note_expiry(struct auth *auth, const struct verified_token *verified)
{
    if (verified->expires != 0) {
        auth->next_expiry = MIN(auth->next_expiry, verified->expires);
    }
}

static size_t revoke_invalid(struct auth *auth)
{
    int64_t now = time(NULL);
    size_t count = 0;
    auth->next_expiry = INT64_MAX;
    LIST_EACH (struct authorization, authorization, &auth->authorizations, in_auth) {
        if (keyring_is_valid(auth->keyring, &authorization->verified, now)) {
            note_expiry(auth, &authorization->verified);
            continue;
        }
        count++;
        list_remove(&authorization->in_auth);
        authorization->verified.grant.right = RIGHT_NONE;
        authorization->revoked(authorization->owner);
    }
    return count;
}

static void reload_secrets(struct auth *auth)
{
    const char *path = auth->config.token_file;
    struct text why;
    if (!file_is_regular(path)) {
        auth->secrets_version.read = 0;
        log_line(LOG_ERROR, "keeping the old secrets: %s is missing or no regular file",
                 QUOTED(path));
    } else if (!load_secrets(auth, &why)) {
        log_line(LOG_ERROR, "keeping the old secrets: %s", why.chars);
    } else {
        size_t count = revoke_invalid(auth);
        log_line(LOG_INFO, "reloaded the secrets; %zu connection%s lost the right to stay", count,
                 PLURAL(count));
    }
}

static void reload_tls(struct auth *auth)
{
    struct text why;
    const char *irregular = tls_files_find_irregular(&auth->config.tls);
    if (irregular != NULL) {
        auth->tls_version.read = version_of_tls(&auth->config.tls);
        log_line(LOG_ERROR, "keeping the old certificate: %s is missing or no regular file",
                 QUOTED(irregular));
    } else if (!load_tls(auth, &why)) {
        log_line(LOG_ERROR, "keeping the old certificate: %s", why.chars);
    } else {
        log_line(LOG_INFO, "reloaded the certificate");
    }
}

void auth_reload(struct auth *auth)
{
    if (auth->config.token_file != NULL) {
        reload_secrets(auth);
    }
    if (auth->tls != NULL) {
        reload_tls(auth);
    }
}

static void on_review(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct auth *auth = argument;
    if (has_new_stable_version(&auth->secrets_version, version_of(auth->config.token_file))) {
        reload_secrets(auth);
    }
    if (has_new_stable_version(&auth->tls_version, version_of_tls(&auth->config.tls))) {
        reload_tls(auth);
    }
    size_t count = time(NULL) >= auth->next_expiry ? revoke_invalid(auth) : 0;
    if (count > 0) {
        log_line(LOG_INFO, "closed %zu connection%s whose token had expired", count, PLURAL(count));
    }
}

static bool start(struct auth *auth, struct text *why)
{
    const struct auth_config *config = &auth->config;
    if (config->tls.cert == NULL && (config->tls.key != NULL || config->tls.ca != NULL)) {
        return text_fail(why, "--tls-key and --tls-client-ca need --tls-cert");
    }
    bool has_files = config->token_file != NULL || config->tls.cert != NULL;
    struct timeval period = clock_timeval(REVIEW_MS);
    return ((config->token_file == NULL && !auth->is_private) || load_secrets(auth, why)) &&
           (config->tls.cert == NULL || load_tls(auth, why)) &&
           (!has_files || event_add(&auth->review, &period) == 0 ||
            text_fail(why, "out of memory"));
}

struct auth *auth_new(struct event_base *base, const struct auth_config *config, bool is_private,
                      struct text *why)
{
    struct auth *auth = malloc(sizeof *auth);
    if (auth == NULL) {
        text_fail(why, "out of memory");
        return NULL;
    }
    *auth = (struct auth){.config = *config, .is_private = is_private, .next_expiry = INT64_MAX};
    list_init(&auth->authorizations);
    socket_owner_prepare();
    event_assign(&auth->review, base, -1, EV_PERSIST, on_review, auth);
    if (!start(auth, why)) {
        auth_free(auth);
        return NULL;
    }
    return auth;
}

void auth_free(struct auth *auth)
{
    if (auth != NULL) {
        assert(list_empty(&auth->authorizations));
        event_del(&auth->review);
        keyring_free(auth->keyring);
        tls_context_free(auth->tls);
        free(auth);
    }
}

bool auth_may_listen(const struct auth *auth, const struct endpoint *local, bool has_tokens,
                     struct text *why)
{
    if (endpoint_is_loopback(local) || auth->config.insecure) {
        return true;
    }
    if (!has_tokens) {
        return text_fail(why, "PyTorch's protocol carries no token, so whoever reaches it could "
                              "plant data that workers unpickle; keep --torch-listen on loopback, "
                              "or add --insecure");
    }
    return auth->keyring != NULL ||
           text_fail(why, "without tokens, whoever reaches it could read or disturb every job; add "
                          "--token-file FILE, or --insecure on a network that you trust");
}

bool auth_has_tokens(const struct auth *auth)
{
    return auth->keyring != NULL;
}

static bool is_owner_or_root(uid_t user)
{
    return user == geteuid() || user == 0;
}

bool auth_admit_user(const struct auth *auth, int fd, bool has_tokens, struct text *why)
{
    if ((has_tokens && auth->keyring != NULL) || auth->config.insecure || auth->is_private) {
        return true;
    }
    uid_t user = 0;
    bool known = socket_peer_owner(fd, &user, &(pid_t){0});
    if (known && is_owner_or_root(user)) {
        return true;
    }
    text_fail(why,
              "%s serves only its own user (uid %u) and root, not %s; run the client as that "
              "user, or start musterd with %s--insecure to serve every user of this machine",
              has_tokens ? "a store without tokens" : "--torch-listen", geteuid(),
              known ? PHRASE("uid %u", user) : "a client whose user the kernel does not tell",
              has_tokens ? "--token-file, or with " : "");
    /* The kernel also forgets the user of a client that has merely hung up. */
    log_line(known ? LOG_WARNING : LOG_DEBUG, "refused a client: %s", why->chars);
    return false;
}

bool auth_is_other_user(const struct auth *auth, int fd)
{
    uid_t user = 0;
    return auth->is_private && auth->keyring == NULL &&
           !(socket_peer_owner(fd, &user, &(pid_t){0}) && is_owner_or_root(user));
}

bool auth_encrypts(const struct auth *auth, const struct endpoint *local)
{
    return auth->tls != NULL && local->storage.ss_family != AF_UNIX;
}

SSL_CTX *auth_tls(const struct auth *auth)
{
    return auth->tls;
}

static bool admit(struct auth *auth, Wire__Request *request, const struct challenge *challenge,
                  struct verified_token *verified, struct text *why)
{
    if (request->op_case != WIRE__REQUEST__OP_HELLO) {
        return text_fail(why, "the first request must be a hello, with a token");
    }
    const Wire__Hello *hello = request->hello;
    if (challenge != NULL
            ? keyring_verify_proof(auth->keyring, hello, challenge, time(NULL), verified, why)
            : keyring_verify(auth->keyring, hello->token, time(NULL), verified, why)) {
        return grant_allows(&verified->grant, request, why);
    }
    return auth->is_private &&
           text_fail(why, "this is a launcher's private store, and its token is another; "
                          "set the same MUSTER_TOKEN on every node of the job, and give each "
                          "job an endpoint of its own");
}

Wire__Code auth_check(struct auth *auth, Wire__Request *request, const struct challenge *challenge,
                      struct authorization **authorization, revocation_handler *revoked,
                      void *owner, struct text *why)
{
    if (request->op_case == WIRE__REQUEST__OP_HELLO && auth->keyring == NULL) {
        request->hello->token = wire_string(NULL); /* The core never sees a token. */
    }
    if (auth->keyring == NULL) {
        return WIRE__CODE__OK;
    }
    if (*authorization != NULL) {
        return grant_allows(&(*authorization)->verified.grant, request, why) ? WIRE__CODE__OK
                                                                             : WIRE__CODE__DENIED;
    }
    struct verified_token verified = {0};
    if (!admit(auth, request, challenge, &verified, why)) {
        return WIRE__CODE__DENIED;
    }
    request->hello->token = wire_string(NULL);
    if (keyring_bind_session(auth->keyring, &verified.grant, request->hello)) {
        *authorization = malloc(sizeof **authorization);
    }
    if (*authorization == NULL) {
        text_fail(why, "the store is out of memory");
        return WIRE__CODE__UNAVAILABLE;
    }
    **authorization =
        (struct authorization){.verified = verified, .revoked = revoked, .owner = owner};
    list_append(&auth->authorizations, &(*authorization)->in_auth);
    note_expiry(auth, &verified);
    return WIRE__CODE__OK;
}

const char *authorization_watched_job(const struct authorization *authorization,
                                      const Wire__Hello *hello)
{
    if (authorization == NULL || authorization->verified.grant.right == RIGHT_ADMIN) {
        return NULL;
    }
    const struct grant *grant = &authorization->verified.grant;
    return grant->right == RIGHT_READ || hello->job[0] == '\0' ? grant->job : NULL;
}

void authorization_release(struct authorization *authorization)
{
    if (authorization != NULL) {
        list_remove(&authorization->in_auth);
        free(authorization);
    }
}

SSL *auth_http_session(const struct auth *auth)
{
    SSL *ssl = SSL_new(auth->tls);
    if (ssl != NULL && auth->config.tls.ca != NULL) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    }
    return ssl;
}

/* Leaves `token` empty if the header holds none. */
static void parse_authorization_header(const char *header, struct text *token)
{
    size_t length = strcspn(header, " ");
    struct span value = span_trimmed(header + length, strlen(header + length));
    if (length == strlen("Bearer") && strncasecmp(header, "Bearer", length) == 0) {
        text_add(token, "%.*s", (int)value.length, value.chars);
    } else if (length == strlen("Basic") && strncasecmp(header, "Basic", length) == 0 &&
               value.length < TEXT_CAPACITY) {
        char pair[TEXT_CAPACITY] = "";
        int size =
            EVP_DecodeBlock((uint8_t *)pair, (const uint8_t *)value.chars, (int)value.length);
        const char *colon = size > 0 ? strchr(pair, ':') : NULL;
        text_add(token, "%s", colon != NULL ? colon + 1 : "");
    }
}

bool auth_admit_http(struct auth *auth, const char *header, const SSL *ssl, struct grant *grant,
                     struct text *why)
{
    *grant = (struct grant){.right = RIGHT_NONE};
    if (ssl != NULL && auth->config.tls.ca != NULL && SSL_get0_peer_certificate(ssl) == NULL) {
        return text_fail(why, "this store needs a TLS client certificate");
    }
    struct verified_token verified = {.grant.right = RIGHT_ADMIN};
    if (auth->keyring != NULL) {
        struct text token = {0};
        parse_authorization_header(wire_string(header), &token);
        if (token.length == 0) {
            return text_fail(why, "this store needs a token; send \"Authorization: Bearer TOKEN\"");
        }
        if (!keyring_verify(auth->keyring, token.chars, time(NULL), &verified, why)) {
            return false;
        }
    }
    *grant = verified.grant;
    return true;
}
