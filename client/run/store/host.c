/* Decides whether this launcher hosts a private store, and runs that store's process. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "proto/marker.h"
#include "proto/private_store.h"
#include "run/os/listeners.h"
#include "run/os/path.h"
#include "run/os/process.h"
#include "run/output/say.h"
#include "run/store/probe.h"
#include "run/store/store.h"

enum {
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 1000,
    QUIET_MS = 3000,
};

struct store_start {
    const struct listeners *listeners;
    int handover;
    char *const *words;
};

static char *const *prepare_store(const void *context)
{
    /* Blocks all signals, since the store must go on serving through the grace period. */
    const struct store_start *start = context;
    sigset_t blocked;
    sigfillset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    setpgid(0, 0);
    for (size_t i = 0; i < start->listeners->count; i++) {
        fcntl(start->listeners->fds[i], F_SETFD, 0);
    }
    if (start->handover >= 0) {
        fcntl(start->handover, F_SETFD, 0);
    }
    return start->words;
}

/* The store finds its token in the environment. Without one it still admits no other user. */
static bool start_store(struct store *store, struct listeners *listeners, bool hands_over,
                        struct text *why)
{
    struct phrase numbers[MOST_ENDPOINTS + 1];
    char *words[2 * LENGTH(numbers) + 7] = {"musterd",     "--private", (char *)store_run_id(store),
                                            "--log-level", "error",     "--insecure"};
    char **word = &words[6];
    for (size_t i = 0; i < listeners->count; i++) {
        numbers[i] = phrase_of("%d", listeners->fds[i]);
        *word++ = "--listen-fd";
        *word++ = numbers[i].chars;
    }
    int ends[2] = {-1, -1};
    if (hands_over && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
        numbers[MOST_ENDPOINTS] = phrase_of("%d", ends[1]);
        *word++ = "--handover-fd";
        *word++ = numbers[MOST_ENDPOINTS].chars;
    }
    char path[PATH_MAX];
    struct store_start start = {listeners, ends[1], words};
    pid_t pid = path_of_sibling("musterd", path) ? process_start(path, prepare_store, &start) : -1;
    if (pid < 0) {
        text_fail(why,
                  "cannot start a private store (%s); install musterd beside muster-run, or set "
                  "MUSTER_ADDR to a running one",
                  strerror(errno));
    }
    listeners_close(listeners);
    close(ends[1]);
    store->handover = ends[0];
    store->pid = MAX(pid, 0);
    return pid > 0;
}

static bool is_own_name(const char *name)
{
    char own[LONGEST_NAME + 1] = "";
    return gethostname(own, sizeof own - 1) == 0 && strcasecmp(name, own) == 0;
}

static bool open_alone(struct store *store, const char *scratch, struct text *why)
{
    struct address address = {.is_unix = true};
    snprintf(address.name, sizeof address.name, "%.200s/store", scratch);
    struct listeners listeners = {0};
    int error = listeners_open_at(&listeners, &address);
    if (error != 0) {
        return text_fail(why, "cannot start a store at %s (%s); point TMPDIR at a local folder",
                         ADDRESS(&address), strerror(error));
    }
    store->kind = STORE_ALONE;
    store->addr = (struct text){0};
    text_add(&store->addr, "unix:%s", address.name);
    return start_store(store, &listeners, false, why);
}

enum progress {
    FAILED,
    SETTLED,
    NOT_YET,
};

/* Finds out who holds the port. The holder may be about to exit, as a previous job's store is. */
static enum progress probe_port_holder(struct store *store, const struct options *options,
                                       const char *scratch, uint32_t timeout_ms, struct text *why)
{
    switch (probe(store->addr.chars, &store->credentials, timeout_ms, why)) {
    case NOBODY:
        return NOT_YET;
    case NOT_A_STORE:
        return FAILED;
    case PRIVATE_STORE:
        /* For a job of one node, that store is another job's, so this job starts one of its own. */
        return options->max_nodes > 1 || open_alone(store, scratch, why) ? SETTLED : FAILED;
    default:
        return SETTLED;
    }
}

/* Node rank 0 need not own the address that others know it by, as behind NAT or a service. */
static bool is_master_behind_nat(const struct store *store, const struct options *options,
                                 struct text *why)
{
    uint32_t timeout_ms = MIN(options->join_timeout_ms, QUIET_MS);
    if (!store->is_master ||
        probe(store->addr.chars, &store->credentials, timeout_ms, why) != NOBODY) {
        return false;
    }
    say("note: no store answers at %s, so as node rank 0 this launcher hosts one",
        ESCAPED(store->addr.chars));
    return true;
}

