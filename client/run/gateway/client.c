/* Reads a gateway's connection for its codec, and forwards its requests to the store. */
#include "run/gateway/client.h"

#include "run/store/requests.h"

#include <errno.h>
#include <unistd.h>

enum {
    CATCH_UP_READ_SIZE = 64 * 1024,
    /*
     * This is more than the kernel buffers. It keeps a process that goes on writing from holding up
     * the loop.
     */
    MOST_CATCH_UP_BYTES = 32 * 1024 * 1024
};

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct client *client = owner;
    client->codec->received(client, (struct frame){data, size});
}

static void on_closed(void *client, int error)
{
    (void)error;
    client_free(client);
}

void client_new(struct gateway *gateway, const struct codec *codec, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct client *client = calloc(1, codec->size);
    if (client == NULL) {
        close(fd);
        return;
    }
    *client = (struct client){.gateway = gateway,
                              .codec = codec,
                              .stream = stream_new(gateway->config.base, fd, &HANDLERS, client),
                              .process = NOBODY,
                              .rank = NOBODY};
    if (client->stream == NULL) {
        free(client);
        return;
    }
    list_init(&client->requests);
    list_append(&gateway->clients, &client->in_gateway);
    if (!codec->opened(client)) {
        client_free(client);
    }
}

void client_free(struct client *client)
{
    client->codec->closed(client);
    LIST_EACH (struct forwarded_request, forwarded, &client->requests, in_client) {
        call_forget(&forwarded->call);
        forwarded_free(forwarded);
    }
    stream_free(client->stream);
    list_remove(&client->in_gateway);
    free(client);
}

void client_catch_up(struct client *client)
{
    uint8_t data[CATCH_UP_READ_SIZE];
    ssize_t size = 0;
    for (size_t total = 0; total < MOST_CATCH_UP_BYTES; total += (size_t)size) {
        size = recv(stream_fd(client->stream), data, sizeof data, 0);
        if (size < 0 && errno == EAGAIN) {
            return;
        }
        if (size <= 0) {
            client_free(client);
            return;
        }
        if (!client->codec->received(client, (struct frame){data, (size_t)size})) {
            return;
        }
    }
}

struct forwarded_request *client_find_request(const struct client *client, uint64_t id)
{
    LIST_EACH (struct forwarded_request, forwarded, &client->requests, in_client) {
        if (forwarded->id == id) {
            return forwarded;
        }
    }
    return NULL;
}

struct forwarded_request *forwarded_new(struct client *client, const Wire__Request *request)
{
    struct forwarded_request *forwarded = malloc(sizeof *forwarded);
    if (forwarded != NULL) {
        *forwarded =
            (struct forwarded_request){.client = client, .id = request->id, .op = request->op_case};
        list_init(&forwarded->in_batch);
        list_append(&client->requests, &forwarded->in_client);
    }
    return forwarded;
}

void forwarded_free(struct forwarded_request *forwarded)
{
    shared_reads_note_end(forwarded);
    list_remove(&forwarded->in_client);
    list_remove(&forwarded->in_batch);
    blob_drop(forwarded->encoded);
    free(forwarded);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct forwarded_request *forwarded = context;
    forwarded->client->codec->replied(forwarded, reply);
}

bool forwarded_send(struct forwarded_request *forwarded, const Wire__Request *request)
{
    const struct client *client = forwarded->client;
    Wire__Request named = *request;
    Wire__Index process = WIRE__INDEX__INIT;
    /* A client that has joined names its own rank. */
    if (client->rank == NOBODY && client->process != NOBODY) {
        process.value = (uint32_t)client->process;
        named.asker = &process;
        named.asker_is_process = true;
    }
    forwarded->call = link_send(client->gateway->config.link, &named, on_reply, forwarded);
    return forwarded->call != NULL;
}
