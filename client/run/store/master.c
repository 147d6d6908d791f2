/* Chooses the host and opens the port that this node offers as MASTER_ADDR and MASTER_PORT. */
#include "run/store/master.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "proto/socket.h"
#include "run/os/reservation.h"
#include "run/output/say.h"

enum {
    /* The range lies below the kernel's ephemeral ports and torchrun's default ones. */
    FIRST_PORT = 20000,
    /* Programs host services of their own on the ports after MASTER_PORT. */
    PORTS_IN_BLOCK = 4,
    BLOCK_COUNT = 1500,
    MOST_TRIES = 100,
};

static void set_host(struct address *address, const char *host)
{
    snprintf(address->name, sizeof address->name, "%s", host);
}

/* ---- The command line ---- */

static bool may_have_other_hosts(const struct options *options, const struct store *store)
{
    return store_invites_others(store, options) || (options->max_nodes > 1 && store->pid == 0);
}

void master_init(struct master *master, const struct options *options, const struct store *store)
{
    *master = (struct master){
        .options = options, .store = store, .handover = store->handover, .reservation = -1};
    bool hosts_store = store->kind == STORE_AT_ENDPOINT && store->pid != 0;
    const struct address *named = hosts_store ? &store->endpoint : &store->line;
    struct endpoints endpoints;
    bool resolves = named->port != 0 && address_resolve(named, &endpoints, &(struct text){0});
    if (!hosts_store && !(resolves && endpoints_are_here(&endpoints))) {
        return;
    }
    /* As under torchrun, a lone node that names no port does not take the default one. */
    bool names_port = options->endpoint != NULL || options->master_port >= 0;
    master->line.port = names_port || options->max_nodes > 1 ? store->line.port : 0;
    if (resolves && !ip_is_wildcard(ip_port_of(endpoints.items).ip) &&
        !(address_is_loopback(named) && may_have_other_hosts(options, store))) {
        set_host(&master->line, named->name);
    }
}

/* ---- The port ---- */

bool master_stays_on_loopback(const struct master *master, const struct link *link)
{
    const struct options *options = master->options;
    return master->store->spells_loopback && options->local_addr.name[0] == '\0' &&
           (options->max_nodes == 1 || link_welcome(link)->is_private);
}

static bool open_port(struct master *master, const struct link *link, uint16_t port)
{
    struct address loopback = master->address;
    loopback.port = port;
    if (!address_is_loopback(&loopback)) {
        set_host(&loopback, "127.0.0.1");
    }
    master->reservation = reserve(PHRASE("port %u", port));
    if (master->reservation < 0) {
        return false;
    }
    errno = master_stays_on_loopback(master, link)
                ? listeners_open_at(&master->listeners, &loopback)
                : listeners_open_everywhere(&master->listeners, port);
    if (errno != 0) {
        master_release(master);
        return false;
    }
    master->address.port = port;
    return true;
}

static bool are_free(uint16_t first, uint16_t count)
{
    for (uint16_t port = first; port < first + count; port++) {
        int fd = socket_listen_at(&(struct address){.name = "0.0.0.0", .port = port}, 1);
        if (fd < 0) {
            return false;
        }
        close(fd);
    }
    return true;
}

static bool open_free_port(struct master *master, const struct link *link, struct text *why)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        uint16_t block = 0;
        random_fill(&block, sizeof block);
        uint16_t port = (uint16_t)(FIRST_PORT + block % BLOCK_COUNT * PORTS_IN_BLOCK);
        if (!open_port(master, link, port)) {
            continue;
        }
        if (are_free(port + 1, PORTS_IN_BLOCK - 1)) {
            return true;
        }
        master_release(master);
    }
    return text_fail(why, "no port from %d to %d is free for MASTER_PORT (%s); give --master-port",
                     FIRST_PORT, FIRST_PORT + BLOCK_COUNT * PORTS_IN_BLOCK - 1, strerror(errno));
}

/* ---- The host ---- */