/* Of several launchers on the endpoint's host, the one that gets the port is the store's host. */
static enum progress try_endpoint(struct store *store, const struct options *options,
                                  const char *scratch, uint32_t timeout_ms, struct text *why)
{
    const struct address *address = &store->endpoint;
    struct endpoints endpoints;
    bool literal = address_resolve_now(address, &endpoints);
    bool own = options->is_host == 1 || (!literal && is_own_name(address->name));
    if (!own && !address_resolve(address, &endpoints, why)) {
        text_add(why, "; check the endpoint");
        return NOT_YET; /* A name may be slow to appear, even one for this host. */
    }
    bool bindable = endpoints_are_here(&endpoints);
    if (!own && !bindable && !is_master_behind_nat(store, options, why)) {
        return SETTLED;
    }
    /* A name often resolves to loopback here, so only a numeric address is bound exactly. */
    bool exactly = literal && bindable;
    struct listeners listeners = {0};
    struct text restarting;
    bool marked = marker_find(exactly ? &endpoints : NULL, address->port, &restarting);
    int error = EADDRINUSE; /* A standing store's port is taken even while it is closed. */
    if (!marked) {
        error = exactly ? listeners_open(&listeners, &endpoints)
                        : listeners_open_everywhere(&listeners, address->port);
    }
    store->addr = (struct text){0};
    if (!exactly && (error == 0 || (own && !address_resolve(address, &endpoints, why)))) {
        text_add(&store->addr, "localhost:%u", address->port);
    } else {
        text_add(&store->addr, "%s", ADDRESS(address));
    }
    if (error == 0) {
        bool exposed = !exactly || !endpoint_is_loopback(&endpoints.items[0]);
        bool is_master_port = store->line.port != 0 && !options->master_on_rank0 &&
                              (exposed || !store_invites_others(store, options));
        return start_store(store, &listeners, is_master_port, why) ? SETTLED : FAILED;
    }
    if (error == EADDRINUSE || error == EACCES) {
        enum progress progress = probe_port_holder(store, options, scratch, timeout_ms, why);
        if (progress == NOT_YET && marked) {
            text_fail(why, "%s (%s)", restarting.chars, why->chars);
        }
        return progress;
    }
    text_fail(why, "cannot start a store at %s (%s); choose another endpoint", ADDRESS(address),
              strerror(error));
    return FAILED;
}

static bool open_at_endpoint(struct store *store, const struct options *options,
                             const char *scratch, struct text *why)
{
    uint64_t start_ms = clock_now_ms();
    uint64_t deadline_ms = start_ms + options->join_timeout_ms;
    bool said = false;
    for (uint32_t pause_ms = FIRST_PAUSE_MS;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        uint32_t left_ms = MAX(clock_left_ms(deadline_ms), LONGEST_PAUSE_MS);
        enum progress progress = try_endpoint(store, options, scratch, left_ms, why);
        if (progress != NOT_YET) {
            return progress == SETTLED;
        }
        if (clock_left_ms(deadline_ms) == 0) {
            return text_fail(why, "no store was found in %s: %s",
                             DURATION(options->join_timeout_ms), why->chars);
        }
        if (!said && clock_now_ms() - start_ms >= QUIET_MS) {
            say("waiting for the store: %s", why->chars);
            said = true;
        }
        uint16_t jitter = 0;
        random_fill(&jitter, sizeof jitter);
        poll(NULL, 0, (int)MIN(clock_left_ms(deadline_ms), pause_ms / 2 + jitter % pause_ms));
    }
}

bool store_open(struct store *store, const struct options *options, const char *scratch,
                struct text *why)
{
    if (store->kind == STORE_ALONE) {
        return open_alone(store, scratch, why);
    }
    if (store->kind == STORE_AT_ENDPOINT && !open_at_endpoint(store, options, scratch, why)) {
        return false;
    }
    if (store->pid == 0 && options->environment.addr == NULL) {
        store->line.port = 0; /* The port is that of somebody else's store. */
    }
    return true;
}

void store_stop_when_idle(const struct store *store, bool closes)
{
    if (store->pid != 0) {
        kill(store->pid, closes ? PRIVATE_STORE_CLOSE : PRIVATE_STORE_DRAIN);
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
