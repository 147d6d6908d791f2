/* The codec for the process that runs libpmix. Its fences are the store's allgathers. */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <unistd.h>

#include "base/random.h"
#include "proto/socket.h"
#include "run/gateway/mpi.h"
#include "run/mpi/pmix_server.h"
#include "run/os/path.h"
#include "run/output/say.h"

struct pmix_client {
    struct client client;
    struct backlog input;
    struct phrase shared_memory;
};

static struct pmix_client *pmix_of(struct client *client)
{
    return OWNER(client, struct pmix_client, client);
}

/* ---- The server's requests ---- */

static void on_replied(struct mpi_call *call, const Wire__Reply *reply)
{
    ProtobufCBinaryData data = reply->n_values > 0 ? reply->values[0] : reply->data;
    struct pmix_message answer = {.kind = PMIX_MESSAGE_ANSWER,
                                  .code = reply->error != NULL,
                                  .size = data.len,
                                  .tag = call->tag};
    if (call->mpi->server != NULL) {
        stream_write(call->mpi->server->stream, &answer, sizeof answer);
        stream_write(call->mpi->server->stream, data.data, data.len);
    }
}

/* Sends one arrival for the node: libpmix has waited for its members and packed their data. */
static void fence(struct mpi *mpi, const struct pmix_message *message, struct frame body)
{
    struct ranks members = {0};
    for (uint32_t i = 0, rank = 0; i < message->member_count; i++) {
        memcpy(&rank, frame_take(&body, sizeof rank), sizeof rank);
        ranks_add(&members, rank);
    }
    uint32_t ranks[MOST_PROCESSES];
    ProtobufCBinaryData payloads[MOST_PROCESSES] = {wire_bytes(body.data, body.size)};
    Wire__Ranks selection = wire_ranks(&members);
    Wire__Group group = WIRE__GROUP__INIT;
    group.selection = &selection;
    Wire__Arrive arrive = WIRE__ARRIVE__INIT;
    arrive.group = members.count > 0 ? &group : NULL;
    arrive.name = "PMIx_Fence";
    arrive.kind = WIRE__ARRIVE__KIND__ALLGATHER;
    arrive.ranks = ranks;
    arrive.payloads = payloads;
    for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
        uint32_t rank = mpi_world_rank(mpi, i);
        int32_t index = members.count > 0 ? ranks_index(&members, rank) : (int32_t)rank;
        if (index >= 0) {
            ranks[arrive.n_ranks++] = (uint32_t)index;
        }
    }
    arrive.n_payloads = arrive.n_ranks;
    if (members.incomplete) {
        mpi_fail(mpi, "the launcher is out of memory");
    } else {
        mpi_send(mpi, REQUEST(ARRIVE, arrive, &arrive), arrive.name, on_replied, message->tag);
    }
    ranks_free(&members);
}

/*
 * Stores or gets a rank's data by key, for ranks that fetch only what they need ("direct modex").
 */
static void publish_or_fetch(struct mpi *mpi, const struct pmix_message *message, struct frame body)
{
    struct phrase name = phrase_of("pmix/%u", message->rank);
    ProtobufCBinaryData key = wire_bytes(name.chars, strlen(name.chars));
    ProtobufCBinaryData value = wire_bytes(body.data, body.size);
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = 1;
    set.keys = &key;
    set.values = &value;
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = &key;
    if (message->kind == PMIX_MESSAGE_PUBLISH) {
        mpi_send(mpi, REQUEST(SET, set, &set), "PMIx_Commit", NULL, NULL);
    } else {
        mpi_send(mpi, REQUEST(GET, get, &get), "PMIx_Commit", on_replied, message->tag);
    }
}

static void log_for_rank(const struct mpi *mpi, const struct pmix_message *message,
                         struct frame text)
{
    const struct gateway_config *config = &mpi->gateway->config;
    uint32_t local_rank = message->rank - config->joined->rank;
    /* The library may also log for itself, with no rank. */
    config->mpi_logged(config->owner, local_rank < config->processes ? local_rank : 0,
                       (struct span){(const char *)text.data, text.size});
    struct pmix_message answer = {.kind = PMIX_MESSAGE_ANSWER, .tag = message->tag};
    stream_write(mpi->server->stream, &answer, sizeof answer);
}

