/* Works out the store's address and the job's name from the options. */
#include "run/store/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/parse.h"
#include "base/random.h"
#include "run/os/reservation.h"
#include "run/output/say.h"
#include "run/store/probe.h"

static bool read_master_address(const struct options *options, struct address *address,
                                struct text *why)
{
    const char *host = options->master_addr != NULL ? options->master_addr : "127.0.0.1";
    uint16_t port = options->master_port >= 0 ? (uint16_t)options->master_port : STATIC_PORT;
    return address_parse(host, strlen(host), port, address, why) ||
           text_fail(why, "--master-addr: %s", why->chars);
}

static bool is_c10d(const struct options *options)
{
    return options->backend != NULL && strcasecmp(options->backend, "c10d") == 0;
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
        parsed = address_parse(endpoint, strlen(endpoint),
                               is_c10d(options) ? C10D_PORT : DEFAULT_PORT, &store->endpoint, why);
        if (store->endpoint.is_unix) {
            text_add(&store->addr, "%s", endpoint);
        }
    }
    return parsed || text_fail(why, "--rdzv-endpoint: %s", why->chars);
}

static struct phrase random_name(void)
{
    uint64_t unique = 0;
    random_fill(&unique, sizeof unique);
    return phrase_of("run-%016" PRIx64, unique);
}

/*
 * One scheduler job may run many Muster jobs. The host name tells apart those on different nodes,
 * and a reservation that lasts as long as this process tells apart those on this one.
 */
static struct phrase name_after_scheduler(const struct environment *environment)
{
    const char *nodes = parse_env("SLURM_JOB_NUM_NODES");
    bool one_host = parse_env("SLURM_JOB_ID") != NULL && (nodes == NULL || strcmp(nodes, "1") == 0);
    struct phrase stem = phrase_of("%.100s%s%.100s", environment->job, one_host ? "" : "@",
                                   one_host ? "" : environment->host);
    for (unsigned number = 1;; number++) {
        struct phrase name = number == 1 ? stem : phrase_of("%s+%u", stem.chars, number);
        if (reserve(PHRASE("job %" PRIu64 " %s", environment->attempt + environment->requeues,
                           name.chars)) >= 0) {
            return name;
        }
        if (errno != EADDRINUSE) {
            return random_name();
        }
    }
}

/* `master` tells this job from others at a store that they share; NULL if nothing does. */
static void name_job(struct store *store, const struct options *options,
                     const struct address *master)
{
    const struct environment *environment = &options->environment;
    struct phrase name = phrase_of("%s", options->id != NULL ? options->id : environment->job);
    bool named = options->id != NULL || parse_env("MUSTER_JOB") != NULL;
    if (!named && options->max_nodes == 1) {
        bool scheduled = environment->job[0] != '\0' && store->kind != STORE_ALONE;
        name = scheduled ? name_after_scheduler(environment) : random_name();
    } else if (!named && master != NULL) {
        name =
            phrase_of("%s%s%s:%u", name.chars, name.chars[0] != '\0' ? "@" : "",
                      address_is_loopback(master) ? environment->host : master->name, master->port);
    }
    snprintf(store->job, sizeof store->job, "%s", name.chars);
}

static bool is_listed(const struct address *address, const char *list)
{
    struct address *addresses = NULL;
    size_t count = 0;
    struct text ignored;
    if (!address_parse_list(list, &addresses, &count, &ignored)) {
        return false;
    }
    bool listed = false;
    for (size_t i = 0; i < count && !listed; i++) {
        listed = strcasecmp(ADDRESS(address), ADDRESS(&addresses[i])) == 0;
    }
    free(addresses);
    return listed;
}

static bool are_listed(const char *some, const char *list)
{
    struct address *addresses = NULL;
    size_t count = 0;
    struct text ignored;
    bool listed = address_parse_list(some, &addresses, &count, &ignored);
    for (size_t i = 0; i < count && listed; i++) {
        listed = is_listed(&addresses[i], list);
    }
    free(addresses);
    return listed;
}

/*
 * Chooses the store when MUSTER_ADDR is set. An endpoint where no store listens then only names the
 * job.
 */
static void choose_standing(struct store *store, const struct options *options, bool addressed)
{
    const struct environment *environment = &options->environment;
    store->kind = STORE_STANDING;
    if (addressed && options->endpoint != NULL) {
        struct text why;
        store->credentials.withholds_token = !are_listed(store->addr.chars, environment->addr);
        if (probe(store->addr.chars, &store->credentials, options->join_timeout_ms, &why) ==
            STANDING_STORE) {
            store->line.port = 0;
            name_job(store, options, NULL);
            return;
        }
        if (strcmp(options->endpoint, environment->addr) != 0) {
            say("note: no store stands at %s, so the job meets at MUSTER_ADDR",
                ESCAPED(store->addr.chars));
        }
    }
    /* The store's own address cannot name a job, as all its jobs share it. */
    bool is_master = store->endpoint.port != 0 && !is_listed(&store->endpoint, environment->addr);
    if (is_listed(&store->line, environment->addr)) {
        store->line.port = 0;
    }
    name_job(store, options, is_master ? &store->endpoint : NULL);
    store->addr = (struct text){0};
    text_add(&store->addr, "%s", environment->addr);
    store->credentials.withholds_token = false;
}

bool store_choose(struct store *store, const struct options *options, struct text *why)
{
    *store = (struct store){.handover = -1, .credentials = options->environment.credentials};
    bool by_endpoint = !options->standalone && options->endpoint != NULL;
    bool has_master = !by_endpoint && (options->master_addr != NULL || options->master_port >= 0);
    bool by_master = has_master && (options->max_nodes > 1 || options->is_host == 0);
    if ((by_endpoint && !read_endpoint(store, options, why)) ||
        (has_master && !read_master_address(options, &store->line, why))) {
        return false;
    }
    if (by_master) {
        store->endpoint = store->line;
    } else if (by_endpoint) {
        store->line = store->endpoint;
    }
    store->spells_loopback = (by_endpoint || options->master_addr != NULL) &&
                             !store->line.is_unix && address_is_loopback(&store->line);
    if (options->standalone || !options_are_static(options) || store->line.is_unix ||
        store->line.is_tls) {
        store->line.port = 0;
    }
    /* A private store has no certificate. */
    bool hostable = store->addr.length == 0 && !store->endpoint.is_tls;
    bool addressed = !hostable || store->endpoint.port != 0;
    if (store->addr.length == 0) {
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
    /* A line for c10d may give every node the same rank, since torchrun ignores it there. */
    store->is_master =
        by_master && options->node_rank == 0 && !is_c10d(options) && !options->per_task;
    name_job(store, options, NULL);
    return true;
}

const char *store_run_id(const struct store *store)
{
    return store->job[0] != '\0' ? store->job : "none";
}
