/* A stand-in for what musterd does around the core: connections, commits, and going down. */
#include <assert.h>

#include "proto/stream.h"
#include "tests/sim/launchers/world.h"

struct connection {
    struct list in_store;
    struct peer peer;
    struct stream *stream; /* NULL for an operator's. */
    struct frame_reader reader;
    bool sent_magic;
};

static struct {
    struct core *core; /* NULL while it is down. */
    struct standin_journal journal;
    struct list connections;
    struct arena arena;
    uint64_t behind_ms; /* Its clock starts anew, and skips stalls. */
    uint32_t full_ms;   /* After its next start. */
    bool is_committing;
    struct batch batch;
    struct event boot, commit, wake, thaw;
} store;

static host *const HOME = &world.hosts[STORE_HOST];

static void hang_up(struct connection *connection)
{
    core_disconnect(store.core, &connection->peer);
    stream_free(connection->stream);
    frame_reader_reset(&connection->reader);
    list_remove(&connection->in_store);
    free(connection);
}

static void send_replies(void)
{
    for (struct core_reply sent; core_next_reply(store.core, &sent); blob_drop(sent.body)) {
        struct connection *connection = OWNER(sent.peer, struct connection, peer);
        if (sent.body != NULL && connection->stream != NULL) {
            if (!connection->sent_magic) {
                stream_write(connection->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
            }
            connection->sent_magic = true;
            Wire__Reply head = WIRE__REPLY__INIT;
            head.id = sent.id;
            stream_write_frame(connection->stream, &head.base, sent.body);
        }
        if (sent.last) {
            hang_up(connection);
        }
    }
}

static void advance(void)
{
    core_advance(store.core, world.now_ms - store.behind_ms);
}

static void on_commit(void *unused);
static void on_wake(void *unused);

static void finish_turn(void)
{
    if (core_wants_commit(store.core)) {
        store.is_committing = core_seal(store.core, &store.batch);
        assert(store.is_committing);
        check_sealed(store.core);
        loop_after(&store.commit, HOME, pick(chance(99) ? 8 : 2000), on_commit, NULL);
    }
    send_replies();
    uint64_t due_ms = core_next_deadline(store.core);
    if (due_ms != UINT64_MAX) {
        loop_after(&store.wake, HOME, MAX(due_ms + store.behind_ms, world.now_ms) - world.now_ms,
                   on_wake, NULL);
    }
}

static void on_wake(void *unused)
{
    (void)unused;
    advance();
    core_end_turn(store.core);
    finish_turn();
}

static void on_commit(void *unused)
{
    (void)unused;
    standin_journal_commit(&store.journal, &store.batch);
    check_committed();
    batch_free(&store.batch);
    store.is_committing = false;
    core_committed(store.core);
    if (!core_wants_commit(store.core) && chance(5)) {
        CHECK(JOURNAL, standin_journal_compare(&store.journal, store.core) == NULL);
    }
    advance();
    finish_turn();
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct connection *connection = owner;
    struct frame input = {data, size};
    advance();
    while (input.size > 0) {
        void *request = NULL;
        bool readable = message_read(&connection->reader, &input, &wire__request__descriptor,
                                     &store.arena, &request);
        assert(readable);
        if (request != NULL) {
            core_receive(store.core, &connection->peer, request);
        }
        arena_reset(&store.arena);
    }
    finish_turn();
}

static void on_closed(void *connection, int error)
{
    (void)error;
    advance();
    hang_up(connection);
    finish_turn();
}

static struct connection *connection_new(void)
{
    struct connection *connection = malloc(sizeof *connection);
    assert(connection != NULL);
    *connection = (struct connection){.reader.max_size = INT32_MAX};
    list_append(&store.connections, &connection->in_store);
    return connection;
}

static void on_accepted(void *unused, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    (void)unused;
    struct connection *connection = connection_new();
    connection->stream = stream_new(HOME, fd, &HANDLERS, connection);
}

static void on_report(void *unused, bool bad_news, const char *message)
{
    (void)unused;
    (void)bad_news;
    trace("store: %s", message);
}

static void on_thaw(void *unused)
{
    (void)unused;
    advance();
    core_freeze(store.core, NULL);
    finish_turn();
}

static void on_boot(void *unused)
{
    (void)unused;
    struct core_config config = {.seed = {{world.seed, world.now_ms}},
                                 .limits = CORE_DEFAULT_LIMITS,
                                 .durability = CORE_DURABLE,
                                 .report = world.verbose ? on_report : NULL};
    store.behind_ms = world.now_ms - 1;
    store.core = core_new(&config, 1);
    assert(store.core != NULL);
    struct text why;
    if (!core_load(store.core, standin_journal_records(&store.journal), &why)) {
        world_fail(CHECK_JOURNAL, why.chars, __FILE__, __LINE__);
    }
    if (store.full_ms > 0) {
        core_freeze(store.core, "the disk is full");
        loop_after(&store.thaw, HOME, store.full_ms, on_thaw, NULL);
    }
    HOME->accepted = on_accepted;
    finish_turn();
}

void store_boot(void)
{
    list_init(&store.connections);
    store.full_ms = 0;
    on_boot(NULL);
}

static void stop(void)
{
    HOME->accepted = NULL;
    LIST_EACH (struct connection, connection, &store.connections, in_store) {
        hang_up(connection);
    }
    core_free(store.core);
    store.core = NULL;
    store.is_committing = false;
    batch_free(&store.batch);
    event_del(&store.commit);
    event_del(&store.wake);
    event_del(&store.thaw);
}

/* The batch on its way gets to the journal or does not. */
void store_restart(uint32_t down_ms, uint32_t full_ms)
{
    if (store.is_committing && chance(50)) {
        standin_journal_commit(&store.journal, &store.batch);
        check_committed();
    }
    stop();
    store.full_ms = full_ms;
    loop_after(&store.boot, HOME, down_ms, on_boot, NULL);
}

void store_stall(uint32_t ms)
{
    if (store.core != NULL && HOME->frozen_until_ms <= world.now_ms) {
        HOME->frozen_until_ms = world.now_ms + ms;
        store.behind_ms += ms;
    }
}

void store_intervene(Wire__Intervene intervene)
{
    if (store.core == NULL || HOME->frozen_until_ms > world.now_ms) {
        return;
    }
    struct connection *connection = connection_new();
    advance();
    core_admit(store.core, &connection->peer, JOB);
    Wire__Request *request = REQUEST(INTERVENE, intervene, &intervene);
    request->id = 1;
    core_receive(store.core, &connection->peer, request);
    hang_up(connection);
    finish_turn();
}

void store_shut_down(void)
{
    stop();
    event_del(&store.boot);
    standin_journal_free(&store.journal);
    store.journal = (struct standin_journal){0};
    arena_free(&store.arena);
}
