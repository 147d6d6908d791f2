/* Answers what a measured network implies for pairs, axes and collectives. */
#include "layout/network.h"

#include <stdlib.h>

#include "layout/layout.h"

uint32_t network_level_between(const muster_network *network, int rank, int peer)
{
    uint32_t level = 0;
    while (network->levels[level].islands[rank] != network->levels[level].islands[peer]) {
        level++;
    }
    return level;
}

void muster_network_free(muster_network *network)
{
    for (uint32_t i = 0; network != NULL && i < network->level_count; i++) {
        free(network->levels[i].islands);
    }
    free(network != NULL ? network->pairs : NULL);
    free(network);
}

int muster_network_size(const muster_network *network)
{
    return (int)network->size;
}

int muster_network_level_count(const muster_network *network)
{
    return (int)network->level_count;
}

int muster_network_rounds(const muster_network *network)
{
    return (int)network->rounds;
}

muster_status muster_network_level(const muster_network *network, int level, muster_link *link,
                                   int *islands, muster_error *error)
{
    *link = (muster_link){0};
    if ((uint32_t)level >= network->level_count) {
        return error_set(error, MUSTER_INVALID,
                         "there is no level %d; the profile found %u, numbered from 0", level,
                         network->level_count);
    }
    *link = network->levels[level].link;
    if (islands != NULL) {
        memcpy(islands, network->levels[level].islands, network->size * sizeof *islands);
    }
    return MUSTER_OK;
}

static muster_status check_rank(const muster_network *network, int rank, muster_error *error)
{
    return (uint32_t)rank < network->size
               ? MUSTER_OK
               : error_set(
                     error, MUSTER_INVALID,
                     "rank %d is not in the profile, which has the ranks 0 to %u of its group",
                     rank, network->size - 1);
}

muster_status muster_network_link(const muster_network *network, int rank, int peer,
                                  muster_link *link, muster_error *error)
{
    *link = (muster_link){0};
    muster_status status = check_rank(network, rank, error);
    status = status != MUSTER_OK ? status : check_rank(network, peer, error);
    if (status == MUSTER_OK && rank != peer) {
        *link = network->levels[network_level_between(network, rank, peer)].link;
    }
    return status;
}

/* In a tree, no two members are further apart than the first is from one of them. */
static muster_status find_slowest(const muster_network *network, const struct axis_groups *along,
                                  muster_link *slowest, muster_error *error)
{
    uint32_t groups = axis_groups_number(along, along->layout->size - 1) + 1;
    uint32_t places = axis_groups_size(along);
    for (uint32_t i = 0; i < groups * places; i++) {
        muster_link link;
        muster_status status = muster_network_link(
            network, (int)axis_groups_member(along, i / places, 0),
            (int)axis_groups_member(along, i / places, i % places), &link, error);
        if (status != MUSTER_OK) {
            *slowest = link;
            return status;
        }
        *slowest = link.time_per_byte > slowest->time_per_byte ? link : *slowest;
    }
    return MUSTER_OK;
}

static muster_status examine_axes(const muster_network *network, const muster_layout *layout,
                                  const char *axes, muster_link *slowest, uint32_t *group_size,
                                  muster_error *error)
{
    *slowest = (muster_link){0};
    muster_layout *line = NULL;
    struct axis_groups along;
    muster_status status =
        layout != NULL ? MUSTER_OK : muster_layout_new("*", (int)network->size, NULL, &line, error);
    status =
        status != MUSTER_OK ? status : axis_groups_parse(line ? line : layout, axes, &along, error);
    if (status == MUSTER_OK) {
        *group_size = axis_groups_size(&along);
        status = find_slowest(network, &along, slowest, error);
        axis_groups_free(&along);
    }
    muster_layout_free(line);
    return status;
}

muster_status muster_network_axis(const muster_network *network, const muster_layout *layout,
                                  const char *axes, muster_link *link, muster_error *error)
{
    uint32_t unused = 0;
    return examine_axes(network, layout, axes, link, &unused, error);
}

muster_status muster_network_cost(const muster_network *network, const muster_layout *layout,
                                  const char *axes, muster_collective collective, uint64_t size,
                                  double *seconds, muster_error *error)
{
    *seconds = 0;
    if ((unsigned)collective > MUSTER_ALL_TO_ALL) {
        return error_set(error, MUSTER_INVALID,
                         "collective %d is unknown; use those in muster/profile.h",
                         (int)collective);
    }
    muster_link link;
    uint32_t members = 1;
    muster_status status = examine_axes(network, layout, axes, &link, &members, error);
    if (status == MUSTER_OK) {
        double share = (collective == MUSTER_ALLREDUCE ? 2.0 : 1.0) * (members - 1) / members;
        *seconds = link.latency + share * (double)size * link.time_per_byte;
    }
    return status;
}
