/* Muster's side: the SDK's connection core and mesh plan, and the gateway's merging of arrivals. */
#include <inttypes.h>

#include "link/arrival.h"
#include "link/link.h"
#include "tests/bench/crowd.h"

enum {
    RANKS_PER_HOST = 8
};

struct native {
    struct visitor visitor;
    struct link *link;
    uint64_t generation;
    bool greeted;
};

static struct native *native_of(struct visitor *visitor)
{
    return OWNER(visitor, struct native, visitor);
}

static void check(const Wire__Reply *reply)
{
    if (reply->error != NULL) {
        die("%s", reply->error->message);
    }
}

static void on_done(void *context, const Wire__Reply *reply)
{
    check(reply);
    visitor_done(context);
}

static void ask(struct visitor *visitor, Wire__Request *request, link_reply_handler *handler)
{
    request->generation = native_of(visitor)->generation;
    request->timeout_ms = visitor->crowd->options->timeout_ms;
    or_die(link_send(native_of(visitor)->link, request, handler, visitor));
    visitor->crowd->round_trips++;
}

/* Room for the arrays that one rank's arrival points to. */
struct contribution {
    ProtobufCBinaryData payloads[MOST_PARTS];
    uint32_t offers[MOST_PARTS], wants[MOST_PARTS];
    uint8_t ids[MOST_PARTS][ID_SIZE];
};

typedef void contributor(const struct workload *workload, uint32_t rank, Wire__Arrive *arrive,
                         struct contribution *room);

/* Each rank makes its own arrival, as a worker would, and the connection sends them as one. */
static void arrive(struct visitor *visitor, Wire__Arrive__Kind kind, contributor *contribute,
                   link_reply_handler *handler)
{
    struct arrivals merged = {0};
    for (uint32_t rank = visitor->first; rank < visitor->first + visitor->count; rank++) {
        struct contribution room;
        Wire__Arrive own = WIRE__ARRIVE__INIT;
        own.kind = kind;
        own.name = wire_string(visitor->crowd->options->work);
        own.n_ranks = 1;
        own.ranks = &rank;
        if (contribute != NULL) {
            contribute(&visitor->crowd->workload, rank, &own, &room);
        }
        if (visitor->count == 1) {
            ask(visitor, REQUEST(ARRIVE, arrive, &own), handler);
            return;
        }
        if (!arrivals_add(&merged, REQUEST(ARRIVE, arrive, &own))) {
            die("out of memory");
        }
    }
    ask(visitor, &merged.request, handler);
    arrivals_free(&merged);
}

static void contribute_mesh(const struct workload *workload, uint32_t rank, Wire__Arrive *arrive,
                            struct contribution *room)
{
    struct mesh_part parts[MOST_PARTS];
    arrive->terms = wire_string(muster_layout_shape(workload->layout));
    arrive->offers = room->offers;
    arrive->payloads = room->payloads;
    arrive->wants = room->wants;
    arrive->n_wants = workload_parts(workload, rank, parts);
    for (size_t i = 0; i < arrive->n_wants; i++) {
        room->wants[i] = parts[i].slot;
        if (parts[i].rank == 0) {
            workload_id(parts[i].slot, room->ids[i]);
            room->offers[arrive->n_offers++] = parts[i].slot;
            room->payloads[arrive->n_payloads++] = wire_bytes(room->ids[i], ID_SIZE);
        }
    }
}

static void on_mesh(void *context, const Wire__Reply *reply)
{
    struct visitor *visitor = context;
    check(reply);
    for (size_t i = 0; i < MIN(reply->n_slots, reply->n_values); i++) {
        workload_check_id(reply->slots[i], reply->values[i].data, reply->values[i].len);
    }
    for (uint32_t rank = visitor->first; rank < visitor->first + visitor->count; rank++) {
        struct mesh_part parts[MOST_PARTS];
        for (size_t i = workload_parts(&visitor->crowd->workload, rank, parts); i-- > 0;) {
            if (reply_slot(reply, parts[i].slot) == NULL) {
                die("rank %u got no id for slot %u", rank, parts[i].slot);
            }
        }
    }
    visitor_done(visitor);
}

static void split(struct visitor *visitor);

static void on_joined(void *context, const Wire__Reply *reply)
{
    struct visitor *visitor = context;
    check(reply);
    if (reply->joined->rank != visitor->first ||
        reply->joined->world_size != visitor->crowd->options->ranks) {
        die("the store gave rank %u to what should be rank %u", reply->joined->rank,
            visitor->first);
    }
    native_of(visitor)->generation = reply->joined->generation;
    if (visitor->crowd->workload.layout != NULL) {
        arrive(visitor, WIRE__ARRIVE__KIND__MESH, contribute_mesh, on_mesh);
    } else if (strcmp(visitor->crowd->options->work, "collapse") == 0) {
        split(visitor);
    } else {
        visitor_done(visitor);
    }
}

static void on_welcome(void *owner, const Wire__Welcome *welcome)
{
    (void)welcome;
    struct native *native = owner;
    if (!native->greeted) {
        native->greeted = true;
        visitor_greeted(&native->visitor);
    }
}

