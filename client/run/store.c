#include "run/store.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "link/link.h"
#include "run/command.h"
#include "run/process.h"
#include "run/sink.h"

enum {
    STATIC_PORT = 29500, /* torchrun's defaults. */
    C10D_PORT = 29400,
    BACKLOG = 65535,
    LOOKUP_PAUSE_MS = 500,
    QUIET_LOOKUP_MS = 5000,
};

/* ---- Choosing ---- */

static bool read_master_address(const struct options *options, struct address *address,
                                struct text *why)
{
    const char *host = options->master_addr != NULL ? options->master_addr : "127.0.0.1";
    uint16_t port = options->master_port >= 0 ? (uint16_t)options->master_port : STATIC_PORT;
    return address_parse(host, strlen(host), port, address, why) ||
           text_fail(why, "--master-addr: %s", why->chars);
}

static bool read_endpoint(struct store *store, const struct options *options, struct text *why)
{
    const char *endpoint = options->endpoint;
    bool parsed = false;
    if (strchr(endpoint, ',') != NULL) {
        struct address *list = NULL;
        parsed = address_parse_list(endpoint, &list, &(size_t){0}, why);
        free(list);
        text_add(&store->addr, "%s", endpoint);
    } else {
        bool c10d = options->backend != NULL && strcasecmp(options->backend, "c10d") == 0;
        parsed = address_parse(endpoint, strlen(endpoint), c10d ? C10D_PORT : DEFAULT_PORT,
                               &store->endpoint, why);
        if (store->endpoint.is_unix) {
            text_add(&store->addr, "%s", endpoint);
        }
    }
    return parsed || text_fail(why, "--rdzv-endpoint: %s", why->chars);
}

static void on_probe_welcomed(void *base, const Wire__Welcome *welcome)
{
    (void)welcome;
    event_base_loopbreak(base);
}

static void on_probe_broken(void *base, const muster_error *error)
{
    (void)error;
    event_base_loopbreak(base);
}

static bool store_answers(const char *addr, const char *token)
{
    static const struct link_handlers HANDLERS = {.welcomed = on_probe_welcomed,
                                                  .broken = on_probe_broken};
    struct event_base *base = loop_new();
    if (base == NULL) {
        return false;
    }
    struct link *link = NULL;
    struct link_config config = {.addr = addr, .token = token, .impatient = true};
    bool answers = link_new(base, &config, &HANDLERS, base, &link, NULL) == MUSTER_OK &&
                   event_base_dispatch(base) == 0 && link_welcome(link) != NULL &&
                   !link_welcome(link)->is_private;
    link_free(link);
    event_base_free(base);
    return answers;
}

/* `master` tells this job from others at a store that they share; NULL if nothing does. */
static void name_job(struct store *store, const struct options *options,
                     const struct address *master)
{
    const struct environment *environment = &options->environment;
    struct phrase name = phrase_of("%s", options->id != NULL ? options->id : environment->job);
    bool named = options->id != NULL || parse_env("MUSTER_JOB") != NULL;
    if (!named && options->max_nodes == 1) {
        uint64_t unique = 0;
        random_fill(&unique, sizeof unique);
        name = phrase_of("run-%016" PRIx64, unique);
    } else if (!named && master != NULL) {
        struct endpoints endpoints;
        bool here =
            address_resolve_now(master, &endpoints) && endpoint_is_loopback(endpoints.items);
        name = phrase_of("%s%s%s:%u", name.chars, name.chars[0] != '\0' ? "@" : "",
                         here ? environment->host : master->name, master->port);
    }
    snprintf(store->job, sizeof store->job, "%s", name.chars);
}

/* With MUSTER_ADDR, an endpoint where no store stands serves only to name the job. */
static void choose_standing(struct store *store, const struct options *options, bool addressed)
{
    const struct environment *environment = &options->environment;
    store->kind = STORE_STANDING;
    if (addressed && options->endpoint != NULL &&
        store_answers(store->addr.chars, environment->token)) {
        name_job(store, options, NULL);
        return;
    }
    bool is_master = addressed && store->endpoint.port != 0 &&
                     strstr(environment->addr, store->addr.chars) == NULL;
    name_job(store, options, is_master ? &store->endpoint : NULL);
    store->addr = (struct text){0};
    text_add(&store->addr, "%s", environment->addr);
}

