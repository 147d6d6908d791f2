/* Follows each MPI rank from MPI_Init to MPI_Finalize, and brings it to the store's collectives. */
#include "run/gateway/mpi.h"

#include <errno.h>
#include <inttypes.h>

#include "base/random.h"
#include "link/timer.h"
#include "proto/socket.h"
#include "run/mpi/variables.h"
#include "run/output/say.h"
#include "run/store/requests.h"

enum {
    /* After this, a node's ranks arrive without its late ones, so that status can name those. */
    GATHER_MS = 250
};

/* ---- Failures ---- */

static void report(const struct mpi *mpi, struct mpi_failure failure)
{
    mpi->gateway->config.mpi_failed(mpi->gateway->config.owner, &failure);
}

/* Finds a running worker in whose name to report a failure of the whole node. */
static uint32_t first_running(const struct mpi *mpi)
{
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        if (mpi->gateway->workers[i].pid != 0) {
            return i;
        }
    }
    return 0;
}

void mpi_fail(struct mpi *mpi, const char *reason)
{
    report(mpi, (struct mpi_failure){.local_rank = first_running(mpi),
                                     .cause = "could not use MPI",
                                     .detail = reason});
}

static void report_error(const struct mpi_call *call, const Wire__Error *error)
{
    bool names_absent = error->ranks != NULL && (error->code == WIRE__CODE__PEER_LOST ||
                                                 error->code == WIRE__CODE__TIMEOUT);
    if (names_absent) {
        report(call->mpi, (struct mpi_failure){.local_rank = first_running(call->mpi),
                                               .culprits = error->ranks,
                                               .cause = PHRASE("never reached %s", call->name),
                                               .detail = error->message});
    } else {
        mpi_fail(call->mpi, error->message);
    }
}

void mpi_on_notice(struct mpi *mpi, const Wire__Notice *notice)
{
    if (notice->verdict != WIRE__NOTICE__VERDICT__RUNNING || ranks_view(notice->lost).count == 0) {
        return;
    }
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        if (mpi->gateway->workers[i].pid != 0 && mpi->ranks[i].state == MPI_RANK_INITIALIZED) {
            report(mpi, (struct mpi_failure){.local_rank = i,
                                             .culprits = notice->lost,
                                             .cause = "left the MPI job",
                                             .detail = notice->cause});
            return;
        }
    }
}

/* ---- Requests ---- */

static struct mpi_call *call_new(struct mpi *mpi, const char *name, mpi_reply_handler *replied,
                                 void *tag)
{
    struct mpi_call *call = malloc(sizeof *call);
    if (call == NULL) {
        mpi_fail(mpi, "the launcher is out of memory");
        return NULL;
    }
    *call = (struct mpi_call){.mpi = mpi, .name = name, .replied = replied, .tag = tag};
    list_append(&mpi->calls, &call->in_mpi);
    return call;
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct mpi_call *call = context;
    list_remove(&call->in_mpi);
    if (reply->error != NULL) {
        report_error(call, reply->error);
    }
    if (call->replied != NULL) {
        call->replied(call, reply);
    }
    free(call);
}

static void call_send(struct mpi_call *call, Wire__Request *request)
{
    const struct gateway_config *config = &call->mpi->gateway->config;
    uint32_t hang_timeout_ms = config->master->options->hang_timeout_ms;
    request->generation = config->joined->generation;
    request->timeout_ms = hang_timeout_ms > 0 ? hang_timeout_ms : WAIT_FOREVER;
    call->sent = link_send(config->link, request, on_reply, call);
    if (call->sent == NULL) {
        mpi_fail(call->mpi, "the launcher is out of memory");
    }
}

void mpi_send(struct mpi *mpi, Wire__Request *request, const char *name, mpi_reply_handler *replied,
              void *tag)
{
    struct mpi_call *call = call_new(mpi, name, replied, tag);
    if (call != NULL) {
        call_send(call, request);
    }
}

/* ---- Arrivals ---- */

static void on_all_initialized(struct mpi_call *call, const Wire__Reply *reply)
{
    (void)reply;
    for (uint32_t i = 0; i < call->mpi->gateway->config.processes; i++) {
        struct mpi_call **arrival = &call->mpi->ranks[i].arrivals[MPI_COLLECTIVE_INIT];
        *arrival = *arrival == call ? NULL : *arrival;
    }
}

/* No rank waits for the MPI_Init barrier. It only lets status show who has yet to call that. */
static const struct {
    const char *name;
    Wire__Arrive__Kind kind;
    mpi_reply_handler *replied;
} COLLECTIVES[] = {
    [MPI_COLLECTIVE_INIT] = {"MPI_Init", WIRE__ARRIVE__KIND__BARRIER, on_all_initialized},
    [MPI_COLLECTIVE_PMI_BARRIER] = {"PMI_Barrier", WIRE__ARRIVE__KIND__ALLGATHER, pmi_on_barrier},
};

