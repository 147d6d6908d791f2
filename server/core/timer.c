/* Implements the pairing heap of timers. */
#include "server/core/timer.h"

static void put(struct timer **slot, struct timer *timer)
{
    *slot = timer;
    if (timer != NULL) {
        timer->slot = slot;
    }
}

/* Joins two heaps. The result's sibling and slot are the caller's to set. */
static struct timer *meld(struct timer *first, struct timer *second)
{
    if (first == NULL || second == NULL) {
        return first != NULL ? first : second;
    }
    struct timer *parent = second->due_ms < first->due_ms ? second : first;
    struct timer *child = parent == first ? second : first;
    put(&child->sibling, parent->child);
    put(&parent->child, child);
    return parent;
}

/* Melding in pairs and then backwards is what keeps removal logarithmic. */
static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL;
    while (siblings != NULL) {
        struct timer *first = siblings;
        struct timer *second = first->sibling;
        siblings = second != NULL ? second->sibling : NULL;
        struct timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
    }
    struct timer *heap = NULL;
    while (pairs != NULL) {
        struct timer *pair = pairs;
        pairs = pair->sibling;
        heap = meld(heap, pair);
    }
    return heap;
}

static void insert(struct timers *timers, struct timer *heap)
{
    put(&timers->first, meld(timers->first, heap));
    if (timers->first != NULL) {
        timers->first->sibling = NULL;
    }
}

void timer_cancel(struct timers *timers, struct timer *timer)
{
    if (timer_is_set(timer)) {
        put(timer->slot, timer->sibling);
        insert(timers, meld_siblings(timer->child));
        *timer = (struct timer){.fire = timer->fire};
    }
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms)
{
    timer_cancel(timers, timer);
    timer->due_ms = due_ms;
    insert(timers, timer);
}

void timers_fire(struct timers *timers, uint64_t now_ms)
{
    while (timers->first != NULL && timers->first->due_ms <= now_ms) {
        struct timer *timer = timers->first;
        timer_cancel(timers, timer);
        timer->fire(timer);
    }
}
