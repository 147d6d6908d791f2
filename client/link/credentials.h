/* What a client shows a store, and whom it trusts. Files are read again, so they can be renewed. */
#pragma once

#include "common/error.h"
#include "proto/tls.h"

/* Each may be NULL. */
struct credentials {
    const char *token;
    const char *token_file; /* Counts only without a token. */
    struct tls_files tls;   /* For tls:// addresses. */
};

/* A link's own copy of them, in the form last read. */
struct wallet;

/* Fails for a token that is unreadable or malformed. Certificates are read when first needed. */
muster_status wallet_new(const struct credentials *credentials, struct wallet **wallet,
                         muster_error *error);

/* Accepts NULL. */
void wallet_free(struct wallet *wallet);

/* Empty if there is none. With `renew` it comes from its file, if that can still be read. */
const char *wallet_token(struct wallet *wallet, bool renew);

/* For connecting to a tls:// address. If its files can no longer be read, the last one serves. */
SSL_CTX *wallet_tls(struct wallet *wallet, struct text *why);

/* The next wallet_tls() reads its files again. */
void wallet_doubt_tls(struct wallet *wallet);
