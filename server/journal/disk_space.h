/*
 * Keeps a journal usable on a full disk. Even a deletion needs space in SQLite's log, so a ballast
 * file holds a little in reserve. The database's space is reserved at each commit, so that a
 * checkpoint never fails.
 */
#pragma once

#include "server/journal/folder.h"

struct disk_space {
    const struct folder *folder;
    int database_fd;
    uint64_t reserved_bytes;
};

void disk_space_init(struct disk_space *space, const struct folder *folder);

/*
 * Call it only after SQLite has closed the database: closing any descriptor of a file drops its
 * locks.
 */
void disk_space_close(struct disk_space *space);

/* The size of the journal's files plus the free space, or 0 if the system does not tell. */
uint64_t disk_space_capacity(const struct disk_space *space);

/* Reserves space for a database of that size. Returns false with errno set if the disk is full. */
bool disk_space_reserve(struct disk_space *space, uint64_t bytes);

/* Grows the ballast file towards its full size, as far as it fits. */
void disk_space_grow_ballast(const struct disk_space *space);
void disk_space_drop_ballast(const struct disk_space *space);
