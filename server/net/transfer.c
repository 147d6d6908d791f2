#include "server/net/transfer.h"

#include "server/core/journal.h"
#include "server/journal/archive.h"

enum {
    PIECE_BYTES = 1 << 20
};

struct transfer {
    Wire__Request__OpCase op;
    struct batch archive;
    uint64_t id; /* Of the request that is not answered yet, or 0. */
    struct blob *answer;
    bool restoring; /* The answer waits for the journal, not for a ping. */
};

static struct blob *failure(Wire__Code code, const char *message)
{
    return message_encode_error(wire_error(code, message));
}

static struct blob *success(void)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    return message_encode(&reply.base);
}

static struct blob *broken_off(void)
{
    return failure(WIRE__CODE__INTERRUPTED,
                   "the connection to the store broke during the transfer; run the command again");
}

static struct blob *give_piece(struct connection *connection, const Wire__Backup *backup)
{
    struct batch *archive = &connection->transfer->archive;
    if (backup->offset == 0) {
        struct batch records = {0};
        bool packed =
            core_snapshot(connection->server->core, &records) && archive_pack(&records, archive);
        batch_free(&records);
        if (!packed) {
            batch_free(archive);
            return failure(WIRE__CODE__NO_MEMORY,
                           "the store has no memory for a copy of its state");
        }
    }
    if (backup->offset >= archive->size) {
        return broken_off();
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.data = wire_bytes(archive->bytes + backup->offset,
                            MIN(archive->size - backup->offset, PIECE_BYTES));
    reply.flag = backup->offset + reply.data.len == archive->size;
    return message_encode(&reply.base);
}

static void on_replaced(struct server *server, const struct driver_news *failed)
{
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        struct transfer *transfer = connection->transfer;
        if (transfer == NULL || !transfer->restoring) {
            continue;
        }
        blob_drop(transfer->answer);
        if (failed == NULL) {
            transfer->answer = success();
        } else {
            bool sure = failed->result == JOURNAL_FULL;
            transfer->answer = failure(sure ? WIRE__CODE__TOO_LARGE : WIRE__CODE__OUTCOME_UNKNOWN,
                                       failed->why.chars);
        }
        connection->protocol->reply(connection, &(struct core_reply){.peer = &connection->peer,
                                                                     .id = transfer->id,
                                                                     .body = transfer->answer});
    }
}

static struct blob *restore(struct connection *connection)
{
    struct transfer *transfer = connection->transfer;
    struct batch records;
    struct text why;
    transfer->restoring = archive_unpack(&transfer->archive, &records, &why) &&
                          durability_replace(connection->server, &records, on_replaced, &why);
    batch_free(&records);
    batch_free(&transfer->archive);
    return transfer->restoring ? success() : failure(WIRE__CODE__INVALID, why.chars);
}

static struct blob *take_piece(struct connection *connection, const Wire__Restore *piece)
{
    struct batch *archive = &connection->transfer->archive;
    size_t jobs = core_job_count(connection->server->core);
    if (jobs > 0 && !piece->force) {
        return failure(WIRE__CODE__CONFLICT,
                       PHRASE("the store holds %zu job%s, which a restore would end; pass --force "
                              "to go ahead",
                              jobs, PLURAL(jobs)));
    }
    if (piece->offset != archive->size) {
        return broken_off();
    }
    batch_append(archive, piece->data.data, piece->data.len);
    if (archive->incomplete) {
        return failure(WIRE__CODE__NO_MEMORY, "the store has no memory for the backup");
    }
    return piece->last ? restore(connection) : success();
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
    bool giving = request->op_case == WIRE__REQUEST__OP_BACKUP;
    if (request->op_case != transfer->op ||
        (giving ? request->backup->offset : request->restore->offset) == 0) {
        batch_free(&transfer->archive);
    }
    blob_drop(transfer->answer);
    transfer->op = request->op_case;
    transfer->id = request->id;
    transfer->answer =
        giving ? give_piece(connection, request->backup) : take_piece(connection, request->restore);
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
    transfer->id = 0;
    return transfer->answer;
}

void transfer_free(struct transfer *transfer)
{
    if (transfer != NULL) {
        batch_free(&transfer->archive);
        blob_drop(transfer->answer);
        free(transfer);
    }
}
