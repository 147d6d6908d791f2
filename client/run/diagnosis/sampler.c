/* Gathers the workers' samples and stacks, and sends them to the store in batches. */
#include "run/diagnosis/sampler.h"

#include "base/random.h"
#include "link/timer.h"
#include "run/diagnosis/faulthandler.h"
#include "run/diagnosis/hooks.h"
#include "run/diagnosis/kernel_wait.h"
#include "run/diagnosis/peer_errors.h"
#include "run/store/requests.h"

#define STATE(name) WIRE__WORKER_SAMPLE__STATE__##name

enum {
    TICK_MS = 500,
    SILENT_TICKS = 6,    /* This is shorter than a hook takes to call itself stalled. */
    BATCH_MS = 50,       /* Workers tend to stall together, so their samples are batched. */
    UNHURRIED_MS = 1000, /* Nodes send samples that can wait at a random time within this. */
    MOST_ARRIVALS = 1024,
    WRAPPER_MS = 1000, /* A wrapper script that outlives Python for longer fails by itself. */

    /* These count from the start of the store's request. The store waits for 2 s. */
    POLL_MS = 25,
    SIGNAL_AFTER_MS = 1000,
    ANSWER_AFTER_MS = 1500,
};

struct sampled_worker {
    pid_t pid;
    enum worker_end end;
    uint64_t packets;
    uint32_t quiet_ticks;

    /* The worker's progress with the store's current request. */
    enum {
        ANSWERED,
        ASKED,
        SIGNALLED
    } stage;
    uint64_t samples;
    size_t dump_size;
    struct evbuffer *stack; /* The text from faulthandler or the kernel. */
};

struct sampler {
    struct sampler_config config;
    struct hooks *hooks;
    struct event tick, poll, due;
    struct link_call *call;
    bool is_dirty;
    bool awaits_collective; /* The first collective after a restart has yet to complete. */

    Wire__SampleRequest request; /* Its id is 0 once it is answered. */
    uint64_t asked_ms, answers;

    struct arena arena; /* Holds the arrivals. */
    Wire__Arrivals *arrivals[MOST_ARRIVALS];
    size_t arrival_count;
    struct sampled_worker workers[];
};

/* ---- What is known of a worker ---- */

static bool has_thread(const struct hook_state *hook)
{
    return hook != NULL && hook->sample.thread != 0 && !hook->is_closed;
}

static Wire__WorkerSample__State state_of(const struct sampled_worker *worker,
                                          const struct hook_state *hook)
{
    if (worker->end == WORKER_FAILED_BY_PEER) {
        return STATE(BYSTANDER);
    }
    if (hook == NULL || worker->end == WORKER_FINISHED) {
        return STATE(RUNNING);
    }
    ProtobufCBinaryData traceback = hook->sample.traceback;
    if (is_peer_error((struct span){(const char *)traceback.data, traceback.len})) {
        return STATE(BYSTANDER);
    }
    if (hook->sample.state == STATE(FAILED)) {
        return STATE(FAILED);
    }
    if (hook->is_closed) {
        return STATE(EXITING);
    }
    return has_thread(hook) && worker->quiet_ticks >= SILENT_TICKS ? STATE(SILENT)
                                                                   : hook->sample.state;
}

static Wire__WorkerSample describe(struct sampler *sampler, uint32_t local_rank)
{
    const struct sampled_worker *worker = &sampler->workers[local_rank];
    const struct hook_state *hook = hooks_of_worker(sampler->hooks, local_rank);
    Wire__WorkerSample sample = WIRE__WORKER_SAMPLE__INIT;
    Wire__WorkerSample__State state = state_of(worker, hook);
    if (state == STATE(SILENT)) {
        sample.state_ms = (uint64_t)worker->quiet_ticks * TICK_MS;
    } else if (hook != NULL && worker->end != WORKER_FINISHED) {
        sample = hook->sample;
        uint64_t since_ms = clock_now_ms() - hook->heard_ms;
        sample.state_ms += has_thread(hook) ? MIN(since_ms, TICK_MS) : since_ms;
        link_mask_tokens(sampler->config.link, sample.traceback.data, sample.traceback.len);
    }
    sample.state = state;
    sample.pid = (uint32_t)(hook != NULL && !hook->is_closed ? hook->pid : worker->pid);
    sample.same_stack = NULL;
    if (evbuffer_get_length(worker->stack) > 0) {
        sample.stack =
            wire_bytes(evbuffer_pullup(worker->stack, -1), evbuffer_get_length(worker->stack));
    }
    if (sample.unavailable[0] == '\0') {
        sample.unavailable = wire_string(sampler->config.unavailable);
    }
    return sample;
}

