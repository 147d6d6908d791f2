/*
 * The room on a data folder's disk. Deleting takes room too, for the log. So a ballast file keeps a
 * little for when the disk is full, and the database has its room before the log needs to be moved
 * there, so that this never fails.
 */
#pragma once

#include "server/journal/folder.h"

struct room {
    const struct folder *folder;
    int database_fd;
    uint64_t reserved_bytes;
};

void room_init(struct room *room, const struct folder *folder);

/* Only once SQLite has closed the database: closing any descriptor of a file drops its locks. */
void room_close(struct room *room);

/* What the journal's files take, and what is free. 0 if the system does not tell. */
uint64_t room_capacity(const struct room *room);

/* Has the disk set aside what a database of that size needs. False, with errno, if it is full. */
bool room_reserve(struct room *room, uint64_t bytes);

/* Takes on as much of the ballast as fits. */
void room_take_ballast(const struct room *room);
void room_drop_ballast(const struct room *room);
