/* Caches values under the store's read lease, and lets reads of one key share a request. */
#include "base/random.h"
#include "link/timer.h"
#include "proto/tcpstore_native.h"
#include "run/gateway/client.h"

enum {
    /*
     * A read that has followed another for this long goes to the store, which must know who waits.
     */
    FOLLOW_MS = 100,
    POP_MS = 2000, /* How long the followers of a queue wait for its leader to take the item. */
    CLEAR_AFTER_MS = 10 * 1000,
    MOST_BYTES = 8 * 1024 * 1024,
};

struct shared_key {
    struct gateway *gateway;
    struct table_link by_key;
    struct list in_idle;

    struct blob *value; /* NULL until one has come with a lease. */
    uint64_t term;      /* The term of that lease. */
    /*
     * Has a bit for each worker that has had the value. A worker that asks again goes to the store:
     * it expects a change, and PyTorch's set returns before the store has recalled the old value.
     */
    uint64_t got_by;

    struct forwarded_request *leader; /* The read that is at the store. */
    struct list followers;
    bool awaits_pop; /* The key is a queue with an item, which only one reader can have. */
    struct event follow_timer;

    uint8_t name[];
};

static ProtobufCBinaryData name_of(const struct shared_key *key)
{
    return wire_bytes(key->name, key->by_key.key_size);
}

static size_t bytes_of(const struct shared_key *key)
{
    return sizeof *key + name_of(key).len + (key->value != NULL ? key->value->size : 0);
}

static struct shared_key *find_key(const struct gateway *gateway, ProtobufCBinaryData name)
{
    return TABLE_FIND(&gateway->shared_reads.by_key, name.data, name.len, struct shared_key,
                      by_key);
}

static void free_idle_keys(struct shared_reads *reads, size_t bytes_to_keep)
{
    LIST_EACH (struct shared_key, key, &reads->idle_keys, in_idle) {
        if (reads->bytes <= bytes_to_keep) {
            break;
        }
        if (!list_empty(&key->followers)) {
            continue;
        }
        reads->bytes -= bytes_of(key);
        table_remove(&reads->by_key, &key->by_key);
        list_remove(&key->in_idle);
        event_del(&key->follow_timer);
        blob_drop(key->value);
        free(key);
    }
}

static uint64_t bit_of(const struct client *client)
{
    return client->process != NOBODY ? UINT64_C(1) << (uint64_t)client->process % 64 : UINT64_MAX;
}

static bool is_get(const struct forwarded_request *read)
{
    return read->op == WIRE__REQUEST__OP_GET;
}

static bool is_repeated(const struct shared_key *key, const struct forwarded_request *read)
{
    return is_get(read) && (key->got_by & bit_of(read->client)) != 0;
}

static void note_read(struct shared_key *key, const struct forwarded_request *read)
{
    key->got_by |= is_get(read) ? bit_of(read->client) : 0;
}

/* Answers the read from the cached value if it can, and then frees it and returns true. */
static bool answer_locally(struct shared_key *key, struct forwarded_request *read)
{
    if (key->value == NULL || is_repeated(key, read) ||
        !read_lease_covers(link_read_lease(key->gateway->config.link), key->term)) {
        return false;
    }
    note_read(key, read);
    ProtobufCBinaryData value = wire_bytes(key->value->data, key->value->size);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.flag = true;
    reply.n_values = 1;
    reply.values = &value;
    read->client->codec->replied(read, &reply);
    return true;
}

static void send_alone(struct shared_key *key, struct forwarded_request *read)
{
    ProtobufCBinaryData name = name_of(key);
    struct tcpstore_native native;
    tcpstore_to_native(&(struct tcpstore_request){.op = is_get(read) ? TCPSTORE_GET : TCPSTORE_WAIT,
                                                  .key_count = 1,
                                                  .keys = &name},
                       &native);
    native.request.generation = key->gateway->config.joined->generation;
    note_read(key, read);
    if (!forwarded_send(read, &native.request)) {
        Wire__Error error = wire_error(WIRE__CODE__NO_MEMORY, "the launcher is out of memory");
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.error = &error;
        read->client->codec->replied(read, &reply);
    }
}

/*
 * Answers or sends each follower. The leader's reply will not do, as it may predate their requests.
 */
static void dismiss_followers(struct shared_key *key)
{
    event_del(&key->follow_timer);
    key->awaits_pop = false;
    LIST_EACH (struct forwarded_request, read, &key->followers, in_batch) {
        list_remove(&read->in_batch);
        read->key = NULL;
        if (!answer_locally(key, read)) {
            send_alone(key, read);
        }
    }
}

/* A read that is still following must not be overtaken by its client's next request. */
static void keep_in_order(const struct forwarded_request *next)
{
    struct forwarded_request *first =
        LIST_FRONT(&next->client->requests, struct forwarded_request, in_client);
    if (first != next && first->call == NULL) {
        dismiss_followers(first->key);
    }
}

static void on_followed_enough(evutil_socket_t fd, short what, void *key)
{
    (void)fd;
    (void)what;
    dismiss_followers(key);
}

static struct shared_key *add_key(struct gateway *gateway, ProtobufCBinaryData name)
{
    struct shared_reads *reads = &gateway->shared_reads;
    free_idle_keys(reads, MOST_BYTES);
    struct shared_key *key = calloc(1, sizeof *key + name.len);
    if (key == NULL) {
        return NULL;
    }
    key->gateway = gateway;
    memcpy(key->name, name.data, name.len);
    list_init(&key->followers);
    evtimer_assign(&key->follow_timer, gateway->config.base, on_followed_enough, key);
    table_add(&reads->by_key, &key->by_key, key->name, name.len);
    list_append(&reads->idle_keys, &key->in_idle);
    reads->bytes += bytes_of(key);
    return key;
}