/* ---- Starting ---- */

/* Adds the variables that Open MPI's own mpirun sets, which scripts and frameworks read. */
static void add_open_mpi_variables(struct mpi *mpi)
{
    const struct gateway_config *config = &mpi->gateway->config;
    cpu_set_t cpus;
    bool oversubscribed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 &&
                          config->processes > (uint32_t)CPU_COUNT(&cpus);
    for (uint32_t i = 0; i < config->processes; i++) {
        mpi_add_variable(mpi, i, PHRASE("OMPI_COMM_WORLD_RANK=%u", mpi_world_rank(mpi, i)));
        mpi_add_variable(mpi, i, PHRASE("OMPI_COMM_WORLD_SIZE=%u", config->joined->world_size));
        mpi_add_variable(mpi, i, PHRASE("OMPI_COMM_WORLD_LOCAL_RANK=%u", i));
        mpi_add_variable(mpi, i, PHRASE("OMPI_COMM_WORLD_LOCAL_SIZE=%u", config->processes));
        mpi_add_variable(mpi, i, PHRASE("OMPI_COMM_WORLD_NODE_RANK=%u", i));
        /* Ranks that share a CPU then yield it while they poll. */
        mpi_add_variable(mpi, i, PHRASE("OMPI_MCA_mpi_oversubscribe=%d", oversubscribed));
        /* Without this, Open MPI 4 runs as a singleton under a launcher that it does not know. */
        mpi_add_variable(mpi, i, "OMPI_MCA_schizo=ompi");
        /* Over PSM2, only ranks with the same key reach each other. */
        mpi_add_variable(mpi, i,
                         PHRASE("OMPI_MCA_orte_precondition_transports=%016" PRIx64 "-%016" PRIx64,
                                mpi_job_key(mpi, "psm2 first"), mpi_job_key(mpi, "psm2 second")));
    }
}

static void note_start_failed(struct mpi *mpi, const char *reason)
{
    mpi->server = NULL;
    switch (mpi->gateway->config.mpi->pmix_need) {
    case PMIX_REQUIRED:
        mpi_fail(mpi, reason);
        return;
    case PMIX_UNLESS_MPICH:
        text_add(&mpi->no_server, "%s", reason);
        say("note: serving only MPICH and Intel MPI, as --mpi=pmi does: %s", reason);
        break;
    case PMIX_UNLESS_UNUSED:
        say("note: MPI_Init will fail if the program calls it: %s", reason);
        for (uint32_t i = 0; i < mpi->gateway->config.processes; i++) {
            /* No component has this name. Each rank would otherwise form a world of one. */
            mpi_add_variable(mpi, i, "OMPI_MCA_pml=libpmix-is-missing");
        }
        break;
    }
    mpi_become_ready(mpi);
}

/* Returns the launcher's end of its socket, or -1. The main loop reaps the process. */
static int start_server(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return -1;
    }
    /* A plain fork, so that the server outlives a killed launcher and removes MPI's files. */
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execl("/proc/self/exe", PMIX_SERVER_NAME, NULL);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return -1;
    }
    socket_adopt(ends[0]);
    return ends[0];
}

