/*
 * Authentication: keeps the store's secrets and certificates current, checks clients against them,
 * and decides where the store may listen.
 */
#pragma once

#include <event2/event.h>

#include "proto/address.h"
#include "proto/tls.h"
#include "server/net/keyring.h"

struct auth;

/* The strings are not copied, and each may be NULL. */
struct auth_config {
    const char *token_file;
    struct tls_files tls;
    bool insecure;
};

/*
 * Loads the files, and reloads them soon after they change. A private store's only secret is the
 * token in its environment, whatever its form.
 */
struct auth *auth_new(struct event_base *base, const struct auth_config *config, bool is_private,
                      struct text *why);

/* Every authorization must have been released. Accepts NULL. */
void auth_free(struct auth *auth);

/* Reads the files again. What cannot be read is logged, and stays as it was. */
void auth_reload(struct auth *auth);

/* `has_tokens` tells whether the socket's protocol can carry one. `why` has a remedy. */
bool auth_may_listen(const struct auth *auth, const struct endpoint *local, bool has_tokens,
                     struct text *why);

bool auth_has_tokens(const struct auth *auth);

/*
 * Where no token is asked for, a standing store serves only its own user and root, unless it is
 * --insecure. `has_tokens` is as above, and `fd` is the client's connection. Logs a refusal.
 */
bool auth_admit_user(const struct auth *auth, int fd, bool has_tokens, struct text *why);

/*
 * Whether the store is private and has no token, and the client at `fd` is neither its user nor
 * root.
 */
bool auth_is_other_user(const struct auth *auth, int fd);

/* Whether clients of this socket must speak TLS. */
bool auth_encrypts(const struct auth *auth, const struct endpoint *local);

/* The current TLS context, or NULL without a certificate. It lasts until the loop's next turn. */
SSL_CTX *auth_tls(const struct auth *auth);

/* --- The native protocol */

/* What a connection's token allows, on a store that has tokens. */
struct authorization;

/* Runs from the loop when the token has expired, or its secret has been withdrawn. */
typedef void revocation_handler(void *owner);

/*
 * Checks each request of a connection, and may change it as grant_allows() and
 * keyring_bind_session() do. `*authorization` starts as NULL, and is set when a hello passes on a
 * store with tokens. `challenge` is the one that the connection was sent, or NULL. Returns OK,
 * DENIED or, without memory, UNAVAILABLE.
 */
Wire__Code auth_check(struct auth *auth, Wire__Request *request, const struct challenge *challenge,
                      struct authorization **authorization, revocation_handler *revoked,
                      void *owner, struct text *why);

/*
 * Returns the token's job if the client only observes it: its token is read-only, or its hello
 * names no job. Otherwise, and for NULL, it returns NULL.
 */
const char *authorization_watched_job(const struct authorization *authorization,
                                      const Wire__Hello *hello);

/* Accepts NULL. */
void authorization_release(struct authorization *authorization);

/* --- HTTP */

/*
 * Makes a TLS session, which the caller frees. Probes have no client certificate, so the handshake
 * does not require one; auth_admit_http() does.
 */
SSL *auth_http_session(const struct auth *auth);

/*
 * `header` is the Authorization header: Bearer, or Basic with the token as password. It and `ssl`
 * may be NULL.
 */
bool auth_admit_http(struct auth *auth, const char *header, const SSL *ssl, struct grant *grant,
                     struct text *why);
