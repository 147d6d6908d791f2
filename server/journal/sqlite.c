/* Loads, commits and maintains the journal in a SQLite database with a write-ahead log. */
#include "server/journal/sqlite.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/core/journal.h"
#include "server/journal/disk_space.h"
#include "server/journal/folder.h"
#include "server/journal/row.h"

enum {
    APPLICATION_ID = 0x4D757374, /* "Must" */
    LONGEST_LOG_BYTES = 8 << 20, /* SQLite reuses a log of about half that. */
    SPARE_PAGES = 256,
    PAGES_PER_VACUUM = 8192,
    RECORDS_PER_SLICE = 65536,
};

/* An exclusive connection keeps the log's index in its own memory, so there is no -shm file. */
static const char SETTINGS[] = "PRAGMA locking_mode = EXCLUSIVE;"
                               "PRAGMA synchronous = FULL;"
                               "PRAGMA secure_delete = OFF;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA cell_size_check = ON;"
                               "PRAGMA cache_size = -8192;";

/* WITHOUT ROWID would read a whole large value in order to compare its key. */
static const char SCHEMA[] =
    "PRAGMA auto_vacuum = INCREMENTAL;"
    "PRAGMA journal_mode = WAL;"
    "BEGIN;"
    "CREATE TABLE records(key BLOB NOT NULL UNIQUE, checksum INT NOT NULL, value BLOB NOT NULL);"
    "CREATE TABLE journal(commits INT NOT NULL, probe BLOB);"
    "INSERT INTO journal(commits) VALUES(0);";

enum statement {
    BEGIN,
    PUT,
    DELETE,
    DELETE_RANGE,
    DELETE_REST,
    DELETE_SLICE,
    COUNT,
    PAGES,
    COMMIT,
    READ,
    STATEMENTS
};

static const char *const SQL[STATEMENTS] = {
    [BEGIN] = "BEGIN",
    [PUT] = ("INSERT INTO records VALUES(?1, ?3, ?2) "
             "ON CONFLICT(key) DO UPDATE SET checksum = ?3, value = ?2"),
    [DELETE] = "DELETE FROM records WHERE key = ?1",
    [DELETE_RANGE] = "DELETE FROM records WHERE key >= ?1 AND key < ?2",
    [DELETE_REST] = "DELETE FROM records WHERE key >= ?1",
    [DELETE_SLICE] = ("DELETE FROM records WHERE key IN "
                      "(SELECT key FROM records WHERE key >= ?1 AND key < ?2 LIMIT ?3)"),
    [COUNT] = "UPDATE journal SET commits = commits + 1",
    [PAGES] = "PRAGMA page_count",
    [COMMIT] = "COMMIT",
    [READ] = "SELECT key, value, checksum FROM records ORDER BY key",
};

struct sqlite_journal {
    struct journal journal;
    struct folder folder;
    struct disk_space space;
    int64_t page_bytes;
    sqlite3 *db; /* NULL between a failure and the next load. */
    sqlite3_stmt *statements[STATEMENTS];
    uint64_t commits;
    bool full;
};

static struct sqlite_journal *sqlite_of(struct journal *journal)
{
    return OWNER(journal, struct sqlite_journal, journal);
}

static enum journal_result damaged(struct sqlite_journal *sqlite, const char *how)
{
    text_fail(&sqlite->journal.why,
              "the data folder %s is damaged: %s. It has been left as it is; `storectl salvage "
              "--data-dir` makes a backup of what is whole, to restore in a new folder",
              QUOTED(sqlite->folder.path), ESCAPED(how));
    return JOURNAL_REFUSED;
}

static enum journal_result out_of_space(struct sqlite_journal *sqlite, const char *cause)
{
    sqlite->full = true;
    text_fail(&sqlite->journal.why,
              "the data folder %s is full (%s); make room on its disk, or `storectl rm` a job",
              QUOTED(sqlite->folder.path), cause);
    return JOURNAL_FULL;
}

