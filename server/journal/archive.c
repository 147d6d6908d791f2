/* Writes and checks backup files. */
#include "server/journal/archive.h"

#include <endian.h>

static const char MAGIC[] = "MUSTERBK";

enum {
    MAGIC_SIZE = sizeof MAGIC - 1,
    HEAD_SIZE = MAGIC_SIZE + sizeof(uint32_t),
    CHECKSUM_SIZE = sizeof(uint64_t),
};

static uint64_t checksum_of(const uint8_t *bytes, size_t size)
{
    return htobe64(hash_bytes(&(struct hash_key){0}, bytes, size));
}

void archive_begin(struct archive_writer *writer)
{
    uint32_t format = htobe32(JOURNAL_FORMAT);
    writer->unread = (struct batch){0};
    writer->checksum = hasher_start(&(struct hash_key){0});
    archive_add(writer, MAGIC, MAGIC_SIZE);
    archive_add(writer, &format, sizeof format);
}

void archive_add(struct archive_writer *writer, const void *bytes, size_t size)
{
    hasher_add(&writer->checksum, bytes, size);
    batch_append(&writer->unread, bytes, size);
}

void archive_end(struct archive_writer *writer)
{
    uint64_t checksum = htobe64(hasher_finish(writer->checksum));
    batch_append(&writer->unread, &checksum, CHECKSUM_SIZE);
}

bool archive_pack(const struct batch *records, struct batch *archive)
{
    struct archive_writer writer;
    archive_begin(&writer);
    archive_add(&writer, records->bytes, records->size);
    archive_end(&writer);
    *archive = writer.unread;
    return !archive->incomplete;
}

bool archive_unpack(const struct batch *archive, struct batch *records, struct text *why)
{
    *records = (struct batch){0};
    if (archive->size < HEAD_SIZE + CHECKSUM_SIZE ||
        memcmp(archive->bytes, MAGIC, MAGIC_SIZE) != 0) {
        return text_fail(why, "this is not a backup; give a file that `storectl backup` wrote");
    }
    uint32_t format = 0;
    memcpy(&format, archive->bytes + MAGIC_SIZE, sizeof format);
    if (be32toh(format) > JOURNAL_FORMAT) {
        return text_fail(why,
                         "the backup has format %u, which is newer than this store's %d; upgrade "
                         "musterd",
                         be32toh(format), JOURNAL_FORMAT);
    }
    size_t end = archive->size - CHECKSUM_SIZE;
    uint64_t checksum = checksum_of(archive->bytes, end);
    const struct batch body = {.bytes = archive->bytes + HEAD_SIZE, .size = end - HEAD_SIZE};
    if (memcmp(&checksum, archive->bytes + end, CHECKSUM_SIZE) != 0 ||
        !batch_fold(&body, records)) {
        return text_fail(why, records->incomplete
                                  ? "the store has no memory for the backup"
                                  : "the backup is damaged or cut short; use another copy");
    }
    return true;
}
