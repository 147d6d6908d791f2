/* Runs one TLS session through a BIO that reads and writes memory. */
#include "proto/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "proto/tls_state.h"

enum {
    MOST_OUTPUT =
        256 << 10 /* Only this much is encrypted ahead of the socket, so the rest stays shared. */
};

struct tls {
    SSL *ssl;
    BIO_METHOD *method;
    struct frame input; /* Set only during tls_read(). */
    struct evbuffer *output;
    bool established, failed;
    struct tls_failure failure;
    int first_byte; /* The first byte that the peer sent, or -1. */
};

static int take_input(BIO *bio, char *data, size_t capacity, size_t *size)
{
    struct frame *input = &((struct tls *)BIO_get_data(bio))->input;
    *size = MIN(capacity, input->size);
    BIO_clear_retry_flags(bio);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, frame_take(input, *size), *size);
    return 1;
}

static int add_output(BIO *bio, const char *data, size_t size, size_t *added)
{
    BIO_clear_retry_flags(bio);
    *added = size;
    return evbuffer_add(((struct tls *)BIO_get_data(bio))->output, data, size) == 0;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_buffers(struct tls *tls)
{
    tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "muster");
    bool ready = tls->method != NULL && BIO_meth_set_read_ex(tls->method, take_input) == 1 &&
                 BIO_meth_set_write_ex(tls->method, add_output) == 1 &&
                 BIO_meth_set_ctrl(tls->method, control) == 1;
    BIO *bio = ready ? BIO_new(tls->method) : NULL;
    if (bio == NULL) {
        return false;
    }
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    return true;
}

static bool expect_host(SSL *ssl, const char *host)
{
    /* Neither an IPv6 address's zone nor a name's final dot is in a certificate. */
    struct phrase name = phrase_of("%.*s", (int)strcspn(host, "%"), host);
    size_t length = strlen(name.chars);
    if (length > 1 && name.chars[length - 1] == '.') {
        name.chars[length - 1] = '\0';
    }
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
    /* To OpenSSL, a leading dot would match any name below it, and an empty name any at all. */
    return X509_VERIFY_PARAM_set1_ip_asc(expected, name.chars) == 1 ||
           (name.chars[0] != '.' && length > 0 &&
            X509_VERIFY_PARAM_set1_host(expected, name.chars, 0) == 1 &&
            SSL_set_tlsext_host_name(ssl, name.chars) == 1);
}

static const char *remedy_for(long result)
{
    switch (result) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return "connect by a name that is in it, or add this one to its subjectAltName";
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "renew it, or check this machine's clock";
    default:
        return "set MUSTER_TLS_CA to the certificate of whoever signed it";
    }
}

static bool is_about_our_certificate(int reason)
{
    int alert = reason - SSL_AD_REASON_OFFSET;
    return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
           alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_DECRYPT_ERROR ||
           alert == SSL_AD_CERTIFICATE_REQUIRED;
}

static struct tls_failure explain(const struct tls *tls)
{
    long result = SSL_get_verify_result(tls->ssl);
    bool server = SSL_is_server(tls->ssl) == 1;
    if (result != X509_V_OK) {
        return (struct tls_failure){
            TLS_REJECTED, phrase_of("has a TLS certificate that cannot be trusted (%s); %s",
                                    X509_verify_cert_error_string(result),
                                    server ? "see --tls-client-ca" : remedy_for(result))};
    }
    if (!server && is_about_our_certificate(ERR_GET_REASON(ERR_peek_last_error()))) {
        return (struct tls_failure){TLS_REJECTED,
                                    phrase_of("wants a client certificate that it trusts (%s); set "
                                              "MUSTER_TLS_CERT and MUSTER_TLS_KEY to one",
                                              tls_reason())};
    }
    if (!server && tls->first_byte == FRAME_MAGIC[0]) {
        return (struct tls_failure){
            TLS_UNSPOKEN, phrase_of("is a store without TLS; remove tls:// from the address, or "
                                    "start musterd with --tls-cert")};
    }
    if (tls->first_byte >= 0 && tls->first_byte != TLS_FIRST_BYTE) {
        return (struct tls_failure){
            TLS_UNSPOKEN,
            phrase_of("does not speak TLS 1.3 (%s); check the address", tls_reason())};
    }
    return (struct tls_failure){TLS_BROKEN, phrase_of("broke off TLS (%s)", tls_reason())};
}

static void fail(struct tls *tls, struct tls_failure failure)
{
    if (!tls->failed) {
        tls->failed = true;
        tls->failure = failure;
    }
}

