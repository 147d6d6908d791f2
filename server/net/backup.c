/* Serves Backup and Restore requests, a piece at a time. */
#include "server/net/backup.h"

#include <errno.h>

#include "server/core/journal.h"
#include "server/net/restore_loader.h"
#include "server/net/snapshot.h"

struct backup_transfer {
    struct snapshot *snapshot;
    struct batch archive; /* The pieces of a restore so far. */
    uint64_t store;       /* Restore.store of those. */
    bool restoring;       /* The last piece has come, and the backup is being loaded. */

    uint64_t id; /* The request that is not answered yet, or 0. */
    struct blob *answer;
    bool pending;       /* The answer is still being worked out. */
    bool ping_answered; /* The core has answered the ping that went in the request's place. */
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

static struct blob *interrupted(void)
{
    return failure(WIRE__CODE__INTERRUPTED,
                   "the connection to the store broke during the transfer; run the command again");
}

/* Marks the answer as pending. answer_late() gives it. */
static struct blob *later(struct backup_transfer *transfer)
{
    transfer->pending = true;
    return NULL;
}

static void answer_late(void *owner, struct blob *answer)
{
    struct connection *connection = owner;
    struct backup_transfer *transfer = connection->transfer;
    transfer->answer = answer;
    transfer->pending = false;
    if (transfer->ping_answered) {
        connection->protocol->reply(
            connection, &(struct core_reply){.peer = &connection->peer, .id = transfer->id});
    }
}

static struct blob *handle_backup(struct connection *connection, const Wire__Backup *backup)
{
    struct backup_transfer *transfer = connection->transfer;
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
               : interrupted();
}

/*
 * Answers a restore's last piece. That needs no ping, since it has waited for a commit of its own.
 */
static void end_restore(struct server *server, struct blob *answer)
{
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        struct backup_transfer *transfer = connection->transfer;
        if (transfer != NULL && transfer->restoring) {
            transfer->restoring = false;
            transfer->ping_answered = true;
            answer_late(connection, answer != NULL ? blob_share(answer) : NULL);
        }
    }
    blob_drop(answer);
}

static void on_replaced(struct server *server, const struct journal_event *failed)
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
static void on_loaded(struct restore_loader *loader)
{
    struct server *server = loader->server;
    Wire__Code code = loader->core != NULL ? check_replaceable(server, loader->force, &loader->why)
                                           : WIRE__CODE__INVALID;
    if (code == WIRE__CODE__OK) {
        durability_replace(server, loader->core, &loader->changes, on_replaced);
        loader->core = NULL;
    } else {
        end_restore(server, failure(code, loader->why.chars));
    }
    server->restore_loader = NULL;
    restore_loader_free(loader);
}

/* The id of the state that a restore under way will install, or 0. */
static uint64_t restoring_id(const struct server *server)
{
    const struct core *replacement = server->durability.replacement.core;
    if (server->restore_loader != NULL) {
        return server->restore_loader->id;
    }
    return replacement != NULL ? core_id(replacement) : 0;
}

static struct blob *restore(struct connection *connection, const Wire__Restore *last)
{
    struct server *server = connection->server;
    struct backup_transfer *transfer = connection->transfer;
    if (restoring_id(server) != 0) {
        return failure(WIRE__CODE__INVALID, "another restore is under way");
    }
    if (last->store == core_id(server->core)) {
        return failure(WIRE__CODE__INVALID, "a restored state needs an id of its own");
    }
    server->restore_loader = restore_loader_new(server, &transfer->archive, last->store, on_loaded);
    if (server->restore_loader == NULL) {
        return failure(WIRE__CODE__NO_MEMORY,
                       PHRASE("the store cannot start to load the backup: %s", strerror(errno)));
    }
    server->restore_loader->force = last->force;
    transfer->restoring = true;
    return later(transfer);
}

static Wire__Restore__Fate restore_outcome(struct server *server, uint64_t store)
{
    if (store == core_id(server->core)) {
        return WIRE__RESTORE__FATE__DONE;
    }
    if (store == restoring_id(server)) {
        return WIRE__RESTORE__FATE__UNDER_WAY;
    }
    /* Drops the pieces so far, so that a delayed last piece cannot make this answer false. */
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        if (connection->transfer != NULL && connection->transfer->store == store) {
            batch_free(&connection->transfer->archive);
        }
    }
    return WIRE__RESTORE__FATE__NOT_DONE;
}

static struct blob *handle_restore(struct connection *connection, const Wire__Restore *piece)
{
    struct batch *archive = &connection->transfer->archive;
    if (piece->inquire) {
        return success(restore_outcome(connection->server, piece->store));
    }
    if (piece->offset == 0) {
        batch_free(archive);
        connection->transfer->store = piece->store;
    }
    if (piece->offset != archive->size) {
        return interrupted();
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

void backup_transfer_receive(struct connection *connection, const Wire__Request *request)
{
    if (connection->transfer == NULL) {
        connection->transfer = calloc(1, sizeof *connection->transfer);
    }
    struct backup_transfer *transfer = connection->transfer;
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
    transfer->ping_answered = false;
    transfer->answer = request->op_case == WIRE__REQUEST__OP_BACKUP
                           ? handle_backup(connection, request->backup)
                           : handle_restore(connection, request->restore);
    if (!transfer->restoring) {
        Wire__Request ping = *request;
        ping.op_case = WIRE__REQUEST__OP_PING;
        ping.ping = &(Wire__Ping)WIRE__PING__INIT;
        core_receive(connection->server->core, &connection->peer, &ping);
    }
}

struct blob *backup_transfer_reply(struct backup_transfer *transfer, const struct core_reply *reply)
{
    if (reply->id == 0 || reply->id != transfer->id) {
        return reply->body;
    }
    transfer->ping_answered = true;
    if (transfer->pending) {
        return NULL;
    }
    transfer->id = 0;
    return transfer->answer;
}

void backup_transfer_free(struct backup_transfer *transfer)
{
    if (transfer != NULL) {
        snapshot_free(transfer->snapshot);
        batch_free(&transfer->archive);
        blob_drop(transfer->answer);
        free(transfer);
    }
}