/* Finds this host's address in the networks of --master-allow, for when nothing else names it. */
static struct phrase host_for_others(const struct networks *networks)
{
    struct ips own = ips_of_host();
    size_t i = 0;
    while (i < own.count && !networks_contain(networks, own.items[i])) {
        i++;
    }
    struct phrase host = i < own.count ? phrase_ip(own.items[i]) : phrase_of("127.0.0.1");
    if (i == own.count && !ip_is_loopback(networks->items[0].first)) {
        gethostname(host.chars, sizeof host.chars - 1);
    }
    free(own.items);
    return host;
}

/*
 * Returns the host to offer. It is empty if the store is on this host too, which then learns the
 * address from the other launchers.
 */
static struct phrase own_host(const struct master *master, const struct link *link)
{
    const struct options *options = master->options;
    struct endpoint local = link_local_endpoint(link);
    if (options->local_addr.name[0] != '\0') {
        return phrase_of("%s", options->local_addr.name);
    }
    if (master->line.name[0] != '\0') {
        return phrase_of("%s", master->line.name);
    }
    if (!endpoint_is_loopback(&local)) {
        return phrase_ip(ip_port_of(&local).ip);
    }
    if (options->max_nodes == 1 && store_invites_others(master->store, options)) {
        return host_for_others(&options->master_allow);
    }
    return phrase_of("%s", options->max_nodes == 1 ? "127.0.0.1" : "");
}

/* ---- The offer and the choice ---- */

/* With --master=rank0 the port is only reserved, since rank 0 will want to bind it. */
static bool offer_for_rank0(struct master *master, const struct link *link, int pin,
                            struct text *why)
{
    int wanted = pin <= 0 ? master->options->master_port : 0;
    bool opened = (wanted > 0 && open_port(master, link, (uint16_t)wanted)) ||
                  open_free_port(master, link, why);
    listeners_close(&master->listeners);
    return opened;
}

static bool open_line_port(struct master *master, const struct link *link, int pin)
{
    if (master->handover >= 0) {
        /* Scripts also dial localhost. This fails if the store listens there itself. */
        struct address localhost = {.name = "localhost", .port = master->line.port};
        listeners_open_at(&master->listeners, &localhost);
        master->address.port = master->line.port;
        return true;
    }
    /* If the command line names only a port, that is for the first node. */
    bool may_be_chosen = master->line.name[0] != '\0' || pin <= 0;
    return master->line.port != 0 && may_be_chosen && open_port(master, link, master->line.port);
}

bool master_offer(struct master *master, const struct link *link, int pin, struct text *why)
{
    master_release(master);
    random_fill(master->secret, sizeof master->secret);
    master->address = (struct address){0};
    master->named = false;
    set_host(&master->address, own_host(master, link).chars);
    if (master->options->master_on_rank0) {
        return offer_for_rank0(master, link, pin, why);
    }
    if (!open_line_port(master, link, pin)) {
        return open_free_port(master, link, why);
    }
    master->named = master->handover >= 0 || master->line.name[0] != '\0';
    if (master->line.name[0] != '\0') {
        set_host(&master->address, master->line.name);
    }
    return true;
}

Wire__Master master_to_wire(const struct master *master)
{
    Wire__Master wire = WIRE__MASTER__INIT;
    wire.host = wire_string(master->address.name);
    wire.port = master->address.port;
    wire.secret = wire_bytes(master->secret, sizeof master->secret);
    wire.named = master->named;
    return wire;
}

bool master_accept_choice(struct master *master, const Wire__Joined *joined)
{
    const Wire__Master *chosen = joined->master;
    if (chosen == NULL) {
        return false;
    }
    master->is_ours = wire_bytes_equal(chosen->secret, master_to_wire(master).secret);
    set_host(&master->address, chosen->host);
    master->address.port = (uint16_t)chosen->port;
    if (chosen->secret.len == sizeof master->secret) {
        memcpy(master->secret, chosen->secret.data, sizeof master->secret);
    }
    if (!master->is_ours) {
        master_release(master);
    } else if (master->line.port != 0 && master->line.port != chosen->port &&
               !master->options->master_on_rank0) {
        say("note: port %u is taken, so MASTER_PORT is %u", master->line.port, chosen->port);
    }
    return true;
}

void master_release(struct master *master)
{
    listeners_close(&master->listeners);
    if (master->reservation >= 0) {
        close(master->reservation);
        master->reservation = -1;
    }
}