static bool enter(struct tls *tls)
{
    if (!tls->failed && !tls_enter()) {
        fail(tls,
             (struct tls_failure){TLS_BROKEN, {"is out of reach, as this process is exiting"}});
    }
    return !tls->failed;
}

struct tls *tls_new(SSL_CTX *context, const char *host)
{
    struct tls *tls = malloc(sizeof *tls);
    if (tls == NULL || !tls_enter()) {
        free(tls);
        return NULL;
    }
    *tls = (struct tls){.ssl = SSL_new(context), .output = evbuffer_new(), .first_byte = -1};
    bool made = tls->ssl != NULL && tls->output != NULL && attach_buffers(tls);
    if (made && host == NULL) {
        SSL_set_accept_state(tls->ssl);
    } else if (made && !expect_host(tls->ssl, host)) {
        fail(tls, (struct tls_failure){TLS_REJECTED, {"is no name for a TLS certificate"}});
    } else if (made && SSL_connect(tls->ssl) != 1 && !SSL_want_read(tls->ssl)) {
        fail(tls, explain(tls));
    }
    tls_leave();
    if (!made) {
        tls_free(tls);
        return NULL;
    }
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls == NULL) {
        return;
    }
    if (tls_enter()) {
        SSL_free(tls->ssl);
        BIO_meth_free(tls->method);
        tls_leave();
    }
    if (tls->output != NULL) {
        evbuffer_free(tls->output);
    }
    free(tls);
}

size_t tls_read(struct tls *tls, struct frame input, uint8_t *plain, size_t capacity)
{
    if (input.size == 0 || !enter(tls)) {
        return 0;
    }
    tls->first_byte = tls->first_byte < 0 ? input.data[0] : tls->first_byte;
    tls->input = input;
    size_t total = 0;
    for (size_t size = 0; SSL_read_ex(tls->ssl, plain + total, capacity - total, &size) == 1;) {
        total += size;
    }
    int error = SSL_get_error(tls->ssl, 0);
    if (error == SSL_ERROR_ZERO_RETURN) {
        fail(tls, (struct tls_failure){TLS_BROKEN, {"closed the connection"}});
    } else if (error != SSL_ERROR_WANT_READ) {
        fail(tls, explain(tls));
    }
    if (tls->failed && tls->failure.kind == TLS_UNSPOKEN) {
        /* The peer could not read an alert. */
        evbuffer_drain(tls->output, evbuffer_get_length(tls->output));
    }
    tls->established = tls->established || SSL_is_init_finished(tls->ssl) == 1;
    tls->input = (struct frame){0};
    tls_leave();
    return total;
}

void tls_write(struct tls *tls, struct evbuffer *plain)
{
    if (!tls->established || evbuffer_get_length(plain) == 0 || !enter(tls)) {
        return;
    }
    while (!tls->failed && evbuffer_get_length(plain) > 0 &&
           evbuffer_get_length(tls->output) < MOST_OUTPUT) {
        uint8_t record[SSL3_RT_MAX_PLAIN_LENGTH];
        int size = evbuffer_remove(plain, record, sizeof record);
        if (SSL_write(tls->ssl, record, size) != size) {
            fail(tls, explain(tls));
        }
    }
    tls_leave();
}

struct evbuffer *tls_output(const struct tls *tls)
{
    return tls->output;
}

bool tls_is_established(const struct tls *tls)
{
    return tls->established;
}

static int64_t lifetime_of(const X509 *certificate)
{
    int days = 0;
    int seconds = 0;
    bool known = certificate != NULL &&
                 ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate)) == 1;
    return known ? MAX((int64_t)days * 24 * 3600 + seconds, 0) : INT64_MAX;
}

struct tls_lifetimes tls_lifetimes(const struct tls *tls)
{
    struct tls_lifetimes lifetimes = {INT64_MAX, INT64_MAX};
    if (tls_enter()) {
        const STACK_OF(X509) *chain = SSL_get0_verified_chain(tls->ssl);
        for (int i = 0; i < sk_X509_num(chain); i++) {
            int64_t lifetime = lifetime_of(sk_X509_value(chain, i));
            lifetimes.peer = MIN(lifetimes.peer, lifetime);
        }
        lifetimes.own = lifetime_of(SSL_get_certificate(tls->ssl));
        tls_leave();
    }
    return lifetimes;
}

const struct tls_failure *tls_failure(const struct tls *tls)
{
    return tls->failed ? &tls->failure : NULL;
}
