#include "tests/fuzz/plays.h"

#include "base/macros.h"

static void say(struct script *script, unsigned actor, Wire__Request *request)
{
    request->id = script->size + 1;
    request->timeout_ms = 5000;
    script_add_message(script, TAG(actor, CUE_FRAME), &request->base);
}

static void say_as_member(struct script *script, unsigned actor, Wire__Request *request)
{
    request->generation = LATEST_GENERATION;
    say(script, actor, request);
}

static void say_hello(struct script *script, unsigned actor)
{
    uint8_t session[SESSION_ID_SIZE] = {(uint8_t)actor};
    say(script, actor,
        REQUEST(HELLO, hello,
                MESSAGE(Hello, hello, .max_version = PROTOCOL_VERSION, .job = "j",
                        .session = wire_bytes(session, sizeof session))));
}

static void pass_time(struct script *script, uint8_t root_of_ms)
{
    script_add(script, TAG(0, CUE_WAIT), &root_of_ms, 1);
}

static void ask_status(struct script *script)
{
    say_hello(script, 3);
    say(script, 3,
        REQUEST(STATUS, status,
                MESSAGE(StatusQuery, status_query, .job = "j", .map = true, .keys = true,
                        .stacks = true)));
    say(script, 3, REQUEST(EVENTS, events, MESSAGE(EventQuery, event_query, )));
    say(script, 3, REQUEST(NODES, nodes, MESSAGE(Empty, empty, )));
    say(script, 3, REQUEST(NODE_RANKS, node_ranks, MESSAGE(Empty, empty, )));
}

/* Actors 0 and 1 hold two ranks each. */
static void form(struct script *script, Wire__Launcher *launcher)
{
    for (unsigned actor = 0; actor < 2; actor++) {
        say_hello(script, actor);
        say(script, actor,
            REQUEST(JOIN, join,
                    MESSAGE(Join, join, .host = actor == 0 ? "n9" : "n10", .count = 2,
                            .world_size = 4, .launcher = launcher)));
    }
}

static void arrive(struct script *script, unsigned actor, Wire__Arrive__Kind kind, uint64_t group)
{
    uint32_t ranks[] = {2 * actor, 2 * actor + 1};
    int32_t colors[] = {0, 0};
    int32_t runs[] = {0, 4, 1};
    Wire__Ranks *all = MESSAGE(Ranks, ranks, .n_runs = LENGTH(runs), .runs = runs);
    struct blob *list = message_encode(&all->base);
    ProtobufCBinaryData payloads[] = {{list->size, list->data}, {list->size, list->data}};
    size_t offers = kind == WIRE__ARRIVE__KIND__BROADCAST ? actor : 2;
    say_as_member(script, actor,
                  REQUEST(ARRIVE, arrive,
                          MESSAGE(Arrive, arrive,
                                  .group = MESSAGE(Group, group, .id = group, .selection = all),
                                  .name = "a", .kind = kind, .n_ranks = 2, .ranks = ranks,
                                  .n_payloads = offers, .payloads = payloads, .n_offers = offers,
                                  .offers = ranks, .n_wants = 2, .wants = ranks, .n_colors = 2,
                                  .colors = colors, .n_keys = 2, .keys = colors)));
    blob_drop(list);
}

static void play_collective(struct script *script, Wire__Arrive__Kind kind)
{
    form(script, NULL);
    arrive(script, 0, kind, 0);
    arrive(script, 1, kind, 0);
    arrive(script, 1, kind, kind >= WIRE__ARRIVE__KIND__SPLIT ? 1 : 0);
    ask_status(script);
    say_as_member(script, 0, REQUEST(MEMBERS, members, MESSAGE(GroupQuery, group_query, .id = 1)));
    pass_time(script, 80);
    say_as_member(
        script, 0,
        REQUEST(RELEASE, release,
                MESSAGE(Release, release, .id = 1, .n_ranks = 1, .ranks = ONE(uint32_t, 0))));
}

static void play_keys(struct script *script)
{
    ProtobufCBinaryData keys[] = {BYTES("k"), BYTES("7")};
    Wire__Keys *both = MESSAGE(Keys, keys, .n_keys = 2, .keys = keys);
    Wire__Key *key = MESSAGE(Key, key, .key = keys[0]);
    Wire__Pair *pair = MESSAGE(Pair, pair, .key = keys[0], .value = keys[1]);
    form(script, NULL);
    say(script, 0, REQUEST(GET, get, MESSAGE(Get, get, .n_keys = 2, .keys = keys)));
    say_as_member(script, 0, REQUEST(WAIT, wait, both));
    say(script, 0, REQUEST(WATCH, watch, MESSAGE(Watch, watch, .key = keys[0])));
    say(script, 0, REQUEST(POP, pop, key));
    say(script, 0, REQUEST(MEET, meet, MESSAGE(Meet, meet, .key = keys[1], .size = 2)));
    ask_status(script);
    say(script, 1,
        REQUEST(SET, set,
                MESSAGE(Set, set, .n_keys = 2, .keys = keys, .n_values = 2, .values = keys)));
    say(script, 1, REQUEST(ADD, add, MESSAGE(Add, add, .key = keys[1], .amount = 3)));
    say(script, 1,
        REQUEST(
            COMPARE_SET, compare_set,
            MESSAGE(CompareSet, compare_set, .key = keys[0], .expected = keys[0], .if_equal = 1)));
    say_as_member(script, 1, REQUEST(APPEND, append, pair));
    say(script, 1, REQUEST(PUSH, push, pair));
    say(script, 1, REQUEST(PUSH, push, pair));
    say(script, 1, REQUEST(QUEUE_LENGTH, queue_length, key));
    say(script, 1, REQUEST(CHECK, check, both));
    say(script, 1, REQUEST(LIST, list, MESSAGE(List, list, )));
    say(script, 1, REQUEST(REMOVE, remove, key));
    script_add(script, TAG(1, CUE_HANG_UP), NULL, 0);
    say_hello(script, 1);
    say(script, 1,
        REQUEST(MEET, meet, MESSAGE(Meet, meet, .key = keys[1], .size = 2, .counted = 1)));
    say_as_member(script, 1, REQUEST(ABORT, abort, MESSAGE(Abort, abort, .message = "stop")));
}

