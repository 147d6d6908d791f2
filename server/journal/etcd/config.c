/* Reads and checks musterd's --etcd flags. */
#include "server/journal/etcd/config.h"

#include <unistd.h>

#include "base/parse.h"

enum {
    ETCD_PORT = 2379,
    LONGEST_LEASE_MS = 60 * 60 * 1000
};

const struct etcd_config ETCD_DEFAULTS = {.prefix = {"/muster/"}, .lease_ms = 5000};

static bool read_url(const char *url, struct phrase *canonical, struct text *why)
{
    struct span host = {url, strlen(url)};
    bool secure = span_skip(&host, "https://");
    if (!secure) {
        span_skip(&host, "http://");
    }
    while (host.length > 0 && host.chars[host.length - 1] == '/') {
        host.length--;
    }
    struct address address;
    if (memchr(host.chars, '/', host.length) != NULL ||
        !address_parse(host.chars, host.length, ETCD_PORT, &address, why) || address.is_unix ||
        address.port == 0 || strlen(address.name) > sizeof canonical->chars - 32) {
        return text_fail(why,
                         "%s is not etcd's address; give http://HOST:PORT or https://HOST:PORT",
                         QUOTED(url));
    }
    *canonical = phrase_of("%s://%s", secure ? "https" : "http", ADDRESS(&address));
    return true;
}

bool etcd_read_urls(const char *value, void *urls, struct text *why)
{
    struct etcd_urls *list = urls;
    if (strchr(value, '@') != NULL) {
        return text_fail(why, "a password on the command line shows in the list of processes; put "
                              "USER:PASSWORD in a file and give --etcd-login-file");
    }
    size_t count_before = list->count;
    for (struct phrase url; parse_next_item(&value, &url);) {
        if (list->count == MOST_ETCD_URLS) {
            return text_fail(why, "give at most %d URLs", MOST_ETCD_URLS);
        }
        if (!read_url(url.chars, &list->items[list->count++], why)) {
            return false;
        }
    }
    return list->count > count_before || text_fail(why, "give a URL such as http://etcd:2379");
}

bool etcd_read_prefix(const char *value, void *prefix, struct text *why)
{
    size_t length = strlen(value);
    bool plain = length > 0 && length <= LONGEST_ETCD_PREFIX;
    for (size_t i = 0; i < length; i++) {
        plain = plain && value[i] > ' ' && value[i] <= '~';
    }
    if (!plain) {
        return text_fail(why, "%s is not a prefix; give 1 to %d ASCII characters and no space",
                         QUOTED(value), LONGEST_ETCD_PREFIX);
    }
    *(struct phrase *)prefix = phrase_of("%s%s", value, value[length - 1] == '/' ? "" : "/");
    return true;
}

static bool is_wildcard(const struct address *address)
{
    return strcmp(address->name, "0.0.0.0") == 0 || strcmp(address->name, "::") == 0;
}

bool etcd_read_advertised(const char *value, void *address, struct text *why)
{
    return address_parse(value, strlen(value), 0, address, why) &&
           (!is_wildcard(address) ||
            text_fail(why, "%s names no host; give the one by which clients reach this store",
                      QUOTED(value)));
}

struct phrase etcd_advertised(const struct etcd_config *config, const struct address *listener)
{
    struct address address = config->advertised.name[0] != '\0' ? config->advertised : *listener;
    if (is_wildcard(&address)) {
        gethostname(address.name, sizeof address.name - 1);
    }
    if (!address.is_unix) {
        address.is_tls = address.is_tls || listener->is_tls;
        address.port = address.port != 0 ? address.port : listener->port;
    }
    return phrase_address(&address);
}

bool etcd_read_lease(const char *value, void *lease_ms, struct text *why)
{
    uint32_t *ms = lease_ms;
    return parse_duration(value, ms, why) &&
           ((*ms > 0 && *ms % 1000 == 0 && *ms <= LONGEST_LEASE_MS) ||
            text_fail(why, "etcd counts leases in whole seconds; give 1s to 1h, not %s",
                      QUOTED(value)));
}

bool etcd_read_compaction(const char *value, void *compaction, struct text *why)
{
    struct span word = span_trimmed(value, strlen(value));
    int choice =
        parse_choice(PHRASE("%.*s", (int)word.length, word.chars), "auto, always, never", why);
    if (choice < 0) {
        return text_fail(why, "%s is not a choice; give auto, always or never", QUOTED(value));
    }
    *(enum etcd_compaction *)compaction = (enum etcd_compaction)(COMPACT_AUTO + choice);
    return true;
}

static bool is_on_loopback(const char *url)
{
    const char *host = url + strlen("http://");
    struct address address;
    struct text unused;
    return address_parse(host, strlen(host), ETCD_PORT, &address, &unused) &&
           address_is_loopback(&address);
}

bool etcd_check(const struct etcd_config *config, bool insecure, struct text *why)
{
    bool wants_tls = config->ca_file != NULL || config->cert_file != NULL;
    bool tuned = wants_tls || config->key_file != NULL || config->login_file != NULL ||
                 config->advertised.name[0] != '\0' ||
                 strcmp(config->prefix.chars, ETCD_DEFAULTS.prefix.chars) != 0 ||
                 config->lease_ms != ETCD_DEFAULTS.lease_ms ||
                 config->compaction != ETCD_DEFAULTS.compaction;
    if (config->urls.count == 0 && tuned) {
        return text_fail(why, "--advertise and the --etcd-... flags need an etcd; add --etcd URL");
    }
    if (config->cert_file == NULL && config->key_file != NULL) {
        return text_fail(why, "--etcd-key is of no use alone; add --etcd-cert");
    }
    for (size_t i = 0; i < config->urls.count; i++) {
        const char *url = config->urls.items[i].chars;
        bool plain = strncmp(url, "https:", strlen("https:")) != 0;
        if (plain && wants_tls) {
            return text_fail(
                why, "--etcd: %s would not use the certificates; start it with https://", url);
        }
        if (plain && config->login_file != NULL && !insecure && !is_on_loopback(url)) {
            return text_fail(why,
                             "--etcd: %s would get the password in clear; start it with https://, "
                             "or give --insecure",
                             url);
        }
    }
    return true;
}
