/* Parses a hostfile. Each line is [USER@]HOST, with any of slots=N, max_slots=N and port=N. */
#include "run/hostfile/hosts.h"

#include <ctype.h>
#include <strings.h>

#include "base/array.h"
#include "base/parse.h"
#include "run/config/options.h"
#include "run/hostfile/lines.h"

static const char BLANKS[] = " \t";

static bool check_name(const char *name, struct text *why)
{
    const char *at = strrchr(name, '@');
    const char *host = at != NULL ? at + 1 : name;
    bool is_plain = name[0] != '-' && name[0] != '@' && host[0] != '-' && host[0] != '\0' &&
                    strlen(name) <= LONGEST_NAME;
    for (const char *each = name; *each != '\0'; each++) {
        is_plain = is_plain && (isalnum((uint8_t)*each) != 0 || strchr("._-:%@", *each) != NULL);
    }
    if (!is_plain) {
        return text_fail(why, "%s is not a host name; write one host a line, as in node0 slots=8",
                         QUOTED(name));
    }
    /*
     * In HOST:N, MPICH reads N as slots and other tools as a port. An IPv6 address has more colons.
     */
    const char *colon = strchr(host, ':');
    return colon == NULL || colon != strrchr(host, ':') ||
           text_fail(why, "%s may give slots or a port; write HOST slots=N or HOST port=N",
                     QUOTED(name));
}

static bool read_setting(struct host *host, const char *key, const char *value, struct text *why)
{
    /* The table includes Open MPI's other spellings. */
    const struct {
        const char *key;
        int *field, least, most;
    } settings[] = {
        {"slots", &host->slots, 0, MOST_PROCESSES},
        {"cpu", &host->slots, 0, MOST_PROCESSES},
        {"count", &host->slots, 0, MOST_PROCESSES},
        {"port", &host->port, 1, UINT16_MAX},
        {"max_slots", &host->max_slots, 1, INT32_MAX},
        {"max-slots", &host->max_slots, 1, INT32_MAX},
    };
    for (size_t i = 0; i < LENGTH(settings); i++) {
        if (strcasecmp(key, settings[i].key) == 0) {
            int64_t number = 0;
            bool parsed = parse_integer(value, settings[i].least, settings[i].most, &number, why);
            *settings[i].field = (int)number;
            return parsed || text_fail(why, "%s: %s", key, why->chars);
        }
    }
    return text_fail(why, "%s is not a setting; use slots, max_slots or port", QUOTED(key));
}

/* There may be blanks around each "=". */
static bool read_settings(struct host *host, char *rest, struct text *why)
{
    while (rest != NULL && *(rest += strspn(rest, BLANKS)) != '\0') {
        char *key = rest;
        size_t length = strcspn(key, " \t=");
        rest += length + strspn(key + length, BLANKS);
        if (*rest != '=') {
            return text_fail(why, "%s is not KEY=VALUE; write one host a line, as in node0 slots=8",
                             QUOTED_BYTES(key, length));
        }
        key[length] = '\0';
        rest += 1 + strspn(rest + 1, BLANKS);
        if (!read_setting(host, key, strsep(&rest, BLANKS), why)) {
            return false;
        }
    }
    host->is_bare = host->slots < 0 && host->max_slots == 0;
    if (host->slots < 0) {
        host->slots = MAX(host->max_slots, 1);
    }
    host->max_slots = host->max_slots > 0 ? host->max_slots : INT32_MAX;
    return host->slots <= host->max_slots ||
           text_fail(why, "slots=%d is more than max_slots=%d; change one", host->slots,
                     host->max_slots);
}

static bool add_host(struct hosts *hosts, const struct host *host, struct text *why)
{
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *earlier = &hosts->items[i];
        if (strcasecmp(earlier->name.chars, host->name.chars) == 0 && earlier->port == host->port) {
            earlier->slots++;
            return (earlier->is_bare && host->is_bare) ||
                   text_fail(why, "%s is listed again; give its slots on one line",
                             host->name.chars);
        }
    }
    if (!ARRAY_RESERVE(hosts->items, hosts->capacity, hosts->count + 1)) {
        return text_fail(why, "out of memory");
    }
    hosts->items[hosts->count++] = *host;
    return true;
}

static bool read_line(void *hosts, char *line, struct text *why)
{
    line[strcspn(line, "#")] = '\0';
    const char *name = strsep(&line, BLANKS);
    struct host host = {.name = phrase_of("%s", name), .slots = -1};
    return check_name(name, why) && read_settings(&host, line, why) &&
           (host.slots == 0 || add_host(hosts, &host, why));
}

bool host_is_local(const struct host *host)
{
    return strcasecmp(host->name.chars, "localhost") == 0 && host->port == 0;
}

bool hosts_read(struct hosts *hosts, const char *path, struct text *why)
{
    return lines_read(path, read_line, hosts, why) &&
           (hosts->count > 0 ||
            text_fail(why, "%s lists no host with a slot; write one a line, as in node0 slots=8",
                      QUOTED(path)));
}