static bool is_waiting(const Wire__WorkerSample *sample)
{
    bool waiting = sample->blocked_in[0] != '\0';
    for (size_t i = 0; i < sample->n_groups; i++) {
        waiting |= sample->groups[i]->pending != 0;
    }
    return waiting && sample->state == STATE(STALLED);
}

/* ---- Telling the store ---- */

static void send_within(struct sampler *sampler, uint32_t ms)
{
    sampler->is_dirty = true;
    if (ms <= BATCH_MS || !evtimer_pending(&sampler->due, NULL)) {
        timer_start(&sampler->due, ms);
    }
}

static void send_unhurried(struct sampler *sampler)
{
    uint32_t random = 0;
    random_fill(&random, sizeof random);
    send_within(sampler, UNHURRIED_MS / 2 + random % (UNHURRIED_MS / 2));
}

static void on_sent(void *context, const Wire__Reply *reply)
{
    (void)reply;
    struct sampler *sampler = context;
    sampler->call = NULL;
    if (sampler->is_dirty && !evtimer_pending(&sampler->due, NULL)) {
        send_within(sampler, 0);
    }
}

static void share_stack(Wire__WorkerSample **samples, uint32_t last, struct arena *arena)
{
    Wire__WorkerSample *own = samples[last];
    for (uint32_t i = 0; i < last && own->stack.len > 0; i++) {
        if (wire_bytes_equal(samples[i]->stack, own->stack) &&
            (own->same_stack = message_new(&wire__index__descriptor, arena)) != NULL) {
            own->same_stack->value = i;
            own->stack = wire_bytes(NULL, 0);
        }
    }
}

static void send_sample(struct sampler *sampler, Wire__NodeSample *node)
{
    Wire__Request *request = REQUEST(SAMPLE, sample, node);
    request->generation = sampler->config.generation;
    request->timeout_ms = WAIT_FOREVER;
    for (size_t i = node->n_workers; i-- > 0 && !link_fits(sampler->config.link, request);) {
        node->n_arrivals = 0;
        node->workers[i]->stack = node->workers[i]->traceback = wire_bytes(NULL, 0);
    }
    if (link_fits(sampler->config.link, request)) {
        sampler->call = link_send(sampler->config.link, request, on_sent, sampler);
    }
}

static void on_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct sampler *sampler = argument;
    if (sampler->call != NULL || sampler->request.id != 0 ||
        link_welcome(sampler->config.link) == NULL) {
        return;
    }
    struct arena *arena = &sampler->arena;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Wire__NodeSample node = WIRE__NODE_SAMPLE__INIT;
    node.workers = arena_alloc(arena, sampler->config.processes * sizeof(void *));
    for (uint32_t i = 0; i < sampler->config.processes && !arena->exhausted; i++) {
        Wire__WorkerSample sample = describe(sampler, i);
        node.workers[node.n_workers++] = arena_copy(arena, &sample, sizeof sample);
        if (!arena->exhausted) {
            share_stack(node.workers, i, arena);
        }
    }
    node.answers = sampler->answers;
    node.arrivals = sampler->arrivals;
    node.n_arrivals = sampler->arrival_count;
    node.sent_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    if (!arena->exhausted) {
        send_sample(sampler, &node);
    }
    /* Drops the stack of a worker that runs on, which would be stale in the next sample. */
    for (uint32_t i = 0; i < sampler->config.processes; i++) {
        struct hook_state *hook = hooks_of_worker(sampler->hooks, i);
        if (sampler->workers[i].quiet_ticks < SILENT_TICKS) {
            evbuffer_drain(sampler->workers[i].stack, SIZE_MAX);
        }
        if (hook != NULL && hook->sample.state == STATE(RUNNING)) {
            hook->sample.stack = wire_bytes(NULL, 0);
        }
    }
    sampler->is_dirty = false;
    sampler->answers = sampler->arrival_count = 0;
    arena_free(arena);
    *arena = (struct arena){0};
}

