/*
 * TCPStore's side of each piece of work, as PyTorch does it and by its cheapest sequence. Like
 * PyTorch's own client, it sends requests that have no reply without waiting, and awaits every
 * other. It expects a fresh server for each run.
 */
#include "proto/tcpstore.h"

#include <unistd.h>

#include "base/array.h"
#include "proto/message.h"
#include "tests/bench/raw.h"

enum {
    NUMBER_SIZE = sizeof(int64_t),
    GLOO_VALUE_SIZE = 150,
    GLOO_BYTES_PER_RANK = 8
};

static void write_to_stream(void *stream, const void *data, size_t size)
{
    stream_write(stream, data, size);
}

static void send_request(struct raw *raw, struct tcpstore_request request)
{
    tcpstore_write_request(&request, write_to_stream, raw->stream);
}

static void send_keyed(struct raw *raw, enum tcpstore_op op, const char *name,
                       ProtobufCBinaryData value, int64_t number)
{
    ProtobufCBinaryData key = wire_bytes(name, strlen(name));
    send_request(raw,
                 (struct tcpstore_request){
                     .op = op, .key_count = 1, .keys = &key, .values = &value, .number = number});
}

static void ask_about(struct raw *raw, enum tcpstore_op op, const char *name, int64_t number,
                      size_t reply_size, raw_handler *handler)
{
    send_keyed(raw, op, name, wire_bytes(NULL, 0), number);
    raw_expect(raw, reply_size, handler);
}

static void check_released(const uint8_t *reply)
{
    if (reply[0] != 0) {
        die("a wait was cancelled");
    }
}

static void on_released(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_released(reply);
    visitor_done(&raw->visitor);
}

static void enter_barrier(struct raw *raw, raw_handler *handler)
{
    const struct crowd *crowd = raw->visitor.crowd;
    ask_about(raw, TCPSTORE_BARRIER, PHRASE("/barrier/%u", crowd->round), crowd->options->ranks, 1,
              handler);
}

static void barrier(struct visitor *visitor)
{
    enter_barrier(raw_of(visitor), on_released);
}

static void greet(struct visitor *visitor, raw_handler *handler)
{
    struct raw *raw = raw_connect(visitor);
    send_request(raw, (struct tcpstore_request){.op = TCPSTORE_VALIDATE, .number = TCPSTORE_MAGIC});
    send_request(raw, (struct tcpstore_request){.op = TCPSTORE_PING, .number = getpid()});
    raw_expect(raw, sizeof(uint32_t), handler);
}

static void on_greeted(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    visitor_greeted(&raw->visitor);
    visitor_done(&raw->visitor);
}

static void enter(struct visitor *visitor)
{
    greet(visitor, on_greeted);
}

/* --- Bring-up: ADD, a SET by each leader or WAIT and GET by the others for each id, BARRIER. */

static uint32_t current_slot(const struct raw *raw)
{
    struct mesh_part parts[MOST_PARTS];
    workload_parts(&raw->visitor.crowd->workload, raw->visitor.first, parts);
    return parts[raw->step].slot;
}

static void fetch_next_id(struct raw *raw);

static void on_id(struct raw *raw, const uint8_t *reply, size_t size)
{
    workload_check_id(current_slot(raw), reply + NUMBER_SIZE, size - NUMBER_SIZE);
    raw->step++;
    fetch_next_id(raw);
}

static void on_id_ready(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_released(reply);
    ask_about(raw, TCPSTORE_GET, PHRASE("/id/%u", current_slot(raw)), 0, NUMBER_SIZE + ID_SIZE,
              on_id);
}

static void fetch_next_id(struct raw *raw)
{
    struct mesh_part parts[MOST_PARTS];
    size_t count = workload_parts(&raw->visitor.crowd->workload, raw->visitor.first, parts);
    while (raw->step < count && parts[raw->step].rank == 0) {
        raw->step++;
    }
    if (raw->step < count) {
        ask_about(raw, TCPSTORE_WAIT, PHRASE("/id/%u", parts[raw->step].slot), 0, 1, on_id_ready);
    } else {
        enter_barrier(raw, on_released);
    }
}

static void publish_ids(struct raw *raw)
{
    struct mesh_part parts[MOST_PARTS];
    for (size_t i = workload_parts(&raw->visitor.crowd->workload, raw->visitor.first, parts);
         i-- > 0;) {
        uint8_t id[ID_SIZE];
        if (parts[i].rank == 0) {
            workload_id(parts[i].slot, id);
            send_keyed(raw, TCPSTORE_SET, PHRASE("/id/%u", parts[i].slot),
                       wire_bytes(id, sizeof id), 0);
        }
    }
}

static void fetch_ids_singly(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    publish_ids(raw);
    fetch_next_id(raw);
}

static void count_in(struct raw *raw, raw_handler *handler)
{
    visitor_greeted(&raw->visitor);
    ask_about(raw, TCPSTORE_ADD, "init/", 1, NUMBER_SIZE, handler);
}

static void on_greeted_for_bringup(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    count_in(raw, fetch_ids_singly);
}

