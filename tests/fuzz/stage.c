#include "tests/fuzz/stage.h"

#include "server/core/journal.h"
#include "tests/fuzz/fuzz.h"

enum {
    JOB_TTL_MS = 30000
};

static void on_report(void *context, bool bad_news, const char *message)
{
    (void)bad_news;
    if (!((const struct stage *)context)->tampered) {
        fuzz_check_message(message);
    }
}

void stage_open(struct stage *stage, enum core_durability durability)
{
    struct core_config config = {.limits = CORE_DEFAULT_LIMITS,
                                 .durability = durability,
                                 .job_ttl_ms = JOB_TTL_MS,
                                 .report = on_report,
                                 .context = stage};
    config.limits.key_bytes = 32;
    config.limits.value_bytes = 64;
    config.limits.frame_bytes = 1024;
    config.limits.reply_bytes = 256;
    config.limits.world_size = 64;
    config.limits.calls = 48;
    config.limits.job_keys = config.limits.groups = config.limits.waits = 6;
    config.limits.job_bytes = 200;
    config.limits.sessions = config.limits.connections = 4;
    config.limits.jobs = 2;
    config.limits.memory_bytes = 48 << 10;
    *stage = (struct stage){.core = core_new(&config, 1), .now_ms = 1};
    for (size_t i = 0; i < ACTORS; i++) {
        stage->actors[i].reader.max_size = (uint32_t)config.limits.frame_bytes;
    }
}

static void hang_up(struct stage *stage, struct actor *actor)
{
    core_disconnect(stage->core, &actor->peer);
    frame_reader_reset(&actor->reader);
}

static void check_words(const Wire__Reply *reply)
{
    if (reply->error != NULL) {
        struct ranks culprits;
        assert(ranks_from_wire(reply->error->ranks, INT32_MAX, &culprits));
        fuzz_check_message(reply->error->message);
    }
    if (reply->notice != NULL && reply->notice->cause[0] != '\0') {
        fuzz_check_message(reply->notice->cause);
    }
}

static void check_reply(struct stage *stage, const struct blob *body)
{
    const Wire__Reply *reply =
        message_decode(&wire__reply__descriptor, body->data, body->size, &stage->arena);
    assert(reply != NULL || stage->tampered);
    if (!stage->tampered) {
        check_words(reply);
    }
    if (reply != NULL && reply->joined != NULL) {
        stage->generation = reply->joined->generation;
    }
    arena_reset(&stage->arena);
}

static void commit(struct stage *stage)
{
    if (core_wants_commit(stage->core)) {
        struct batch changes;
        assert(core_seal(stage->core, &changes));
        batch_append(&stage->journal, changes.bytes, changes.size);
        batch_free(&changes);
        core_committed(stage->core);
    }
}

static void take_replies(struct stage *stage)
{
    core_advance(stage->core, stage->now_ms);
    core_end_turn(stage->core);
    commit(stage);
    struct core_reply reply;
    while (core_next_reply(stage->core, &reply)) {
        if (reply.body != NULL) {
            check_reply(stage, reply.body);
        }
        blob_drop(reply.body);
        if (reply.last) {
            hang_up(stage, OWNER(reply.peer, struct actor, peer));
        }
    }
}

static void receive(struct stage *stage, struct actor *actor, struct frame input)
{
    while (!actor->peer.dismissed) {
        struct frame frame;
        enum frame_result result = frame_read(&actor->reader, &input, &frame);
        core_charge_buffers(stage->core, &actor->peer, actor->reader.held);
        if (result == FRAME_NEEDS_MORE) {
            return;
        }
        Wire__Request *request =
            result == FRAME_READY
                ? message_decode(&wire__request__descriptor, frame.data, frame.size, &stage->arena)
                : NULL;
        if (request != NULL && request->generation == LATEST_GENERATION) {
            request->generation = stage->generation;
        }
        if (request != NULL) {
            core_receive(stage->core, &actor->peer, request);
        } else {
            core_dismiss(stage->core, &actor->peer, WIRE__CODE__PROTOCOL, "not a request");
        }
        arena_reset(&stage->arena);
    }
}

static void receive_frame(struct stage *stage, struct actor *actor, struct frame body)
{
    if (actor->reader.magic_seen == 0) {
        receive(stage, actor, (struct frame){FRAME_MAGIC, FRAME_MAGIC_SIZE});
    }
    uint8_t prefix[FRAME_PREFIX_SIZE];
    frame_put_prefix(prefix, body.size);
    receive(stage, actor, (struct frame){prefix, sizeof prefix});
    receive(stage, actor, body);
}

static enum cue cue_of(struct step step)
{
    unsigned cue = step.tag >> 2 & 15U;
    return cue <= CUE_BURST ? (enum cue)cue : CUE_FRAME;
}

const ProtobufCMessageDescriptor *stage_typing(struct step step)
{
    return cue_of(step) == CUE_FRAME || cue_of(step) == CUE_BURST ? &wire__request__descriptor
                                                                  : NULL;
}

void stage_play(struct stage *stage, struct step step)
{
    struct actor *actor = &stage->actors[step.tag % ACTORS];
    switch (cue_of(step)) {
    case CUE_BURST:
        receive_frame(stage, actor, step.payload);
        return;
    case CUE_FRAME:
        receive_frame(stage, actor, step.payload);
        break;
    case CUE_BYTES:
        receive(stage, actor, step.payload);
        break;
    case CUE_HANG_UP:
        hang_up(stage, actor);
        break;
    case CUE_WAIT:
        stage->now_ms +=
            step.payload.size > 0 ? (uint64_t)step.payload.data[0] * step.payload.data[0] : 0;
        break;
    }
    take_replies(stage);
}

void stage_close(struct stage *stage)
{
    for (size_t i = 0; i < ACTORS; i++) {
        hang_up(stage, &stage->actors[i]);
    }
    for (int i = 0; i < 2; i++) {
        stage->now_ms += JOB_TTL_MS;
        take_replies(stage);
    }
    stage_free(stage);
}

void stage_free(struct stage *stage)
{
    core_free(stage->core);
    batch_free(&stage->journal);
    arena_free(&stage->arena);
}
