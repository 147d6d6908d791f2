/* Sends a profile's levels and pairs to the store. */
#include "sdk/link_report.h"

#include <stdlib.h>

#include "proto/message.h"
#include "sdk/bytes.h"
#include "sdk/world.h"

/* A report is answered at once. This only bounds the wait for a store that is away. */
enum {
    REPORT_TIMEOUT_MS = 5000
};

void link_report_send(muster_group *group, const muster_network *network, const char *backend)
{
    const struct ranks *members = NULL;
    if (network->level_count == 0 || group_members(group, &members, NULL) != MUSTER_OK) {
        return;
    }
    Wire__LinkLevel levels[MOST_LEVELS];
    Wire__LinkLevel *listed[MOST_LEVELS];
    for (uint32_t i = 0; i < network->level_count; i++) {
        const struct level *level = &network->levels[i];
        levels[i] = (Wire__LinkLevel)WIRE__LINK_LEVEL__INIT;
        levels[i].clusters = level->islands;
        levels[i].n_clusters = level->island_count > 1 ? network->size : 0;
        levels[i].latency_ns = (uint64_t)(level->link.latency * 1e9);
        levels[i].bytes_per_second = (uint64_t)(1 / level->link.time_per_byte);
        listed[i] = &levels[i];
    }
    Wire__MeasuredLink *pairs = calloc(network->pair_count, sizeof *pairs);
    Wire__MeasuredLink **listed_pairs = calloc(network->pair_count, sizeof(Wire__MeasuredLink *));
    size_t pair_count = pairs != NULL && listed_pairs != NULL ? network->pair_count : 0;
    for (size_t i = 0; i < pair_count; i++) {
        const struct measured_pair *pair = &network->pairs[i];
        pairs[i] = (Wire__MeasuredLink)WIRE__MEASURED_LINK__INIT;
        pairs[i].a = pair->rank;
        pairs[i].b = pair->peer;
        pairs[i].latency_ns = (uint64_t)(pair->link.latency * 1e9);
        pairs[i].bytes_per_second = (uint64_t)(1 / pair->link.time_per_byte);
        listed_pairs[i] = &pairs[i];
    }
    Wire__Ranks ranks = wire_ranks(members);
    Wire__LinkReport report = WIRE__LINK_REPORT__INIT;
    report.ranks = &ranks;
    report.pairs = listed_pairs;
    report.n_pairs = pair_count;
    report.levels = listed;
    report.n_levels = network->level_count;
    report.backend = wire_string(backend);
    Wire__Request request = world_request(group->world, WIRE__REQUEST__OP_REPORT_LINKS,
                                          MIN(REPORT_TIMEOUT_MS, group->world->timeout_ms));
    request.report_links = &report;
    io_call(group->world->io, NULL, &request, NULL, NULL, NULL);
    free(listed_pairs);
    free(pairs);
}
