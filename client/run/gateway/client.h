/* One connection to the gateway, whatever it speaks, and its requests that are at the store. */
#pragma once

#include "run/gateway/state.h"

struct client;
struct forwarded_request;

/* A codec's own state is a struct that starts with a client. */
struct codec {
    size_t size; /* The size of that struct, which starts out zeroed. */
    /* Returns false to close the connection. */
    bool (*opened)(struct client *client);
    /* Returns false if it has freed the client. */
    bool (*received)(struct client *client, struct frame input);
    /* Takes the store's reply, and frees the request. NULL if the codec forwards none. */
    void (*replied)(struct forwarded_request *request, const Wire__Reply *reply);
    /* Frees the codec's own state. Requests that it leaves uncancelled stand at the store. */
    void (*closed)(struct client *client);
};

extern const struct codec NATIVE_CODEC, TCPSTORE_CODEC;

struct client {
    struct gateway *gateway;
    const struct codec *codec;
    struct list in_gateway;
    struct stream *stream;
    struct list requests;
    int64_t process; /* The RANK of the worker that it belongs to, or NOBODY. */
    int64_t rank;    /* The rank that it has joined as, or NOBODY. */
};

struct forwarded_request {
    struct client *client; /* NULL if the client has gone while its arrival is in a batch. */
    struct list in_client;
    uint64_t id; /* The id that the client gave it. */
    Wire__Request__OpCase op;
    struct link_call *call; /* NULL while it is in a batch, or follows another read. */
    size_t cost;            /* How many bytes of a native client's window it takes. */

    struct list in_batch;   /* Links it in a batch of arrivals, or among a read's followers. */
    struct shared_key *key; /* Set while it is a shared read that leads or follows. */

    /* These are set while it is an arrival in a batch. */
    struct arrival_batch *batch;
    struct blob *encoded; /* The request is kept in case it must be sent alone after all. */
    uint32_t rank;
    bool cancelled;
};

/* Takes ownership of `fd`. Without memory, that is closed. */
void client_new(struct gateway *gateway, const struct codec *codec, int fd);
void client_free(struct client *client);

/* Reads what the client has sent without waiting for the loop. It may be gone afterwards. */
void client_catch_up(struct client *client);

/* NULL if it has no such request at the store. */
struct forwarded_request *client_find_request(const struct client *client, uint64_t id);

/* NULL without memory. */
struct forwarded_request *forwarded_new(struct client *client, const Wire__Request *request);
void forwarded_free(struct forwarded_request *forwarded);

/* Sends it in the name of the client's worker. False without memory. */
bool forwarded_send(struct forwarded_request *forwarded, const Wire__Request *request);
