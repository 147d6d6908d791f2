/*
 * The codec for an MPI worker's socket, on which MPICH speaks PMI-1. A rank's puts travel with its
 * next barrier, as one allgather, so every get is answered on the node.
 */
#include "run/mpi/pmi.h"

#include <inttypes.h>
#include <unistd.h>

#include "proto/socket_owner.h"
#include "run/gateway/mpi.h"
#include "run/output/say.h"

enum {
    MOST_UNREAD_BYTES = 64 * 1024 /* A PMI-1 client reads each reply before it asks again. */
};

struct pmi_client {
    struct client client;
    uint32_t local_rank;
    struct pmi_reader reader;
};

struct pmi_pair {
    struct table_link in_table;
    struct list in_list;
    const char *value;
    char key[]; /* The value is stored behind the key. */
};

static struct pmi_client *pmi_of(struct client *client)
{
    return OWNER(client, struct pmi_client, client);
}

/* ---- Keys and values ---- */

static struct pmi_pair *find_pair(const struct mpi *mpi, const char *key)
{
    return TABLE_FIND(&mpi->pairs, key, strlen(key), struct pmi_pair, in_table);
}

static void keep_pair(struct mpi *mpi, const char *key, const char *value)
{
    struct pmi_pair *old = find_pair(mpi, key);
    struct pmi_pair *pair = malloc(sizeof *pair + strlen(key) + strlen(value) + 2);
    if (pair == NULL) {
        mpi_fail(mpi, "the launcher is out of memory");
        return;
    }
    if (old != NULL) {
        table_remove(&mpi->pairs, &old->in_table);
        list_remove(&old->in_list);
        free(old);
    }
    pair->value = memcpy(stpcpy(pair->key, key) + 1, value, strlen(value) + 1);
    table_add(&mpi->pairs, &pair->in_table, pair->key, strlen(key));
    list_append(&mpi->pair_list, &pair->in_list);
}

/* `data` is keys and values in turn, each with its NUL. */
static void keep_pairs(struct mpi *mpi, ProtobufCBinaryData data)
{
    const char *at = (const char *)data.data;
    for (size_t left = data.len; left > 0;) {
        size_t key_size = strnlen(at, left) + 1;
        size_t size = key_size < left ? key_size + strnlen(at + key_size, left - key_size) + 1 : 0;
        if (size == 0 || size > left) {
            return;
        }
        keep_pair(mpi, at, at + key_size);
        at += size;
        left -= size;
    }
}

void pmi_free_pairs(struct mpi *mpi)
{
    LIST_EACH (struct pmi_pair, pair, &mpi->pair_list, in_list) {
        free(pair);
    }
    table_clear(&mpi->pairs);
}

/* Tells MPICH which ranks share a node: a (first node, nodes, ranks on each) for each run. */
static void keep_process_mapping(struct mpi *mpi, const struct mpi_node *nodes, uint32_t count)
{
    struct text mapping = {0};
    text_add(&mapping, "(vector");
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && nodes[end].size == nodes[first].size) {
            end++;
        }
        text_add(&mapping, ",(%u,%u,%u)", first, end - first, nodes[first].size);
    }
    text_add(&mapping, ")");
    if (mapping.length < PMI_VALUE_SIZE) { /* Without it, MPICH compares host names. */
        keep_pair(mpi, "PMI_process_mapping", mapping.chars);
    }
}

void pmi_start(struct mpi *mpi, const struct mpi_node *nodes)
{
    const struct gateway_config *config = &mpi->gateway->config;
    keep_process_mapping(mpi, nodes, config->joined->node_count);
    for (uint32_t i = 0; i < config->processes; i++) {
        mpi_add_variable(mpi, i, PHRASE("PMI_RANK=%u", mpi_world_rank(mpi, i)));
        mpi_add_variable(mpi, i, PHRASE("PMI_SIZE=%u", config->joined->world_size));
        mpi_add_variable(mpi, i, PHRASE("MPI_LOCALRANKID=%u", i));
        mpi_add_variable(mpi, i, PHRASE("MPI_LOCALNRANKS=%u", config->processes));
    }
}

/* ---- Requests ---- */

PRINTF_LIKE(2, 3)
static void answer(const struct client *client, const char *format, ...)
{
    struct text line = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);
    text_add(&line, "\n");
    stream_write(client->stream, line.chars, line.length);
}

void pmi_on_barrier(struct mpi_call *call, const Wire__Reply *reply)
{
    struct mpi *mpi = call->mpi;
    keep_pairs(mpi, reply->data);
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        struct mpi_rank *rank = &mpi->ranks[i];
        if (rank->arrivals[MPI_COLLECTIVE_PMI_BARRIER] != call) {
            continue;
        }
        rank->arrivals[MPI_COLLECTIVE_PMI_BARRIER] = NULL;
        backlog_keep(&rank->puts, 0);
        if (rank->client != NULL) {
            answer(rank->client, "cmd=barrier_out rc=%d", reply->error == NULL ? 0 : -1);
        }
    }
}

static bool add_string(struct backlog *backlog, const char *string)
{
    return backlog_add(backlog, (struct frame){(const uint8_t *)string, strlen(string) + 1});
}

static void put(struct pmi_client *pmi, const struct pmi_request *request)
{
    struct gateway *gateway = pmi->client.gateway;
    struct backlog *puts = &gateway->mpi->ranks[pmi->local_rank].puts;
    if (backlog_size(puts) + PMI_LINE_SIZE > link_welcome(gateway->config.link)->max_value_bytes) {
        answer(&pmi->client, "cmd=put_result rc=-1 msg=over_the_stores_max_value_bytes");
    } else if (add_string(puts, request->key) && add_string(puts, request->value)) {
        keep_pair(gateway->mpi, request->key, request->value);
        answer(&pmi->client, "cmd=put_result rc=0 msg=success");
    } else {
        mpi_fail(gateway->mpi, "the launcher is out of memory");
    }
}

