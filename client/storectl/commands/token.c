/* storectl token: makes a job's token from the operator's secret, without asking the store. */
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

#include "proto/token.h"
#include "proto/token_file.h"
#include "storectl/command.h"

static enum exit_status describe(const struct invocation *invocation, struct token *token)
{
    const char *job = invocation->argument_count > 0 ? invocation->arguments[0] : invocation->job;
    if (job[0] == '\0' || strlen(job) > TOKEN_LONGEST_JOB) {
        return complain(EXIT_USAGE, "give the name of the token's job, of 1 to %d bytes",
                        TOKEN_LONGEST_JOB);
    }
    *token = (struct token){.read_only = invocation->read_only};
    memcpy(token->job, job, strlen(job) + 1);
    if (invocation->expires == NULL) {
        return EXIT_OK;
    }
    uint64_t life_ms = 0;
    struct text why;
    if (!parse_long_duration(invocation->expires, &life_ms, &why)) {
        return complain(EXIT_USAGE, "--expires: %s", why.chars);
    }
    if (life_ms == 0) {
        return complain(EXIT_USAGE, "--expires: 0 would make a useless token; leave the flag out "
                                    "for one that never expires");
    }
    /* Rounded up, so that it lasts at least as long as was asked. */
    token->expires = time(NULL) + 1 + (int64_t)((life_ms + 999) / 1000);
    return EXIT_OK;
}

static enum exit_status print_token(const struct invocation *invocation, const struct token *token,
                                    const char *secret)
{
    if (token_parse(secret, strlen(secret), &(struct token){0})) {
        return complain(EXIT_FAILED, "%s holds a job's token; give the file of the store's secret",
                        QUOTED(invocation->token_file));
    }
    struct text text;
    EVP_MAC_CTX *signer = token_signer_new();
    bool written = signer != NULL && token_write(signer, token, secret, &text);
    EVP_MAC_CTX_free(signer);
    if (!written) {
        return complain(EXIT_FAILED, "OpenSSL cannot set up HMAC-SHA256");
    }
    printf(invocation->json ? "{\"token\": \"%s\"}\n" : "%s\n", text.chars);
    return EXIT_OK;
}

static enum exit_status run_token(struct invocation *invocation)
{
    if (invocation->token_file == NULL) {
        return complain(EXIT_USAGE, "give the file of the store's secret with --token-file");
    }
    struct token token;
    enum exit_status status = describe(invocation, &token);
    if (status != EXIT_OK) {
        return status;
    }
    struct token_lines secrets;
    struct text why;
    return token_lines_read(invocation->token_file, &secrets, &why)
               ? print_token(invocation, &token, secrets.items[0])
               : complain(EXIT_FAILED, "%s", why.chars);
}

const struct command COMMAND_TOKEN = {
    .name = "token",
    .usage = "JOB",
    .summary = "print a job's token, made from the secret in --token-file",
    .most_arguments = 1,
    .run = run_token,
};