/* No rank is pinned: the store must sort the hosts to give each its place. */
static void join(struct visitor *visitor)
{
    static const struct link_handlers HANDLERS = {.welcomed = on_welcome};
    const struct options *options = visitor->crowd->options;
    struct phrase job =
        phrase_of("bench-%08" PRIx32 "-%u", (uint32_t)visitor->crowd->nonce, visitor->job);
    const struct link_config config = {.addr = options->addr,
                                       .job = options->job != NULL ? options->job : job.chars,
                                       .credentials = options->credentials,
                                       .lease_ms = options->lease_ms};
    muster_error error;
    if (link_new(visitor->crowd->base, &config, &HANDLERS, visitor, &native_of(visitor)->link,
                 &error) != MUSTER_OK) {
        die("%s", error.message);
    }
    struct phrase host = phrase_of("node%u", visitor->first / RANKS_PER_HOST);
    Wire__Index local_rank = WIRE__INDEX__INIT;
    local_rank.value = visitor->first % RANKS_PER_HOST;
    Wire__Join message = WIRE__JOIN__INIT;
    message.host = host.chars;
    message.count = visitor->count;
    message.world_size = options->ranks;
    message.local_rank = &local_rank;
    ask(visitor, REQUEST(JOIN, join, &message), on_joined);
}

static void barrier(struct visitor *visitor)
{
    arrive(visitor, WIRE__ARRIVE__KIND__BARRIER, NULL, on_done);
}

static void contribute_data(const struct workload *workload, uint32_t rank, Wire__Arrive *arrive,
                            struct contribution *room)
{
    room->payloads[0] =
        wire_bytes(workload->gathered + (size_t)rank * GATHERED_SIZE, GATHERED_SIZE);
    arrive->n_payloads = 1;
    arrive->payloads = room->payloads;
}

static void on_gathered(void *context, const Wire__Reply *reply)
{
    const struct workload *workload = &((struct visitor *)context)->crowd->workload;
    check(reply);
    if (reply->n_sizes != 0 ||
        !wire_bytes_equal(
            reply->data, wire_bytes(workload->gathered, (size_t)workload->ranks * GATHERED_SIZE))) {
        die("the allgather came back wrong");
    }
    visitor_done(context);
}

static void allgather(struct visitor *visitor)
{
    arrive(visitor, WIRE__ARRIVE__KIND__ALLGATHER, contribute_data, on_gathered);
}

static void contribute_vote(const struct workload *workload, uint32_t rank, Wire__Arrive *arrive,
                            struct contribution *room)
{
    (void)room;
    arrive->n_colors = arrive->n_keys = 1;
    arrive->colors = &workload->votes[rank].color;
    arrive->keys = &workload->votes[rank].key;
}

static void on_placed(void *context, const Wire__Reply *reply)
{
    struct visitor *visitor = context;
    check(reply);
    if (reply->places->n_ranks != visitor->count || reply->places->n_sizes != visitor->count) {
        die("the split has not one place for each rank");
    }
    for (uint32_t i = 0; i < visitor->count; i++) {
        workload_check_place(&visitor->crowd->workload, visitor->first + i,
                             (struct place){reply->places->ranks[i], reply->places->sizes[i]});
    }
    visitor_done(visitor);
}

static void split(struct visitor *visitor)
{
    arrive(visitor, WIRE__ARRIVE__KIND__SPLIT, contribute_vote, on_placed);
}

static void on_sum(void *context, const Wire__Reply *reply)
{
    ((struct visitor *)context)->crowd->sum += (uint64_t)reply->number;
    on_done(context, reply);
}

static void add(struct visitor *visitor)
{
    Wire__Add message = WIRE__ADD__INIT;
    message.key = wire_bytes("counter", strlen("counter"));
    message.amount = 1;
    ask(visitor, REQUEST(ADD, add, &message), on_sum);
}

static void depart(struct visitor *visitor, Wire__Leave__Kind kind)
{
    Wire__Leave message = WIRE__LEAVE__INIT;
    message.kind = kind;
    message.all = true;
    ask(visitor, REQUEST(LEAVE, leave, &message), on_done);
}

static void leave(struct visitor *visitor)
{
    depart(visitor, WIRE__LEAVE__KIND__DONE);
}

static void fail(struct visitor *visitor)
{
    depart(visitor, WIRE__LEAVE__KIND__FAILED);
}

static void close_link(struct visitor *visitor)
{
    link_free(native_of(visitor)->link);
    visitor_done(visitor);
}

static struct stream_counts counts(const struct visitor *visitor)
{
    return link_counts(((const struct native *)visitor)->link);
}

#define DRIVER(work, shares, round)                                                                \
    {                                                                                              \
        "muster", work, sizeof(struct native), shares, join, round, leave, close_link, counts      \
    }

const struct driver NATIVE_DRIVERS[] = {
    DRIVER("bringup", true, NULL),
    DRIVER("barrier", true, barrier),
    DRIVER("allgather", true, allgather),
    DRIVER("split", true, split),
    DRIVER("add", false, add),
    {"muster", "collapse", sizeof(struct native), true, join, fail, visitor_done, close_link,
     counts},
    {0},
};
