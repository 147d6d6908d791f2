/* Keeps launchers' offers of MASTER_ADDR, and chooses one. */
#include "server/core/members/master.h"

struct master_offer *master_offer_new(const Wire__Launcher *launcher)
{
    const Wire__Master *given = launcher->master;
    size_t host_size = strlen(given->host) + 1;
    size_t store_host_size = strlen(launcher->store_host) + 1;
    const char *witness_host = launcher->witness != NULL ? launcher->witness->host : "";
    size_t witness_host_size = strlen(witness_host) + 1;
    struct master_offer *offer =
        malloc(sizeof *offer + host_size + store_host_size + witness_host_size + given->secret.len);
    if (offer == NULL) {
        return NULL;
    }
    wire__master__init(&offer->master);
    offer->master.port = given->port;
    offer->master.named = given->named;
    offer->master.host = memcpy(offer->bytes, given->host, host_size);
    offer->store_host = memcpy(offer->bytes + host_size, launcher->store_host, store_host_size);
    wire__witness__init(&offer->witness);
    offer->witness.host =
        memcpy(offer->store_host + store_host_size, witness_host, witness_host_size);
    offer->witness.port = launcher->witness != NULL ? launcher->witness->port : 0;
    if (given->secret.len > 0) {
        void *secret = offer->witness.host + witness_host_size;
        offer->master.secret =
            wire_bytes(memcpy(secret, given->secret.data, given->secret.len), given->secret.len);
    }
    return offer;
}

bool master_is_named(const struct participant *participant)
{
    return participant->offer != NULL && participant->offer->master.named;
}

/*
 * Returns the store's host as a remote launcher sees it. If no launcher is remote, loopback serves
 * all.
 */
static char *host_of_store(struct participant *const *participants, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (participants[i]->offer != NULL && participants[i]->offer->store_host[0] != '\0') {
            return participants[i]->offer->store_host;
        }
    }
    return wire_string("127.0.0.1");
}

bool master_choose(struct participant *const *participants, size_t count, Wire__Master *master)
{
    size_t named = 0;
    while (named < count && !master_is_named(participants[named])) {
        named++;
    }
    const struct master_offer *offer = participants[named < count ? named : 0]->offer;
    if (offer == NULL) {
        return false;
    }
    *master = offer->master;
    if (master->host[0] == '\0') {
        master->host = host_of_store(participants, count);
    }
    return true;
}
