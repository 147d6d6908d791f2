/* Who gets in: the store's secrets and certificates, kept current, and where it may listen. */
#pragma once

#include <event2/event.h>

#include "proto/address.h"
#include "proto/tls.h"
#include "server/net/keyring.h"

struct guard;

/* The strings are not copied, and each may be NULL. */
struct guard_config {
    const char *token_file;
    struct tls_files tls;
    bool insecure;
};

/*
 * A private store's one secret is the token in its environment, whatever its form. The files are
 * read again soon after they change.
 */
struct guard *guard_new(struct event_base *base, const struct guard_config *config, bool is_private,
                        struct text *why);

/* Every admission must have been released. Accepts NULL. */
void guard_free(struct guard *guard);

/* Reads the files again. What cannot be read is logged, and stays as it was. */
void guard_reload(struct guard *guard);

/* `has_tokens` tells whether the socket's protocol can carry one. `why` has a remedy. */
bool guard_may_listen(const struct guard *guard, const struct endpoint *local, bool has_tokens,
                      struct text *why);

bool guard_has_tokens(const struct guard *guard);

/*
 * Where no token is asked for, a standing store serves only its own user and root, unless it is
 * --insecure. `has_tokens` is as above, and `fd` is the client's connection. Logs a refusal.
 */
bool guard_admit_user(const struct guard *guard, int fd, bool has_tokens, struct text *why);

/* Whether the client at `fd` is a guest of a private store; see struct peer. */
bool guard_is_other_user(const struct guard *guard, int fd);

/* Whether clients of this socket must speak TLS. */
bool guard_encrypts(const struct guard *guard, const struct endpoint *local);

/* The current one, or NULL without a certificate. It lasts until the loop's next turn. */
SSL_CTX *guard_tls(const struct guard *guard);

/* --- The native protocol */

/* A connection's standing with a store that has tokens. */
struct authorization;

/* From the loop: the token has expired, or its secret is withdrawn. */
typedef void revocation_handler(void *owner);

/*
 * Checks a connection's requests, from its hello on, and may change them as grant_allows() and
 * keyring_bind_session() do. `*authorization` starts as NULL, and stays so until a hello has
 * passed, or for good without tokens. `challenge` is the one that the connection was sent, or NULL.
 * Returns OK, DENIED or, without memory, UNAVAILABLE.
 */
Wire__Code guard_check(struct guard *guard, Wire__Request *request,
                       const struct challenge *challenge, struct authorization **authorization,
                       revocation_handler *revoked, void *owner, struct text *why);

/* The token's job, if it is read-only or the hello names no job. Else, and for NULL, NULL. */
const char *authorization_watched_job(const struct authorization *authorization,
                                      const Wire__Hello *hello);

/* Accepts NULL. */
void authorization_release(struct authorization *authorization);

/* --- HTTP */

/* For the caller to free. Probes have no certificate, so only guard_admit_http() insists on one. */
SSL *guard_http_session(const struct guard *guard);

/* `authorization` is Bearer, or Basic with the token as password. It and `ssl` may be NULL. */
bool guard_admit_http(struct guard *guard, const char *header, const SSL *ssl, struct grant *grant,
                      struct text *why);
