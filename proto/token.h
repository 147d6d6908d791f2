/*
 * Job tokens, which read muster1.JOB.ACCESS.EXPIRY.SIGNATURE. The signature is the HMAC-SHA256 of
 * what stands before it, keyed by the operator's secret, so a store needs no list of tokens.
 */
#pragma once

#include <openssl/types.h>

#include "base/parse.h"
#include "proto/message.h"

enum {
    TOKEN_LONGEST_JOB = LONGEST_NAME,
    TOKEN_SIGNATURE_SIZE = 32,
    TOKEN_NONCE_SIZE = 32
};

struct token {
    char job[TOKEN_LONGEST_JOB + 1];
    bool read_only;
    int64_t expires; /* In seconds since 1970, or 0 for never. */

    /* Set by token_parse(). `claims` points into the token's text. */
    struct span claims;
    uint8_t signature[TOKEN_SIGNATURE_SIZE];
};

/* Checks only the syntax. Trust nothing in `token` before token_is_signed(). */
bool token_parse(const char *chars, size_t length, struct token *token);

/* Makes the HMAC context for the functions below. Reuse it, and free it with EVP_MAC_CTX_free(). */
EVP_MAC_CTX *token_signer_new(void);

/* Verifies the signature in constant time. */
bool token_is_signed(EVP_MAC_CTX *signer, const struct token *token, const char *secret);

/* Writes a whole signed token into `text`. Returns false without memory. */
bool token_write(EVP_MAC_CTX *signer, const struct token *token, const char *secret,
                 struct text *text);

/* Makes a token of the claims in `text`, by adding their signature. False without memory. */
bool token_sign(EVP_MAC_CTX *signer, const char *secret, struct text *text);

/*
 * A store sends a challenge to a client that proves its token without showing it. Each is for one
 * connection.
 */
struct challenge {
    /* It is signed too, so a proof made in the clear cannot open a TLS connection. */
    const char *transport;
    uint8_t nonce[TOKEN_NONCE_SIZE];
};

static inline const char *token_transport(bool is_unix, bool is_tls)
{
    return is_unix ? "unix" : is_tls ? "tls" : "tcp";
}

/* Answers a challenge with a secret or a job's token. False without memory. */
bool token_prove(EVP_MAC_CTX *signer, const char *token, const struct challenge *challenge,
                 uint8_t proof[TOKEN_SIGNATURE_SIZE]);
