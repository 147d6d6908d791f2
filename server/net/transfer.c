#include "server/net/transfer.h"

#include <errno.h>

#include "server/core/journal.h"
#include "server/net/restoration.h"
#include "server/net/snapshot.h"

struct transfer {
    struct snapshot *snapshot;
    struct batch archive; /* The pieces of a restore so far. */
    uint64_t store;       /* Restore.store of those. */
    bool restoring;       /* The server has taken them all. */

    uint64_t id; /* Of the request that is not answered yet, or 0. */
    struct blob *answer;
    bool pending; /* The answer is still being worked out. */
    bool cleared; /* The ping has come back. */
};

static struct blob *failure(Wire__Code code, const char *message)
{
    return message_encode_error(wire_error(code, message));
}

static struct blob *success(int64_t number)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.number = number;
    return message_encode(&reply.base);
}

static struct blob *broken_off(void)
{
    return failure(WIRE__CODE__INTERRUPTED,
                   "the connection to the store broke during the transfer; run the command again");
}

/* Stands for an answer that answer_late() will give. */
static struct blob *later(struct transfer *transfer)
{
    transfer->pending = true;
    return NULL;
}

static void answer_late(void *owner, struct blob *answer)
{
    struct connection *connection = owner;
    struct transfer *transfer = connection->transfer;
    transfer->answer = answer;
    transfer->pending = false;
    if (transfer->cleared) {
        connection->protocol->reply(
            connection, &(struct core_reply){.peer = &connection->peer, .id = transfer->id});
    }
}

static struct blob *give_piece(struct connection *connection, const Wire__Backup *backup)
{
    struct transfer *transfer = connection->transfer;
    if (backup->offset == 0) {
        snapshot_free(transfer->snapshot);
        transfer->snapshot = snapshot_new(connection->server, answer_late, connection);
        if (transfer->snapshot == NULL) {
            return failure(WIRE__CODE__NO_MEMORY,
                           PHRASE("the store cannot start a process for the backup: %s; check its "
                                  "limits on processes, files and memory",
                                  strerror(errno)));
        }
    }
    return transfer->snapshot != NULL && snapshot_fetch(transfer->snapshot, backup->offset)
               ? later(transfer)
               : broken_off();
}

/* The last piece has no ping, since its answer waits for a commit of its own. */
static void end_restore(struct server *server, struct blob *answer)
{
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        struct transfer *transfer = connection->transfer;
        if (transfer != NULL && transfer->restoring) {
            transfer->restoring = false;
            transfer->cleared = true;
            answer_late(connection, answer != NULL ? blob_share(answer) : NULL);
        }
    }
    blob_drop(answer);
}

static void on_replaced(struct server *server, const struct driver_news *failed)
{
    if (failed == NULL) {
        end_restore(server, success(0));
    } else {
        bool sure = failed->result == JOURNAL_FULL;
        end_restore(server, failure(sure ? WIRE__CODE__TOO_LARGE : WIRE__CODE__OUTCOME_UNKNOWN,
                                    failed->why.chars));
    }
}

static Wire__Code check_replaceable(const struct server *server, bool force, struct text *why)
{
    size_t jobs = core_job_count(server->core);
    if (server->durability.service != SERVICE_READY) {
        *why = server->durability.why;
        return WIRE__CODE__INVALID;
    }
    if (jobs > 0 && !force) {
        text_fail(why,
                  "the store holds %zu job%s, which a restore would end; pass --force to go ahead",
                  jobs, PLURAL(jobs));
        return WIRE__CODE__CONFLICT;
    }
    return WIRE__CODE__OK;
}

/* Jobs may have begun while the backup was loading. */
static void on_loaded(struct restoration *restoration)
{
    struct server *server = restoration->server;
    Wire__Code code = restoration->core != NULL
                          ? check_replaceable(server, restoration->force, &restoration->why)
                          : WIRE__CODE__INVALID;
    if (code == WIRE__CODE__OK) {
        durability_replace(server, restoration->core, &restoration->changes, on_replaced);
        restoration->core = NULL;
    } else {
        end_restore(server, failure(code, restoration->why.chars));
    }
    server->restoration = NULL;
    restoration_free(restoration);
}