bool store_choose(struct store *store, const struct options *options, struct text *why)
{
    *store = (struct store){0};
    bool has_master = options->master_addr != NULL || options->master_port >= 0;
    bool by_endpoint = !options->standalone && options->endpoint != NULL;
    bool by_master =
        !by_endpoint && has_master && (options->max_nodes > 1 || options->is_host == 0);
    if ((by_endpoint && !read_endpoint(store, options, why)) ||
        (by_master && !read_master_address(options, &store->endpoint, why))) {
        return false;
    }
    bool hostable = store->addr.length == 0;
    bool addressed = !hostable || store->endpoint.port != 0;
    if (hostable) {
        text_add(&store->addr, "%s", ADDRESS(&store->endpoint));
    }
    if (options->environment.addr != NULL) {
        choose_standing(store, options, addressed);
        return true;
    }
    if (!addressed && (options->max_nodes > 1 || options->is_host == 0)) {
        return text_fail(why,
                         "%s; give --rdzv-endpoint=HOST:PORT, the same on every node and with a "
                         "port other than 0, or set MUSTER_ADDR",
                         options->max_nodes > 1 ? "several nodes need a place to meet"
                                                : "is_host=false needs a store to meet at");
    }
    if (addressed) {
        store->kind = hostable && options->is_host != 0 ? STORE_AT_ENDPOINT : STORE_STANDING;
    } else {
        store->kind = STORE_ALONE;
    }
    name_job(store, options, NULL);
    return true;
}

const char *store_run_id(const struct store *store)
{
    return store->job[0] != '\0' ? store->job : "none";
}

/* ---- Hosting ---- */

struct listeners {
    size_t count;
    int fds[MOST_ENDPOINTS];
};

struct store_start {
    const struct listeners *listeners;
    char *const *words;
};

static void close_listeners(struct listeners *listeners)
{
    while (listeners->count > 0) {
        close(listeners->fds[--listeners->count]);
    }
}

static char *const *prepare_store(const void *context)
{
    /* The store must serve through the grace period, whoever else a signal is meant for. */
    const struct store_start *start = context;
    sigset_t blocked;
    sigfillset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    setpgid(0, 0);
    for (size_t i = 0; i < start->listeners->count; i++) {
        fcntl(start->listeners->fds[i], F_SETFD, 0);
    }
    return start->words;
}

static bool start_store(struct store *store, struct listeners *listeners, struct text *why)
{
    struct phrase numbers[MOST_ENDPOINTS];
    char *words[2 * MOST_ENDPOINTS + 6] = {"musterd", "--private", (char *)store_run_id(store),
                                           "--log-level", "error"};
    char **word = &words[5];
    for (size_t i = 0; i < listeners->count; i++) {
        numbers[i] = phrase_of("%d", listeners->fds[i]);
        *word++ = "--listen-fd";
        *word++ = numbers[i].chars;
    }
    char path[PATH_MAX];
    pid_t pid = command_find_sibling("musterd", path)
                    ? process_start(path, prepare_store, &(struct store_start){listeners, words})
                    : -1;
    if (pid < 0) {
        text_fail(why,
                  "cannot start a private store (%s); install musterd beside muster-run, or set "
                  "MUSTER_ADDR to a running one",
                  strerror(errno));
    }
    close_listeners(listeners);
    store->pid = MAX(pid, 0);
    return pid > 0;
}

static bool is_own_address(const struct endpoint *endpoint)
{
    struct ifaddrs *interfaces = NULL;
    bool own = endpoint_is_loopback(endpoint);
    if (own || getifaddrs(&interfaces) != 0) {
        return own;
    }
    struct address wanted = endpoint_address(endpoint);
    own = strcmp(wanted.name, "0.0.0.0") == 0 || strcmp(wanted.name, "::") == 0;
    for (const struct ifaddrs *each = interfaces; each != NULL && !own; each = each->ifa_next) {
        int family = each->ifa_addr != NULL ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family == endpoint->storage.ss_family) {
            struct endpoint mine = {.size = endpoint->size};
            memcpy(&mine.storage, each->ifa_addr, mine.size);
            own = strcmp(endpoint_address(&mine).name, wanted.name) == 0;
        }
    }
    freeifaddrs(interfaces);
    return own;
}

static bool any_is_own(const struct endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        if (is_own_address(&endpoints->items[i])) {
            return true;
        }
    }
    return false;
}

static bool is_own_name(const char *name)
{
    char own[LONGEST_NAME + 1] = "";
    return gethostname(own, sizeof own - 1) == 0 && strcasecmp(name, own) == 0;
}