static void follow(struct shared_key *key, struct forwarded_request *read)
{
    if (list_empty(&key->followers) && !key->awaits_pop) {
        timer_start(&key->follow_timer, FOLLOW_MS);
    }
    list_append(&key->followers, &read->in_batch);
    read->key = key;
}

static bool lead(struct shared_key *key, struct forwarded_request *read, Wire__Request *request)
{
    key->leader = read;
    read->key = key;
    list_remove(&key->in_idle);
    note_read(key, read);
    request->wants_read_lease = true;
    return forwarded_send(read, request);
}

/* Keeps the followers from the store, where they would all see the item. */
static void await_pop(struct shared_key *key)
{
    if (!key->awaits_pop) {
        key->awaits_pop = true;
        timer_start(&key->follow_timer, POP_MS);
    }
}

/* The readers of a queue go to the store one by one, each behind the pop of the one before. */
static void promote_follower(struct shared_key *key)
{
    if (key == NULL || key->leader != NULL) {
        return;
    }
    key->awaits_pop = false;
    if (list_empty(&key->followers)) {
        return;
    }
    key->leader = LIST_FRONT(&key->followers, struct forwarded_request, in_batch);
    list_remove(&key->leader->in_batch);
    list_remove(&key->in_idle);
    send_alone(key, key->leader);
}

/*
 * Stops using the cached value, since the writer may tell other workers of its write before the
 * store has recalled that.
 */
static void note_write(const struct gateway *gateway, const struct tcpstore_request *write)
{
    for (size_t i = 0; i < write->key_count; i++) {
        struct shared_key *key = find_key(gateway, write->keys[i]);
        if (key != NULL && key->value != NULL) {
            key->got_by = UINT64_MAX;
        }
        if (key != NULL && write->op == TCPSTORE_QUEUE_PUSH) {
            await_pop(key);
        }
    }
}

/* A write has no reply, so a read must go to the store behind any that is still on its way. */
static bool is_only_request(const struct forwarded_request *forwarded)
{
    return forwarded->client->requests.next == &forwarded->in_client;
}

bool shared_reads_send(struct forwarded_request *forwarded, Wire__Request *request,
                       const struct tcpstore_request *origin)
{
    struct gateway *gateway = forwarded->client->gateway;
    keep_in_order(forwarded);
    if (!tcpstore_has_reply((uint8_t)origin->op)) {
        note_write(gateway, origin);
    }
    if (origin->op == TCPSTORE_QUEUE_POP) {
        bool is_sent = forwarded_send(forwarded, request);
        promote_follower(find_key(gateway, origin->keys[0]));
        return is_sent;
    }
    bool may_fetch = origin->op == TCPSTORE_GET || origin->op == TCPSTORE_WAIT;
    if (!(may_fetch || origin->op == TCPSTORE_CHECK) || origin->key_count != 1 ||
        origin->keys[0].len == 0) {
        return forwarded_send(forwarded, request);
    }
    struct shared_key *key = find_key(gateway, origin->keys[0]);
    key = key == NULL && may_fetch ? add_key(gateway, origin->keys[0]) : key;
    if (key == NULL) {
        return forwarded_send(forwarded, request);
    }
    if (is_only_request(forwarded) && answer_locally(key, forwarded)) {
        return true;
    }
    if (!may_fetch || is_repeated(key, forwarded) ||
        (key->leader != NULL && !is_only_request(forwarded))) {
        note_read(key, forwarded);
        return forwarded_send(forwarded, request);
    }
    if (key->leader == NULL) {
        return lead(key, forwarded, request);
    }
    follow(key, forwarded);
    return true;
}

void shared_reads_note_reply(const struct forwarded_request *forwarded, const Wire__Reply *reply)
{
    struct shared_key *key = forwarded->key;
    if (key == NULL) {
        return;
    }
    if (reply->flag && reply->n_values == 0) {
        await_pop(key);
    }
    if (reply->read_epoch == 0 || reply->n_values != 1) {
        return;
    }
    struct shared_reads *reads = &key->gateway->shared_reads;
    reads->bytes -= bytes_of(key);
    blob_drop(key->value);
    key->value = blob_copy(reply->values[0].data, reply->values[0].len);
    key->term = link_read_lease(key->gateway->config.link)->term;
    reads->bytes += bytes_of(key);
}

void shared_reads_note_end(struct forwarded_request *forwarded)
{
    struct shared_key *key = forwarded->key;
    if (key != NULL && key->leader == forwarded) {
        struct shared_reads *reads = &key->gateway->shared_reads;
        key->leader = NULL;
        if (!key->awaits_pop) {
            dismiss_followers(key);
        }
        list_append(&reads->idle_keys, &key->in_idle);
        timer_start(&reads->clear, CLEAR_AFTER_MS);
    }
}

static void on_clear_due(evutil_socket_t fd, short what, void *reads)
{
    (void)fd;
    (void)what;
    free_idle_keys(reads, 0);
}

void shared_reads_init(struct gateway *gateway)
{
    struct shared_reads *reads = &gateway->shared_reads;
    struct hash_key seed = {0};
    random_fill(&seed, sizeof seed);
    table_init(&reads->by_key, &seed);
    list_init(&reads->idle_keys);
    evtimer_assign(&reads->clear, gateway->config.base, on_clear_due, reads);
}

void shared_reads_free(struct gateway *gateway)
{
    event_del(&gateway->shared_reads.clear);
    free_idle_keys(&gateway->shared_reads, 0);
    table_clear(&gateway->shared_reads.by_key);
}
