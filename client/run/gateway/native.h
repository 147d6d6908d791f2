/*
 * Shared by the parts of the codec for Muster's own protocol: native.c serves requests, merge.c
 * merges arrivals, group_ranks.c keeps ranks in stored groups, window.c paces the client, and
 * rejoin.c holds joins from one generation to the next.
 */
#pragma once

#include <event2/event_struct.h>

#include "proto/backlog.h"
#include "run/gateway/client.h"

struct group_rank {
    uint64_t group;
    uint32_t rank;
};

struct native_client {
    struct client client;
    struct frame_reader reader;
    struct backlog backlog;
    struct event resume; /* Made active to go on serving the backlog. */
    bool welcomed;
    uint64_t highest_id;

    size_t window_used;
    struct link_call *fence;
    uint64_t fenced_id;       /* The highest request that was sent ahead of the fence. */
    struct blob *unread_body; /* The latest reply, while the client is slow to read. */

    struct group_rank *group_ranks; /* Its ranks in the stored groups that it has not released. */
    size_t group_rank_count, group_rank_capacity;

    /* The latest join, until it is answered. */
    struct join_request {
        uint64_t id; /* 0 if there is none. */
        uint32_t process, threads;
        bool is_rejoin, is_held;
        struct event deadline; /* Pending while the join is held. */
    } join;
};

static inline struct native_client *native_of(struct client *client)
{
    return OWNER(client, struct native_client, client);
}

/* Encodes a reply for native_answer(). Returns NULL without memory. */
struct blob *native_encode(const Wire__Reply *reply);

/* Frees the request. `body` is an encoded reply without an id, or NULL for "out of memory". */
void native_answer(struct forwarded_request *forwarded, struct blob *body);

/* Sends a reply as it is. An error with id 0 ends the session. */
void native_send(struct native_client *native, const Wire__Reply *reply);

/* Sends the request by itself. */
void native_forward(struct forwarded_request *forwarded, const Wire__Request *request);

/* Whether the client's next request may start. If not, `resume` is made active when it may. */
bool window_is_open(struct native_client *native);
void window_charge(struct forwarded_request *forwarded, const Wire__Request *request);
void window_release(struct forwarded_request *forwarded);

/* Notes the group and rank that a reply gives the client. Accepts NULL. False without memory. */
bool group_ranks_add(struct native_client *native, const Wire__Places *places);
void group_ranks_remove(struct native_client *native, uint64_t group);

/* Returns the client's rank in the group, or -1. Group 0 is the world. */
int64_t group_ranks_find(const struct native_client *native, uint64_t group);

/* Sends the arrival within a millisecond, with any others for the same collective. */
void merge_arrival(struct forwarded_request *forwarded, const Wire__Request *request);
void merge_cancel(struct forwarded_request *forwarded);

/* Even after a failure, merge_free() must follow. */
bool merge_init(struct gateway *gateway);
void merge_free(struct gateway *gateway);

/* Notes a join. Returns whether it is held for the next generation, rather than for this one. */
bool rejoin_holds(struct native_client *native, const Wire__Request *request);

void rejoin_note_joined(const struct native_client *native);

/* Takes over the predecessor's clients that use only the job's keys. */
void rejoin_adopt_clients(struct gateway *gateway);

/* Stops holding the client's join, and answers it with `error` unless that is NULL. */
void rejoin_forget(struct native_client *native, Wire__Error *error);

/* Tells a client that is joining to ask again on a new connection. */
void rejoin_release(struct native_client *native);