/* A name may be slow to appear, even this host's own. */
static bool await_lookup(const struct address *address, uint32_t timeout_ms,
                         struct endpoints *endpoints, struct text *why)
{
    uint64_t start_ms = clock_now_ms();
    bool said = false;
    while (!address_resolve(address, endpoints, why)) {
        uint32_t left_ms = clock_left_ms(start_ms + timeout_ms);
        if (left_ms == 0) {
            return text_fail(why, "no store was found in %s: %s; check the endpoint",
                             DURATION(timeout_ms), why->chars);
        }
        if (!said && timeout_ms - left_ms >= QUIET_LOOKUP_MS) {
            say("waiting for the store: %s", why->chars);
            said = true;
        }
        uint16_t jitter = 0;
        random_fill(&jitter, sizeof jitter);
        poll(NULL, 0, (int)MIN(left_ms, LOOKUP_PAUSE_MS / 2U + jitter % LOOKUP_PAUSE_MS));
    }
    return true;
}

/* Returns 0 or an errno value. An address family that the host lacks is passed over. */
static int listen_on_all(const struct endpoints *endpoints, struct listeners *listeners)
{
    int error = 0;
    for (size_t i = 0; i < endpoints->count && error != EADDRINUSE; i++) {
        int fd = socket_listen(&endpoints->items[i], BACKLOG);
        if (fd >= 0) {
            listeners->fds[listeners->count++] = fd;
        } else {
            error = errno;
        }
    }
    if (error == EADDRINUSE) {
        close_listeners(listeners);
    }
    return listeners->count > 0 ? 0 : error;
}

static int listen_at(const struct address *address, struct listeners *listeners)
{
    struct endpoints endpoints;
    address_resolve_now(address, &endpoints);
    return listen_on_all(&endpoints, listeners);
}

static int listen_everywhere(uint16_t port, struct listeners *listeners)
{
    int error = listen_at(&(struct address){.name = "::", .port = port}, listeners);
    int only_v6 = 0;
    if (error == 0) {
        getsockopt(listeners->fds[0], IPPROTO_IPV6, IPV6_V6ONLY, &only_v6,
                   &(socklen_t){sizeof only_v6});
    }
    if ((error != 0 && error != EADDRINUSE) || only_v6 != 0) {
        error = listen_at(&(struct address){.name = "0.0.0.0", .port = port}, listeners);
    }
    return error;
}

/* Of several launchers on the endpoint's host, the one that gets the port is the store's host. */
static bool open_at_endpoint(struct store *store, const struct options *options, struct text *why)
{
    const struct address *address = &store->endpoint;
    struct endpoints endpoints;
    bool literal = address_resolve_now(address, &endpoints);
    bool own = options->is_host == 1 || (!literal && is_own_name(address->name));
    if (!own && !await_lookup(address, options->join_timeout_ms, &endpoints, why)) {
        return false;
    }
    bool bindable = any_is_own(&endpoints);
    if (!own && !bindable) {
        return true;
    }
    /* What a name means here, often a loopback address, says little of how others arrive. */
    bool exactly = literal && bindable;
    struct listeners listeners = {0};
    int error = exactly ? listen_on_all(&endpoints, &listeners)
                        : listen_everywhere(address->port, &listeners);
    if (error != 0 && error != EADDRINUSE && error != EACCES) {
        return text_fail(why, "cannot start a store at %s (%s); choose another endpoint",
                         ADDRESS(address), strerror(error));
    }
    if (!exactly && (error == 0 || (own && !address_resolve(address, &endpoints, why)))) {
        store->addr = (struct text){0};
        text_add(&store->addr, "localhost:%u", address->port);
    }
    return error != 0 || start_store(store, &listeners, why);
}

static bool open_alone(struct store *store, const char *scratch, struct text *why)
{
    struct address address = {.is_unix = true};
    snprintf(address.name, sizeof address.name, "%.200s/store", scratch);
    struct listeners listeners = {0};
    int error = listen_at(&address, &listeners);
    if (error != 0) {
        return text_fail(why, "cannot start a store at %s (%s); point TMPDIR at a local folder",
                         ADDRESS(&address), strerror(error));
    }
    store->addr = (struct text){0};
    text_add(&store->addr, "unix:%s", address.name);
    return start_store(store, &listeners, why);
}

bool store_open(struct store *store, const struct options *options, const char *scratch,
                struct text *why)
{
    switch (store->kind) {
    case STORE_AT_ENDPOINT:
        return open_at_endpoint(store, options, why);
    case STORE_ALONE:
        return open_alone(store, scratch, why);
    default:
        return true;
    }
}

void store_dismiss(const struct store *store)
{
    if (store->pid != 0) {
        kill(store->pid, SIGUSR1);
    }
}

bool store_reap(struct store *store)
{
    if (store->pid == 0 || waitpid(store->pid, NULL, WNOHANG) == 0) {
        return false;
    }
    store->pid = 0;
    return true;
}

void store_kill(struct store *store)
{
    if (store->pid != 0) {
        kill(store->pid, SIGKILL);
        waitpid(store->pid, NULL, 0);
        store->pid = 0;
    }
}
