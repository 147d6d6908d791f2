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
struct wallet;

/* Fails for a token that is unreadable or malformed. Certificates are read when first needed. */
muster_status wallet_new(const struct credentials *credentials, struct wallet **wallet,
                         muster_error *error);

/* Accepts NULL. */
void wallet_free(struct wallet *wallet);

/* Reads the token's file again, if there is one and it can still be read. */
void wallet_renew(struct wallet *wallet);

/* Has a connection's first hello show the token, ask for a challenge, or do neither. */
void wallet_present(const struct wallet *wallet, const struct address *address, Wire__Hello *hello);

struct proof {
    uint8_t bytes[TOKEN_SIGNATURE_SIZE];
    struct text claims; /* Empty unless it is of a job's token. */
};

/* False if OpenSSL fails. */
bool wallet_prove(const struct wallet *wallet, const struct challenge *challenge,
                  struct proof *proof);

/* Whether there is a token that this link may neither show nor prove. */
bool wallet_withholds(const struct wallet *wallet);

/* token_mask() with this wallet's token. */
void wallet_mask(const struct wallet *wallet, void *data, size_t size);

/* For connecting to a tls:// address. If its files can no longer be read, the last one serves. */
SSL_CTX *wallet_tls(struct wallet *wallet, struct text *why);

/* The next wallet_tls() reads its files again. */
void wallet_doubt_tls(struct wallet *wallet);
