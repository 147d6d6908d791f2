/* Merges the node's arrivals at one collective into one request. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "link/arrival.h"
#include "run/gateway/native.h"
#include "run/store/requests.h"

enum {
    MERGE_MS = 1
};

struct arrival_batch {
    struct gateway *gateway;
    struct list in_gateway;
    struct list requests; /* In the order of the arrival's ranks. */
    struct arrivals arrivals;
    size_t expected;
    struct link_call *call; /* NULL while the batch still gathers arrivals. */
};

static void batch_free(struct arrival_batch *batch)
{
    list_remove(&batch->in_gateway);
    arrivals_free(&batch->arrivals);
    free(batch);
}

static void answer_all(struct arrival_batch *batch, struct blob *body)
{
    LIST_EACH (struct forwarded_request, forwarded, &batch->requests, in_batch) {
        native_answer(forwarded, body);
    }
    blob_drop(body);
    batch_free(batch);
}

static void answer_with_places(struct arrival_batch *batch, const Wire__Places *places)
{
    size_t count = MIN(places->n_groups, MIN(places->n_ranks, places->n_sizes));
    size_t i = 0;
    LIST_EACH (struct forwarded_request, forwarded, &batch->requests, in_batch) {
        Wire__Places own = WIRE__PLACES__INIT;
        if (i < count) {
            own.n_groups = own.n_ranks = own.n_sizes = 1;
            own.groups = &places->groups[i];
            own.ranks = &places->ranks[i];
            own.sizes = &places->sizes[i++];
        }
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.places = &own;
        bool noted =
            forwarded->client != NULL && group_ranks_add(native_of(forwarded->client), &own);
        struct blob *body = noted ? native_encode(&reply) : NULL;
        native_answer(forwarded, body);
        blob_drop(body);
    }
    batch_free(batch);
}

static void forward_singly(struct arrival_batch *batch)
{
    struct arena arena = {0};
    LIST_EACH (struct forwarded_request, forwarded, &batch->requests, in_batch) {
        Wire__Request *request = message_decode(
            &wire__request__descriptor, forwarded->encoded->data, forwarded->encoded->size, &arena);
        list_remove(&forwarded->in_batch);
        forwarded->batch = NULL;
        if (request != NULL && forwarded->client != NULL) {
            request->cancel = forwarded->cancelled;
            native_forward(forwarded, request);
        } else {
            native_answer(forwarded, NULL);
        }
    }
    arena_free(&arena);
    batch_free(batch);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct arrival_batch *batch = context;
    /*
     * These two errors change nothing at the store, and a single rank can cause either, say one
     * that has just died. So each arrival is tried again alone.
     */
    Wire__Code code = reply->error != NULL ? reply->error->code : WIRE__CODE__OK;
    if (code == WIRE__CODE__UNEVEN || code == WIRE__CODE__INVALID) {
        forward_singly(batch);
    } else if (reply->places != NULL) {
        answer_with_places(batch, reply->places);
    } else {
        answer_all(batch, native_encode(reply));
    }
}

/* Returns whether the batch still exists. */
static bool send_batch(struct arrival_batch *batch)
{
    if (!link_fits(batch->gateway->config.link, &batch->arrivals.request)) {
        forward_singly(batch);
        return false;
    }
    batch->call = link_send(batch->gateway->config.link, &batch->arrivals.request, on_reply, batch);
    if (batch->call == NULL) {
        answer_all(batch, NULL);
        return false;
    }
    arrivals_free(&batch->arrivals);
    return true;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct gateway *gateway = argument;
    uint64_t expiries = 0;
    gateway->merge_timer_set = read(fd, &expiries, sizeof expiries) < 0;
    LIST_EACH (struct arrival_batch, batch, &gateway->batches, in_gateway) {
        if (batch->call == NULL) {
            send_batch(batch);
        }
    }
}

/* The loop's own timers are too coarse for a millisecond. */
static bool set_timer(struct gateway *gateway)
{
    const struct itimerspec once = {.it_value = clock_timespec(MERGE_MS)};
    gateway->merge_timer_set =
        gateway->merge_timer_set ||
        timerfd_settime(event_get_fd(gateway->merge_timer), 0, &once, NULL) == 0;
    return gateway->merge_timer_set;
}

