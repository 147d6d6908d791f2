/* Checks and stores samples, and reads workers' stacks and states from them. */
#include "server/core/status/samples.h"

#include "proto/stack.h"
#include "server/core/job.h"

enum {
    MOST_SAMPLE_BYTES = 4 * 1024 * 1024,
    /* The stack of a running worker is shown for this long. */
    FRESH_MS = 3000,
    /*
     * A stack taken during the current wait is shown for this long, which outlasts the pause
     * between two inspections.
     */
    RECENT_MS = SAMPLE_INTERVAL_MS + FRESH_MS
};

struct kept_sample {
    const Wire__NodeSample *node;
    uint64_t at_ms;
    bool was_asked_for;
    struct arena arena;
    struct charge charge;
};

void sample_free(struct kept_sample *sample)
{
    if (sample != NULL) {
        charge_clear(&sample->charge);
        arena_free(&sample->arena);
        free(sample);
    }
}

bool samples_check(const struct generation *generation, const struct participant *participant,
                   const Wire__NodeSample *node, struct text *why)
{
    for (size_t i = 0; i < node->n_workers; i++) {
        if (node->workers[i]->same_stack != NULL && node->workers[i]->same_stack->value >= i) {
            return text_fail(why, "a sample's same_stack must name an earlier worker");
        }
    }
    return node->n_workers == participant->count / generation->threads ||
           text_fail(why, "a sample must describe each of the node's workers once");
}

bool samples_keep(struct generation *generation, struct participant *participant,
                  const Wire__NodeSample *node, struct text *why)
{
    struct job *job = generation->job;
    Wire__NodeSample workers = WIRE__NODE_SAMPLE__INIT;
    workers.n_workers = node->n_workers;
    workers.workers = node->workers;
    struct blob *encoded = message_encode(&workers.base);
    struct kept_sample *sample = encoded != NULL ? calloc(1, sizeof *sample) : NULL;
    size_t room = MOST_SAMPLE_BYTES;
    if (sample != NULL) {
        sample->at_ms = job->core->now_ms;
        sample->was_asked_for = node->answers != 0;
        sample->node = message_decode_within(&wire__node_sample__descriptor, encoded->data,
                                             encoded->size, &sample->arena, &room);
    }
    blob_drop(encoded);
    /* Even if there is no room for the new one, the old one is no longer true. */
    sample_free(participant->sample);
    participant->sample = NULL;
    size_t bytes = sizeof *sample + MOST_SAMPLE_BYTES - room;
    bool kept = sample != NULL && sample->node != NULL
                    ? budget_check_memory(&job->budget, bytes, SHARE_CACHING, why)
                    : text_fail(why, "there is no memory for a sample of this size");
    if (!kept) {
        sample_free(sample);
        return false;
    }
    charge_set(&sample->charge, job->budget.memory, bytes);
    participant->sample = sample;
    return true;
}

const Wire__WorkerSample *sample_of(const struct generation *generation, uint32_t rank)
{
    static const Wire__WorkerSample NONE = WIRE__WORKER_SAMPLE__INIT;
    const struct participant *participant = generation_participant(generation, rank);
    return participant->sample != NULL
               ? participant->sample->node
                     ->workers[(rank - participant->first) / generation->threads]
               : &NONE;
}

uint64_t sample_since_ms(const struct generation *generation, uint32_t rank)
{
    const struct kept_sample *sample = generation_participant(generation, rank)->sample;
    uint64_t at_ms = sample != NULL ? sample->at_ms : generation->job->core->now_ms;
    return at_ms - MIN(sample_of(generation, rank)->state_ms, at_ms);
}

bool sample_is_due(const struct generation *generation, uint32_t rank, uint64_t wait_began_ms)
{
    const struct kept_sample *sample = generation_participant(generation, rank)->sample;
    return sample == NULL || !sample->was_asked_for || sample->at_ms < wait_began_ms ||
           generation->job->core->now_ms >= sample->at_ms + SAMPLE_INTERVAL_MS;
}

