/* A client's token and TLS files. The files are read again, so they can be renewed. */
#pragma once

#include "common/error.h"
#include "proto/address.h"
#include "proto/tls.h"
#include "proto/token.h"

/* Each string may be NULL. */
struct credentials {
    const char *token;
    const char *token_file; /* Counts only without a token. */
    struct tls_files tls;   /* For tls:// addresses. */
    bool withholds_token;   /* The token is meant for another address. */
};

/* A link's own copy of its credentials, as they were last read. */
struct credential_cache;

/* Fails for a token that is unreadable or malformed. Certificates are read when first needed. */
muster_status credentials_new(const struct credentials *credentials,
                              struct credential_cache **cache, muster_error *error);

/* Accepts NULL. */
void credentials_free(struct credential_cache *cache);

/* Reads the token's file again, if there is one and it can still be read. */
void credentials_reload_token(struct credential_cache *cache);

/* Makes a connection's first hello carry the token, ask for a challenge, or do neither. */
void credentials_present(const struct credential_cache *cache, const struct address *address,
                         Wire__Hello *hello);

struct proof {
    uint8_t bytes[TOKEN_SIGNATURE_SIZE];
    struct text claims; /* The claims of a job's token; empty for any other token. */
};

/* Answers a challenge without revealing the token. Returns false if OpenSSL fails. */
bool credentials_prove(const struct credential_cache *cache, const struct challenge *challenge,
                       struct proof *proof);

/* Whether there is a token that this link may neither show nor prove. */
bool credentials_withhold_token(const struct credential_cache *cache);

/* Runs token_mask() with this cache's token. */
void credentials_mask(const struct credential_cache *cache, void *data, size_t size);

/*
 * Returns the context for tls:// addresses. If the files have become unreadable, it keeps the last.
 */
SSL_CTX *credentials_tls(struct credential_cache *cache, struct text *why);

/* Makes the next credentials_tls() read its files again. */
void credentials_expire_tls(struct credential_cache *cache);
