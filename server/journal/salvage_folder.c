/* Reads every record that a damaged journal.db still yields, and writes them as a backup. */
#include "server/journal/salvage_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "server/core/journal.h"
#include "server/journal/archive.h"
#include "server/journal/folder.h"
#include "server/journal/row.h"

/* With a writable schema, SQLite also reads a file that is cut short. */
static const char SETTINGS[] = "PRAGMA writable_schema = ON;"
                               "PRAGMA locking_mode = EXCLUSIVE;"
                               "PRAGMA query_only = ON;"
                               "PRAGMA cell_size_check = ON;";

/* The table and its index both have every key, so a scan of either can make up for the other. */
struct folder_salvage {
    sqlite3 *db;
    sqlite3_stmt *row;
    struct batch damaged, sound;
    uint64_t commits;
    bool listed; /* The table or the index could be read to its end. */
};

static sqlite3_stmt *prepare(const struct folder_salvage *salvage, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(salvage->db, sql, -1, &statement, NULL);
    return statement;
}

/* A row that cannot be read is kept as damaged, so that its job does not silently lack it. */
static void take_row(struct folder_salvage *salvage, struct slice key, sqlite3_int64 rowid)
{
    sqlite3_bind_int64(salvage->row, 1, rowid);
    bool read = sqlite3_step(salvage->row) == SQLITE_ROW;
    struct slice own_key = read ? row_bytes(salvage->row, 0) : key;
    struct slice value = read ? row_bytes(salvage->row, 1) : (struct slice){key.data, 0};
    sqlite3_int64 checksum = read ? sqlite3_column_int64(salvage->row, 2) : -1;
    key = checksum == row_checksum(own_key, value) ? own_key : key;
    if (core_is_snapshot_key(key) && checksum == row_checksum(key, value)) {
        batch_add(&salvage->sound, (struct change){CHANGE_PUT, key, value});
    } else if (core_is_snapshot_key(key)) {
        batch_add_damaged(&salvage->damaged, key, value);
    }
    sqlite3_reset(salvage->row);
}

/* Returns whether it got to the end. */
static bool scan(struct folder_salvage *salvage, const char *order)
{
    sqlite3_stmt *keys = prepare(salvage, PHRASE("SELECT key, rowid FROM records %s", order));
    int code = SQLITE_ERROR;
    while (keys != NULL && (code = sqlite3_step(keys)) == SQLITE_ROW) {
        take_row(salvage, row_bytes(keys, 0), sqlite3_column_int64(keys, 1));
    }
    sqlite3_finalize(keys);
    return code == SQLITE_DONE;
}

static int64_t number_from(const struct folder_salvage *salvage, const char *sql)
{
    sqlite3_stmt *query = prepare(salvage, sql);
    int64_t number =
        query != NULL && sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int64(query, 0) : -1;
    sqlite3_finalize(query);
    return number;
}

static bool read_database(struct folder_salvage *salvage, const struct folder *folder,
                          struct text *why)
{
    if (sqlite3_open_v2(folder->database, &salvage->db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK) {
        sqlite3_db_config(salvage->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, file_size(folder->log) > 0,
                          NULL);
        sqlite3_exec(salvage->db, SETTINGS, NULL, NULL, NULL);
        salvage->row =
            prepare(salvage, "SELECT key, value, checksum FROM records WHERE rowid = ?1");
    }
    if (salvage->row == NULL) {
        return text_fail(why, "no record can be read in %s: %s; restore a backup instead",
                         QUOTED(folder->database), ESCAPED(sqlite3_errmsg(salvage->db)));
    }
    if (number_from(salvage, "PRAGMA user_version") > JOURNAL_FORMAT) {
        return text_fail(why, "the data folder %s has a newer format; upgrade musterd",
                         QUOTED(folder->path));
    }
    salvage->commits = (uint64_t)number_from(salvage, "SELECT commits FROM journal");
    /* A bad page ends a scan, so a scan from the other end reads what lies behind it. */
    bool index = scan(salvage, "ORDER BY key") || scan(salvage, "ORDER BY key DESC");
    bool table = scan(salvage, "NOT INDEXED ORDER BY rowid") ||
                 scan(salvage, "NOT INDEXED ORDER BY rowid DESC");
    salvage->listed = index || table;
    return true;
}

static bool write_backup(const struct batch *records, const char *path, struct text *why)
{
    struct batch archive = {0};
    errno = ENOMEM;
    int fd = !records->incomplete && archive_pack(records, &archive)
                 ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                 : -1;
    bool written = (fd >= 0 && file_write_all(fd, (const char *)archive.bytes, archive.size) &&
                    fsync(fd) == 0) ||
                   text_fail(why, "cannot write %s: %s", QUOTED(path), strerror(errno));
    if (fd >= 0) {
        close(fd);
    }
    if (fd >= 0 && !written) {
        unlink(path);
    }
    batch_free(&archive);
    return written;
}

static void describe(const struct folder_salvage *salvage, const struct batch *records,
                     uint64_t counted, struct text *report)
{
    size_t count = 0;
    size_t damaged = 0;
    struct change record;
    for (size_t offset = 0; batch_next(records, &offset, &record); count++) {
        damaged += change_is_damaged(&record) ? 1 : 0;
    }
    text_fail(report, "saved %zu whole record%s and %zu damaged", count - damaged,
              PLURAL(count - damaged), damaged);
    if (!salvage->listed) {
        text_add(report, "; others may be missing without a trace");
    }
    if (counted > salvage->commits) {
        text_add(report, "; the last %" PRIu64 " of %" PRIu64 " commits are lost",
                 counted - salvage->commits, counted);
    }
    text_add(report, ". Start a store on a new folder, and `storectl restore` the file");
}

bool salvage_folder(const char *path, const char *file, struct text *report)
{
    struct folder folder;
    if (access(path, F_OK) != 0) {
        return text_fail(report, "cannot use %s as the data folder: %s", QUOTED(path),
                         strerror(errno));
    }
    if (!folder_open(&folder, path, report)) {
        return false;
    }
    struct folder_salvage salvage = {0};
    struct batch records = {0};
    /* SQLite would delete the log of an empty database. */
    bool saved = file_size(folder.database) > 0
                     ? read_database(&salvage, &folder, report)
                     : text_fail(report, "%s is missing or empty; restore a backup instead",
                                 QUOTED(folder.database));
    if (saved) {
        /* The fold keeps the later of two readings of a record, so the sound ones go last. */
        batch_append(&salvage.damaged, salvage.sound.bytes, salvage.sound.size);
        salvage.damaged.incomplete |= salvage.sound.incomplete;
        batch_free(&salvage.sound);
        batch_fold(&salvage.damaged, &records);
        describe(&salvage, &records, folder_commit_count(&folder), report);
        saved = write_backup(&records, file, report);
    }
    batch_free(&records);
    batch_free(&salvage.damaged);
    sqlite3_finalize(salvage.row);
    sqlite3_close(salvage.db);
    folder_close(&folder);
    return saved;
}
