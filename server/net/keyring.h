/* The operator's secrets, and what the tokens that clients present are worth by them. */
#pragma once

#include "proto/token_file.h"
#include "server/net/rights.h"

enum {
    FINGERPRINT_SIZE = 32
};

struct keyring;

/* What an accepted token is worth, and for how long. It does not hold the token. */
struct verified_token {
    struct grant grant;
    int64_t expires;                  /* In seconds since 1970, or 0 for never. */
    uint8_t secret[FINGERPRINT_SIZE]; /* The one that vouched for it. */
};

/* NULL without memory. */
struct keyring *keyring_new(const struct token_lines *secrets);

/* Accepts NULL. */
void keyring_free(struct keyring *keyring);

/* `now` is in seconds since 1970. The time taken tells nothing of a secret or a signature. */
bool keyring_verify(struct keyring *keyring, const char *token, int64_t now,
                    struct verified_token *verified, struct text *why);

/* The same for the token whose proof the hello has. */
bool keyring_verify_proof(struct keyring *keyring, const Wire__Hello *hello,
                          const struct challenge *challenge, int64_t now,
                          struct verified_token *verified, struct text *why);

/* Whether a pass, perhaps from an earlier keyring, is still good. */
bool keyring_is_valid(const struct keyring *keyring, const struct verified_token *verified,
                      int64_t now);

/*
 * Replaces a hello's session id with a hash of it, the job and the grant. So whoever learns an id
 * cannot resume that session with other rights or in another job, and the core need not know of
 * rights. A renewed token leads to the same session. False without memory.
 */
bool keyring_bind_session(struct keyring *keyring, const struct grant *grant, Wire__Hello *hello);
