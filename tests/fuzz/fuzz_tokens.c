/* Tokens, and the files that hold them. */
#include <stdlib.h>

#include "proto/token.h"
#include "proto/token_file.h"
#include "tests/fuzz/fuzz.h"

static const char SEED_SECRET[] = "the seeds' secret";
static const char OTHER_SECRET[] = "a secret that signed no seed";

static EVP_MAC_CTX *signer(void)
{
    static EVP_MAC_CTX *made;
    made = made != NULL ? made : token_signer_new();
    return made;
}

static const struct token SEEDS[] = {
    {.job = "llama"},
    {.job = "team/run 7.\xc3\xa9", .read_only = true, .expires = 1893456000},
};

static bool grant_the_same(const struct token *left, const struct token *right)
{
    return strcmp(left->job, right->job) == 0 && left->read_only == right->read_only &&
           left->expires == right->expires;
}

static void try_token(const char *chars, size_t length)
{
    struct token token;
    if (!token_parse(chars, length, &token)) {
        return;
    }
    /* No change to a token may keep its signature and grant something else. */
    assert(!token_is_signed(signer(), &token, SEED_SECRET) || grant_the_same(&token, &SEEDS[0]) ||
           grant_the_same(&token, &SEEDS[1]));

    struct text text;
    struct token again;
    assert(token_write(signer(), &token, OTHER_SECRET, &text));
    assert(token_parse(text.chars, text.length, &again) && grant_the_same(&token, &again));
    assert(token_is_signed(signer(), &again, OTHER_SECRET));
}

static void try_file(const char *chars, size_t size)
{
    static struct token_lines lines;
    struct text why;
    if (!token_lines_parse(chars, size, &lines, &why)) {
        fuzz_check_message(why.chars);
        return;
    }
    assert(lines.count > 0 && lines.count <= MOST_TOKEN_LINES);
    for (size_t i = 0; i < lines.count; i++) {
        /* The store reads a secret from its file, and its operator pastes it into a variable. */
        char pasted[LONGEST_TOKEN + 1];
        assert(token_choose(lines.items[i], NULL, pasted, &why));
        assert(pasted[0] != '\0' && strcmp(pasted, lines.items[i]) == 0);
        try_token(pasted, strlen(pasted));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_token((const char *)data, size);
    try_file((const char *)data, size);
    return 0;
}

void fuzz_seeds(void)
{
    for (size_t i = 0; i < LENGTH(SEEDS); i++) {
        struct text token;
        struct text file = {0};
        assert(token_write(signer(), &SEEDS[i], SEED_SECRET, &token));
        fuzz_seed(token.chars, token.length);
        text_add(&file, "\xef\xbb\xbf# for the job\r\n %s \r\n\n%s", token.chars, SEED_SECRET);
        fuzz_seed(file.chars, file.length);
    }
}
