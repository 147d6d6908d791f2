/* Stand-ins for libevent's timers, the clock and the kernel's random numbers. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "run/output/say.h"
#include "tests/sim/launchers/world.h"

/* What this loop keeps in a struct event. */
struct __attribute__((may_alias)) slot {
    struct timer timer;
    host *owner;
    event_callback_fn callback;
    void (*fire)(void *argument); /* In its place, for the simulator's own. */
    void *argument;
};

static_assert(sizeof(struct slot) <= sizeof(struct event), "it must fit");

static struct slot *slot_of(const struct event *event)
{
    return (struct slot *)event;
}

static void on_due(struct timer *timer)
{
    struct slot *slot = (struct slot *)timer;
    host *owner = world.current = slot->owner;
    if (owner != NULL && owner->frozen_until_ms > world.now_ms) {
        timer_set(&world.timers, timer, owner->frozen_until_ms);
        return;
    }
    if (slot->fire != NULL) {
        slot->fire(slot->argument);
    } else {
        slot->callback(-1, EV_TIMEOUT, slot->argument);
    }
    if (owner != NULL && owner->agent != NULL && owner->number != owner->fsm->fencing.number) {
        owner->run = owner->run != 0 ? owner->run : owner->fsm->fencing.run;
        owner->number = owner->fsm->fencing.number;
        owner->heard_of_generation_ms = world.now_ms;
    }
}

int event_assign(struct event *event, struct event_base *base, evutil_socket_t fd, short what,
                 event_callback_fn callback, void *argument)
{
    (void)fd;
    (void)what;
    *slot_of(event) = (struct slot){
        .timer.fire = on_due, .owner = base, .callback = callback, .argument = argument};
    return 0;
}

int event_add(struct event *event, const struct timeval *timeout)
{
    uint64_t ms = (uint64_t)timeout->tv_sec * 1000 + (uint64_t)timeout->tv_usec / 1000;
    timer_set(&world.timers, &slot_of(event)->timer, world.now_ms + ms);
    return 0;
}

void event_active(struct event *event, int res, short ncalls)
{
    (void)res;
    (void)ncalls;
    timer_set(&world.timers, &slot_of(event)->timer, world.now_ms);
}

int event_del(struct event *event)
{
    timer_cancel(&world.timers, &slot_of(event)->timer);
    return 0;
}

struct event_base *event_get_base(const struct event *event)
{
    return slot_of(event)->owner;
}

/* `event` is zeroed, or has been used. Without an `owner`, nothing delays it. */
void loop_after(struct event *event, host *owner, uint64_t ms, void (*fire)(void *), void *argument)
{
    event_del(event);
    *slot_of(event) =
        (struct slot){.timer.fire = on_due, .owner = owner, .fire = fire, .argument = argument};
    timer_set(&world.timers, &slot_of(event)->timer, world.now_ms + ms);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    (void)clock_id;
    *tp = clock_timespec(world.now_ms);
    return 0;
}

uint32_t pick(uint32_t bound)
{
    world.random++;
    return (uint32_t)(hash_bytes(&(struct hash_key){{world.seed, 0}}, &world.random, 8) % bound);
}

bool chance(uint32_t percent)
{
    return pick(100) < percent;
}

void random_fill(void *out, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        ((uint8_t *)out)[i] = (uint8_t)pick(256);
    }
}

static PRINTF_LIKE(2, 0) void trace_list(const char *who, const char *format, va_list arguments)
{
    struct text text = {0};
    text_add_list(&text, format, arguments);
    printf("%8" PRIu64 " %-4s %s\n", world.now_ms, who, text.chars);
    fflush(stdout);
}

void trace(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (world.verbose) {
        trace_list("*", format, arguments);
    }
    va_end(arguments);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (world.verbose) {
        trace_list(world.current->options.environment.host, format, arguments);
    }
    va_end(arguments);
}
