/*
 * TLS 1.3 through OpenSSL, fed with bytes. OpenSSL never sees a socket, so it cannot raise SIGPIPE
 * in a host program, and a stream keeps its own way of reading and writing.
 */
#pragma once

#include <event2/buffer.h>
#include <openssl/types.h>

#include "base/text.h"
#include "proto/frame.h"

enum {
    TLS_FIRST_BYTE = 0x16, /* Every client's handshake starts with it. */
    TLS_RECORD_SIZE = 16384 + 256,
};

/* PEM files. Each may be NULL. */
struct tls_files {
    /*
     * The authorities to trust. Without it a client trusts the system's roots, and a server asks
     * for no certificate.
     */
    const char *ca;
    const char *cert; /* The certificate and its chain. */
    const char *key;  /* Without it, the key is in `cert`. */
};

/* Returns a path that is no regular file, and so cannot be reloaded, or else NULL. */
const char *tls_files_find_irregular(const struct tls_files *files);

/* Sessions keep their context alive, so a newer one can replace it at any time. */
SSL_CTX *tls_context_new(const struct tls_files *files, bool server, struct text *why);

/* Accepts NULL. */
void tls_context_free(SSL_CTX *context);

/* One connection's state. */
struct tls;

/* A client gives the `host` that the certificate must name, and a server NULL. NULL without memory.
 */
struct tls *tls_new(SSL_CTX *context, const char *host);

/* Accepts NULL. */
void tls_free(struct tls *tls);

/*
 * Consumes `input` and decrypts the records that it completes. `plain` must hold TLS_RECORD_SIZE
 * bytes more than the input. Returns how many bytes it decrypted, which are valid even if the
 * session then fails.
 */
size_t tls_read(struct tls *tls, struct frame input, uint8_t *plain, size_t capacity);

/* Moves some of `plain` to the output, encrypted. Takes none before the handshake is over. */
void tls_write(struct tls *tls, struct evbuffer *plain);

/* What is to be sent. The caller drains it. */
struct evbuffer *tls_output(const struct tls *tls);

bool tls_is_established(const struct tls *tls);

/* Seconds until a certificate expires, or INT64_MAX where there is none. */
struct tls_lifetimes {
    int64_t peer; /* For the first to expire in the peer's chain. */
    int64_t own;
};

struct tls_lifetimes tls_lifetimes(const struct tls *tls);

struct tls_failure {
    enum {
        TLS_BROKEN,   /* Another connection may do better. */
        TLS_UNSPOKEN, /* The peer speaks something else. */
        TLS_REJECTED, /* One side does not accept the other's certificate. */
    } kind;
    struct phrase how; /* Follows the peer's address in a sentence. */
};

/* NULL unless the session has failed. */
const struct tls_failure *tls_failure(const struct tls *tls);

/*
 * Frees OpenSSL's state for a thread that is about to end. Returns false if the host program has
 * begun OPENSSL_cleanup(), which frees that state too, without a lock. The thread must then never
 * end, or its destructor could free the state a second time.
 */
bool tls_release_thread(void);
