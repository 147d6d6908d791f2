/* What a client shows a store, and whom it trusts. Files are read again, so they can be renewed. */
#pragma once

#include "common/error.h"
#include "proto/address.h"
#include "proto/tls.h"
#include "proto/token.h"

/* How far the user has vouched for an address. */
enum trust {
    TRUST_STORE,    /* It was given as a store's. */
    TRUST_ENDPOINT, /* It is a launcher's endpoint, where whoever comes first listens. */
    TRUST_NONE,     /* The token is meant for another address. */
};

/* Each string may be NULL. */
struct credentials {
    const char *token;
    const char *token_file; /* Counts only without a token. */
    struct tls_files tls;   /* For tls:// addresses. */
    enum trust trust;
};

/* A link's own copy of them, in the form last read. */
struct credential_cache;

/* Fails for a token that is unreadable or malformed. Certificates are read when first needed. */
muster_status credentials_new(const struct credentials *credentials,
                              struct credential_cache **cache, muster_error *error);

/* Accepts NULL. */
void credentials_free(struct credential_cache *cache);

/* Reads the token's file again, if there is one and it can still be read. */
void credentials_reload_token(struct credential_cache *cache);

/* Has a connection's first hello show the token, ask for a challenge, or do neither. */
void credentials_present(const struct credential_cache *cache, const struct address *address,
                         Wire__Hello *hello);

struct proof {
    uint8_t bytes[TOKEN_SIGNATURE_SIZE];
    struct text claims; /* Empty unless it is of a job's token. */
};

/* False if OpenSSL fails. */
bool credentials_prove(const struct credential_cache *cache, const struct challenge *challenge,
                       struct proof *proof);

/* Whether there is a token that this link may neither show nor prove. */
bool credentials_withhold_token(const struct credential_cache *cache);

/* token_mask() with this wallet's token. */
void credentials_mask(const struct credential_cache *cache, void *data, size_t size);

/* For connecting to a tls:// address. If its files can no longer be read, the last one serves. */
SSL_CTX *credentials_tls(struct credential_cache *cache, struct text *why);

/* The next credentials_tls() reads its files again. */
void credentials_expire_tls(struct credential_cache *cache);