static void bring_up(struct visitor *visitor)
{
    greet(visitor, on_greeted_for_bringup);
}

/* --- The leanest bring-up has one WAIT and one MULTI_GET for all the ids, so five round trips. */

/* Those of the ids that other ranks make. */
static size_t wanted_slots(const struct raw *raw, uint32_t slots[MOST_PARTS])
{
    struct mesh_part parts[MOST_PARTS];
    size_t count = workload_parts(&raw->visitor.crowd->workload, raw->visitor.first, parts);
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].rank != 0) {
            slots[wanted++] = parts[i].slot;
        }
    }
    return wanted;
}

/* Returns how many it asked about. With none it sends nothing. */
static size_t send_about_ids(struct raw *raw, enum tcpstore_op op)
{
    uint32_t slots[MOST_PARTS];
    struct phrase names[MOST_PARTS];
    ProtobufCBinaryData keys[MOST_PARTS];
    size_t count = wanted_slots(raw, slots);
    for (size_t i = 0; i < count; i++) {
        names[i] = phrase_of("/id/%u", slots[i]);
        keys[i] = wire_bytes(names[i].chars, strlen(names[i].chars));
    }
    if (count > 0) {
        send_request(raw, (struct tcpstore_request){.op = op, .key_count = count, .keys = keys});
    }
    return count;
}

static void on_all_ids(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    uint32_t slots[MOST_PARTS];
    for (size_t i = wanted_slots(raw, slots); i-- > 0;) {
        workload_check_id(slots[i], reply + i * (NUMBER_SIZE + ID_SIZE) + NUMBER_SIZE, ID_SIZE);
    }
    enter_barrier(raw, on_released);
}

static void on_all_ids_ready(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_released(reply);
    raw_expect(raw, send_about_ids(raw, TCPSTORE_MULTI_GET) * (NUMBER_SIZE + ID_SIZE), on_all_ids);
}

static void fetch_ids_together(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    publish_ids(raw);
    if (send_about_ids(raw, TCPSTORE_WAIT) > 0) {
        raw_expect(raw, 1, on_all_ids_ready);
    } else {
        enter_barrier(raw, on_released);
    }
}

static void on_greeted_for_lean_bringup(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    count_in(raw, fetch_ids_together);
}

static void bring_up_leanly(struct visitor *visitor)
{
    greet(visitor, on_greeted_for_lean_bringup);
}

/* --- gloo's start-up: SET one's own address, then WAIT, WAIT and GET for every rank's. */

static size_t address_size(const struct raw *raw)
{
    return GLOO_VALUE_SIZE + (size_t)GLOO_BYTES_PER_RANK * raw->visitor.crowd->options->ranks;
}

static void continue_gloo(struct raw *raw, const uint8_t *reply, size_t size)
{
    enum {
        STEPS_PER_RANK = 3
    };
    if (raw->step > 0 && raw->step % STEPS_PER_RANK == 0) {
        workload_check_id(raw->step / STEPS_PER_RANK - 1, reply + size - ID_SIZE, ID_SIZE);
    }
    uint32_t peer = raw->step / STEPS_PER_RANK;
    bool gets = ++raw->step % STEPS_PER_RANK == 0;
    if (peer == raw->visitor.crowd->options->ranks) {
        visitor_done(&raw->visitor);
    } else {
        ask_about(raw, gets ? TCPSTORE_GET : TCPSTORE_WAIT,
                  PHRASE("/default_pg/0//cpu//0/%u", peer), 0,
                  gets ? NUMBER_SIZE + address_size(raw) : 1, continue_gloo);
    }
}

static void publish_address(struct raw *raw, const uint8_t *reply, size_t size)
{
    uint8_t *address = or_die(calloc(1, address_size(raw)));
    workload_id(raw->visitor.first, address + address_size(raw) - ID_SIZE);
    send_keyed(raw, TCPSTORE_SET, PHRASE("/default_pg/0//cpu//0/%u", raw->visitor.first),
               wire_bytes(address, address_size(raw)), 0);
    free(address);
    continue_gloo(raw, reply, size);
}

static void on_greeted_for_gloo(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)reply;
    (void)size;
    count_in(raw, publish_address);
}

static void start_gloo(struct visitor *visitor)
{
    greet(visitor, on_greeted_for_gloo);
}

/*
 * --- Allgather, and a split computed from one, in two ways. PyTorch's own utilities give each
 * rank a key: SET, BARRIER, MULTI_GET. Cheaper is one key for all: APPEND, BARRIER, GET.
 */

static ProtobufCBinaryData item_of(const struct workload *workload, uint32_t rank)
{
    return workload->gathered != NULL
               ? wire_bytes(workload->gathered + (size_t)rank * GATHERED_SIZE, GATHERED_SIZE)
               : wire_bytes(&workload->votes[rank], sizeof(struct vote));
}

/* Puts the items in order, and checks the result. Each follows `header` bytes that may name its
 * rank. */
