/* Builds the JSON of etcd's key-value requests, and decodes the values in its replies. */
#include "server/journal/etcd/kv.h"

#include <assert.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>

json_t *kv_bytes(const void *data, size_t size)
{
    assert(size < INT_MAX / 2);
    unsigned char *chars = malloc((size + 2) / 3 * 4 + 1);
    if (chars == NULL) {
        return NULL;
    }
    int length = EVP_EncodeBlock(chars, data, (int)size);
    json_t *string = json_stringn_nocheck((const char *)chars, (size_t)length);
    free(chars);
    return string;
}

json_t *kv_key(const struct etcd_client *client, const char *name)
{
    struct phrase key = phrase_of("%s%s", client->cluster->config.prefix.chars, name);
    return kv_bytes(key.chars, strlen(key.chars));
}

struct phrase kv_after(const char *folder)
{
    return phrase_of("%.*s%c", (int)strlen(folder) - 1, folder, '/' + 1);
}

json_t *kv_range(const struct etcd_client *client, const char *from, const char *to)
{
    return json_pack("{s:o, s:o}", "key", kv_key(client, from), "range_end", kv_key(client, to));
}

json_t *kv_put(const struct etcd_client *client, const char *name, const void *data, size_t size)
{
    return json_pack("{s:{s:o, s:o}}", "request_put", "key", kv_key(client, name), "value",
                     kv_bytes(data, size));
}

json_t *kv_put_text(const struct etcd_client *client, const char *name, const char *text)
{
    return kv_put(client, name, text, strlen(text));
}

json_t *kv_put_leased(const struct etcd_client *client, const char *name, const char *text,
                      uint64_t lease)
{
    return json_pack("{s:{s:o, s:o, s:I}}", "request_put", "key", kv_key(client, name), "value",
                     kv_bytes(text, strlen(text)), "lease", (json_int_t)lease);
}

json_t *kv_delete(const struct etcd_client *client, const char *from, const char *to)
{
    return json_pack("{s:o}", "request_delete_range", kv_range(client, from, to));
}

json_t *kv_if_revision(const struct etcd_client *client, const char *name, uint64_t revision)
{
    return json_pack("{s:o, s:s, s:I}", "key", kv_key(client, name), "target", "MOD",
                     "mod_revision", (json_int_t)revision);
}

json_t *kv_if_exists(const struct etcd_client *client, const char *name)
{
    return json_pack("{s:o, s:s, s:s, s:i}", "key", kv_key(client, name), "target", "MOD", "result",
                     "GREATER", "mod_revision", 0);
}

json_t *kv_if_holds(const struct etcd_client *client, const char *name, const char *text)
{
    if (text[0] == '\0') {
        return kv_if_revision(client, name, 0);
    }
    return json_pack("{s:o, s:s, s:o}", "key", kv_key(client, name), "target", "VALUE", "value",
                     kv_bytes(text, strlen(text)));
}

json_t *kv_join(json_t *first, json_t *second)
{
    if (json_array_extend(first, second) != 0) {
        json_decref(first);
        first = NULL;
    }
    json_decref(second);
    return first;
}

bool kv_is(const struct etcd_client *client, const json_t *item, const char *name)
{
    struct phrase key = phrase_of("%s%s", client->cluster->config.prefix.chars, name);
    unsigned char encoded[2 * sizeof key.chars];
    EVP_EncodeBlock(encoded, (const unsigned char *)key.chars, (int)strlen(key.chars));
    const char *given = json_string_value(json_object_get(item, "key"));
    return given != NULL && strcmp(given, (const char *)encoded) == 0;
}

bool kv_take_value(const json_t *item, struct batch *bytes)
{
    const json_t *value = json_object_get(item, "value");
    const unsigned char *chars = (const unsigned char *)json_string_value(value);
    unsigned char block[3 * 1024];
    for (size_t left = json_string_length(value); left > 0;) {
        size_t length = MIN(left, sizeof block / 3 * 4);
        int size = length % 4 == 0 ? EVP_DecodeBlock(block, chars, (int)length) : -1;
        if (size < 3) {
            return false;
        }
        /* It decodes the padding as zeros. */
        batch_append(bytes, block,
                     (size_t)(size - (chars[length - 1] == '=') - (chars[length - 2] == '=')));
        chars += length;
        left -= length;
    }
    return !bytes->incomplete;
}
