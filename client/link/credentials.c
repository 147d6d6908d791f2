/* Keeps a link's token and TLS files, reloads them, and decides who may see the token. */
#include "link/credentials.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "proto/tls_state.h"
#include "proto/token_file.h"
#include "proto/token_mask.h"

struct credential_cache {
    char *token; /* NULL if there is none. */
    const char *token_file;
    bool withholds_token;
    struct tls_files files;
    SSL_CTX *tls;
    bool tls_is_current;
    char *paths[4]; /* The owned strings behind `token_file` and `files`. */
    size_t path_count;
};

/* Copies `token` into the cache, and wipes the original. Without memory the old token stays. */
static bool keep_token(struct credential_cache *cache, char *token)
{
    bool empty = token[0] == '\0';
    char *copy = empty ? NULL : strdup(token);
    explicit_bzero(token, strlen(token));
    if (copy == NULL && !empty) {
        return false;
    }
    if (cache->token != NULL) {
        explicit_bzero(cache->token, strlen(cache->token));
        free(cache->token);
    }
    cache->token = copy;
    return true;
}

/* Stores an absolute path, since the program may change directory before the file is read again. */
static bool keep_path(struct credential_cache *cache, const char *typed, const char **kept)
{
    if (typed == NULL) {
        return true;
    }
    struct typed_path trimmed = file_path_trimmed(typed);
    const char *path = trimmed.chars;
    char folder[PATH_MAX];
    bool relative = path[0] != '/' && getcwd(folder, sizeof folder) != NULL;
    size_t size = (relative ? strlen(folder) + 1 : 0) + strlen(path) + 1;
    char *copy = malloc(size);
    if (copy != NULL) {
        snprintf(copy, size, "%s%s%s", relative ? folder : "", relative ? "/" : "", path);
    }
    *kept = cache->paths[cache->path_count++] = copy;
    return copy != NULL;
}

muster_status credentials_new(const struct credentials *credentials,
                              struct credential_cache **cache, muster_error *error)
{
    *cache = NULL;
    char token[LONGEST_TOKEN + 1];
    struct text why;
    if (!token_choose(credentials->token, credentials->token_file, token, &why)) {
        return error_set(error, MUSTER_INVALID, "%s", why.chars);
    }
    const char *token_file = credentials->token == NULL ? credentials->token_file : NULL;
    const struct tls_files *files = &credentials->tls;
    struct credential_cache *made = calloc(1, sizeof *made);
    if (made == NULL || !keep_token(made, token) ||
        !keep_path(made, token_file, &made->token_file) ||
        !keep_path(made, files->ca, &made->files.ca) ||
        !keep_path(made, files->cert, &made->files.cert) ||
        !keep_path(made, files->key, &made->files.key)) {
        credentials_free(made);
        return error_no_memory(error);
    }
    made->withholds_token = credentials->withholds_token;
    *cache = made;
    return MUSTER_OK;
}

void credentials_free(struct credential_cache *cache)
{
    if (cache != NULL) {
        keep_token(cache, (char[]){""});
        tls_context_free(cache->tls);
        for (size_t i = 0; i < cache->path_count; i++) {
            free(cache->paths[i]);
        }
        free(cache);
    }
}

void credentials_reload_token(struct credential_cache *cache)
{
    char token[LONGEST_TOKEN + 1];
    struct text ignored;
    if (cache->token_file != NULL && file_is_regular(cache->token_file) &&
        token_choose(NULL, cache->token_file, token, &ignored)) {
        keep_token(cache, token);
    }
}

void credentials_present(const struct credential_cache *cache, const struct address *address,
                         Wire__Hello *hello)
{
    if (cache->token == NULL || credentials_withhold_token(cache)) {
        return;
    }
    /* Without a certificate, anybody may be listening. */
    if (address->is_tls) {
        hello->token = cache->token;
    } else {
        hello->wants_challenge = true;
    }
}

bool credentials_prove(const struct credential_cache *cache, const struct challenge *challenge,
                       struct proof *proof)
{
    struct token token;
    proof->claims = (struct text){0};
    if (token_parse(cache->token, strlen(cache->token), &token)) {
        text_add(&proof->claims, "%.*s", (int)token.claims.length, token.claims.chars);
    }
    if (!tls_enter()) {
        return false;
    }
    EVP_MAC_CTX *signer = token_signer_new();
    bool proved = signer != NULL && token_prove(signer, cache->token, challenge, proof->bytes);
    EVP_MAC_CTX_free(signer);
    tls_leave();
    return proved;
}

bool credentials_withhold_token(const struct credential_cache *cache)
{
    return cache->token != NULL && cache->withholds_token;
}

void credentials_mask(const struct credential_cache *cache, void *data, size_t size)
{
    token_mask(data, size, wire_string(cache->token));
}

SSL_CTX *credentials_tls(struct credential_cache *cache, struct text *why)
{
    bool read = cache->tls == NULL ||
                (!cache->tls_is_current && tls_files_find_irregular(&cache->files) == NULL);
    SSL_CTX *tls = read ? tls_context_new(&cache->files, false, why) : NULL;
    if (tls != NULL) {
        tls_context_free(cache->tls);
        cache->tls = tls;
        cache->tls_is_current = true;
    }
    return cache->tls;
}

void credentials_expire_tls(struct credential_cache *cache)
{
    cache->tls_is_current = false;
}