/* `code` must come straight from a call, since SQLite does not always keep errno. */
static enum journal_result result_of(struct sqlite_journal *sqlite, int code)
{
    int error = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? errno : 0;
    const char *path = sqlite->folder.path;
    if (code == SQLITE_OK) {
        return JOURNAL_OK;
    }
    if (code == SQLITE_FULL || error == ENOSPC || error == EDQUOT || error == EFBIG) {
        return out_of_space(sqlite, strerror(code == SQLITE_FULL ? ENOSPC : error));
    }
    switch (code) {
    case SQLITE_TOOBIG:
        text_fail(&sqlite->journal.why, "SQLite takes no record over 1 GB; store less at once");
        return JOURNAL_FULL;
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_ERROR: /* Our statements are sound, so the tables are not. */
        return damaged(sqlite, sqlite3_errmsg(sqlite->db));
    case SQLITE_BUSY:
        text_fail(&sqlite->journal.why, "another program has %s open; stop it",
                  QUOTED(sqlite->folder.database));
        return JOURNAL_REFUSED;
    default:
        text_fail(&sqlite->journal.why, "cannot use the data folder %s: %s; check its %s",
                  QUOTED(path), error != 0 ? strerror(error) : sqlite3_errstr(code),
                  code == SQLITE_IOERR ? "disk" : "files and their owner");
        return code == SQLITE_IOERR || code == SQLITE_NOMEM ? JOURNAL_UNSURE : JOURNAL_REFUSED;
    }
}

static int run_script(struct sqlite_journal *sqlite, const char *sql)
{
    return sqlite3_exec(sqlite->db, sql, NULL, NULL, NULL);
}

