/*
 * The room on a data folder's disk. Deleting takes room too, for the log. So a ballast file keeps a
 * little for when the disk is full, and the database has its room before the log needs to be moved
 * there, so that this never fails.
 */
#pragma once

#include "server/journal/folder.h"

struct disk_space {
    const struct folder *folder;
    int database_fd;
    uint64_t reserved_bytes;
};

void disk_space_init(struct disk_space *space, const struct folder *folder);

/* Only once SQLite has closed the database: closing any descriptor of a file drops its locks. */
void disk_space_close(struct disk_space *space);

/* What the journal's files take, and what is free. 0 if the system does not tell. */
uint64_t disk_space_capacity(const struct disk_space *space);

/* Has the disk set aside what a database of that size needs. False, with errno, if it is full. */
bool disk_space_reserve(struct disk_space *space, uint64_t bytes);

/* Takes on as much of the ballast as fits. */
void disk_space_grow_ballast(const struct disk_space *space);
void disk_space_drop_ballast(const struct disk_space *space);
