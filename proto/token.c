/* Parses, signs and verifies job tokens, and computes proofs for challenges. */
#include "proto/token.h"

#include <inttypes.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

enum {
    LONGEST_EXPIRY = 11 /* Digits, which reach the year 5138. */
};

static const char VERSION[] = "muster1";
static const char HEX[] = "0123456789abcdef";

/* Any other byte of a name is written ~XX, so a token needs no quotes in shells, YAML or HTTP. */
static bool is_plain(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_';
}

static bool read_hex(const char *digits, uint8_t *byte)
{
    const char *high = memchr(HEX, digits[0], sizeof HEX - 1);
    const char *low = memchr(HEX, digits[1], sizeof HEX - 1);
    if (high == NULL || low == NULL) {
        return false;
    }
    *byte = (uint8_t)((high - HEX) << 4 | (low - HEX));
    return true;
}

/* Takes what stands before the next dot off the front of `rest`. Empty if there is no dot. */
static struct span take_field(struct span *rest)
{
    const char *dot = memchr(rest->chars, '.', rest->length);
    if (dot == NULL) {
        return (struct span){rest->chars, 0};
    }
    struct span field = {rest->chars, (size_t)(dot - rest->chars)};
    *rest = (struct span){dot + 1, rest->length - field.length - 1};
    return field;
}

static bool is_word(struct span field, const char *word)
{
    return field.length == strlen(word) && memcmp(field.chars, word, field.length) == 0;
}

static bool read_job(struct span field, char job[TOKEN_LONGEST_JOB + 1])
{
    size_t length = 0;
    for (size_t i = 0; i < field.length; i++) {
        uint8_t byte = (uint8_t)field.chars[i];
        if (byte == '~' && i + 2 < field.length && read_hex(&field.chars[i + 1], &byte)) {
            i += 2;
        } else if (!is_plain(field.chars[i])) {
            return false;
        }
        if (byte == '\0' || length == TOKEN_LONGEST_JOB) {
            return false;
        }
        job[length++] = (char)byte;
    }
    job[length] = '\0';
    return length > 0;
}

static bool read_access(struct span field, bool *read_only)
{
    *read_only = is_word(field, "ro");
    return *read_only || is_word(field, "rw");
}

static bool read_expiry(struct span field, int64_t *expires)
{
    *expires = 0;
    for (size_t i = 0; i < field.length; i++) {
        if (i == LONGEST_EXPIRY || field.chars[i] < '0' || field.chars[i] > '9') {
            return false;
        }
        *expires = *expires * 10 + (field.chars[i] - '0');
    }
    return field.length > 0;
}

bool token_parse(const char *chars, size_t length, struct token *token)
{
    struct span rest = {chars, length};
    bool read = is_word(take_field(&rest), VERSION) && read_job(take_field(&rest), token->job) &&
                read_access(take_field(&rest), &token->read_only) &&
                read_expiry(take_field(&rest), &token->expires) &&
                rest.length == 2 * sizeof token->signature;
    for (size_t i = 0; i < sizeof token->signature && read; i++) {
        read = read_hex(&rest.chars[2 * i], &token->signature[i]);
    }
    token->claims = (struct span){chars, read ? length - rest.length - 1 : 0};
    return read;
}

EVP_MAC_CTX *token_signer_new(void)
{
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 0),
        OSSL_PARAM_END};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *signer = hmac != NULL ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    if (signer != NULL && EVP_MAC_CTX_set_params(signer, parameters) != 1) {
        EVP_MAC_CTX_free(signer);
        return NULL;
    }
    return signer;
}

static bool sign(EVP_MAC_CTX *signer, struct span claims, const char *secret,
                 uint8_t signature[TOKEN_SIGNATURE_SIZE])
{
    return EVP_MAC_init(signer, (const uint8_t *)secret, strlen(secret), NULL) == 1 &&
           EVP_MAC_update(signer, (const uint8_t *)claims.chars, claims.length) == 1 &&
           EVP_MAC_final(signer, signature, &(size_t){0}, TOKEN_SIGNATURE_SIZE) == 1;
}

bool token_is_signed(EVP_MAC_CTX *signer, const struct token *token, const char *secret)
{
    uint8_t signature[TOKEN_SIGNATURE_SIZE];
    return sign(signer, token->claims, secret, signature) &&
           CRYPTO_memcmp(signature, token->signature, sizeof signature) == 0;
}

bool token_write(EVP_MAC_CTX *signer, const struct token *token, const char *secret,
                 struct text *text)
{
    *text = (struct text){0};
    text_add(text, "%s.", VERSION);
    for (const char *at = token->job; *at != '\0'; at++) {
        text_add(text, is_plain(*at) ? "%c" : "~%02x", (uint8_t)*at);
    }
    text_add(text, ".%s.%" PRId64, token->read_only ? "ro" : "rw", token->expires);
    return token_sign(signer, secret, text);
}

bool token_sign(EVP_MAC_CTX *signer, const char *secret, struct text *text)
{
    uint8_t signature[TOKEN_SIGNATURE_SIZE];
    if (!sign(signer, (struct span){text->chars, text->length}, secret, signature)) {
        return false;
    }
    text_add(text, ".");
    for (size_t i = 0; i < sizeof signature; i++) {
        text_add(text, "%02x", signature[i]);
    }
    return true;
}

bool token_prove(EVP_MAC_CTX *signer, const char *token, const struct challenge *challenge,
                 uint8_t proof[TOKEN_SIGNATURE_SIZE])
{
    /*
     * No token's claims start like this, so a challenge cannot trick a secret's holder into signing
     * one.
     */
    struct text message = {0};
    text_add(&message, "muster proof %s ", challenge->transport);
    for (size_t i = 0; i < sizeof challenge->nonce; i++) {
        text_add(&message, "%02x", challenge->nonce[i]);
    }
    return sign(signer, (struct span){message.chars, message.length}, token, proof);
}
