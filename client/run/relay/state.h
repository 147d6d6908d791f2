/*
 * Shared by the relay's parts: relay.c serves workers, merge.c merges their arrivals, and
 * places.c knows who is who in stored groups.
 */
#pragma once

#include "base/list.h"
#include "proto/listener.h"
#include "run/relay/relay.h"

struct relay {
    struct event_base *base;
    struct link *link;
    struct listener *listener;
    struct arena arena;
    struct list workers;
    struct list batches; /* Gathering, or at the store. */
    struct event *merge_timer;
    bool merge_timer_set;

    uint64_t generation;
    uint32_t first, processes, world_processes; /* As the launcher joined. */
    uint32_t threads;                           /* 1 until a worker attaches with more. */
    uint32_t local_rank, local_size, node_rank, node_count; /* Counting processes. */
    struct blob *notice;

    /* The latest that each rank has reported, in the form that a Ping takes. */
    uint32_t *reporters;
    uint64_t *progress;
    size_t reporter_count, reporter_capacity, progress_capacity;

    char address[64];
    char job[];
};

struct group_place {
    uint64_t group;
    uint32_t rank;
};

struct worker {
    struct relay *relay;
    struct list in_relay;
    struct stream *stream;
    struct frame_reader reader;
    bool welcomed, attached;
    uint32_t rank;
    uint64_t highest_id;
    struct list errands;
    struct group_place *places; /* In the stored groups that it has not released. */
    size_t place_count, place_capacity;
};

/* A worker's request on its way to the store, by itself or in a batch. */
struct errand {
    struct worker *worker; /* NULL if it went while its arrival is in a batch. */
    struct list in_worker;
    uint64_t id;
    Wire__Request__OpCase op;
    uint32_t rank;
    struct link_call *call; /* Unless it is in a batch. */

    struct batch *batch;
    struct list in_batch;
    struct blob *request; /* Kept while batched, in case it must go by itself after all. */
    bool cancelled;
};

/* Frees the errand. `body` is an encoded reply without an id, or NULL for "out of memory". */
void errand_answer(struct errand *errand, struct blob *body);

/* Sends the request by itself. */
void errand_forward(struct errand *errand, const Wire__Request *request);

/* A reply as errand_answer() takes it. */
struct blob *relay_encode(const Wire__Reply *reply);

/* Notes the place that a reply gives the worker. Accepts NULL. False without memory. */
bool places_note(struct worker *worker, const Wire__Places *places);
void places_forget(struct worker *worker, uint64_t group);

/* -1 if it has none. Group 0 is the world. */
int64_t places_rank_in(const struct worker *worker, uint64_t group);

/* Sends the arrival within a millisecond, with any others for the same collective. */
void merge_arrival(struct errand *errand, const Wire__Request *request);
void merge_cancel(struct errand *errand);

/* Even after a failure, merge_free() must follow. */
bool merge_init(struct relay *relay);
void merge_free(struct relay *relay);