static void get(const struct client *client, const char *key)
{
    const struct pmi_pair *pair = find_pair(client->gateway->mpi, key);
    if (pair != NULL) {
        answer(client, "cmd=get_result rc=0 msg=success value=%s", pair->value);
    } else {
        answer(client, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
    }
}

static void init(struct pmi_client *pmi, int version)
{
    if (version == 1) {
        mpi_on_init(pmi->client.gateway->mpi, pmi->local_rank);
    } else {
        say("refused PMI version %d of rank %u, as only version 1 is served; for MPICH, set "
            "MPIR_CVAR_PMI_VERSION=1",
            version, (uint32_t)pmi->client.process);
    }
    answer(&pmi->client, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d",
           version == 1 ? 0 : -1);
}

/* Returns whether the connection stays. */
static bool serve(struct pmi_client *pmi, const struct pmi_request *request)
{
    const struct client *client = &pmi->client;
    const Wire__Joined *joined = client->gateway->config.joined;
    struct mpi *mpi = client->gateway->mpi;
    switch (request->command) {
    case PMI_INIT:
        init(pmi, request->version);
        break;
    case PMI_GET_MAXES:
        answer(client, "cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d", PMI_NAME_SIZE,
               PMI_KEY_SIZE, PMI_VALUE_SIZE);
        break;
    case PMI_GET_APPNUM:
        answer(client, "cmd=appnum appnum=0");
        break;
    case PMI_GET_MY_KVSNAME:
        answer(client, "cmd=my_kvsname kvsname=%s", mpi_job_name(mpi, "pmi").chars);
        break;
    case PMI_GET_UNIVERSE_SIZE:
        answer(client, "cmd=universe_size size=%u", joined->world_size);
        break;
    case PMI_PUT:
        put(pmi, request);
        break;
    case PMI_GET:
        get(client, request->key);
        break;
    case PMI_BARRIER_IN:
        mpi_arrive(mpi, pmi->local_rank, MPI_COLLECTIVE_PMI_BARRIER);
        break;
    case PMI_FINALIZE:
        mpi->ranks[pmi->local_rank].state = MPI_RANK_FINALIZED;
        answer(client, "cmd=finalize_ack");
        break;
    case PMI_ABORT:
        mpi_on_abort(mpi, pmi->local_rank, request->exit_code);
        return false;
    case PMI_PUBLISH_NAME:
        answer(client, "cmd=publish_result rc=-1 msg=not_supported");
        break;
    case PMI_UNPUBLISH_NAME:
        answer(client, "cmd=unpublish_result rc=-1 msg=not_supported");
        break;
    case PMI_LOOKUP_NAME:
        answer(client, "cmd=lookup_result rc=-1 msg=not_supported");
        break;
    case PMI_SPAWN:
        mpi_on_spawn(mpi, pmi->local_rank);
        answer(client, "cmd=spawn_result rc=-1 msg=not_supported");
        break;
    }
    return true;
}

/* ---- The connection ---- */

static bool hang_up(struct client *client, const char *why)
{
    if (why != NULL) {
        say("closed the PMI connection of rank %u: %s", (uint32_t)client->process, why);
    }
    client_free(client);
    return false;
}

static bool on_received(struct client *client, struct frame input)
{
    struct pmi_client *pmi = pmi_of(client);
    const struct mpi_rank *rank = &client->gateway->mpi->ranks[pmi->local_rank];
    while (input.size > 0) {
        struct pmi_request request;
        enum pmi_result result = pmi_read(&pmi->reader, &input, &request);
        if (result == PMI_TOO_LONG) {
            return hang_up(client, PHRASE("a key has at most %d bytes, and a value %d",
                                          PMI_KEY_SIZE - 1, PMI_VALUE_SIZE - 1));
        }
        if (result == PMI_MALFORMED) {
            return hang_up(client, "it sent what is no request of PMI-1");
        }
        if (result == PMI_READY && request.command != PMI_ABORT &&
            rank->arrivals[MPI_COLLECTIVE_PMI_BARRIER] != NULL) {
            return hang_up(client, "it sent a request while it waited in a barrier; let one "
                                   "process of each worker use MPI");
        }
        if (result == PMI_READY && !serve(pmi, &request)) {
            return hang_up(client, NULL);
        }
    }
    return true;
}

static bool on_opened(struct client *client)
{
    struct gateway *gateway = client->gateway;
    uid_t user = 0;
    pid_t pid = 0;
    if (!socket_peer_owner(stream_fd(client->stream), &user, &pid) || user != geteuid()) {
        return false;
    }
    client->process = gateway_find_worker(gateway, pid);
    uint32_t local_rank = (uint32_t)client->process - gateway->config.joined->rank;
    if (client->process == NOBODY || gateway->mpi->ranks[local_rank].client != NULL) {
        return false;
    }
    pmi_of(client)->local_rank = local_rank;
    gateway->mpi->ranks[local_rank].client = client;
    stream_limit(client->stream, MOST_UNREAD_BYTES, WAIT_FOREVER);
    mpi_greet(gateway->mpi, local_rank);
    return true;
}

static void on_closed(struct client *client)
{
    struct mpi_rank *rank = &client->gateway->mpi->ranks[pmi_of(client)->local_rank];
    rank->client = rank->client == client ? NULL : rank->client;
}

const struct codec PMI_CODEC = {
    .size = sizeof(struct pmi_client),
    .opened = on_opened,
    .received = on_received,
    .closed = on_closed,
};
