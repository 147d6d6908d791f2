#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "link/arrival.h"
#include "run/relay/state.h"

enum {
    MERGE_MS = 1
};

struct batch {
    struct relay *relay;
    struct list in_relay;
    struct list errands; /* In the order of the arrival's ranks. */
    struct arrivals arrivals;
    size_t expected;
    struct link_call *call; /* NULL while it gathers. */
};

static void batch_free(struct batch *batch)
{
    list_remove(&batch->in_relay);
    arrivals_free(&batch->arrivals);
    free(batch);
}

static void answer_all(struct batch *batch, struct blob *body)
{
    LIST_EACH (struct errand, errand, &batch->errands, in_batch) {
        errand_answer(errand, body);
    }
    blob_drop(body);
    batch_free(batch);
}

static void answer_with_places(struct batch *batch, const Wire__Places *places)
{
    size_t count = MIN(places->n_groups, MIN(places->n_ranks, places->n_sizes));
    size_t i = 0;
    LIST_EACH (struct errand, errand, &batch->errands, in_batch) {
        Wire__Places own = WIRE__PLACES__INIT;
        if (i < count) {
            own.n_groups = own.n_ranks = own.n_sizes = 1;
            own.groups = &places->groups[i];
            own.ranks = &places->ranks[i];
            own.sizes = &places->sizes[i++];
        }
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.places = &own;
        bool noted = errand->worker != NULL && places_note(errand->worker, &own);
        struct blob *body = noted ? relay_encode(&reply) : NULL;
        errand_answer(errand, body);
        blob_drop(body);
    }
    batch_free(batch);
}

static void forward_singly(struct batch *batch)
{
    struct arena arena = {0};
    LIST_EACH (struct errand, errand, &batch->errands, in_batch) {
        Wire__Request *request = message_decode(&wire__request__descriptor, errand->request->data,
                                                errand->request->size, &arena);
        list_remove(&errand->in_batch);
        errand->batch = NULL;
        if (request != NULL && errand->worker != NULL) {
            request->cancel = errand->cancelled;
            errand_forward(errand, request);
        } else {
            errand_answer(errand, NULL);
        }
    }
    arena_free(&arena);
    batch_free(batch);
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct batch *batch = context;
    /* Both leave the store unchanged. One rank, say one that has just died, can earn either. */
    Wire__Code code = reply->error != NULL ? reply->error->code : WIRE__CODE__OK;
    if (code == WIRE__CODE__UNEVEN || code == WIRE__CODE__INVALID) {
        forward_singly(batch);
    } else if (reply->places != NULL) {
        answer_with_places(batch, reply->places);
    } else {
        answer_all(batch, relay_encode(reply));
    }
}

/* Returns whether the batch still exists. */
static bool send_batch(struct batch *batch)
{
    if (!link_fits(batch->relay->link, &batch->arrivals.request)) {
        forward_singly(batch);
        return false;
    }
    batch->call = link_send(batch->relay->link, &batch->arrivals.request, on_reply, batch);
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
    struct relay *relay = argument;
    uint64_t expiries = 0;
    relay->merge_timer_set = read(fd, &expiries, sizeof expiries) < 0;
    LIST_EACH (struct batch, batch, &relay->batches, in_relay) {
        if (batch->call == NULL) {
            send_batch(batch);
        }
    }
}

/* The loop's own timers are too coarse for a millisecond. */
static bool set_timer(struct relay *relay)
{
    const struct itimerspec once = {.it_value = clock_timespec(MERGE_MS)};
    relay->merge_timer_set = relay->merge_timer_set ||
                             timerfd_settime(event_get_fd(relay->merge_timer), 0, &once, NULL) == 0;
    return relay->merge_timer_set;
}

bool merge_init(struct relay *relay)
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    relay->merge_timer =
        fd >= 0 ? event_new(relay->base, fd, EV_READ | EV_PERSIST, on_timer, relay) : NULL;
    if (fd >= 0 && relay->merge_timer == NULL) {
        close(fd);
    }
    return relay->merge_timer != NULL && event_add(relay->merge_timer, NULL) == 0;
}

/* How many of this node's ranks the group has. For a stored group, at most all of them. */
static size_t count_local_members(const struct relay *relay, const Wire__Group *group)
{
    uint32_t count = relay->processes * relay->threads;
    struct ranks selection;
    if (group == NULL || group->id != 0 ||
        !ranks_from_wire(group->selection, INT32_MAX, &selection) || selection.count == 0) {
        return count;
    }
    size_t members = 0;
    for (uint32_t i = 0; i < count; i++) {
        members += ranks_index(&selection, relay->first * relay->threads + i) >= 0 ? 1 : 0;
    }
    return members;
}

static struct batch *batch_new(struct relay *relay, const Wire__Arrive *arrive)
{
    struct batch *batch = calloc(1, sizeof *batch);
    if (batch == NULL) {
        return NULL;
    }
    batch->relay = relay;
    batch->expected = count_local_members(relay, arrive->group);
    list_init(&batch->errands);
    list_append(&relay->batches, &batch->in_relay);
    return batch;
}

/* A batch under the same name that cannot take the arrival leaves first, to keep their order. */
static struct batch *find_batch(struct relay *relay, const Wire__Request *request, bool mergeable)
{
    LIST_EACH (struct batch, batch, &relay->batches, in_relay) {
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

void merge_arrival(struct errand *errand, const Wire__Request *request)
{
    struct relay *relay = errand->worker->relay;
    const Wire__Arrive *arrive = request->arrive;
    bool mergeable = arrive->n_ranks == 1 && arrive->failure[0] == '\0' && !request->cancel;
    struct batch *batch = find_batch(relay, request, mergeable);
    errand->request = mergeable ? message_encode(&request->base) : NULL;
    if (batch == NULL && errand->request != NULL) {
        batch = batch_new(relay, arrive);
    }
    if (batch == NULL || errand->request == NULL) {
        errand_forward(errand, request);
        return;
    }
    errand->batch = batch;
    list_append(&batch->errands, &errand->in_batch);
    if (!arrivals_add(&batch->arrivals, request)) {
        forward_singly(batch);
    } else if (batch->arrivals.arrive.n_ranks >= batch->expected || !set_timer(relay)) {
        send_batch(batch);
    }
}

void merge_cancel(struct errand *errand)
{
    struct batch *batch = errand->batch;
    errand->cancelled = true;
    if (batch->call != NULL || send_batch(batch)) {
        link_cancel_for(batch->call, errand->rank);
    }
}

void merge_free(struct relay *relay)
{
    LIST_EACH (struct batch, batch, &relay->batches, in_relay) {
        if (batch->call != NULL) {
            link_forget(batch->call);
        }
        answer_all(batch, NULL);
    }
    if (relay->merge_timer != NULL) {
        int fd = event_get_fd(relay->merge_timer);
        event_free(relay->merge_timer);
        close(fd);
    }
}
