/* storectl token: makes a job's token from the operator's secret, without asking the store. */
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

#include "base/parse.h"
#include "proto/token.h"
#include "proto/token_file.h"
#include "storectl/command.h"

static struct token token;

static bool read_expiry(const char *value, void *field, struct text *why)
{
    uint64_t life_ms = 0;
    if (!parse_long_duration(value, &life_ms, why)) {
        return false;
    }
    /* Rounded up, so that the token lasts at least as long as was asked. */
    *(int64_t *)field = time(NULL) + 1 + (int64_t)((life_ms + 999) / 1000);
    return life_ms > 0 ||
           text_fail(why,
                     "0 would make a useless token; leave the flag out for one that never expires");
}

static const struct flag READ_ONLY_FLAG = {"read-only", NULL, flag_read_bool, &token.read_only,
                                           .help = "one that can look but not change"};
static const struct flag EXPIRES_FLAG = {"expires", "TIME", read_expiry, &token.expires,
                                         .help = "one that ends after this long"};

static enum exit_status print_token(const struct cli *cli, const char *secret)
{
    if (token_parse(secret, strlen(secret), &(struct token){0})) {
        return print_error(EXIT_FAILED,
                           "%s holds a job's token; give the file of the store's secret",
                           QUOTED(cli->token_file));
    }
    struct text text;
    EVP_MAC_CTX *signer = token_signer_new();
    bool written = signer != NULL && token_write(signer, &token, secret, &text);
    EVP_MAC_CTX_free(signer);
    if (!written) {
        return print_error(EXIT_FAILED, "OpenSSL cannot set up HMAC-SHA256");
    }
    printf(cli->json ? "{\"token\": \"%s\"}\n" : "%s\n", text.chars);
    return EXIT_OK;
}

static enum exit_status run_token(struct cli *cli)
{
    if (cli->token_file == NULL) {
        return print_error(EXIT_USAGE, "give the file of the store's secret with --token-file");
    }
    const char *job = cli->argument_count > 0 ? cli->arguments[0] : cli->job;
    if (job[0] == '\0' || strlen(job) > TOKEN_LONGEST_JOB) {
        return print_error(EXIT_USAGE, "give the name of the token's job, of 1 to %d bytes",
                           TOKEN_LONGEST_JOB);
    }
    memcpy(token.job, job, strlen(job) + 1);
    struct token_lines secrets;
    struct text why;
    return token_lines_read(cli->token_file, &secrets, &why)
               ? print_token(cli, secrets.items[0])
               : print_error(EXIT_FAILED, "%s", why.chars);
}

const struct subcommand COMMAND_TOKEN = {
    .name = "token",
    .usage = "JOB",
    .summary = "print a job's token, made from the secret in --token-file",
    .most_arguments = 1,
    .flags = {&READ_ONLY_FLAG, &EXPIRES_FLAG},
    .run = run_token,
};
