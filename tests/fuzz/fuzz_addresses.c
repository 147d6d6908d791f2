/* Addresses and the other values that people type: numbers, durations, sizes, names, queries. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/parse.h"
#include "proto/address.h"
#include "server/http/query.h"
#include "tests/fuzz/fuzz.h"

static void check_address(const struct address *address)
{
    struct endpoints endpoints;
    if (address_resolve_now(address, &endpoints)) {
        assert(endpoint_address(&endpoints.items[0]).port == address->port || address->is_unix);
    }
    struct phrase printed = phrase_address(address);
    fuzz_check_message(printed.chars);
    /* A path is printed with escapes, and a phrase is cut. */
    if (!address->is_unix && strlen(printed.chars) + 1 < sizeof printed.chars) {
        struct address again;
        struct text why;
        bool parsed = address_parse(printed.chars, strlen(printed.chars), 0, &again, &why);
        assert(parsed && !again.is_unix && again.is_tls == address->is_tls &&
               again.port == address->port && strcmp(again.name, address->name) == 0);
    }
}

static void try_addresses(const char *string)
{
    struct address *list = NULL;
    size_t count = 0;
    struct text why;
    if (!address_parse_list(string, &list, &count, &why)) {
        fuzz_check_message(why.chars);
        return;
    }
    assert(count > 0);
    for (size_t i = 0; i < count; i++) {
        check_address(&list[i]);
    }
    free(list);
}

static void try_quantities(const char *string)
{
    struct text why;
    uint32_t ms = 0;
    uint32_t same_ms = 0;
    if (parse_duration(string, &ms, &why)) {
        assert(parse_duration(PHRASE("%" PRIu32 "ms", ms), &same_ms, &why) && same_ms == ms);
    } else {
        fuzz_check_message(why.chars);
    }
    uint64_t bytes = 0;
    if (!parse_size(string, &bytes, &why)) {
        fuzz_check_message(why.chars);
    }
    int64_t number = 0;
    if (parse_integer(string, -5, INT32_MAX, &number, &why)) {
        assert(number >= -5 && number <= INT32_MAX);
    } else {
        fuzz_check_message(why.chars);
    }
}

static int sign(int number)
{
    return (number > 0) - (number < 0);
}

static void try_names(const uint8_t *data, size_t size, const char *string)
{
    fuzz_check_message(QUOTED_BYTES(data, size));
    char *escaped = text_escape(data, size);
    if (size > 0) {
        fuzz_check_message(escaped);
    }
    free(escaped);

    const char *other = string + strlen(string) / 2;
    int order = sign(text_compare_natural(string, other));
    assert(order == -sign(text_compare_natural(other, string)));
    assert((order == 0) == (other == string));
}

static void try_query(const char *string)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    struct arena arena = {0};
    struct text why;
    if (query_read(string, &query.base, &arena, &why)) {
        blob_drop(message_encode(&query.base));
    } else {
        fuzz_check_message(why.chars);
    }
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *string = fuzz_string(data, size);
    try_addresses(string);
    try_quantities(string);
    try_query(string);
    try_names(data, size, string);
    free(string);
    return 0;
}

void fuzz_seeds(void)
{
    static const char *const TYPED[] = {
        "node7",
        " tcp://node7:29600/ ",
        "[::1]:80,:0",
        "fe80::1%eth0",
        "unix:/run/m.sock",
        "unix://@name",
        "muster://localhost,",
        "10.0.0.1:1",
        "1.5s",
        "250 ms",
        "49d",
        "64KiB",
        "-3",
        "n010n9",
        "\xc3\xa9\x1b[2J",
        "tls://store",
        "1h 30min",
        "job=a%20b&map&known_map=7&key_prefix=%00",
    };
    fuzz_seed_strings(TYPED, LENGTH(TYPED));
}