static void send_arrivals(struct mpi *mpi, enum mpi_collective collective)
{
    struct mpi_call *call = mpi->gathering[collective];
    uint32_t ranks[MOST_PROCESSES];
    ProtobufCBinaryData payloads[MOST_PROCESSES];
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.name = wire_string(call->name);
    arrive.kind = COLLECTIVES[collective].kind;
    arrive.ranks = ranks;
    arrive.payloads = payloads;
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        if (mpi->ranks[i].arrivals[collective] == call) {
            struct frame puts = backlog_front(&mpi->ranks[i].puts);
            payloads[arrive.n_ranks] = wire_bytes(puts.data, puts.size);
            ranks[arrive.n_ranks++] = mpi_world_rank(mpi, i);
        }
    }
    arrive.n_payloads = arrive.kind == WIRE__ARRIVE__KIND__ALLGATHER ? arrive.n_ranks : 0;
    mpi->gathering[collective] = NULL;
    call_send(call, REQUEST(ARRIVE, arrive, &arrive));
}

void mpi_flush_arrivals(struct mpi *mpi)
{
    evtimer_del(&mpi->gather_timer);
    for (enum mpi_collective each = 0; each < MPI_COLLECTIVES; each++) {
        if (mpi->gathering[each] != NULL) {
            send_arrivals(mpi, each);
        }
    }
}

static void on_gather_timeout(evutil_socket_t fd, short what, void *mpi)
{
    (void)fd;
    (void)what;
    mpi_flush_arrivals(mpi);
}

void mpi_arrive(struct mpi *mpi, uint32_t local_rank, enum mpi_collective collective)
{
    if (mpi->gathering[collective] == NULL) {
        mpi->gathering[collective] =
            call_new(mpi, COLLECTIVES[collective].name, COLLECTIVES[collective].replied, NULL);
        timer_start(&mpi->gather_timer, GATHER_MS);
    }
    mpi->ranks[local_rank].arrivals[collective] = mpi->gathering[collective];
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        if (mpi->ranks[i].arrivals[collective] == NULL) {
            return;
        }
    }
    mpi_flush_arrivals(mpi);
}

/* ---- What ranks call ---- */

void mpi_on_init(struct mpi *mpi, uint32_t local_rank)
{
    mpi->ranks[local_rank].state = MPI_RANK_INITIALIZED;
    gateway_note_connected(mpi->gateway, local_rank);
    if (mpi->ranks[local_rank].arrivals[MPI_COLLECTIVE_INIT] == NULL) {
        mpi_arrive(mpi, local_rank, MPI_COLLECTIVE_INIT);
    }
}

void mpi_on_abort(struct mpi *mpi, uint32_t local_rank, int code)
{
    mpi_flush_arrivals(mpi);
    report(mpi, (struct mpi_failure){.local_rank = local_rank,
                                     .cause = PHRASE("called MPI_Abort with code %d", code),
                                     .exit_code = (uint8_t)code});
}

void mpi_on_spawn(const struct mpi *mpi, uint32_t local_rank)
{
    say("refused MPI_Comm_spawn of rank %u: a job's ranks all start together, so start the other "
        "program as more workers, and split MPI_COMM_WORLD",
        mpi_world_rank(mpi, local_rank));
}

bool gateway_mpi_exit_is_failure(const struct gateway *gateway, uint32_t local_rank,
                                 struct mpi_failure *failure)
{
    const struct mpi *mpi = gateway->mpi;
    *failure = (struct mpi_failure){.local_rank = local_rank};
    if (mpi != NULL && mpi->ranks[local_rank].state == MPI_RANK_INITIALIZED) {
        failure->cause = "exited without calling MPI_Finalize";
    } else if (mpi != NULL && mpi->ranks[local_rank].state == MPI_RANK_NEW &&
               mpi->no_server.length > 0) {
        failure->cause = "ran without joining the MPI job";
        failure->detail = mpi->no_server.chars;
    }
    return failure->cause != NULL;
}

/* ---- Workers' variables ---- */

void mpi_add_variables(struct mpi *mpi, uint32_t local_rank, struct frame variables)
{
    if (!backlog_add(&mpi->ranks[local_rank].variables, variables)) {
        mpi_fail(mpi, "the launcher is out of memory");
    }
}

void mpi_add_variable(struct mpi *mpi, uint32_t local_rank, const char *variable)
{
    mpi_add_variables(mpi, local_rank,
                      (struct frame){(const uint8_t *)variable, strlen(variable) + 1});
}