void pmix_start(struct mpi *mpi, const struct mpi_node *nodes)
{
    const struct gateway_config *config = &mpi->gateway->config;
    int fd = start_server();
    if (fd >= 0) {
        client_new(mpi->gateway, &PMIX_CODEC, fd);
    }
    if (mpi->server == NULL) {
        mpi_fail(mpi, PHRASE("cannot start a process for libpmix (%s)", strerror(errno)));
        return;
    }
    struct pmix_job job = {.world_size = config->joined->world_size,
                           .node_count = config->joined->node_count,
                           .node_rank = config->joined->node_rank,
                           .first_rank = config->joined->rank,
                           .local_size = config->processes};
    snprintf(job.folder, sizeof job.folder, "%s/pmix-%u", config->scratch, config->joined->number);
    snprintf(job.nspace, sizeof job.nspace, "%.63s", mpi_job_name(mpi, "pmix").chars);
    uint64_t random = 0;
    random_fill(&random, sizeof random);
    snprintf(job.shared_memory, sizeof job.shared_memory,
             "/dev/shm/" PMIX_SERVER_NAME "-%016" PRIx64, random);
    pmix_of(mpi->server)->shared_memory = phrase_of("%s", job.shared_memory);
    memcpy(job.beside, config->mpi->beside, sizeof job.beside);
    stream_write(mpi->server->stream, &job, sizeof job);
    stream_write(mpi->server->stream, nodes, job.node_count * sizeof *nodes);
}

/* ---- The connection ---- */

static void serve(struct mpi *mpi, const struct pmix_message *message, struct frame body)
{
    uint32_t local_rank = message->rank - mpi->gateway->config.joined->rank;
    struct text reason = {0};
    switch (message->kind) {
    case PMIX_MESSAGE_VARIABLES:
        mpi_add_variables(mpi, local_rank, body);
        break;
    case PMIX_MESSAGE_READY:
        add_open_mpi_variables(mpi);
        mpi_become_ready(mpi);
        break;
    case PMIX_MESSAGE_FAILED:
        text_add(&reason, "%.*s", (int)body.size, (const char *)body.data);
        (mpi->is_ready ? mpi_fail : note_start_failed)(mpi, reason.chars);
        break;
    case PMIX_MESSAGE_INIT:
        mpi_on_init(mpi, local_rank);
        break;
    case PMIX_MESSAGE_FINALIZE:
        mpi->ranks[local_rank].state = MPI_RANK_FINALIZED;
        break;
    case PMIX_MESSAGE_ABORT:
        mpi_on_abort(mpi, local_rank, message->code);
        break;
    case PMIX_MESSAGE_SPAWN:
        mpi_on_spawn(mpi, local_rank);
        break;
    case PMIX_MESSAGE_LOG:
        log_for_rank(mpi, message, body);
        break;
    case PMIX_MESSAGE_PUBLISH:
    case PMIX_MESSAGE_FETCH:
        publish_or_fetch(mpi, message, body);
        break;
    case PMIX_MESSAGE_FENCE:
        fence(mpi, message, body);
        break;
    case PMIX_MESSAGE_ANSWER:
        break;
    }
}

static bool on_received(struct client *client, struct frame input)
{
    struct backlog *backlog = &pmix_of(client)->input;
    if (!backlog_add(backlog, input)) {
        client_free(client);
        return false;
    }
    struct frame rest = backlog_front(backlog);
    struct pmix_message message;
    while (rest.size >= sizeof message) {
        memcpy(&message, rest.data, sizeof message);
        if (rest.size - sizeof message < message.size) {
            break;
        }
        frame_take(&rest, sizeof message);
        serve(client->gateway->mpi, &message,
              (struct frame){frame_take(&rest, message.size), message.size});
    }
    backlog_keep(backlog, rest.size);
    return true;
}

static bool on_opened(struct client *client)
{
    client->gateway->mpi->server = client;
    return true;
}

static void on_closed(struct client *client)
{
    struct mpi *mpi = client->gateway->mpi;
    backlog_keep(&pmix_of(client)->input, 0);
    /* The server may have been killed, or will be when the launcher's container ends. */
    path_remove_tree(pmix_of(client)->shared_memory.chars);
    if (mpi->server != NULL && !mpi->is_closing) {
        mpi_fail(mpi, PMIX_SERVER_NAME ", the process that runs libpmix, has died");
    }
    mpi->server = NULL;
}

const struct codec PMIX_CODEC = {
    .size = sizeof(struct pmix_client),
    .opened = on_opened,
    .received = on_received,
    .closed = on_closed,
};
