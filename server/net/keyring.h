/* Holds the operator's secrets, and verifies the tokens that clients present. */
#pragma once

#include "proto/token_file.h"
#include "server/net/rights.h"

enum {
    FINGERPRINT_SIZE = 32
};

struct keyring;

/* The rights of a verified token, and when they expire. It does not hold the token itself. */
struct verified_token {
    struct grant grant;
    int64_t expires;                  /* In seconds since 1970, or 0 for never. */
    uint8_t secret[FINGERPRINT_SIZE]; /* The fingerprint of the secret that signed it. */
};

/* NULL without memory. */
struct keyring *keyring_new(const struct token_lines *secrets);

/* Accepts NULL. */
void keyring_free(struct keyring *keyring);

/*
 * `now` is in seconds since 1970. The time that it takes reveals nothing of a secret or a
 * signature.
 */
bool keyring_verify(struct keyring *keyring, const char *token, int64_t now,
                    struct verified_token *verified, struct text *why);

/* Like keyring_verify(), for a hello that has a proof in place of the token. */
bool keyring_verify_proof(struct keyring *keyring, const Wire__Hello *hello,
                          const struct challenge *challenge, int64_t now,
                          struct verified_token *verified, struct text *why);

/* Whether a token that was verified earlier, perhaps by another keyring, is still valid. */
bool keyring_is_valid(const struct keyring *keyring, const struct verified_token *verified,
                      int64_t now);

/*
 * Replaces a hello's session id with a hash of it, the job and the grant. So whoever learns an id
 * cannot resume that session with other rights or in another job, and the core need not know of
 * rights. A renewed token leads to the same session. False without memory.
 */
bool keyring_bind_session(struct keyring *keyring, const struct grant *grant, Wire__Hello *hello);