/* ---- Answering a request ---- */

static void signal_worker(struct sampled_worker *worker, struct hook_state *hook)
{
    evbuffer_drain(hook->dump, SIZE_MAX);
    hook_signal(hook);
    worker->stage = SIGNALLED;
    worker->dump_size = 0;
}

/* A dump has no end mark, so it is whole when it has stopped growing. */
static void advance(struct sampled_worker *worker, struct hook_state *hook, uint64_t waited_ms,
                    bool polled)
{
    if (hook == NULL || hook->is_closed || hook->samples != worker->samples) {
        worker->stage = ANSWERED;
    } else if (worker->stage == ASKED && waited_ms >= SIGNAL_AFTER_MS) {
        signal_worker(worker, hook);
    } else if (worker->stage == SIGNALLED && polled) {
        size_t size = evbuffer_get_length(hook->dump);
        if (size > 0 && size == worker->dump_size) {
            faulthandler_read(hook->dump, worker->stack);
            worker->stage = ANSWERED;
        }
        worker->dump_size = size;
    }
}

/* Returns whether the worker is exiting. Its exit report will say more than a sample can. */
static bool is_ending(const struct sampled_worker *worker, const struct hook_state *hook)
{
    return worker->end == WORKER_FAILED ||
           (worker->end == WORKER_NOT_ENDED && state_of(worker, hook) == STATE(EXITING));
}

static void add_kernel_waits(struct sampler *sampler)
{
    struct processes all = {0};
    for (uint32_t i = 0; i < sampler->config.processes; i++) {
        struct sampled_worker *worker = &sampler->workers[i];
        const struct hook_state *hook = hooks_of_worker(sampler->hooks, i);
        bool has_answered = has_thread(hook) && hook->samples != worker->samples;
        if (worker->end == WORKER_NOT_ENDED && worker->pid != 0 && !has_answered &&
            evbuffer_get_length(worker->stack) == 0) {
            all = all.items != NULL ? all : process_descendants();
            kernel_waits_add(worker->pid, &all, worker->stack);
        }
    }
    free(all.items);
}

static void answer_if_ready(struct sampler *sampler, bool polled)
{
    uint64_t waited_ms = clock_now_ms() - sampler->asked_ms;
    bool ready = true;
    for (uint32_t i = 0; i < sampler->config.processes; i++) {
        struct sampled_worker *worker = &sampler->workers[i];
        struct hook_state *hook = hooks_of_worker(sampler->hooks, i);
        /* A sample that crossed the request has no positions, and is no answer. */
        if (sampler->request.positions && worker->stage == ASKED && has_thread(hook) &&
            hook->sample.state == STATE(RUNNING)) {
            worker->samples = hook->samples;
        }
        advance(worker, hook, waited_ms, polled);
        ready &=
            worker->stage == ANSWERED && !(sampler->request.positions && is_ending(worker, hook));
    }
    if (!ready && waited_ms < ANSWER_AFTER_MS) {
        if (polled) {
            timer_start(&sampler->poll, POLL_MS);
        }
        return;
    }
    evtimer_del(&sampler->poll);
    add_kernel_waits(sampler);
    sampler->answers = sampler->request.id;
    sampler->request = (Wire__SampleRequest)WIRE__SAMPLE_REQUEST__INIT;
    send_within(sampler, 0);
}

static void on_poll(evutil_socket_t fd, short what, void *sampler)
{
    (void)fd;
    (void)what;
    answer_if_ready(sampler, true);
}