static void finish_gathering(struct raw *raw, const uint8_t *items, size_t header, bool named)
{
    static uint8_t *ordered;
    const struct workload *workload = &raw->visitor.crowd->workload;
    size_t size = item_of(workload, 0).len;
    ordered = ordered != NULL ? ordered : or_die(calloc(workload->ranks, size));
    for (uint32_t i = 0; i < workload->ranks; i++, items += header + size) {
        uint32_t rank = i;
        if (named) {
            memcpy(&rank, items, sizeof rank);
        }
        memcpy(ordered + MIN(rank, workload->ranks - 1) * size, items + header, size);
    }
    if (workload->gathered == NULL) {
        workload_check_place(workload, raw->visitor.first,
                             workload_place((void *)ordered, workload->ranks, raw->visitor.first));
    } else if (memcmp(ordered, workload->gathered, workload->ranks * size) != 0) {
        die("the allgather came back wrong");
    }
    visitor_done(&raw->visitor);
}

static void on_all_keys(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    finish_gathering(raw, reply, NUMBER_SIZE, false);
}

struct buffer {
    uint8_t *bytes;
    size_t size, capacity;
};

static void write_to_buffer(void *context, const void *data, size_t size)
{
    struct buffer *buffer = context;
    if (!ARRAY_RESERVE(buffer->bytes, buffer->capacity, buffer->size + size)) {
        die("out of memory");
    }
    memcpy(buffer->bytes + buffer->size, data, size);
    buffer->size += size;
}

/* Every rank sends the same long request, so the load generator encodes it once. */
static const struct buffer *multi_get(uint32_t ranks)
{
    static struct buffer request;
    if (request.size == 0) {
        struct arena arena = {0};
        ProtobufCBinaryData *keys = or_die(arena_alloc(&arena, ranks * sizeof *keys));
        for (uint32_t rank = 0; rank < ranks; rank++) {
            const char *key = or_die(arena_string(&arena, PHRASE("/item/%u", rank)));
            keys[rank] = wire_bytes(key, strlen(key));
        }
        tcpstore_write_request(
            &(struct tcpstore_request){.op = TCPSTORE_MULTI_GET, .key_count = ranks, .keys = keys},
            write_to_buffer, &request);
        arena_free(&arena);
    }
    return &request;
}

static void get_all_keys(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_released(reply);
    const struct workload *workload = &raw->visitor.crowd->workload;
    const struct buffer *request = multi_get(workload->ranks);
    stream_write(raw->stream, request->bytes, request->size);
    raw_expect(raw, workload->ranks * (NUMBER_SIZE + item_of(workload, 0).len), on_all_keys);
}

static void gather_by_keys(struct visitor *visitor)
{
    struct raw *raw = raw_of(visitor);
    send_keyed(raw, TCPSTORE_SET, PHRASE("/item/%u", visitor->first),
               item_of(&visitor->crowd->workload, visitor->first), 0);
    enter_barrier(raw, get_all_keys);
}

static void on_appended(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    finish_gathering(raw, reply + NUMBER_SIZE, sizeof(uint32_t), true);
}

static void get_appended(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_released(reply);
    const struct workload *workload = &raw->visitor.crowd->workload;
    ask_about(raw, TCPSTORE_GET, PHRASE("/items/%u", raw->visitor.crowd->round), 0,
              NUMBER_SIZE + workload->ranks * (sizeof(uint32_t) + item_of(workload, 0).len),
              on_appended);
}

static void gather_by_appending(struct visitor *visitor)
{
    struct raw *raw = raw_of(visitor);
    ProtobufCBinaryData item = item_of(&visitor->crowd->workload, visitor->first);
    uint8_t named[sizeof(uint32_t) + GATHERED_SIZE];
    memcpy(mempcpy(named, &visitor->first, sizeof(uint32_t)), item.data, item.len);
    send_keyed(raw, TCPSTORE_APPEND, PHRASE("/items/%u", visitor->crowd->round),
               wire_bytes(named, sizeof(uint32_t) + item.len), 0);
    enter_barrier(raw, get_appended);
}

/* --- Add */

static void on_sum(struct raw *raw, const uint8_t *reply, size_t size)
{
    uint64_t sum = 0;
    memcpy(&sum, reply, size);
    raw->visitor.crowd->sum += sum;
    visitor_done(&raw->visitor);
}

static void add(struct visitor *visitor)
{
    ask_about(raw_of(visitor), TCPSTORE_ADD, "/counter", 1, NUMBER_SIZE, on_sum);
}

const struct driver TCPSTORE_DRIVERS[] = {
    RAW_DRIVER("tcpstore", "bringup", bring_up, NULL),
    RAW_DRIVER("tcpstore", "gloo", start_gloo, NULL),
    RAW_DRIVER("tcpstore", "barrier", enter, barrier),
    RAW_DRIVER("tcpstore", "add", enter, add),
    RAW_DRIVER("tcpstore", "allgather", enter, gather_by_keys),
    RAW_DRIVER("tcpstore", "split", enter, gather_by_keys),
    RAW_DRIVER("tcpstore-lean", "bringup", bring_up_leanly, NULL),
    RAW_DRIVER("tcpstore-append", "allgather", enter, gather_by_appending),
    RAW_DRIVER("tcpstore-append", "split", enter, gather_by_appending),
    {0},
};