/* The actor's first worker waits in a collective of PyTorch's, and its second has yet to enter. */
static void send_sample(struct script *script, unsigned actor)
{
    Wire__GroupPosition *position =
        MESSAGE(GroupPosition, group_position, .id = "0", .entered = 1, .pending = 1,
                .members = MESSAGE(Ranks, ranks, .n_runs = 3, .runs = (int32_t[]){0, 4, 1}),
                .operation = "barrier", .blocked = true);
    Wire__WorkerSample *workers[] = {
        MESSAGE(WorkerSample, worker_sample, .state = WIRE__WORKER_SAMPLE__STATE__STALLED,
                .stack = BYTES("a.py:1 in f\nt:"), .n_groups = 1, .groups = &position),
        MESSAGE(WorkerSample, worker_sample, .state = WIRE__WORKER_SAMPLE__STATE__SILENT, .pid = 7,
                .same_stack = MESSAGE(Index, index, )),
    };
    Wire__Arrivals *arrivals = MESSAGE(Arrivals, arrivals, .rank = 2 * actor, .group_size = 2,
                                       .n_gaps_us = 1, .gaps_us = ONE(uint64_t, 9));
    say_as_member(script, actor,
                  REQUEST(SAMPLE, sample,
                          MESSAGE(NodeSample, node_sample, .n_workers = 2, .workers = workers,
                                  .answers = 1, .n_arrivals = 1, .arrivals = &arrivals)));
}

static void play_launchers(struct script *script)
{
    Wire__Launcher *launcher = MESSAGE(Launcher, launcher, .min_nodes = 1, .max_nodes = 2,
                                       .last_call_ms = 100, .max_restarts = 1);
    Wire__Request *join =
        REQUEST(JOIN, join, MESSAGE(Join, join, .host = "n11", .count = 2, .launcher = launcher));
    form(script, launcher);
    say_hello(script, 2);
    say(script, 2, join);
    say(script, 2, REQUEST(INSPECT, inspect, MESSAGE(Inspect, inspect, )));
    send_sample(script, 0);
    send_sample(script, 1);
    ask_status(script);
    say_as_member(script, 0, REQUEST(ATTACH, attach, MESSAGE(Attach, attach, .threads = 2)));
    say_as_member(script, 0,
                  REQUEST(MARK, mark,
                          MESSAGE(Mark, mark, .kind = WIRE__MARK__KIND__STOPPED, .n_processes = 1,
                                  .processes = ONE(uint32_t, 1))));
    say(script, 0,
        REQUEST(PING, ping,
                MESSAGE(Ping, ping, .n_ranks = 1, .ranks = ONE(uint32_t, 0), .n_progress = 1,
                        .progress = ONE(uint64_t, 5))));
    arrive(script, 0, WIRE__ARRIVE__KIND__BARRIER, 0);
    say_as_member(script, 1,
                  REQUEST(LEAVE, leave,
                          MESSAGE(Leave, leave, .kind = WIRE__LEAVE__KIND__FAILED, .n_processes = 1,
                                  .processes = ONE(uint32_t, 2), .cause = "exited")));
    ask_status(script);
    say(script, 1, REQUEST(GOODBYE, goodbye, MESSAGE(Empty, empty, )));
    say(script, 0, join);
    pass_time(script, 20);
    say_as_member(script, 0, REQUEST(LEAVE, leave, MESSAGE(Leave, leave, .all = true)));
    join->join->n_attempt = 1;
    join->join->attempt = ONE(uint64_t, 2);
    say(script, 3, join);
}

static void play_operator(struct script *script)
{
    static const Wire__Intervene__Kind KINDS[] = {
        WIRE__INTERVENE__KIND__HOLD, WIRE__INTERVENE__KIND__RELEASE, WIRE__INTERVENE__KIND__EVICT,
        WIRE__INTERVENE__KIND__ABORT, WIRE__INTERVENE__KIND__REMOVE};
    form(script, NULL);
    arrive(script, 0, WIRE__ARRIVE__KIND__BARRIER, 0);
    ask_status(script);
    for (size_t i = 0; i < LENGTH(KINDS); i++) {
        say(script, 3,
            REQUEST(INTERVENE, intervene,
                    MESSAGE(Intervene, intervene, .kind = KINDS[i], .reason = "why",
                            .hold_ms = 9000, .host = "n10", .force = true)));
        pass_time(script, 30);
    }
}

void plays_each(void (*take)(const struct script *script))
{
    struct script script = {0};
    play_keys(&script);
    take(&script);
    script.size = 0;
    play_launchers(&script);
    take(&script);
    script.size = 0;
    play_operator(&script);
    take(&script);
    for (unsigned kind = 0; kind < wire__arrive__kind__descriptor.n_values; kind++) {
        script.size = 0;
        play_collective(&script, (Wire__Arrive__Kind)kind);
        take(&script);
    }
}