static int run(struct sqlite_journal *sqlite, enum statement which)
{
    int code = sqlite3_step(sqlite->statements[which]);
    sqlite3_reset(sqlite->statements[which]);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

static int query(struct sqlite_journal *sqlite, const char *sql, int64_t *number)
{
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(sqlite->db, sql, -1, &statement, NULL);
    if (code == SQLITE_OK && sqlite3_step(statement) == SQLITE_ROW) {
        *number = sqlite3_column_int64(statement, 0);
    }
    return code == SQLITE_OK ? sqlite3_finalize(statement) : code;
}

static int checkpoint(struct sqlite_journal *sqlite)
{
    return sqlite3_wal_checkpoint_v2(sqlite->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
}

/* Closes the database without a checkpoint, so that a damaged folder stays as it was. */
static void disconnect(struct sqlite_journal *sqlite)
{
    for (size_t i = 0; i < STATEMENTS; i++) {
        sqlite3_finalize(sqlite->statements[i]);
        sqlite->statements[i] = NULL;
    }
    if (sqlite->db != NULL) {
        sqlite3_db_config(sqlite->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                          file_size(sqlite->folder.log) > 0, NULL);
    }
    sqlite3_close(sqlite->db);
    sqlite->db = NULL;
    disk_space_close(&sqlite->space);
}

/*
 * Checks SQLite's own limit on a path's length, which none of its errors names. Links count
 * resolved.
 */
static bool check_path(const struct folder *folder, struct text *why)
{
    char resolved[PATH_MAX];
    const sqlite3_vfs *files = sqlite3_vfs_find(NULL);
    if (files == NULL) {
        return true; /* SQLite could not start, which opening will report. */
    }
    size_t longest = (size_t)files->mxPathname - strlen("/journal.db-journal");
    return realpath(folder->path, resolved) == NULL || strlen(resolved) <= longest ||
           text_fail(why,
                     "the data folder's full path has %zu bytes, but SQLite takes %zu; choose a "
                     "shorter one",
                     strlen(resolved), longest);
}

static enum journal_result connect_database(struct sqlite_journal *sqlite)
{
    const struct folder *folder = &sqlite->folder;
    if (!check_path(folder, &sqlite->journal.why)) {
        return JOURNAL_REFUSED;
    }
    if (file_size(folder->database) == 0) {
        if (folder_commit_count(folder) > 0 || file_size(folder->log) > 0) {
            return damaged(sqlite, "journal.db is missing or empty");
        }
        /* SQLite would let everyone read it. */
        int fd = open(folder->database, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (fd < 0) {
            return result_of(sqlite, SQLITE_CANTOPEN);
        }
        close(fd);
    }
    int code = sqlite3_open_v2(folder->database, &sqlite->db,
                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    if (code == SQLITE_OK && sqlite3_db_readonly(sqlite->db, "main") != 0) {
        code = SQLITE_READONLY;
    }
    return result_of(sqlite, code == SQLITE_OK ? run_script(sqlite, SETTINGS) : code);
}

static int create_tables(struct sqlite_journal *sqlite)
{
    int code = run_script(sqlite, SCHEMA);
    return code != SQLITE_OK
               ? code
               : run_script(sqlite,
                            PHRASE("PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                                   APPLICATION_ID, JOURNAL_FORMAT));
}

static enum journal_result check_format(struct sqlite_journal *sqlite)
{
    int64_t application = 0;
    int64_t format = 0;
    int64_t tables = 0;
    int code = query(sqlite, "PRAGMA application_id", &application);
    code = code != SQLITE_OK ? code : query(sqlite, "PRAGMA user_version", &format);
    code = code != SQLITE_OK ? code : query(sqlite, "SELECT count(*) FROM sqlite_master", &tables);
    if (code != SQLITE_OK) {
        return result_of(sqlite, code);
    }
    if (application == 0 && format == 0 && tables == 0) {
        return folder_commit_count(&sqlite->folder) == 0
                   ? result_of(sqlite, create_tables(sqlite))
                   : damaged(sqlite, "journal.db has no tables");
    }
    if (application != APPLICATION_ID || format < 1) {
        return damaged(sqlite, "journal.db is not a journal of Muster's");
    }
    if (format > JOURNAL_FORMAT) {
        text_fail(&sqlite->journal.why,
                  "the data folder %s has format %" PRId64 ", which is newer than this musterd's "
                  "%d. It has been left as it is; upgrade musterd",
                  QUOTED(sqlite->folder.path), format, JOURNAL_FORMAT);
        return JOURNAL_REFUSED;
    }
    return JOURNAL_OK;
}

static enum journal_result check_whole(struct sqlite_journal *sqlite)
{
    int64_t sound = 0;
    int64_t commits = -1;
    int code = query(sqlite, "SELECT integrity_check = 'ok' FROM pragma_integrity_check", &sound);
    code = code != SQLITE_OK ? code : query(sqlite, "SELECT commits FROM journal", &commits);
    for (size_t i = 0; i < STATEMENTS && code == SQLITE_OK; i++) {
        code = sqlite3_prepare_v2(sqlite->db, SQL[i], -1, &sqlite->statements[i], NULL);
    }
    if (code != SQLITE_OK) {
        return result_of(sqlite, code);
    }
    if (sound == 0 || commits < 0) {
        return damaged(sqlite, "journal.db fails SQLite's integrity check");
    }
    sqlite->commits = (uint64_t)commits;
    uint64_t counted = folder_commit_count(&sqlite->folder);
    if (counted > sqlite->commits) {
        return damaged(sqlite, PHRASE("it holds only %" PRIu64 " of its %" PRIu64 " commits, so "
                                      "journal.db-wal is missing or spoilt",
                                      sqlite->commits, counted));
    }
    return JOURNAL_OK;
}

static enum journal_result read_records(struct sqlite_journal *sqlite, struct batch *records)
{
    sqlite3_stmt *read = sqlite->statements[READ];
    while (sqlite3_step(read) == SQLITE_ROW) {
        struct change record = {CHANGE_PUT, row_bytes(read, 0), row_bytes(read, 1)};
        if (sqlite3_errcode(sqlite->db) == SQLITE_NOMEM) {
            return result_of(sqlite, SQLITE_NOMEM);
        }
        if (sqlite3_column_int64(read, 2) == row_checksum(record.key, record.value)) {
            batch_add(records, record);
        } else {
            batch_add_damaged(records, record.key, record.value);
        }
        if (records->incomplete) {
            return result_of(sqlite, SQLITE_NOMEM);
        }
    }
    return result_of(sqlite, sqlite3_reset(read));
}

/* Syncs the log, in which a killed store may have left a commit that is not on the disk yet. */
static enum journal_result settle(struct sqlite_journal *sqlite)
{
    enum journal_result result = result_of(sqlite, checkpoint(sqlite));
    disk_space_grow_ballast(&sqlite->space);
    /* A checkpoint syncs the log before it can run out of space, and that is enough. */
    return result == JOURNAL_FULL ? JOURNAL_OK : result;
}

static enum journal_result load(struct journal *journal, struct batch *records)
{
    struct sqlite_journal *sqlite = sqlite_of(journal);
    disconnect(sqlite);
    enum journal_result result = connect_database(sqlite);
    result = result != JOURNAL_OK ? result : check_format(sqlite);
    result = result != JOURNAL_OK ? result : check_whole(sqlite);
    result = result != JOURNAL_OK ? result : read_records(sqlite, records);
    result = result != JOURNAL_OK ? result : settle(sqlite);
    if (result != JOURNAL_OK) {
        disconnect(sqlite);
    }
    return result;
}

static int bind_bytes(struct sqlite_journal *sqlite, enum statement which, int index,
                      struct slice bytes)
{
    return sqlite3_bind_blob64(sqlite->statements[which], index, bytes.data, bytes.size,
                               SQLITE_STATIC);
}

/* Deletes a range that ends at the prefix with its last byte below 0xff incremented. */
static int delete_prefix(struct sqlite_journal *sqlite, enum statement range, struct slice prefix)
{
    size_t size = prefix.size;
    while (size > 0 && prefix.data[size - 1] == UINT8_MAX) {
        size--;
    }
    enum statement which = size > 0 ? range : DELETE_REST;
    int code = bind_bytes(sqlite, which, 1, prefix);
    if (code == SQLITE_OK && size > 0) {
        uint8_t *end = malloc(size);
        if (end == NULL) {
            return SQLITE_NOMEM;
        }
        memcpy(end, prefix.data, size);
        end[size - 1]++;
        code = sqlite3_bind_blob64(sqlite->statements[which], 2, end, size, free);
    }
    return code != SQLITE_OK ? code : run(sqlite, which);
}

static int apply(struct sqlite_journal *sqlite, struct change change)
{
    if (change.kind == CHANGE_DELETE_PREFIX) {
        return delete_prefix(sqlite, DELETE_RANGE, change.key);
    }
    enum statement which = change.kind == CHANGE_PUT ? PUT : DELETE;
    int code = bind_bytes(sqlite, which, 1, change.key);
    if (code == SQLITE_OK && which == PUT) {
        sqlite3_bind_int64(sqlite->statements[PUT], 3, row_checksum(change.key, change.value));
        code = bind_bytes(sqlite, PUT, 2, change.value);
    }
    return code != SQLITE_OK ? code : run(sqlite, which);
}

static int reserve(struct sqlite_journal *sqlite)
{
    if (sqlite->page_bytes == 0) {
        query(sqlite, "PRAGMA page_size", &sqlite->page_bytes);
    }
    sqlite3_stmt *statement = sqlite->statements[PAGES];
    int64_t pages = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    int code = sqlite3_reset(statement);
    return code != SQLITE_OK ||
                   disk_space_reserve(&sqlite->space, (uint64_t)(pages * sqlite->page_bytes))
               ? code
               : SQLITE_IOERR;
}

static enum journal_result transact(struct sqlite_journal *sqlite, const struct batch *changes)
{
    int code = run(sqlite, BEGIN);
    struct change change;
    for (size_t offset = 0; code == SQLITE_OK && batch_next(changes, &offset, &change);) {
        code = apply(sqlite, change);
    }
    code = code != SQLITE_OK ? code : run(sqlite, COUNT);
    code = code != SQLITE_OK ? code : reserve(sqlite);
    code = code != SQLITE_OK ? code : run(sqlite, COMMIT);
    enum journal_result result = result_of(sqlite, code);
    if (result == JOURNAL_OK) {
        folder_set_commit_count(&sqlite->folder, ++sqlite->commits);
    }
    return result;
}

/* After a failure the connection is given up, which rolls the transaction back. */
static enum journal_result commit(struct journal *journal, const struct batch *changes)
{
    struct sqlite_journal *sqlite = sqlite_of(journal);
    enum journal_result result = changes->size > 0 ? transact(sqlite, changes) : JOURNAL_OK;
    if (result != JOURNAL_OK) {
        disconnect(sqlite);
    }
    return result;
}

/* Gives free pages back to the disk: as many as the log has room to move. */
static int vacuum(struct sqlite_journal *sqlite)
{
    int code = SQLITE_FULL;
    for (int pages = PAGES_PER_VACUUM; pages > 0 && code == SQLITE_FULL; pages /= 2) {
        code = run_script(sqlite, PHRASE("PRAGMA incremental_vacuum(%d)", pages));
    }
    return code != SQLITE_OK ? code : checkpoint(sqlite);
}

/*
 * Deletes in slices, since the log needs space for each page that a deletion touches. Each slice
 * frees the space for a larger one.
 */
static enum journal_result delete_in_slices(struct sqlite_journal *sqlite, struct slice prefix)
{
    for (int count = RECORDS_PER_SLICE;;) {
        sqlite3_bind_int(sqlite->statements[DELETE_SLICE], 3, count);
        enum journal_result result = result_of(sqlite, delete_prefix(sqlite, DELETE_SLICE, prefix));
        if (result == JOURNAL_FULL && count > 1) {
            count /= 2;
            continue;
        }
        if (result != JOURNAL_OK || sqlite3_changes(sqlite->db) == 0) {
            return result;
        }
        int code = checkpoint(sqlite);
        result = result_of(sqlite, code != SQLITE_OK ? code : vacuum(sqlite));
        if (result != JOURNAL_OK && result != JOURNAL_FULL) {
            return result;
        }
        count = MIN(2 * count, RECORDS_PER_SLICE);
    }
}

static enum journal_result purge(struct journal *journal, const struct batch *changes)
{
    struct sqlite_journal *sqlite = sqlite_of(journal);
    disk_space_drop_ballast(&sqlite->space);
    /* Commits in the log may need room in the database, before deletions take it all. */
    checkpoint(sqlite);
    enum journal_result result = JOURNAL_OK;
    struct change change;
    for (size_t offset = 0; result == JOURNAL_OK && batch_next(changes, &offset, &change);) {
        result = core_may_divide(change) ? delete_in_slices(sqlite, change.key) : JOURNAL_OK;
    }
    if (result != JOURNAL_OK) {
        disconnect(sqlite);
        return result;
    }
    return commit(journal, changes);
}

static int shrink(struct sqlite_journal *sqlite)
{
    int64_t pages = 0;
    int64_t spare = 0;
    int code = query(sqlite, "PRAGMA page_count", &pages);
    code = code != SQLITE_OK ? code : query(sqlite, "PRAGMA freelist_count", &spare);
    if (code != SQLITE_OK) {
        return code;
    }
    if (spare > SPARE_PAGES + (sqlite->full ? 0 : pages / 4)) {
        return vacuum(sqlite);
    }
    return file_size(sqlite->folder.log) > LONGEST_LOG_BYTES ? checkpoint(sqlite) : SQLITE_OK;
}

/* Tests for space by writing, since quotas and file size limits do not show in the free space. */
static enum journal_result probe(struct sqlite_journal *sqlite)
{
    /* These two make room, if they work. */
    checkpoint(sqlite);
    shrink(sqlite);
    disk_space_grow_ballast(&sqlite->space);
    sqlite->full = false;
    return result_of(sqlite, run_script(sqlite, "UPDATE journal SET probe = randomblob(65536);"
                                                "UPDATE journal SET probe = NULL"));
}

static enum journal_result maintain(struct journal *journal)
{
    struct sqlite_journal *sqlite = sqlite_of(journal);
    journal->capacity = disk_space_capacity(&sqlite->space);
    if (sqlite->full) {
        return probe(sqlite);
    }
    disk_space_grow_ballast(&sqlite->space);
    /*
     * Shrinking needs space itself. If there is none, commits may still fit, and deletions above
     * all.
     */
    enum journal_result result = result_of(sqlite, shrink(sqlite));
    sqlite->full = false;
    return result == JOURNAL_FULL ? JOURNAL_OK : result;
}

static void close_journal(struct journal *journal)
{
    struct sqlite_journal *sqlite = sqlite_of(journal);
    if (sqlite->db != NULL) {
        checkpoint(sqlite);
    }
    disconnect(sqlite);
    folder_close(&sqlite->folder);
    free(sqlite);
}

struct journal *sqlite_journal_open(const char *folder, struct text *why)
{
    static const struct journal_type TYPE = {.load = load,
                                             .commit = commit,
                                             .purge = purge,
                                             .maintain = maintain,
                                             .close = close_journal};
    struct sqlite_journal *sqlite = calloc(1, sizeof *sqlite);
    if (sqlite == NULL) {
        text_fail(why, "out of memory");
        return NULL;
    }
    if (!folder_open(&sqlite->folder, folder, why)) {
        free(sqlite);
        return NULL;
    }
    disk_space_init(&sqlite->space, &sqlite->folder);
    sqlite->journal.capacity = disk_space_capacity(&sqlite->space);
    sqlite->journal.type = &TYPE;
    return &sqlite->journal;
}