void sampler_on_request(struct sampler *sampler, const Wire__SampleRequest *request)
{
    sampler->request.id = request->id;
    sampler->request.positions |= request->positions;
    sampler->asked_ms = clock_now_ms();
    for (uint32_t i = 0; i < sampler->config.processes; i++) {
        struct sampled_worker *worker = &sampler->workers[i];
        struct hook_state *hook = hooks_of_worker(sampler->hooks, i);
        evbuffer_drain(worker->stack, SIZE_MAX);
        worker->stage = ANSWERED;
        if (hook == NULL || hook->is_closed || process_is_stopped(hook->pid)) {
            worker->samples = hook != NULL ? hook->samples : 0;
            continue;
        }
        worker->samples = hook->samples;
        if (has_thread(hook) && worker->quiet_ticks < SILENT_TICKS) {
            hook_ask(hook, sampler->request.positions);
            worker->stage = ASKED;
        } else {
            signal_worker(worker, hook);
        }
    }
    answer_if_ready(sampler, true);
}

/* ---- The workers' events ---- */

/* Counts silence in ticks, so that time in which the launcher was stopped does not count. */
static void count_silence(struct sampler *sampler, struct sampled_worker *worker,
                          const struct hook_state *hook)
{
    bool was_silent = worker->quiet_ticks >= SILENT_TICKS;
    if (hook->packets != worker->packets) {
        worker->quiet_ticks = 0;
    } else if (!process_is_stopped(hook->pid)) {
        worker->quiet_ticks++;
    }
    worker->packets = hook->packets;
    if (was_silent != (worker->quiet_ticks >= SILENT_TICKS)) {
        evbuffer_drain(worker->stack, SIZE_MAX);
        send_within(sampler, BATCH_MS);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct sampler *sampler = argument;
    uint32_t longest = 0;
    uint64_t longest_ms = 0;
    for (uint32_t i = 0; i < sampler->config.processes; i++) {
        struct sampled_worker *worker = &sampler->workers[i];
        const struct hook_state *hook = hooks_of_worker(sampler->hooks, i);
        if (!has_thread(hook) || worker->end != WORKER_NOT_ENDED) {
            continue;
        }
        timer_start(&sampler->tick, TICK_MS);
        count_silence(sampler, worker, hook);
        if (is_waiting(&hook->sample) && hook->sample.state_ms > longest_ms) {
            longest = i;
            longest_ms = hook->sample.state_ms;
        }
    }
    sampler->config.waited(sampler->config.owner, longest, longest_ms);
}

static void on_sampled(void *owner, uint32_t local_rank)
{
    struct sampler *sampler = owner;
    const struct hook_state *hook = hooks_of_worker(sampler->hooks, local_rank);
    if (!evtimer_pending(&sampler->tick, NULL)) {
        timer_start(&sampler->tick, TICK_MS);
    }
    if (sampler->request.id != 0) {
        answer_if_ready(sampler, false);
    } else if (hook->samples > 1 && !hook->is_closed) {
        send_within(sampler, BATCH_MS);
    } else {
        send_unhurried(sampler);
    }
}

static void on_arrived(void *owner, uint32_t local_rank, ProtobufCBinaryData encoded)
{
    struct sampler *sampler = owner;
    Wire__Arrivals *arrivals = sampler->arrival_count < MOST_ARRIVALS
                                   ? message_decode(&wire__arrivals__descriptor, encoded.data,
                                                    encoded.len, &sampler->arena)
                                   : NULL;
    if (arrivals != NULL) {
        arrivals->rank = sampler->config.first_rank + local_rank;
        sampler->arrivals[sampler->arrival_count++] = arrivals;
        send_unhurried(sampler);
    }
}

/* A collective completes on all ranks at about the same time, so only local rank 0 reports it. */
static void on_connected(void *owner, uint32_t local_rank, struct hook_state *hook)
{
    const struct sampler *sampler = owner;
    if (sampler->awaits_collective && local_rank == 0) {
        hook_await_collective(hook, true);
    }
}

static void on_completed(void *owner)
{
    struct sampler *sampler = owner;
    if (sampler->awaits_collective) {
        sampler->awaits_collective = false;
        mark_send(sampler->config.link, sampler->config.generation, WIRE__MARK__KIND__COLLECTIVE,
                  NULL);
    }
}

uint64_t sampler_ending_ms(struct sampler *sampler, uint32_t local_rank)
{
    hooks_catch_up(sampler->hooks, local_rank);
    const struct hook_state *hook = hooks_of_worker(sampler->hooks, local_rank);
    uint64_t now_ms = clock_now_ms();
    if (hook == NULL || hook->ending_ms == 0 || now_ms - hook->closed_ms > WRAPPER_MS) {
        return now_ms;
    }
    /* Threads can keep the interpreter from ending long after an exception. */
    bool has_raised = state_of(&sampler->workers[local_rank], hook) == STATE(FAILED);
    uint64_t raised_ms = hook->heard_ms - MIN(hook->sample.state_ms, hook->heard_ms);
    return has_raised ? MIN(raised_ms, hook->ending_ms) : hook->ending_ms;
}

struct last_sample sampler_last_sample(struct sampler *sampler, uint32_t local_rank)
{
    hooks_catch_up(sampler->hooks, local_rank);
    const struct hook_state *hook = hooks_of_worker(sampler->hooks, local_rank);
    struct last_sample last = {.was_waiting = hook != NULL && is_waiting(&hook->sample)};
    if (hook != NULL && hook->sample.state == STATE(FAILED)) {
        last.traceback =
            (struct span){(const char *)hook->sample.traceback.data, hook->sample.traceback.len};
    }
    return last;
}

void sampler_worker_started(struct sampler *sampler, uint32_t local_rank, pid_t pid)
{
    struct sampled_worker *worker = &sampler->workers[local_rank];
    *worker = (struct sampled_worker){.pid = pid, .stack = worker->stack};
    hooks_forget_closed(sampler->hooks, local_rank);
    send_unhurried(sampler);
}

void sampler_worker_ended(struct sampler *sampler, uint32_t local_rank, enum worker_end end)
{
    hooks_catch_up(sampler->hooks, local_rank);
    sampler->workers[local_rank].pid = 0;
    sampler->workers[local_rank].end = end;
    send_unhurried(sampler);
}

void sampler_on_welcome(struct sampler *sampler)
{
    send_unhurried(sampler);
}

/* ---- The sampler as a whole ---- */

void sampler_resume(struct sampler *sampler, const struct gateway *gateway, uint64_t generation)
{
    sampler->config.gateway = gateway;
    sampler->config.generation = generation;
    hooks_set_gateway(sampler->hooks, gateway);
    sampler->awaits_collective = true;
    struct hook_state *survivor = hooks_of_worker(sampler->hooks, 0);
    if (survivor != NULL && !survivor->is_closed) {
        hook_await_collective(survivor, false);
    }
    send_unhurried(sampler);
}

struct phrase sampler_address(const struct sampler *sampler)
{
    return hooks_address(sampler->hooks);
}

struct sampler *sampler_new(const struct sampler_config *config)
{
    static const struct hooks_handlers HANDLERS = {on_sampled, on_arrived, on_connected,
                                                   on_completed};
    struct sampler *sampler =
        calloc(1, sizeof *sampler + config->processes * sizeof(struct sampled_worker));
    if (sampler == NULL) {
        return NULL;
    }
    sampler->config = *config;
    sampler->awaits_collective = config->is_restart;
    evtimer_assign(&sampler->tick, config->base, on_tick, sampler);
    evtimer_assign(&sampler->poll, config->base, on_poll, sampler);
    evtimer_assign(&sampler->due, config->base, on_due, sampler);
    sampler->hooks =
        hooks_new(config->base, config->gateway, config->first_rank, &HANDLERS, sampler);
    bool whole = sampler->hooks != NULL;
    for (uint32_t i = 0; i < config->processes && whole; i++) {
        sampler->workers[i].stack = evbuffer_new();
        whole = sampler->workers[i].stack != NULL;
    }
    if (!whole) {
        sampler_free(sampler);
        return NULL;
    }
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    if (sampler == NULL) {
        return;
    }
    call_forget(&sampler->call);
    event_del(&sampler->tick);
    event_del(&sampler->poll);
    event_del(&sampler->due);
    hooks_free(sampler->hooks);
    for (uint32_t i = 0; i < sampler->config.processes && sampler->workers[i].stack != NULL; i++) {
        evbuffer_free(sampler->workers[i].stack);
    }
    arena_free(&sampler->arena);
    free(sampler);
}