/* The id of the state that a restore is about to bring, or 0. */
static uint64_t coming_state(const struct server *server)
{
    const struct core *replacement = server->durability.replacement.core;
    if (server->restoration != NULL) {
        return server->restoration->id;
    }
    return replacement != NULL ? core_id(replacement) : 0;
}

static struct blob *restore(struct connection *connection, const Wire__Restore *last)
{
    struct server *server = connection->server;
    struct transfer *transfer = connection->transfer;
    if (coming_state(server) != 0) {
        return failure(WIRE__CODE__INVALID, "another restore is under way");
    }
    if (last->store == core_id(server->core)) {
        return failure(WIRE__CODE__INVALID, "a restored state needs an id of its own");
    }
    server->restoration = restoration_new(server, &transfer->archive, last->store, on_loaded);
    if (server->restoration == NULL) {
        return failure(WIRE__CODE__NO_MEMORY,
                       PHRASE("the store cannot start to load the backup: %s", strerror(errno)));
    }
    server->restoration->force = last->force;
    transfer->restoring = true;
    return later(transfer);
}

static Wire__Restore__Fate fate_of(struct server *server, uint64_t store)
{
    if (store == core_id(server->core)) {
        return WIRE__RESTORE__FATE__DONE;
    }
    if (store == coming_state(server)) {
        return WIRE__RESTORE__FATE__UNDER_WAY;
    }
    /* A last piece that the network still holds must not belie this answer. */
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        if (connection->transfer != NULL && connection->transfer->store == store) {
            batch_free(&connection->transfer->archive);
        }
    }
    return WIRE__RESTORE__FATE__NOT_DONE;
}

static struct blob *take_piece(struct connection *connection, const Wire__Restore *piece)
{
    struct batch *archive = &connection->transfer->archive;
    if (piece->inquire) {
        return success(fate_of(connection->server, piece->store));
    }
    if (piece->offset == 0) {
        batch_free(archive);
        connection->transfer->store = piece->store;
    }
    if (piece->offset != archive->size) {
        return broken_off();
    }
    struct text why;
    Wire__Code code = check_replaceable(connection->server, piece->force, &why);
    if (code != WIRE__CODE__OK) {
        return failure(code, why.chars);
    }
    batch_append(archive, piece->data.data, piece->data.len);
    if (archive->incomplete) {
        return failure(WIRE__CODE__NO_MEMORY, "the store has no memory for the backup");
    }
    return piece->last ? restore(connection, piece) : success(0);
}

void transfer_receive(struct connection *connection, const Wire__Request *request)
{
    if (connection->transfer == NULL) {
        connection->transfer = calloc(1, sizeof *connection->transfer);
    }
    struct transfer *transfer = connection->transfer;
    if (transfer == NULL) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
        return;
    }
    if (request->cancel) {
        return;
    }
    if (transfer->id != 0 || request->id == 0) {
        connection_refuse(connection, WIRE__CODE__PROTOCOL,
                          "the pieces of a backup need an id, and must go one at a time");
        return;
    }
    blob_drop(transfer->answer);
    transfer->id = request->id;
    transfer->cleared = false;
    transfer->answer = request->op_case == WIRE__REQUEST__OP_BACKUP
                           ? give_piece(connection, request->backup)
                           : take_piece(connection, request->restore);
    if (!transfer->restoring) {
        Wire__Request ping = *request;
        ping.op_case = WIRE__REQUEST__OP_PING;
        ping.ping = &(Wire__Ping)WIRE__PING__INIT;
        core_receive(connection->server->core, &connection->peer, &ping);
    }
}

struct blob *transfer_reply(struct transfer *transfer, const struct core_reply *reply)
{
    if (reply->id == 0 || reply->id != transfer->id) {
        return reply->body;
    }
    transfer->cleared = true;
    if (transfer->pending) {
        return NULL;
    }
    transfer->id = 0;
    return transfer->answer;
}

void transfer_free(struct transfer *transfer)
{
    if (transfer != NULL) {
        snapshot_free(transfer->snapshot);
        batch_free(&transfer->archive);
        blob_drop(transfer->answer);
        free(transfer);
    }
}
