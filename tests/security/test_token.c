#include <openssl/evp.h>

#include "server/net/keyring.h"
#include "tests/support/testing.h"

static const struct token_lines SECRETS = {.count = 2, .items = {"the new secret", "the old one"}};

static struct text make(const struct token *token, const char *secret)
{
    struct text text;
    EVP_MAC_CTX *signer = token_signer_new();
    assert_true(token_write(signer, token, secret, &text));
    EVP_MAC_CTX_free(signer);
    return text;
}

static bool admits(struct keyring *keyring, const char *token, int64_t now,
                   struct verified_token *verified)
{
    struct text why;
    return keyring_verify(keyring, token, now, verified, &why);
}

static void every_byte_of_the_longest_name_survives(void **state)
{
    struct token token = {.read_only = true, .expires = 99999999999};
    for (int i = 0; i < TOKEN_LONGEST_JOB; i++) {
        token.job[i] = (char)(i + 1);
    }
    struct verified_token verified;
    assert_true(admits(*state, make(&token, SECRETS.items[1]).chars, 0, &verified));
    assert_string_equal(verified.grant.job, token.job);
    assert_int_equal(verified.grant.right, RIGHT_READ);

    memset(token.job, '.', TOKEN_LONGEST_JOB);
    assert_in_range(make(&token, SECRETS.items[0]).length, 1, LONGEST_TOKEN);
}

static void no_change_of_one_byte_leaves_a_token_good(void **state)
{
    const struct text good = make(&(struct token){.job = "a.b", .expires = 100}, SECRETS.items[0]);
    struct verified_token verified;
    assert_true(admits(*state, good.chars, 0, &verified));
    for (size_t i = 0; i <= good.length; i++) {
        struct text changed = good;
        for (int byte = 0; byte < 256; byte++) {
            changed.chars[i] = (char)byte;
            bool same = changed.chars[i] == good.chars[i];
            assert_int_equal(admits(*state, changed.chars, 0, &verified), same);
            assert_int_equal(verified.grant.right, same ? RIGHT_WRITE : RIGHT_NONE);
        }
    }
}

static void a_pass_ends_at_its_second_or_with_its_secret(void **state)
{
    const struct text token = make(&(struct token){.job = "job", .expires = 100}, SECRETS.items[1]);
    struct verified_token verified;
    assert_false(admits(*state, token.chars, 100, &verified));
    assert_true(admits(*state, token.chars, 99, &verified));
    assert_false(
        admits(*state, token.chars, 100, &(struct verified_token){0})); /* Though remembered. */
    assert_true(keyring_is_valid(*state, &verified, 99));
    assert_false(keyring_is_valid(*state, &verified, 100));

    struct keyring *later = keyring_new(&(struct token_lines){1, {"the new secret"}});
    assert_false(keyring_is_valid(later, &verified, 99));
    keyring_free(later);
}

static void only_an_admin_may_send_a_request_that_has_no_row(void **state)
{
    (void)state;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.op_case = (Wire__Request__OpCase)1000;
    struct text why;
    assert_false(grant_allows(&(struct grant){RIGHT_WRITE, "job"}, &request, &why));
    assert_true(grant_allows(&(struct grant){.right = RIGHT_ADMIN}, &request, &why));
}

static int open_keyring(void **state)
{
    *state = keyring_new(&SECRETS);
    return *state == NULL;
}

static int close_keyring(void **state)
{
    keyring_free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_of_the_longest_name_survives),
        cmocka_unit_test(no_change_of_one_byte_leaves_a_token_good),
        cmocka_unit_test(a_pass_ends_at_its_second_or_with_its_secret),
        cmocka_unit_test(only_an_admin_may_send_a_request_that_has_no_row),
    };
    return cmocka_run_group_tests(tests, open_keyring, close_keyring);
}
