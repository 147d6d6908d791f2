#include "server/journal/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "server/core/journal.h"
#include "server/journal/archive.h"
#include "server/journal/folder.h"
#include "server/journal/row.h"

/* With a writable schema, SQLite also reads a file that is cut short. */
static const char SETTINGS[] = "PRAGMA writable_schema = ON;"
                               "PRAGMA locking_mode = EXCLUSIVE;"
                               "PRAGMA query_only = ON;"
                               "PRAGMA cell_size_check = ON;";

/* Both the table and its index have every key, so either can make up for the other. */
struct rescue {
    sqlite3 *db;
    sqlite3_stmt *row;
    struct batch damaged, sound;
    uint64_t commits;
    bool listed; /* One of the two could be read to its end. */
};

static sqlite3_stmt *prepare(const struct rescue *rescue, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(rescue->db, sql, -1, &statement, NULL);
    return statement;
}

/* A row that cannot be read is kept as damaged, so that its job does not silently lack it. */
static void take_row(struct rescue *rescue, struct slice key, sqlite3_int64 rowid)
{
    sqlite3_bind_int64(rescue->row, 1, rowid);
    bool read = sqlite3_step(rescue->row) == SQLITE_ROW;
    struct slice own_key = read ? row_bytes(rescue->row, 0) : key;
    struct slice value = read ? row_bytes(rescue->row, 1) : (struct slice){key.data, 0};
    sqlite3_int64 checksum = read ? sqlite3_column_int64(rescue->row, 2) : -1;
    key = checksum == row_checksum(own_key, value) ? own_key : key;
    if (core_is_snapshot_key(key) && checksum == row_checksum(key, value)) {
        batch_add(&rescue->sound, (struct change){CHANGE_PUT, key, value});
    } else if (core_is_snapshot_key(key)) {
        batch_add_damaged(&rescue->damaged, key, value);
    }
    sqlite3_reset(rescue->row);
}

/* Returns whether it got to the end. */
static bool scan(struct rescue *rescue, const char *order)
{
    sqlite3_stmt *keys = prepare(rescue, PHRASE("SELECT key, rowid FROM records %s", order));
    int code = SQLITE_ERROR;
    while (keys != NULL && (code = sqlite3_step(keys)) == SQLITE_ROW) {
        take_row(rescue, row_bytes(keys, 0), sqlite3_column_int64(keys, 1));
    }
    sqlite3_finalize(keys);
    return code == SQLITE_DONE;
}

static int64_t number_from(const struct rescue *rescue, const char *sql)
{
    sqlite3_stmt *query = prepare(rescue, sql);
    int64_t number =
        query != NULL && sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int64(query, 0) : -1;
    sqlite3_finalize(query);
    return number;
}

static bool read_database(struct rescue *rescue, const struct folder *folder, struct text *why)
{
    if (sqlite3_open_v2(folder->database, &rescue->db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK) {
        sqlite3_db_config(rescue->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, file_size(folder->log) > 0,
                          NULL);
        sqlite3_exec(rescue->db, SETTINGS, NULL, NULL, NULL);
        rescue->row = prepare(rescue, "SELECT key, value, checksum FROM records WHERE rowid = ?1");
    }
    if (rescue->row == NULL) {
        return text_fail(why, "no record can be read in %s: %s; restore a backup instead",
                         QUOTED(folder->database), ESCAPED(sqlite3_errmsg(rescue->db)));
    }
    if (number_from(rescue, "PRAGMA user_version") > JOURNAL_FORMAT) {
        return text_fail(why, "the data folder %s has a newer format; upgrade musterd",
                         QUOTED(folder->path));
    }
    rescue->commits = (uint64_t)number_from(rescue, "SELECT commits FROM journal");
    /* A bad page ends a scan, so one from the other end gets what lies behind it. */
    bool index = scan(rescue, "ORDER BY key") || scan(rescue, "ORDER BY key DESC");
    bool table = scan(rescue, "NOT INDEXED ORDER BY rowid") ||
                 scan(rescue, "NOT INDEXED ORDER BY rowid DESC");
    rescue->listed = index || table;
    return true;
}

static bool write_backup(const struct batch *records, const char *path, struct text *why)
{
    struct batch archive = {0};
    errno = ENOMEM;
    int fd = !records->incomplete && archive_pack(records, &archive)
                 ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                 : -1;
    ssize_t size = fd;
    for (size_t done = 0; size >= 0 && done < archive.size; done += (size_t)size) {
        size = write(fd, archive.bytes + done, archive.size - done);
    }
    bool written = (size >= 0 && fsync(fd) == 0) ||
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

static void describe(const struct rescue *rescue, const struct batch *records, uint64_t tally,
                     struct text *report)
{
    size_t count = 0;
    size_t damaged = 0;
    struct change record;
    for (size_t offset = 0; batch_next(records, &offset, &record); count++) {
        damaged += change_is_damaged(&record) ? 1 : 0;
    }
    text_fail(report, "saved %zu whole record%s and %zu damaged", count - damaged,
              PLURAL(count - damaged), damaged);
    if (!rescue->listed) {
        text_add(report, "; others may be missing without a trace");
    }
    if (tally > rescue->commits) {
        text_add(report, "; the last %" PRIu64 " of %" PRIu64 " commits are lost",
                 tally - rescue->commits, tally);
    }
    text_add(report, ". Start a store on a new folder, and `storectl restore` the file");
}

bool rescue_folder(const char *path, const char *file, struct text *report)
{
    struct folder folder;
    if (access(path, F_OK) != 0) {
        return text_fail(report, "cannot use %s as the data folder: %s", QUOTED(path),
                         strerror(errno));
    }
    if (!folder_open(&folder, path, report)) {
        return false;
    }
    struct rescue rescue = {0};
    struct batch records = {0};
    /* SQLite would delete the log of an empty database. */
    bool saved = file_size(folder.database) > 0
                     ? read_database(&rescue, &folder, report)
                     : text_fail(report, "%s is missing or empty; restore a backup instead",
                                 QUOTED(folder.database));
    if (saved) {
        /* Of two readings of a record, the later counts. */
        batch_append(&rescue.damaged, rescue.sound.bytes, rescue.sound.size);
        rescue.damaged.incomplete |= rescue.sound.incomplete;
        batch_free(&rescue.sound);
        batch_fold(&rescue.damaged, &records);
        describe(&rescue, &records, folder_tally(&folder), report);
        saved = write_backup(&records, file, report);
    }
    batch_free(&records);
    batch_free(&rescue.damaged);
    sqlite3_finalize(rescue.row);
    sqlite3_close(rescue.db);
    folder_close(&folder);
    return saved;
}