ProtobufCBinaryData sample_stack(const struct generation *generation, uint32_t rank,
                                 uint64_t wait_began_ms)
{
    const struct kept_sample *sample = generation_participant(generation, rank)->sample;
    const Wire__WorkerSample *worker = sample_of(generation, rank);
    if (sample == NULL ||
        (worker->state == WIRE__WORKER_SAMPLE__STATE__RUNNING &&
         generation->job->core->now_ms >
             sample->at_ms + (sample->at_ms >= wait_began_ms ? RECENT_MS : FRESH_MS))) {
        return wire_bytes(NULL, 0);
    }
    return worker->same_stack != NULL ? sample->node->workers[worker->same_stack->value]->stack
                                      : worker->stack;
}

/* Returns the main thread's innermost frame in the user's own code, or else its innermost frame. */
static ProtobufCBinaryData telling_frame(ProtobufCBinaryData stack)
{
    ProtobufCBinaryData innermost = {0};
    for (ProtobufCBinaryData frame; (frame = wire_take_line(&stack)).len > 0;) {
        if (stack_line_starts_thread(frame) || !stack_line_has(frame, " in ")) {
            break;
        }
        if (!stack_line_is_in_a_library(frame)) {
            return frame;
        }
        innermost = innermost.len > 0 ? innermost : frame;
    }
    return innermost;
}

static struct phrase phrase_frame(ProtobufCBinaryData frame)
{
    const uint8_t *slash = memrchr(frame.data, '/', frame.len);
    const uint8_t *start = slash != NULL ? slash + 1 : frame.data;
    return phrase_escaped(start, frame.len - (size_t)(start - frame.data), "");
}

void sample_add_location(const struct generation *generation, const struct ranks *ranks,
                         uint64_t wait_began_ms, struct text *text)
{
    if (ranks->count == 0 || !generation_is_alive(generation, ranks_at(ranks, 0))) {
        return;
    }
    const Wire__WorkerSample *worker = sample_of(generation, ranks_at(ranks, 0));
    ProtobufCBinaryData frame =
        telling_frame(sample_stack(generation, ranks_at(ranks, 0), wait_began_ms));
    struct phrase news = {0};
    if (worker->exception[0] != '\0') {
        news = phrase_of("has raised %s", ESCAPED(worker->exception));
    } else if (worker->state == WIRE__WORKER_SAMPLE__STATE__SILENT) {
        news = phrase_of("does not answer");
    } else if (worker->state == WIRE__WORKER_SAMPLE__STATE__EXITING) {
        news = phrase_of("is exiting");
    }
    bool has_news = news.chars[0] != '\0';
    if (has_news || frame.len > 0) {
        text_add(text, ", %s %s", ranks->count == 1 ? "which" : "the first of which", news.chars);
    }
    if (frame.len > 0) {
        text_add(text, "%sis at %s", has_news ? " and " : "", phrase_frame(frame).chars);
    }
}

uint32_t sample_pid(const struct generation *generation, uint32_t rank)
{
    return generation_is_alive(generation, rank) ? sample_of(generation, rank)->pid : 0;
}

void samples_add_unavailable(const struct generation *generation, struct text *text)
{
    struct ranks ranks = {0};
    const char *reason = NULL;
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        for (uint32_t at = 0; participant->sample != NULL && at < participant->count; at++) {
            const char *own = sample_of(generation, participant->first + at)->unavailable;
            if (own[0] != '\0' && (reason == NULL || strcmp(own, reason) == 0)) {
                reason = own;
                ranks_add(&ranks, participant->first + at);
            }
        }
    }
    if (reason != NULL) {
        text_add(text, "%s: ", RANKS(&ranks));
        text_add_printable(text, reason);
    }
    ranks_free(&ranks);
}
