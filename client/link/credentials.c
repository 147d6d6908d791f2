#include "link/credentials.h"

#include <stdlib.h>

#include "proto/token_file.h"

struct wallet {
    char *token; /* NULL if there is none. */
    const char *token_file;
    struct tls_files files;
    SSL_CTX *tls;
    bool tls_is_current;
    char paths[];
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

static size_t size_of(const char *path)
{
    return path != NULL ? strlen(path) + 1 : 0;
}

static const char *keep_path(const char *path, char **room)
{
    if (path == NULL) {
        return NULL;
    }
    *room += size_of(path);
    return memcpy(*room - size_of(path), path, size_of(path));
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
    struct wallet *made = calloc(1, sizeof *made + size_of(token_file) + size_of(files->ca) +
                                        size_of(files->cert) + size_of(files->key));
    if (made == NULL || !keep_token(made, token)) {
        free(made);
        return error_no_memory(error);
    }
    char *room = made->paths;
    made->token_file = keep_path(token_file, &room);
    made->files.ca = keep_path(files->ca, &room);
    made->files.cert = keep_path(files->cert, &room);
    made->files.key = keep_path(files->key, &room);
    *wallet = made;
    return MUSTER_OK;
}

void wallet_free(struct wallet *wallet)
{
    if (wallet != NULL) {
        keep_token(wallet, (char[]){""});
        tls_context_free(wallet->tls);
        free(wallet);
    }
}

const char *wallet_token(struct wallet *wallet, bool renew)
{
    char token[LONGEST_TOKEN + 1];
    struct text ignored;
    if (renew && wallet->token_file != NULL &&
        token_choose(NULL, wallet->token_file, token, &ignored)) {
        keep_token(wallet, token);
    }
    return wallet->token != NULL ? wallet->token : "";
}

SSL_CTX *wallet_tls(struct wallet *wallet, struct text *why)
{
    SSL_CTX *tls = wallet->tls_is_current ? NULL : tls_context_new(&wallet->files, false, why);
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
