/* The links that a job has measured: its latest profile, and its node checks. In memory only. */
#pragma once

#include "server/core/call.h"

struct job;

enum {
    MOST_MEASURED_LINKS = 65536, /* For the profile, and again for the node checks. */
    MOST_LINK_LEVELS = 16
};

struct link_speed {
    uint64_t latency_ns;
    uint64_t bytes_per_second; /* 0 for a broken link. */
};

struct measured_link {
    uint32_t a, b;
    struct link_speed speed;
};

/* A LinkReport with ranks. Its ends are indices in `ranks`. */
struct link_profile {
    uint64_t generation_id, at_ms;
    uint32_t generation_number, size;
    uint32_t *ranks;
    struct measured_link *pairs; /* The slowest first. */
    size_t pair_count, level_count;
    struct link_level {
        uint32_t *clusters; /* NULL where all share one. */
        uint32_t cluster_count;
        struct link_speed speed;
    } levels[MOST_LINK_LEVELS];
    const char *backend;
    struct arena arena;
    struct charge charge;
};

struct checked_link {
    struct table_link by_hosts;
    struct list in_links;
    struct charge charge;
    struct link_speed speed;
    uint64_t at_ms;
    const char *second; /* In `hosts`, after the end of the first. */
    char hosts[];
};

struct links {
    struct link_profile *profile; /* Or NULL. */
    struct list checks;           /* The oldest first. */
    struct table checks_by_hosts;
    uint64_t changes;
};

void links_init(struct links *links, const struct hash_key *seed);
void links_clear(struct links *links);

void links_report(struct call *call, const Wire__Request *request);

/*
 * Records a node check's result for two hosts, replacing the earlier one. If the table is full, the
 * oldest pair is dropped. Returns false if the job has no memory to spare.
 */
bool links_note_check(struct job *job, const char *a, const char *b, struct link_speed speed);

/* For qsort(): the slowest first. */
int compare_measured_links(const void *left, const void *right);