void mpi_greet(struct mpi *mpi, uint32_t local_rank)
{
    struct mpi_rank *rank = &mpi->ranks[local_rank];
    if (mpi->is_ready && rank->client != NULL) {
        struct frame variables = backlog_front(&rank->variables);
        stream_write(rank->client->stream, &(uint32_t){(uint32_t)variables.size}, sizeof(uint32_t));
        stream_write(rank->client->stream, variables.data, variables.size);
        backlog_keep(&rank->variables, 0);
    }
}

void mpi_become_ready(struct mpi *mpi)
{
    mpi->is_ready = true;
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        mpi_greet(mpi, i);
    }
}

/* ---- Starting and ending ---- */

/* It is a hash, because MPI puts it into file names, and the generation's id is a secret. */
uint64_t mpi_job_key(const struct mpi *mpi, const char *purpose)
{
    struct hash_key key = {{mpi->gateway->config.joined->generation}};
    return hash_bytes(&key, purpose, strlen(purpose));
}

struct phrase mpi_job_name(const struct mpi *mpi, const char *protocol)
{
    return phrase_of("muster-%016" PRIx64, mpi_job_key(mpi, protocol));
}

static void start_protocols(struct mpi *mpi, const struct mpi_node *nodes)
{
    const struct mpi_plan *plan = mpi->gateway->config.mpi;
    if (plan->pmi) {
        pmi_start(mpi, nodes);
    }
    if (plan->pmix) {
        pmix_start(mpi, nodes);
    } else {
        mpi_become_ready(mpi);
    }
}

/* MPI must know from the start which ranks share a node. */
static void on_nodes(struct mpi_call *call, const Wire__Reply *reply)
{
    uint32_t count = call->mpi->gateway->config.joined->node_count;
    if (reply->error != NULL) {
        return;
    }
    struct mpi_node *nodes = calloc(count, sizeof *nodes);
    if (nodes == NULL) {
        mpi_fail(call->mpi, "the launcher is out of memory");
        return;
    }
    for (size_t i = 0; i < MIN(count, reply->n_nodes); i++) {
        struct ranks ranks = ranks_view(reply->nodes[i]->ranks);
        nodes[i].size = ranks.count;
        snprintf(nodes[i].name, sizeof nodes[i].name, "%s", reply->nodes[i]->host);
    }
    start_protocols(call->mpi, nodes);
    free(nodes);
}

static void on_accepted(void *gateway, int fd)
{
    client_new(gateway, &PMI_CODEC, fd);
}

bool mpi_open(struct gateway *gateway)
{
    static const struct listener_handlers HANDLERS = {.accepted = on_accepted,
                                                      .exhausted = gateway_on_exhausted};
    struct mpi *mpi = gateway->mpi =
        calloc(1, sizeof *mpi + gateway->config.processes * sizeof *mpi->ranks);
    if (mpi == NULL) {
        return false;
    }
    struct hash_key seed;
    random_fill(&seed, sizeof seed);
    mpi->gateway = gateway;
    list_init(&mpi->calls);
    list_init(&mpi->pair_list);
    table_init(&mpi->pairs, &seed);
    evtimer_assign(&mpi->gather_timer, gateway->config.base, on_gather_timeout, mpi);
    struct address address = mpi_socket_address(gateway->address);
    int fd = socket_listen_at(&address, SOMAXCONN);
    mpi->listener = fd >= 0 ? listener_new(gateway->config.base, fd, &HANDLERS, gateway) : NULL;
    if (mpi->listener == NULL) {
        return false;
    }
    Wire__Empty empty = WIRE__EMPTY__INIT;
    mpi_send(mpi, REQUEST(NODE_RANKS, node_ranks, &empty), "MPI_Init", on_nodes, NULL);
    return true;
}

void mpi_close(struct gateway *gateway)
{
    struct mpi *mpi = gateway->mpi;
    if (mpi == NULL) {
        return;
    }
    mpi->is_closing = true;
    listener_free(mpi->listener);
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &PMI_CODEC || client->codec == &PMIX_CODEC) {
            client_free(client);
        }
    }
    LIST_EACH (struct mpi_call, call, &mpi->calls, in_mpi) {
        call_forget(&call->sent);
        free(call);
    }
    for (uint32_t i = 0; i < gateway->config.processes; i++) {
        backlog_keep(&mpi->ranks[i].variables, 0);
        backlog_keep(&mpi->ranks[i].puts, 0);
    }
    evtimer_del(&mpi->gather_timer);
    pmi_free_pairs(mpi);
    free(mpi);
    gateway->mpi = NULL;
}
