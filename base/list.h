/* An intrusive, circular, doubly linked list. A head and a link are the same type. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

/* Given a link instead of a head, it tells whether the link is in no list. */
static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *head, struct list *link)
{
    *link = (struct list){.prev = head->prev, .next = head};
    head->prev->next = link;
    head->prev = link;
}

/* Harmless on an initialised link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

static inline void *list_owner(const struct list *head, struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

/* These give NULL past either end. */
#define LIST_FRONT(head, type, member)                                                             \
    ((type *)list_owner(head, (head)->next, offsetof(type, member)))
#define LIST_BACK(head, type, member)                                                              \
    ((type *)list_owner(head, (head)->prev, offsetof(type, member)))
#define LIST_AFTER(head, item, type, member)                                                       \
    ((type *)list_owner(head, (item)->member.next, offsetof(type, member)))

/* Declares `item`. The body may remove or free `item`, but no other element. */
#define LIST_EACH(type, item, head, member)                                                        \
    for (type *item = LIST_FRONT(head, type, member), *item##_next = NULL;                         \
         item != NULL && (item##_next = LIST_AFTER(head, item, type, member), true);               \
         item = item##_next)
