/*
 * The folder of --data-dir. SQLite takes a damaged or missing log for one that ends early, so the
 * number of commits is also kept outside it, in the file "tally". That file is written after each
 * commit and never synced: its count can only be too low, and it costs no waiting.
 */
#pragma once

#include <limits.h>

#include "base/text.h"

struct folder {
    char path[PATH_MAX];
    char database[PATH_MAX], log[PATH_MAX], ballast[PATH_MAX];
    int count_fd; /* Its lock keeps other stores out. */
};

/* Creates the folder if it is missing, and locks it. */
bool folder_open(struct folder *folder, const char *path, struct text *why);
void folder_close(struct folder *folder);

/* Returns 0 if the count is missing or damaged. */
uint64_t folder_commit_count(const struct folder *folder);
void folder_set_commit_count(const struct folder *folder, uint64_t commits);

/* 0 if there is no such file. */
uint64_t file_size(const char *path);
