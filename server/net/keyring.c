/* Verifies tokens and proofs against the operator's secrets. */
#include "server/net/keyring.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <time.h>

static const char WRONG_SECRET[] = "the token is wrong: it is neither this store's secret nor a "
                                   "whole token from `storectl token`; check MUSTER_TOKEN";
static const char WRONG_SIGNATURE[] = "the token is wrong: it was not made from a secret that this "
                                      "store now holds; get a new one with `storectl token`";

struct keyring {
    struct token_lines secrets;
    uint8_t fingerprints[MOST_TOKEN_LINES][FINGERPRINT_SIZE];
    EVP_MAC_CTX *signer;
    EVP_MD_CTX *hasher;

    /* Caches the last token, since a job's clients all arrive together with the same one. */
    uint8_t latest_token[FINGERPRINT_SIZE];
    struct verified_token latest_verified;
};

static bool hash(struct keyring *keyring, const struct span *parts, size_t count,
                 uint8_t sum[FINGERPRINT_SIZE])
{
    bool hashed = EVP_DigestInit_ex2(keyring->hasher, NULL, NULL) == 1;
    for (size_t i = 0; i < count && hashed; i++) {
        hashed = EVP_DigestUpdate(keyring->hasher, parts[i].chars, parts[i].length) == 1;
    }
    return hashed && EVP_DigestFinal_ex(keyring->hasher, sum, NULL) == 1;
}

static bool fingerprint(struct keyring *keyring, const char *text, uint8_t sum[FINGERPRINT_SIZE])
{
    return hash(keyring, &(struct span){text, strlen(text)}, 1, sum);
}

struct keyring *keyring_new(const struct token_lines *secrets)
{
    struct keyring *keyring = calloc(1, sizeof *keyring);
    if (keyring == NULL) {
        return NULL;
    }
    keyring->secrets = *secrets;
    keyring->signer = token_signer_new();
    keyring->hasher = EVP_MD_CTX_new();
    bool made = keyring->signer != NULL && keyring->hasher != NULL &&
                EVP_DigestInit_ex2(keyring->hasher, EVP_sha256(), NULL) == 1;
    for (size_t i = 0; i < secrets->count && made; i++) {
        made = fingerprint(keyring, secrets->items[i], keyring->fingerprints[i]);
    }
    if (!made) {
        keyring_free(keyring);
        return NULL;
    }
    return keyring;
}

void keyring_free(struct keyring *keyring)
{
    if (keyring != NULL) {
        EVP_MAC_CTX_free(keyring->signer);
        EVP_MD_CTX_free(keyring->hasher);
        explicit_bzero(keyring, sizeof *keyring);
        free(keyring);
    }
}

static bool holds(const struct keyring *keyring, const uint8_t secret[FINGERPRINT_SIZE])
{
    bool held = false;
    for (size_t i = 0; i < keyring->secrets.count; i++) {
        held |= CRYPTO_memcmp(keyring->fingerprints[i], secret, FINGERPRINT_SIZE) == 0;
    }
    return held;
}

static bool has_expired(const struct verified_token *verified, int64_t now)
{
    return verified->expires != 0 && now >= verified->expires;
}

bool keyring_is_valid(const struct keyring *keyring, const struct verified_token *verified,
                      int64_t now)
{
    return holds(keyring, verified->secret) && !has_expired(verified, now);
}

static struct phrase phrase_date(time_t time)
{
    struct phrase date = {0};
    struct tm parts;
    strftime(date.chars, sizeof date.chars, "%F %T UTC", gmtime_r(&time, &parts));
    return date;
}

