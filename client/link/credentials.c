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

struct wallet {
    char *token; /* NULL if there is none. */
    const char *token_file;
    enum trust trust;
    struct tls_files files;
    SSL_CTX *tls;
    bool tls_is_current;
    char *paths[4]; /* What the four above point to. */
    size_t path_count;
};

/* Takes what `token` holds, and wipes it. Without memory the old token stays. */
static bool keep_token(struct wallet *wallet, char *token)
{
    bool empty = token[0] == '\0';
    char *copy = empty ? NULL : strdup(token);
    explicit_bzero(token, strlen(token));
    if (copy == NULL && !empty) {
        return false;
    }
    if (wallet->token != NULL) {
        explicit_bzero(wallet->token, strlen(wallet->token));
        free(wallet->token);
    }
    wallet->token = copy;
    return true;
}

/* In absolute form, as the program may change its folder before the file is read again. */
static bool keep_path(struct wallet *wallet, const char *typed, const char **kept)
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
    *kept = wallet->paths[wallet->path_count++] = copy;
    return copy != NULL;
}

muster_status wallet_new(const struct credentials *credentials, struct wallet **wallet,
                         muster_error *error)
{
    *wallet = NULL;
    char token[LONGEST_TOKEN + 1];
    struct text why;
    if (!token_choose(credentials->token, credentials->token_file, token, &why)) {
        return error_set(error, MUSTER_INVALID, "%s", why.chars);
    }
    const char *token_file = credentials->token == NULL ? credentials->token_file : NULL;
    const struct tls_files *files = &credentials->tls;
    struct wallet *made = calloc(1, sizeof *made);
    if (made == NULL || !keep_token(made, token) ||
        !keep_path(made, token_file, &made->token_file) ||
        !keep_path(made, files->ca, &made->files.ca) ||
        !keep_path(made, files->cert, &made->files.cert) ||
        !keep_path(made, files->key, &made->files.key)) {
        wallet_free(made);
        return error_no_memory(error);
    }
    made->trust = credentials->trust;
    *wallet = made;
    return MUSTER_OK;
}

void wallet_free(struct wallet *wallet)
{
    if (wallet != NULL) {
        keep_token(wallet, (char[]){""});
        tls_context_free(wallet->tls);
        for (size_t i = 0; i < wallet->path_count; i++) {
            free(wallet->paths[i]);
        }
        free(wallet);
    }
}

void wallet_renew(struct wallet *wallet)
{
    char token[LONGEST_TOKEN + 1];
    struct text ignored;
    if (wallet->token_file != NULL && file_is_regular(wallet->token_file) &&
        token_choose(NULL, wallet->token_file, token, &ignored)) {
        keep_token(wallet, token);
    }
}

static bool may_show(const struct wallet *wallet, const struct address *address)
{
    if (address->is_tls) {
        return true; /* The peer's certificate is checked first. */
    }
    if (wallet->trust != TRUST_STORE) {
        return false;
    }
    /* Only a job's token is surely a standing store's. Any other may be a private store's. */
    const struct tls_files *files = &wallet->files;
    bool wants_tls = files->ca != NULL || files->cert != NULL || files->key != NULL;
    return address->is_unix ||
           (!wants_tls && token_parse(wallet->token, strlen(wallet->token), &(struct token){0}));
}

void wallet_present(const struct wallet *wallet, const struct address *address, Wire__Hello *hello)
{
    if (wallet->token == NULL || wallet_withholds(wallet)) {
        return;
    }
    if (may_show(wallet, address)) {
        hello->token = wallet->token;
    } else {
        hello->wants_challenge = true;
    }
}

bool wallet_prove(const struct wallet *wallet, const struct challenge *challenge,
                  struct proof *proof)
{
    struct token token;
    proof->claims = (struct text){0};
    if (token_parse(wallet->token, strlen(wallet->token), &token)) {
        text_add(&proof->claims, "%.*s", (int)token.claims.length, token.claims.chars);
    }
    if (!tls_enter()) {
        return false;
    }
    EVP_MAC_CTX *signer = token_signer_new();
    bool proved = signer != NULL && token_prove(signer, wallet->token, challenge, proof->bytes);
    EVP_MAC_CTX_free(signer);
    tls_leave();
    return proved;
}

bool wallet_withholds(const struct wallet *wallet)
{
    return wallet->token != NULL && wallet->trust == TRUST_NONE;
}

void wallet_mask(const struct wallet *wallet, void *data, size_t size)
{
    token_mask(data, size, wire_string(wallet->token));
}

SSL_CTX *wallet_tls(struct wallet *wallet, struct text *why)
{
    bool read = wallet->tls == NULL ||
                (!wallet->tls_is_current && tls_files_find_irregular(&wallet->files) == NULL);
    SSL_CTX *tls = read ? tls_context_new(&wallet->files, false, why) : NULL;
    if (tls != NULL) {
        tls_context_free(wallet->tls);
        wallet->tls = tls;
        wallet->tls_is_current = true;
    }
    return wallet->tls;
}

void wallet_doubt_tls(struct wallet *wallet)
{
    wallet->tls_is_current = false;
}
