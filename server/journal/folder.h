/*
 * The folder of --data-dir, and the tally in it. SQLite takes a log that is damaged or missing for
 * one that ends early, so the number of commits is also noted outside it. That note is written
 * after the commit and never synced: it can only be too low, and costs no waiting.
 */
#pragma once

#include <limits.h>

#include "base/text.h"

struct folder {
    char path[PATH_MAX];
    char database[PATH_MAX], log[PATH_MAX], ballast[PATH_MAX];
    int count_fd; /* Its lock keeps other stores out. */
};

/* Makes it if need be, and locks it. */
bool folder_open(struct folder *folder, const char *path, struct text *why);
void folder_close(struct folder *folder);

/* 0 if nothing legible was noted. */
uint64_t folder_commit_count(const struct folder *folder);
void folder_set_commit_count(const struct folder *folder, uint64_t commits);

/* 0 if there is no such file. */
uint64_t file_size(const char *path);