bool merge_init(struct gateway *gateway)
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    gateway->merge_timer =
        fd >= 0 ? event_new(gateway->config.base, fd, EV_READ | EV_PERSIST, on_timer, gateway)
                : NULL;
    if (fd >= 0 && gateway->merge_timer == NULL) {
        close(fd);
    }
    return gateway->merge_timer != NULL && event_add(gateway->merge_timer, NULL) == 0;
}

/* Counts this node's ranks in the group. For a stored group it assumes that all of them are in. */
static size_t count_local_members(const struct gateway *gateway, const Wire__Group *group)
{
    uint32_t count = gateway->config.processes * gateway->threads;
    struct ranks selection = ranks_view(group != NULL && group->id == 0 ? group->selection : NULL);
    if (selection.count == 0) {
        return count;
    }
    uint32_t first = gateway->config.joined->rank * gateway->threads;
    size_t members = 0;
    for (uint32_t i = 0; i < count; i++) {
        members += ranks_index(&selection, first + i) >= 0 ? 1 : 0;
    }
    return members;
}

static struct arrival_batch *batch_new(struct gateway *gateway, const Wire__Arrive *arrive)
{
    struct arrival_batch *batch = calloc(1, sizeof *batch);
    if (batch == NULL) {
        return NULL;
    }
    batch->gateway = gateway;
    batch->expected = count_local_members(gateway, arrive->group);
    list_init(&batch->requests);
    list_append(&gateway->batches, &batch->in_gateway);
    return batch;
}

/*
 * Finds a batch for the arrival. One of the same name that cannot take it is sent first, to keep
 * the order.
 */
static struct arrival_batch *find_batch(struct gateway *gateway, const Wire__Request *request,
                                        bool mergeable)
{
    LIST_EACH (struct arrival_batch, batch, &gateway->batches, in_gateway) {
        if (batch->call != NULL || !arrivals_match(&batch->arrivals, request)) {
            continue;
        }
        if (mergeable && arrivals_accept(&batch->arrivals, request)) {
            return batch;
        }
        send_batch(batch);
    }
    return NULL;
}

void merge_arrival(struct forwarded_request *forwarded, const Wire__Request *request)
{
    struct gateway *gateway = forwarded->client->gateway;
    const Wire__Arrive *arrive = request->arrive;
    bool mergeable = arrive->n_ranks == 1 && arrive->failure[0] == '\0' && !request->cancel;
    struct arrival_batch *batch = find_batch(gateway, request, mergeable);
    forwarded->encoded = mergeable ? message_encode(&request->base) : NULL;
    if (batch == NULL && forwarded->encoded != NULL) {
        batch = batch_new(gateway, arrive);
    }
    if (batch == NULL || forwarded->encoded == NULL) {
        native_forward(forwarded, request);
        return;
    }
    forwarded->batch = batch;
    forwarded->rank = (uint32_t)forwarded->client->rank;
    list_append(&batch->requests, &forwarded->in_batch);
    if (!arrivals_add(&batch->arrivals, request)) {
        forward_singly(batch);
    } else if (batch->arrivals.arrive.n_ranks >= batch->expected || !set_timer(gateway)) {
        send_batch(batch);
    }
}

void merge_cancel(struct forwarded_request *forwarded)
{
    struct arrival_batch *batch = forwarded->batch;
    forwarded->cancelled = true;
    if (batch->call != NULL || send_batch(batch)) {
        link_cancel_for(batch->call, forwarded->rank);
    }
}

void merge_free(struct gateway *gateway)
{
    LIST_EACH (struct arrival_batch, batch, &gateway->batches, in_gateway) {
        call_forget(&batch->call);
        answer_all(batch, NULL);
    }
    if (gateway->merge_timer != NULL) {
        int fd = event_get_fd(gateway->merge_timer);
        event_free(gateway->merge_timer);
        close(fd);
    }
}