static bool verify_job_token(struct keyring *keyring, const struct token *token, int64_t now,
                             struct verified_token *verified, struct text *why)
{
    size_t i = 0;
    while (i < keyring->secrets.count &&
           !token_is_signed(keyring->signer, token, keyring->secrets.items[i])) {
        i++;
    }
    if (i == keyring->secrets.count) {
        return text_fail(why, "%s", WRONG_SIGNATURE);
    }
    verified->expires = token->expires;
    if (has_expired(verified, now)) {
        return text_fail(why,
                         "the token of job %s expired at %s; get a new one with `storectl token`",
                         QUOTED(token->job), phrase_date(token->expires).chars);
    }
    verified->grant.right = token->read_only ? RIGHT_READ : RIGHT_WRITE;
    memcpy(verified->grant.job, token->job, strlen(token->job) + 1);
    memcpy(verified->secret, keyring->fingerprints[i], FINGERPRINT_SIZE);
    return true;
}

bool keyring_verify(struct keyring *keyring, const char *token, int64_t now,
                    struct verified_token *verified, struct text *why)
{
    *verified = (struct verified_token){.grant.right = RIGHT_NONE};
    if (token[0] == '\0') {
        return text_fail(why, "this store needs a token; set MUSTER_TOKEN or MUSTER_TOKEN_FILE to "
                              "one from `storectl token`");
    }
    /* Hashes have one length, so comparing them does not give away the secret's. */
    uint8_t sum[FINGERPRINT_SIZE];
    if (!fingerprint(keyring, token, sum)) {
        return text_fail(why, "the store could not check the token; try again");
    }
    if (holds(keyring, sum)) {
        verified->grant.right = RIGHT_ADMIN;
        memcpy(verified->secret, sum, sizeof sum);
        return true;
    }
    if (CRYPTO_memcmp(sum, keyring->latest_token, sizeof sum) == 0 &&
        keyring_is_valid(keyring, &keyring->latest_verified, now)) {
        *verified = keyring->latest_verified;
        return true;
    }
    struct token parsed;
    if (!token_parse(token, strlen(token), &parsed)) {
        return text_fail(why, "%s", WRONG_SECRET);
    }
    if (!verify_job_token(keyring, &parsed, now, verified, why)) {
        return false;
    }
    memcpy(keyring->latest_token, sum, sizeof sum);
    keyring->latest_verified = *verified;
    return true;
}

static bool proves(struct keyring *keyring, ProtobufCBinaryData proof,
                   const struct challenge *challenge, const char *token)
{
    uint8_t right[TOKEN_SIGNATURE_SIZE];
    return proof.len == sizeof right && token_prove(keyring->signer, token, challenge, right) &&
           CRYPTO_memcmp(proof.data, right, sizeof right) == 0;
}

bool keyring_verify_proof(struct keyring *keyring, const Wire__Hello *hello,
                          const struct challenge *challenge, int64_t now,
                          struct verified_token *verified, struct text *why)
{
    /* The client holds one of the secrets, or the token that one of them makes of its claims. */
    for (size_t i = 0; i < keyring->secrets.count; i++) {
        const char *secret = keyring->secrets.items[i];
        if (proves(keyring, hello->proof, challenge, secret)) {
            return keyring_verify(keyring, secret, now, verified, why);
        }
        struct text token = {0};
        text_add(&token, "%.*s", LONGEST_TOKEN, hello->claims);
        if (token.length > 0 && token_sign(keyring->signer, secret, &token) &&
            proves(keyring, hello->proof, challenge, token.chars)) {
            return keyring_verify(keyring, token.chars, now, verified, why);
        }
    }
    return text_fail(why, "%s", hello->claims[0] != '\0' ? WRONG_SIGNATURE : WRONG_SECRET);
}

bool keyring_bind_session(struct keyring *keyring, const struct grant *grant, Wire__Hello *hello)
{
    if (hello->session.len != SESSION_ID_SIZE) {
        return true; /* The core refuses it. */
    }
    const struct span parts[] = {
        {(const char *)hello->session.data, SESSION_ID_SIZE},
        {&(char){(char)grant->right}, 1},
        {grant->job, strlen(grant->job) + 1},
        {hello->job, strlen(hello->job)},
    };
    uint8_t sum[FINGERPRINT_SIZE];
    if (!hash(keyring, parts, LENGTH(parts), sum)) {
        return false;
    }
    memcpy(hello->session.data, sum, SESSION_ID_SIZE);
    return true;
}
