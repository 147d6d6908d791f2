/* Loads certificates into TLS contexts, and keeps OpenSSL safe across fork() and exit. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <unistd.h>

#include "base/file.h"
#include "proto/tls_state.h"

/* The lock is global because OpenSSL's state is. */
static const pthread_rwlock_t UNUSED = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool cleaned_up;
static _Thread_local bool used_by_thread;

static void lock_exclusively(void)
{
    pthread_rwlock_wrlock(&in_use);
}

static void unlock(void)
{
    pthread_rwlock_unlock(&in_use);
}

/* The child's thread has a new id, so it could not unlock what the parent's locked. */
static void reset_lock_in_child(void)
{
    memcpy(&in_use, &UNUSED, sizeof in_use);
}

/* OpenSSL 4 no longer cleans up from atexit(), and has dropped the hook. */
#if OPENSSL_VERSION_MAJOR < 4
static void on_cleanup(void)
{
    lock_exclusively();
    cleaned_up = true;
    unlock();
}
#endif

static void start_openssl(void)
{
    pthread_atfork(lock_exclusively, unlock, reset_lock_in_child);
#if OPENSSL_VERSION_MAJOR < 4
    pthread_rwlock_rdlock(&in_use);
    /*
     * NO_ATEXIT keeps OpenSSL usable by a destructor that leaves a job, unless the host started it
     * first.
     */
    if (OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) == 1) {
        OPENSSL_atexit(on_cleanup);
    }
    unlock();
#endif
}

bool tls_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_openssl);
    pthread_rwlock_rdlock(&in_use);
    if (cleaned_up) {
        unlock();
        return false;
    }
    used_by_thread = true;
    ERR_set_mark();
    return true;
}

void tls_leave(void)
{
    ERR_pop_to_mark();
    unlock();
}

bool tls_release_thread(void)
{
    if (!used_by_thread) {
        return true;
    }
    if (!tls_enter()) {
        return false;
    }
    OPENSSL_thread_stop();
    unlock();
    return true;
}

const char *tls_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason != NULL ? reason : "no reason given";
}

static bool fail_to_load(const char *what, const char *path, const char *remedy, struct text *why)
{
    return text_fail(why, "cannot use %s as the TLS %s: %s", QUOTED(path), what,
                     access(path, R_OK) != 0 ? strerror(errno) : remedy);
}

/*
 * Also tries the usual bundles, since an OpenSSL built on another distribution looks in the wrong
 * place.
 */
static bool load_system_roots(SSL_CTX *context)
{
    static const char *const BUNDLES[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
    };
    bool misplaced = getenv(X509_get_default_cert_file_env()) == NULL &&
                     getenv(X509_get_default_cert_dir_env()) == NULL &&
                     !file_is_regular(X509_get_default_cert_file());
    for (size_t i = 0; misplaced && i < LENGTH(BUNDLES); i++) {
        misplaced = SSL_CTX_load_verify_file(context, BUNDLES[i]) != 1;
    }
    return SSL_CTX_set_default_verify_paths(context) == 1;
}

static bool load_trust(SSL_CTX *context, const char *ca, bool server, struct text *why)
{
    if (ca == NULL && server) {
        return true;
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (ca == NULL) {
        return load_system_roots(context) ||
               text_fail(why, "cannot load the system's TLS roots (%s); set MUSTER_TLS_CA",
                         tls_reason());
    }
    return SSL_CTX_load_verify_file(context, ca) == 1 ||
           fail_to_load("authority", ca, "it must hold certificates in PEM form", why);
}

static bool load_identity(SSL_CTX *context, const struct tls_files *files, struct text *why)
{
    if (files->cert == NULL) {
        return files->key == NULL ||
               text_fail(why, "a TLS key was given without its certificate; give both");
    }
    /* An empty passphrase, or OpenSSL would ask for one at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_certificate_chain_file(context, files->cert) != 1) {
        return fail_to_load("certificate", files->cert,
                            PHRASE("it must hold a certificate in PEM form (%s)", tls_reason()),
                            why);
    }
    const char *key = files->key != NULL ? files->key : files->cert;
    const char *remedy =
        files->key != NULL
            ? "it must hold that certificate's own private key, in PEM form and without a "
              "passphrase"
            : "no key file was given, and this one holds no usable key; add the store's --tls-key, "
              "or a client's MUSTER_TLS_KEY";
    return (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) == 1 &&
            SSL_CTX_check_private_key(context) == 1) ||
           fail_to_load("key", key, remedy, why);
}

static bool configure(SSL_CTX *context, const struct tls_files *files, bool server,
                      struct text *why)
{
    /* Connections are few and long, and without resumption each one is checked in full. */
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return (SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 ||
            text_fail(why, "this OpenSSL lacks TLS 1.3")) &&
           load_trust(context, files->ca, server, why) && load_identity(context, files, why);
}

const char *tls_files_find_irregular(const struct tls_files *files)
{
    const char *const paths[] = {files->cert, files->key, files->ca};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        if (paths[i] != NULL && !file_is_regular(paths[i])) {
            return paths[i];
        }
    }
    return NULL;
}

SSL_CTX *tls_context_new(const struct tls_files *files, bool server, struct text *why)
{
    if (!tls_enter()) {
        text_fail(why, "cannot set up TLS: this process is exiting");
        return NULL;
    }
    SSL_CTX *context = SSL_CTX_new(server ? TLS_server_method() : TLS_client_method());
    if (context == NULL) {
        text_fail(why, "cannot set up TLS: %s", tls_reason());
    } else if (!configure(context, files, server, why)) {
        SSL_CTX_free(context);
        context = NULL;
    }
    tls_leave();
    return context;
}

void tls_context_free(SSL_CTX *context)
{
    if (context != NULL && tls_enter()) {
        SSL_CTX_free(context);
        tls_leave();
    }
}
